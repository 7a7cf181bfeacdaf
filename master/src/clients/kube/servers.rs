//! The API servers that are meant to be running, and which of them are ready.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use hyper::{
    Uri,
    header::{HeaderValue, USER_AGENT},
};
use kube::{Client, Config};
use saltern_model::{
    NodeName,
    action::cluster::{Issuer, Profile},
    ports,
};
use saltern_pillar::node;
use saltern_wire::https::cause;

use super::{FIELD_MANAGER, Kube, Request, TIMED_OUT, exchange};
use crate::{
    clients::Probe,
    error::{Context, Error, Result, fail},
    keys::Keys,
    ledger::State,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(86_400);

pub struct Servers {
    /// For any of them, once it has that one's URL.
    config: Config,
    urls: Vec<(NodeName, String)>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum Unready {
    #[error("it cannot reach etcd")]
    NoEtcd,
    #[error("it is starting or stopping")]
    OtherCheck,
    #[error("{0}")]
    NoAnswer(String),
}

impl Servers {
    pub fn new(state: &State) -> Result<Self> {
        let serving = state.core.nodes.iter().filter(|(_, entry)| node::serves_api(&state.core, entry));
        let urls =
            serving.filter_map(|(name, entry)| Some((name.clone(), node::url(entry, ports::API)?))).collect();
        Self::at(&state.keys, urls)
    }

    pub fn at(keys: &Keys, urls: Vec<(NodeName, String)>) -> Result<Self> {
        let profile = Profile::client("master", Issuer::Kubernetes, "saltern-master", "system:masters");
        let leaf = keys.issue(&profile, CERTIFICATE_LIFETIME)?;
        let roots = pem::parse_many(keys.trusted(Issuer::Kubernetes)).context("read the Kubernetes CA")?;
        let mut config = config(roots.into_iter().map(pem::Pem::into_contents).collect());
        config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(&leaf.certificate));
        config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(leaf.key.expose()).into());
        Ok(Self { config, urls })
    }

    pub fn only(mut self, name: &NodeName) -> Self {
        self.urls.retain(|(server, _)| server == name);
        self
    }

    pub async fn health(&self) -> Vec<(NodeName, Probe)> {
        join_all(self.urls.iter().map(|(name, url)| async move { (name.clone(), self.probe(url).await) }))
            .await
    }

    /// Asks whichever server is at `url`, which may be a VIP's.
    pub async fn probe(&self, url: &str) -> Probe {
        match self.ready(url).await {
            Ok(_) => Probe::Healthy,
            Err(Unready::NoAnswer(why)) => Probe::Unreachable(why),
            Err(answer) => Probe::Unhealthy(answer.to_string()),
        }
    }

    /// Takes the first that proves to be ready.
    pub async fn connect(&self) -> Result<Kube> {
        let ask = |(name, url): &(NodeName, String)| {
            let (name, url) = (name.clone(), url.clone());
            async move { self.serving(&url).await.map_err(|why| (name, why)) }
        };
        let mut answers: FuturesUnordered<_> = self.urls.iter().map(ask).collect();
        let mut unready = Vec::new();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(client) => return Ok(Kube::new(client)),
                Err(reason) => unready.push(reason),
            }
        }
        unready.sort_by(|one, other| one.0.cmp(&other.0));
        let reasons: Vec<_> = unready.iter().map(|(name, why)| format!("{name}: {why}")).collect();
        if reasons.is_empty() {
            fail!("no node runs an API server yet");
        }
        let lacks_etcd = unready.iter().any(|(_, why)| *why == Unready::NoEtcd);
        Err(Error::NoApi { reasons: reasons.join("; "), lacks_etcd })
    }

    /// `/readyz` repeats its last word on etcd for a moment, so a server that has just lost etcd passes it.
    async fn serving(&self, url: &str) -> std::result::Result<Client, Unready> {
        let (client, mut request) = (self.ready(url).await?, Request::default());
        *request.uri_mut() = Uri::from_static("/api/v1/namespaces/default");
        exchange(&client, request, PROBE_TIMEOUT).await.map(|_| client).ok_or(Unready::NoEtcd)
    }

    async fn ready(&self, url: &str) -> std::result::Result<Client, Unready> {
        let client =
            client(self.config.clone(), url).map_err(|error| Unready::NoAnswer(error.to_string()))?;
        readiness(&client).await.map(|()| client)
    }
}

/// It trusts `roots` alone, and takes nothing from the environment: no proxy, and no kubeconfig.
pub(super) fn config(roots: Vec<Vec<u8>>) -> Config {
    let mut config = Config::new(Uri::default());
    config.root_cert = Some(roots);
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    config.headers = vec![(USER_AGENT, HeaderValue::from_static(FIELD_MANAGER))];
    // Callers repeat a refused request themselves, and meanwhile tell the operator why.
    config.default_retry = false;
    config
}

pub(super) fn client(mut config: Config, url: &str) -> Result<Client> {
    config.cluster_url = url.parse().context("read the API's URL")?;
    Client::try_from(config).context("set up a client of the API")
}

pub(super) async fn readiness(client: &Client) -> std::result::Result<(), Unready> {
    let mut request = Request::default();
    *request.uri_mut() = Uri::from_static("/readyz");
    match exchange(client, request, PROBE_TIMEOUT).await {
        Some(Ok(_)) => Ok(()),
        Some(Err(kube::Error::Api(checks))) => {
            let lacks_etcd = checks.message.lines().any(|check| check.starts_with("[-]etcd"));
            Err(if lacks_etcd { Unready::NoEtcd } else { Unready::OtherCheck })
        }
        Some(Err(error)) => Err(Unready::NoAnswer(cause(&error))),
        None => Err(Unready::NoAnswer(TIMED_OUT.into())),
    }
}

#[cfg(test)]
mod tests {
    use super::{super::mock, *};

    async fn servers(answers: &[Option<(u16, &'static str)>]) -> Servers {
        let mut urls = Vec::new();
        for (index, &answer) in answers.iter().enumerate() {
            let url = mock::listen(move |_| answer.map(|(status, text)| (status, text.into()))).await;
            urls.push((format!("cp{index}").parse().unwrap(), url));
        }
        Servers { config: config(Vec::new()), urls }
    }

    #[tokio::test]
    async fn a_server_that_says_ready_and_reads_nothing_is_not_used() {
        let url = mock::listen(|request| (request.path == "/readyz").then(|| (200, "ok".into()))).await;
        let servers = Servers { config: config(Vec::new()), urls: vec![("cp1".parse().unwrap(), url)] };
        assert!(matches!(servers.connect().await.err(), Some(Error::NoApi { lacks_etcd: true, .. })));
    }

    #[tokio::test]
    async fn a_server_that_answers_is_told_from_one_that_does_not() {
        let no_etcd = Some((500, "[+]ping ok\n[-]etcd failed: reason withheld"));
        let all = servers(&[None, no_etcd, Some((200, "ok"))]).await;
        let probes: Vec<_> = all.health().await.into_iter().map(|(_, probe)| probe).collect();
        assert!(matches!(probes[..], [Probe::Unreachable(_), Probe::Unhealthy(_), Probe::Healthy]));
        tokio::time::timeout(PROBE_TIMEOUT / 2, all.connect())
            .await
            .expect("it waited for the silent one")
            .unwrap();

        let starting = Some((500, "[+]etcd ok\n[-]informer-sync failed"));
        for (answers, wanted) in [([no_etcd, starting], true), ([starting, starting], false)] {
            let error = servers(&answers).await.connect().await.err();
            assert!(matches!(error, Some(Error::NoApi { lacks_etcd, .. }) if lacks_etcd == wanted));
        }
    }
}
