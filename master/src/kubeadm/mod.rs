//! A kubeadm cluster before it has a master: reading it, and making the store that describes it.

pub(crate) mod claim;
mod versions;

use std::{
    fs::DirBuilder,
    net::{IpAddr, SocketAddr},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

use rcgen::{KeyPair, PublicKeyData};
use saltern_api::Stage;
use saltern_model::{
    Digest, Facts, Handover, NodeName, Role,
    action::cluster::{EtcdPhase, Issuer},
    ports,
};
use saltern_pillar::{config::Config, inventory::Membership, node, offline};
use serde_json::Value;
pub use versions::{Versions, check as check_versions};

pub use crate::{
    clients::kube::kubeadm::{CONFINED, Node},
    etcd::Member,
    keys::{ClusterKeys, Pair},
};
use crate::{
    clients::kube::{Servers, kubeadm},
    error::{Context, Result, fail},
    etcd::{self, Etcd},
    keys::{self, Keys},
    ledger::{self, Meta, Record, StoredNode},
    store::{self, Sqlite, Write},
};

/// The cluster, through the API server and the etcd member of one of its nodes.
pub struct Cluster {
    keys: Keys,
    name: NodeName,
    address: IpAddr,
}

/// What its API and its etcd say.
#[derive(Debug, Clone, Default)]
pub struct Found {
    /// kubeadm's ClusterConfiguration.
    pub configuration: Option<String>,
    /// The DaemonSet, and its KubeProxyConfiguration.
    pub kube_proxy: Option<(Value, Option<String>)>,
    pub nodes: Vec<Node>,
    /// The nodes whose API server or kube-proxy is saltern's already.
    pub with_saltern: Vec<String>,
    pub etcd_cluster_id: u64,
    /// Each with what is wrong with it.
    pub members: Vec<(Member, Option<String>)>,
}

/// The address at which a member serves its peers, if that is on etcd's usual port.
pub fn peer_address(member: &Member) -> Option<IpAddr> {
    let [url] = member.peer_urls.as_slice() else { return None };
    let address: SocketAddr = url.strip_prefix("https://")?.parse().ok()?;
    (address.port() == ports::ETCD_PEER).then(|| address.ip())
}

impl Cluster {
    pub fn new(given: ClusterKeys, name: NodeName, address: IpAddr) -> Result<Self> {
        for (file, pair) in
            [("ca", &given.kubernetes), ("etcd/ca", &given.etcd), ("front-proxy-ca", &given.front_proxy)]
        {
            let (key, certificate) = (KeyPair::from_pem(pair.key.expose()), keys::read(&pair.certificate));
            if key
                .ok()
                .zip(certificate.ok())
                .is_none_or(|(key, it)| it.public_key != key.subject_public_key_info())
            {
                fail!(
                    "/etc/kubernetes/pki/{file}.key is not the key of {file}.crt: put the right pair there"
                );
            }
        }
        let keys = Keys::around(given)?;
        keys.for_pillar()?;
        Ok(Self { keys, name, address })
    }

    fn etcd_at(&self, address: IpAddr) -> Result<Etcd> {
        let url = format!("https://{}", SocketAddr::new(address, ports::ETCD_CLIENT));
        Ok(Etcd::at(self.keys.client(Issuer::Etcd, etcd::TIMEOUT)?, vec![(self.name.clone(), url)]))
    }

    pub async fn read(&self) -> Result<Found> {
        let url = format!("https://{}", SocketAddr::new(self.address, ports::API));
        let kube = Servers::at(&self.keys, vec![(self.name.clone(), url)])?.connect().await?;
        let (list, mut members) = (self.etcd_at(self.address)?.members().await?, Vec::new());
        for member in list.members {
            let problem = match peer_address(&member) {
                Some(address) => self.etcd_at(address)?.health().await[0].1.problem().map(str::to_owned),
                None => None,
            };
            members.push((member, problem));
        }
        let proxy_config = kubeadm::config_file(&kube, "kube-proxy", "config.conf").await?;
        let (kube_proxy, nodes) = (kubeadm::kube_proxy(&kube).await?, kubeadm::nodes(&kube).await?);
        let mut with_saltern = kubeadm::without_api_pod(&kube, &nodes).await?;
        with_saltern.extend(kube_proxy.iter().flat_map(|set| kubeadm::left_out(set, &nodes)));
        Ok(Found {
            with_saltern,
            configuration: kubeadm::config_file(&kube, "kubeadm-config", "ClusterConfiguration").await?,
            kube_proxy: kube_proxy.map(|it| (it, proxy_config)),
            nodes,
            etcd_cluster_id: list.header.cluster_id,
            members,
        })
    }

    pub async fn snapshot(&self, to: &Path) -> Result<()> {
        self.etcd_at(self.address)?.snapshot(to).await
    }

    /// Makes the store, with the cluster's keys and every node that `config` lists, or nothing.
    pub fn initialize(&self, state_dir: &Path, config: &Config, found: &Found) -> Result<()> {
        let created = DirBuilder::new().recursive(true).mode(0o700).create(state_dir);
        created.context(format_args!("create {}", state_dir.display()))?;
        let meta = Meta {
            is_adopted: true,
            first_node: Some(self.name.clone()),
            etcd_cluster_id: Some(found.etcd_cluster_id),
            ..Meta::default()
        };
        let mut writes = vec![Write::put(ledger::KEYS, &self.keys), Write::put(store::META, &meta)];
        for (name, mut entry) in offline::inventory(config).nodes {
            let url = node::url(&entry, ports::ETCD_PEER);
            let member = found.members.iter().find(|(member, _)| member.peer_urls.first() == url.as_ref());
            entry.etcd = member.map_or_else(Membership::default, |(member, _)| Membership {
                phase: EtcdPhase::Voter,
                tag: Digest(saltern_wire::random()).short(),
                id: Some(member.id),
                ..Membership::default()
            });
            entry.granted = entry.roles.clone();
            entry.has_served = entry.roles.contains(&Role::ControlPlane);
            entry.handover = Some(Handover::Waiting);
            let arch =
                found.nodes.iter().find(|node| node.name == name.as_str()).map(|node| node.arch.clone());
            let facts = Facts { arch: arch.unwrap_or_default(), ..Facts::default() };
            let record = Record { stage: Stage::Kubeadm, facts, ..Record::default() };
            writes.push(Write::put(ledger::node_key(&name), &StoredNode { name, entry, record }));
        }
        Sqlite::create(&store::path(state_dir), &writes)
    }
}
