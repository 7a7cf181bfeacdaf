//! The admin socket: how the command line talks to the master. It is for the master's own user alone.

use std::{
    fs::{self, Permissions},
    net::SocketAddr,
    os::unix::fs::PermissionsExt,
    path::Path,
    sync::Arc,
};

use futures::StreamExt;
use saltern_api::{About, Call, JobKind, Request, Stage};
use saltern_model::Role;
use saltern_pillar::records::api_addresses;
use saltern_wire::{frame, protocol::Reply};
use tokio::{
    io::AsyncWrite,
    net::{UnixListener, UnixStream},
};

use super::{standby::takeover, status, support, validate};
use crate::{
    Master, blocking,
    error::{Context, Result, fail},
    executor::Spec,
    jobs::{
        backup, certs, command, config, consequences, defragment, history, images, reboot, rejoin, remove,
        repair, restore, roles, rollout, rotate, upgrade,
    },
    pki::{self, tokens},
    reply, rollback,
    store::decide::Duty,
};

pub fn listen(path: &Path) -> Result<UnixListener> {
    let bind = || {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        if path.exists() {
            fs::remove_file(path)?;
        }
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    };
    bind().context(format_args!("listen on {}", path.display()))
}

pub async fn serve(master: Arc<Master>, listener: UnixListener) {
    loop {
        let Ok((mut stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely: trying again at once would spin.
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        let master = master.clone();
        tokio::spawn(async move {
            if let Err(error) = answer(&master, &mut stream).await {
                let _ = frame::write(&mut stream, &Reply::<()>::Err(error.into())).await;
            }
        });
    }
}

async fn answer(master: &Arc<Master>, stream: &mut UnixStream) -> Result<()> {
    dispatch(master, receive(stream).await?, stream).await
}

pub async fn receive(stream: &mut UnixStream) -> Result<Call> {
    if stream.peer_cred().context("identify the caller")?.uid() != nix::unistd::geteuid().as_raw() {
        fail!("only root may use the master: run this with sudo");
    }
    Ok(frame::read(stream, frame::LIMIT).await?)
}

/// Answers a call, made on this host or passed on by a standby.
pub async fn dispatch(
    master: &Arc<Master>,
    call: Call,
    stream: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    let (Call { user, request }, services) = (call, &master.services);
    let revisions = &services.revisions;
    if request.spreads_the_store() {
        rollback::require_no_lost_commits(&master.ledger)?;
    }
    let mut events = match request {
        Request::Found { proposal, name, facts } => {
            let token =
                config::found(services, master.settings.listen.port(), proposal, name, *facts).await?;
            master.audit.done(&user, "bootstrap");
            return reply(stream, token.to_string()).await;
        }
        Request::About => return reply(stream, about(master)?).await,
        Request::CreateToken(terms) => {
            let token = tokens::create(&master.ledger, terms.clone(), master.settings.listen.port())?;
            master.audit.done(&user, &format!("token create {}: {terms}", token.id));
            return reply(stream, token.to_string()).await;
        }
        Request::ListTokens => return reply(stream, tokens::list(&master.ledger)?).await,
        Request::RevokeToken(id) => {
            tokens::revoke(&master.ledger, &id)?;
            master.audit.done(&user, &format!("token revoke {id}"));
            return reply(stream, ()).await;
        }
        Request::Applicants => return reply(stream, master.applicants.list()).await,
        Request::Accept { name, fingerprint } => {
            let applicant = master.enrollment().accept(&name, fingerprint.as_deref())?;
            master.audit.done(&user, &format!("node accept {name}"));
            return reply(stream, applicant).await;
        }
        Request::Revisions => return reply(stream, history::list(&master.ledger)?).await,
        Request::Recall(number) => {
            return reply(stream, history::recall(&master.ledger, &master.bundles, number)?).await;
        }
        Request::RoleChanges(proposal) => {
            let config = config::check(services, &proposal)?;
            let changes = roles::changes(&master.ledger.read(), &config);
            return reply(stream, changes).await;
        }
        Request::Consequences(asked) => {
            return reply(stream, consequences::of(services, &asked).await?).await;
        }
        Request::Program => return reply(stream, upgrade::binary::running().await?).await,
        Request::Status => return reply(stream, status::status(master).await?).await,
        Request::Validate => return reply(stream, validate::validate(master).await?).await,
        Request::Pillar(name) => {
            let rendering = revisions.current(&revisions.on_disk()?, &name)?;
            return reply(stream, blocking(move || rendering.masked_pillar()).await?).await;
        }
        Request::Render(name) => {
            let rendering = revisions.current(&revisions.on_disk()?, &name)?;
            return reply(stream, blocking(move || rendering.masked_plan()).await?).await;
        }
        Request::RenderCluster => {
            return reply(stream, revisions.cluster_plan(&revisions.on_disk()?).await?.masked()).await;
        }
        Request::Certificates => {
            let expiries = pki::expiries::list(&master.ledger.read())?;
            return reply(stream, expiries).await;
        }
        Request::Kubeconfig(asked) => {
            let credential = pki::visitor::issue(&master.ledger.read(), &asked)?;
            let spec = Spec::command(
                JobKind::Kubeconfig,
                pki::visitor::describe(&asked, &credential)?,
                &user,
                false,
            );
            services.jobs.start(spec, |_| async { Ok(()) })?;
            return reply(stream, credential).await;
        }
        Request::Takeover { preview } => {
            let takeover = takeover::in_place(master, preview).await?;
            takeover::audit(takeover, &master.audit, &user, preview);
            return reply(stream, takeover).await;
        }
        Request::Support(inquiry) => {
            master.audit.done(&user, &format!("support {}", inquiry.target));
            let mut findings = std::pin::pin!(support::collect(master, inquiry).await?);
            while let Some(finding) = findings.next().await {
                reply(stream, finding).await?;
            }
            return Ok(());
        }
        Request::Images => {
            let list = images::list(&master.ledger.read());
            return reply(stream, list).await;
        }
        Request::Jobs => return reply(stream, services.jobs.list()?).await,
        Request::Follow(id) => services.jobs.follow(id)?,
        Request::Cancel(id) => services.jobs.cancel(id, &user)?,
        Request::Rollout(asked) if !asked.preview && master.store.settled_duty().await == Duty::ReadOnly => {
            repair::without_etcd(services, &user, asked)?.follow()
        }
        Request::Rollout(asked) => rollout::start(services, &user, asked).await?.follow(),
        Request::Upgrade(asked) => upgrade::start(services, &user, asked).await?.follow(),
        Request::Replace(asked) => upgrade::binary::start(services, &user, asked).await?.follow(),
        Request::Reboot(asked) => reboot::start(services, &user, asked)?.follow(),
        Request::Defragment(asked) => defragment::start(services, &user, asked)?.follow(),
        Request::Renew(asked) => certs::start(services, &user, asked)?.follow(),
        Request::Rotate(asked) => rotate::start(services, &user, asked)?.follow(),
        Request::Run(asked) => command::start(services, &user, asked)?.follow(),
        Request::Backup(asked) => backup::start(services, &user, asked)?.follow(),
        Request::Restore(asked) => restore::start(services, &user, asked)?.follow(),
        Request::Remove(asked) => remove::start(services, &user, asked)?.follow(),
        Request::ChangeImages(asked) => images::start(services, &user, asked)?.follow(),
        Request::Rejoin(asked) => rejoin::start(services, &user, asked)?.follow(),
    };
    while let Some(event) = events.next().await {
        reply(stream, event).await?;
    }
    Ok(())
}

fn about(master: &Master) -> Result<About> {
    let state = master.ledger.read();
    let addresses = state.with_role(Role::Master).flat_map(|(_, entry)| &entry.addresses);
    let first = state.meta.first_node.as_ref().and_then(|first| Some((first, state.records.get(first)?)));
    Ok(About {
        fingerprint: state.keys.fingerprint()?,
        addresses: addresses
            .map(|address| SocketAddr::new(*address, master.settings.listen.port()))
            .collect(),
        config: (state.meta.revision > 0)
            .then(|| master.ledger.config_text(state.meta.config_in_force()))
            .transpose()?,
        is_rolling_out: state.meta.is_rolling_out,
        bootstrapped: first.is_some_and(|(_, record)| record.stage == Stage::Joined),
        first_node: first.map(|(name, _)| name.clone()),
        api_name: state.config.api.name.clone(),
        api_addresses: api_addresses(&state.config, &state.inventory),
    })
}
