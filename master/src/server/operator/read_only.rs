//! What a read-only operator may ask: nothing that changes the cluster, and nothing that shows a secret.
//! No text of such an operator's reaches a node, or a template that has a secret.

use std::sync::Arc;

use quinn::SendStream;
use saltern_api::{About, Call, ImageChange, Origin, Request, Revision, Trees};
use saltern_pillar::config;
use saltern_states::Target;
use saltern_wire::job::Event;

use crate::{
    Error, Master, blocking,
    error::Result,
    jobs::{compare, history},
    reply,
    server::{calls, validate},
};

pub fn refusal(user: &str, what: &str) -> Error {
    Error::Failed(format!("{user} is a read-only operator, and may not {what}"))
}

pub async fn answer(
    master: &Arc<Master>,
    user: String,
    mut request: Request,
    send: &mut SendStream,
) -> Result<()> {
    check(&mut request).map_err(|what| refusal(&user, what))?;
    let (ledger, revisions) = (&master.ledger, &master.services.revisions);
    if let Some(proposal) = request.proposal()
        && let Some(Trees::OfRevision(number)) = proposal.trees
    {
        // Those trees have secrets in them, so no config but their own goes with them.
        proposal.text = history::recall(ledger, &master.bundles, number)?;
    }
    if let Request::Run(asked) = &mut request {
        // The job's title masks secrets, and so would tell which of many guesses is one.
        asked.command = "…".into();
    }
    let on_disk = || Ok::<_, Error>(revisions.on_disk()?.without_secrets());
    let events = match request {
        Request::About => {
            let about = calls::about(master)?;
            return reply(send, About { config: about.config.as_deref().map(masked), ..about }).await;
        }
        Request::Revisions => {
            let all = history::list(ledger)?.into_iter().map(|it| Revision { text: masked(&it.text), ..it });
            return reply(send, all.collect::<Vec<_>>()).await;
        }
        Request::Recall(number) => {
            return reply(send, masked(&history::recall(ledger, &master.bundles, number)?)).await;
        }
        Request::Validate => return reply(send, validate::without_pods(master).await?).await,
        Request::Pillar(name) => {
            let rendering = revisions.current(&on_disk()?, &name)?;
            return reply(send, blocking(move || rendering.masked_pillar()).await?).await;
        }
        Request::Render(name) => {
            let rendering = revisions.current(&on_disk()?, &name)?;
            return reply(send, blocking(move || rendering.masked_plan()).await?).await;
        }
        Request::RenderCluster => {
            return reply(send, revisions.cluster_plan(&on_disk()?).await?.masked()).await;
        }
        Request::Rollout(saltern_api::Rollout { proposal: Some(proposal), .. }) => {
            let mut events = compare::start(&master.services, &user, &proposal)?.follow();
            return calls::send_events(master, &mut events, None, send).await;
        }
        request => calls::answer(master, Call { user, request }, send).await?,
    };
    match events {
        Some(mut events) => calls::send_events(master, &mut events, Some(shown), send).await,
        None => Ok(()),
    }
}

/// The error says what the operator may not do.
fn check(request: &mut Request) -> std::result::Result<(), &'static str> {
    if !request.inputs().is_empty() {
        return Err("send files to the master");
    }
    if request.proposal().is_some_and(|proposal| proposal.trees.is_none()) {
        return Err("preview a config with the master's trees: give the folder that has all three");
    }
    if let Request::Rollout(asked) = request {
        asked.asks_nothing = true;
    }
    let (is_preview, target) = match &*request {
        Request::About
        | Request::ListTokens
        | Request::Applicants
        | Request::Revisions
        | Request::Recall(_)
        | Request::Changes(_)
        | Request::RoleChanges(_)
        | Request::Program
        | Request::Status
        | Request::Validate
        | Request::Pillar(_)
        | Request::Render(_)
        | Request::RenderCluster
        | Request::Certificates
        | Request::Images
        | Request::Bundles
        | Request::Operators
        | Request::Audit(_)
        | Request::Jobs
        | Request::Follow(_) => (true, None),
        Request::Consequences(asked) => (true, Some(&asked.target)),
        Request::Takeover { preview } => (*preview, None),
        Request::Rollout(asked) => (asked.preview, Some(&asked.target)),
        Request::Reboot(asked) => (asked.preview, Some(&asked.target)),
        Request::Run(asked) => (asked.preview, Some(&asked.target)),
        Request::Renew(asked) => (asked.preview, Some(&asked.target)),
        Request::Defragment(asked) => (asked.preview, None),
        Request::Rotate(asked) => (asked.preview, None),
        Request::Remove(asked) => (asked.preview, None),
        Request::Rejoin(asked) => (asked.preview, None),
        Request::Restore(asked) => (asked.preview && matches!(asked.origin, Origin::Member(_)), None),
        Request::ChangeImages(asked) => {
            (asked.preview && matches!(asked.change, ImageChange::Remove(_)), None)
        }
        Request::Contents | Request::Backup(_) | Request::BackupKey | Request::Support(_) => {
            return Err("fetch what may hold secrets");
        }
        Request::CreateToken(_) | Request::Kubeconfig(_) | Request::AddOperator(_) | Request::Login(_) => {
            return Err("get a token or a certificate");
        }
        Request::SomeStates(_) => return Err("choose the states that nodes look at: leave out --sls"),
        Request::Found { .. }
        | Request::RevokeToken(_)
        | Request::Accept { .. }
        | Request::RemoveOperator(_)
        | Request::Cancel(_)
        | Request::Upgrade(_)
        | Request::Replace(_) => return Err("change anything"),
    };
    if !is_preview {
        return Err("change anything: --test shows what this would do");
    }
    match target.and_then(|target| target.parse::<Target>().ok()).is_some_and(|target| target.needs_pillar())
    {
        true => Err("choose nodes by their pillar, which would tell its secrets"),
        false => Ok(()),
    }
}

/// The text may hold a secret in any spelling, or in a comment, so it is written anew.
fn masked(text: &str) -> String {
    let parsed = config::parse("cluster.yaml", text);
    parsed.map(|parsed| saltern_states::to_yaml(&parsed.config.resolved()) + "\n").unwrap_or_default()
}

/// What commands print, and what was in a node's files, may be any secret.
fn shown(event: Event) -> Option<Event> {
    match event {
        Event::Output { .. } | Event::State { .. } => None,
        Event::Report { of, report } => Some(Event::Report { of, report: report.for_strangers() }),
        other => Some(other),
    }
}
