//! The answer to each of the operator's calls, however it arrived.

use std::{net::SocketAddr, sync::Arc};

use futures::StreamExt;
use saltern_api::{About, Call, JobKind, Login, Request, Stage, Welcome};
use saltern_model::Role;
use saltern_pillar::records::api_addresses;
use saltern_wire::{job::Event, now};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::{standby::takeover, status, support, trail, validate};
use crate::{
    Master,
    archive::BackupKey,
    blocking,
    error::Result,
    executor::{Follower, Logged, Spec},
    jobs::{
        backup, certs, command, config, consequences, defragment, history, images, proposal, reboot, rejoin,
        remove, repair,
        restore::{self, restoration::Restoration},
        roles, rollout, rotate, upgrade,
    },
    keys::derived::Purpose,
    pki::{self, operators, tokens},
    reply, rollback,
    store::decide::Duty,
};

/// Answers a call, made on this host or passed on by a standby.
pub async fn dispatch(
    master: &Arc<Master>,
    call: Call,
    stream: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    match answer(master, call, stream).await? {
        Some(mut events) => send_events(master, &mut events, None, stream).await,
        None => Ok(()),
    }
}

/// Sends the answer, or gives the events of the job that the call starts or names.
pub(super) async fn answer(
    master: &Arc<Master>,
    call: Call,
    stream: &mut (impl AsyncWrite + Unpin),
) -> Result<Option<Follower>> {
    let (Call { user, request }, services) = (call, &master.services);
    let revisions = &services.revisions;
    if request.spreads_the_store() {
        rollback::require_no_lost_commits(&master.ledger)?;
    }
    let events = match request {
        Request::Found { proposal, name, facts } => {
            let token =
                config::found(services, &user, master.settings.listen.port(), proposal, name, *facts).await?;
            master.audit.done(&user, "bootstrap");
            return answered(reply(stream, token.to_string()).await);
        }
        Request::About => return answered(reply(stream, about(master)?).await),
        Request::CreateToken(terms) => {
            let token = tokens::create(&master.ledger, terms.clone(), master.settings.listen.port())?;
            master.audit.done(&user, &format!("token create {}: {terms}", token.id));
            return answered(reply(stream, token.to_string()).await);
        }
        Request::ListTokens => return answered(reply(stream, tokens::list(&master.ledger)?).await),
        Request::RevokeToken(id) => {
            tokens::revoke(&master.ledger, &id)?;
            master.audit.done(&user, &format!("token revoke {id}"));
            return answered(reply(stream, ()).await);
        }
        Request::Applicants => return answered(reply(stream, master.applicants.list()).await),
        Request::Accept { name, fingerprint } => {
            let applicant = master.enrollment().accept(&name, fingerprint.as_deref())?;
            master.audit.done(&user, &format!("node accept {name}"));
            return answered(reply(stream, applicant).await);
        }
        Request::Revisions => return answered(reply(stream, history::list(&master.ledger)?).await),
        Request::Recall(number) => {
            return answered(reply(stream, history::recall(&master.ledger, &master.bundles, number)?).await);
        }
        Request::Contents => {
            master.audit.done(&user, "init");
            return answered(reply(stream, proposal::in_force(services)?).await);
        }
        Request::Changes(asked) => {
            config::check(services, &asked)?;
            let changes =
                proposal::changes(services, &user, &asked, &proposal::trees(services, Some(&asked))?)?;
            return answered(reply(stream, changes).await);
        }
        Request::RoleChanges(proposal) => {
            let config = config::check(services, &proposal)?;
            let changes = roles::changes(&master.ledger.read(), &config);
            return answered(reply(stream, changes).await);
        }
        Request::Consequences(asked) => {
            return answered(reply(stream, consequences::of(services, &asked).await?).await);
        }
        Request::Program => return answered(reply(stream, upgrade::binary::running().await?).await),
        Request::Status => return answered(reply(stream, status::status(master).await?).await),
        Request::Validate => return answered(reply(stream, validate::validate(master).await?).await),
        Request::Pillar(name) => {
            let rendering = revisions.current(&revisions.on_disk()?, &name)?;
            return answered(reply(stream, blocking(move || rendering.masked_pillar()).await?).await);
        }
        Request::Render(name) => {
            let rendering = revisions.current(&revisions.on_disk()?, &name)?;
            return answered(reply(stream, blocking(move || rendering.masked_plan()).await?).await);
        }
        Request::RenderCluster => {
            return answered(
                reply(stream, revisions.cluster_plan(&revisions.on_disk()?).await?.masked()).await,
            );
        }
        Request::Certificates => {
            let expiries = pki::expiries::list(&master.ledger.read())?;
            return answered(reply(stream, expiries).await);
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
            return answered(reply(stream, credential).await);
        }
        Request::Takeover { preview } => {
            let takeover = takeover::in_place(master, preview).await?;
            takeover::audit(takeover, &master.audit, &user, preview);
            return answered(reply(stream, takeover).await);
        }
        Request::Support(inquiry) => {
            master.audit.done(&user, &format!("support {}", inquiry.target));
            let mut findings = std::pin::pin!(support::collect(master, inquiry).await?);
            while let Some(finding) = findings.next().await {
                reply(stream, finding).await?;
            }
            return Ok(None);
        }
        Request::Images => {
            let list = images::list(&master.ledger.read());
            return answered(reply(stream, list).await);
        }
        Request::Bundles => {
            let ids: Vec<_> = master.ledger.read().meta.bundles.values().copied().collect();
            // After a restore, those of other architectures are missing.
            let held = ids.into_iter().filter_map(|id| master.bundles.get(id).ok());
            let manifests: Vec<_> = held.map(|bundle| bundle.manifest().clone()).collect();
            return answered(reply(stream, manifests).await);
        }
        Request::AddOperator(invitation) => {
            let flag = if invitation.is_read_only { " --read-only" } else { "" };
            let what = format!("operator add {}{flag}", invitation.name);
            let token = operators::add(&master.ledger, &user, invitation, addresses(master), now())?;
            master.audit.done(&user, &format!("{what}: the token {}", token.id));
            return answered(reply(stream, token.to_string()).await);
        }
        Request::Operators => return answered(reply(stream, operators::list(&master.ledger, now())?).await),
        Request::RemoveOperator(name) => {
            operators::remove(&master.ledger, &name)?;
            master.operators.close_all(&name, &format!("{user} has removed the operator {name}"));
            master.audit.done(&user, &format!("operator remove {name}"));
            return answered(reply(stream, ()).await);
        }
        Request::Login(login) => return answered(reply(stream, log_in(master, &login, "SSH")?).await),
        Request::Audit(query) => {
            let entries = trail::read(master, &query).await?;
            for some in entries.chunks(1000).chain([&[][..]]) {
                reply(stream, some).await?;
            }
            return Ok(None);
        }
        Request::BackupKey => {
            master.audit.done(&user, "backup --print-key");
            let key = BackupKey::of(&master.ledger.read().keys)?.file();
            return answered(reply(stream, key).await);
        }
        Request::Jobs => return answered(reply(stream, services.jobs.list()?).await),
        Request::Follow(id) => services.jobs.follow(id)?,
        Request::Cancel(id) => services.jobs.cancel(id, &user)?,
        Request::Rollout(asked)
            if (!asked.preview || asked.proposal.is_none())
                && master.store.settled_duty().await == Duty::ReadOnly =>
        {
            repair::without_etcd(services, &user, asked)?.follow()
        }
        Request::Rollout(asked) => rollout::start(services, &user, asked).await?.follow(),
        Request::SomeStates(asked) => crate::jobs::some_states::start(services, &user, asked)?.follow(),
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
    Ok(Some(events))
}

fn answered(sent: Result<()>) -> Result<Option<Follower>> {
    sent.map(|()| None)
}

/// Sends a job's events: all of them, or what `shown` makes of each.
pub(super) async fn send_events(
    master: &Master,
    events: &mut Follower,
    shown: Option<fn(Event) -> Option<Event>>,
    stream: &mut (impl AsyncWrite + Unpin),
) -> Result<()> {
    while let Some(logged) = events.next_as_kept().await {
        if let (Logged::Packed(packed), None) = (&logged, shown) {
            let frame =
                saltern_wire::frame::join(&[br#"{"Ok":"#, &crate::store::unpack("event", packed)?, b"}"])?;
            stream.write_all(&frame).await.map_err(saltern_wire::Error::lost)?;
            continue;
        }
        let mut event = logged.event();
        if let Event::Began { cluster, .. } = &mut event {
            *cluster = Some(master.ledger.read().config.name.clone());
        }
        if let Some(event) = shown.unwrap_or(Some)(event) {
            reply(stream, event).await?;
        }
    }
    Ok(())
}

pub(super) fn log_in(master: &Master, login: &Login, from: &str) -> Result<Welcome> {
    rollback::require_no_lost_commits(&master.ledger)?;
    let (operator, certificate) = operators::log_in(&master.ledger, login, now())?;
    master
        .audit
        .done(&operator.name.to_string(), &format!("login from {from}, with the token {}", login.proof.id));
    Ok(welcome(master, operator, Some(certificate)))
}

pub(super) fn welcome(master: &Master, operator: operators::Record, certificate: Option<String>) -> Welcome {
    Welcome {
        master: master.name(),
        masters: addresses(master),
        cluster: master.ledger.read().config.name.clone(),
        operator: operator.name,
        is_read_only: operator.is_read_only,
        version: env!("CARGO_PKG_VERSION").into(),
        now: now(),
        certificate,
    }
}

/// Of every master.
fn addresses(master: &Master) -> Vec<SocketAddr> {
    let state = master.ledger.read();
    let addresses = state.with_role(Role::Master).flat_map(|(_, entry)| &entry.addresses);
    addresses.map(|address| SocketAddr::new(*address, master.settings.listen.port())).collect()
}

pub(super) fn about(master: &Master) -> Result<About> {
    let state = master.ledger.read();
    let first = state.meta.first_node.as_ref().and_then(|first| Some((first, state.records.get(first)?)));
    Ok(About {
        fingerprint: state.keys.fingerprint()?,
        addresses: addresses(master),
        config: (state.meta.revision > 0)
            .then(|| master.ledger.config_text(state.meta.config_in_force()))
            .transpose()?,
        is_rolling_out: state.meta.is_rolling_out,
        bootstrapped: first.is_some_and(|(_, record)| record.stage == Stage::Joined),
        first_node: first.map(|(name, _)| name.clone()),
        api_name: state.config.api.name.clone(),
        api_addresses: api_addresses(&state.config, &state.inventory),
        control_plane: state.meta.control_plane.clone(),
        is_restoring: Restoration::read(&master.ledger)?
            .is_some_and(|it| it.backup.is_some() && !it.finished),
        recipient: Some(state.keys.age_key(Purpose::Pillar)?.public()),
        version: Some(env!("CARGO_PKG_VERSION").into()),
    })
}
