//! Leaving the operator able to use the cluster without SSH.

use anyhow::Result;
use saltern_api::{Invitation, Request, Session};
use saltern_model::Digest;
use saltern_wire::{Error, Token};

use super::Up;
use crate::{
    admin,
    commands::{kubeconfig::Kubeconfig, login},
    contexts::Contexts,
    output::{remark, say},
};

impl Up {
    /// `ca` is the cluster's.
    pub async fn give_access(&self, ca: Digest) -> Result<()> {
        let name = match admin::remote()? {
            Some(remote) => remote.name.clone(),
            None => self.log_in(ca).await?,
        };
        Kubeconfig::get(&Default::default()).await?.save(&name)
    }

    /// Through SSH, which also works where the masters' port cannot be reached. Gives the context's name.
    async fn log_in(&self, ca: Digest) -> Result<String> {
        let contexts = Contexts::find()?;
        let mut all = contexts.all().into_iter();
        let former = all.find(|(_, it)| it.identity.ca == ca && it.operator == self.operator);
        if let Some((name, context)) = &former
            && let Ok(session) = Session::open(&context.addresses(), &context.identity).await
        {
            contexts.write(name, &context.clone().updated(&session.welcome))?;
            contexts.mark(name)?;
            say(format_args!("The current context is {name}."));
            return Ok(name.clone());
        }
        let invitation = Invitation { name: self.operator.clone(), is_read_only: false, ttl_seconds: 60 };
        let token: Token = admin::ask::<String>(Request::AddOperator(invitation)).await?.parse()?;
        let given = former.map(|(_, context)| context.given).unwrap_or_default();
        let name =
            login::log_in(&contexts, &token, None, given, async |it| admin::ask(Request::Login(it)).await)
                .await?;
        let context = contexts.read(&name)?;
        match Session::open(&context.addresses(), &context.identity).await {
            Err(Error::Silent(addresses)) => remark(format_args!(
                "note: this machine gets no answer from {addresses}. Every command but `saltern up` needs UDP to that \
                 port: let it through, or use `saltern login --master`"
            )),
            opened => opened?.close(),
        }
        Ok(name)
    }
}
