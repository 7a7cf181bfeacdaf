//! Pods' host ports. The portmap plugin writes their rules once, as a pod starts, and the runtime keeps what
//! it asked for. So the plugin is asked again.

use std::{fs, path::Path, process::Command, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    cni::{LEASES, NETWORK, RESULTS},
    disk::entries,
    error::{Context, Result},
    facts::read,
    netlink::{nft, tables::TableName},
    process,
};

const PLUGINS: &str = "/opt/cni/bin";
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, PartialEq)]
struct Mapping {
    container: String,
    interface: String,
    namespace: String,
    /// The plugin's input.
    request: Value,
}

impl Mapping {
    /// From one of the runtime's cached results, if that pod has host ports on saltern's network.
    fn of(cached: &Value) -> Option<Self> {
        let ports = &cached["capabilityArgs"]["portMappings"];
        ports.as_array().filter(|ports| !ports.is_empty() && cached["networkName"] == NETWORK)?;
        let config = BASE64_STANDARD.decode(cached["config"].as_str()?).ok()?;
        let config: Value = serde_json::from_slice(&config).ok()?;
        let plugin = config["plugins"].as_array()?.iter().find(|plugin| plugin["type"] == "portmap")?;
        let mut request = plugin.as_object()?.clone();
        request.extend([
            ("name".into(), config["name"].clone()),
            ("cniVersion".into(), config["cniVersion"].clone()),
            ("prevResult".into(), cached["result"].clone()),
            ("runtimeConfig".into(), json!({"portMappings": ports})),
        ]);
        let namespace =
            cached["result"]["interfaces"].as_array()?.iter().find_map(|it| it["sandbox"].as_str())?;
        Some(Self {
            container: cached["containerId"].as_str()?.into(),
            interface: cached["ifName"].as_str()?.into(),
            namespace: namespace.into(),
            request: request.into(),
        })
    }

    fn is_live(&self) -> bool {
        entries(LEASES).iter().any(|lease| read(lease).lines().next() == Some(&self.container))
    }

    fn ask(&self, verb: &str) -> Result<()> {
        let mut plugin = Command::new(Path::new(PLUGINS).join("portmap"));
        plugin.envs([
            ("CNI_COMMAND", verb),
            ("CNI_CONTAINERID", &self.container),
            ("CNI_IFNAME", &self.interface),
            ("CNI_NETNS", &self.namespace),
            ("CNI_PATH", PLUGINS),
        ]);
        let output = process::capture(&mut plugin, Some(&self.request.to_string()), Some(TIMEOUT))?;
        if output.code == 0 { Ok(()) } else { Err(output.complaint()).context("put back a pod's host ports") }
    }
}

fn live_mappings() -> Vec<Mapping> {
    let cached =
        entries(RESULTS).into_iter().filter_map(|path| serde_json::from_slice(&fs::read(path).ok()?).ok());
    cached.filter_map(|cached| Mapping::of(&cached)).filter(Mapping::is_live).collect()
}

/// Writes the plugin's tables anew. One pod's failure does not cost the others their ports.
pub fn restore(tables: &[TableName]) -> Result<()> {
    if live_mappings().is_empty() {
        return Ok(());
    }
    tracing::info!("something removed the rules of pods' host ports: putting them back");
    let clear: String = tables.iter().map(|table| format!("table {table}\ndelete table {table}\n")).collect();
    nft::load(&clear).context("delete what is left of the host ports' rules")?;
    for mapping in live_mappings() {
        // A pod may end meanwhile, and nothing else would take its rules away.
        let done =
            mapping.ask("ADD").and_then(|()| if mapping.is_live() { Ok(()) } else { mapping.ask("DEL") });
        if let Err(failure) = done {
            tracing::warn!(sandbox = mapping.container, "{failure}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plugin_is_asked_what_the_runtime_asked_it() {
        let config = json!({"name": "saltern", "cniVersion": "1.0.0",
            "plugins": [{"type": "bridge"}, {"type": "portmap", "backend": "nftables"}]});
        let ports = json!([{"HostPort": 8080, "ContainerPort": 80, "Protocol": "tcp"}]);
        let result =
            json!({"interfaces": [{"name": "saltern0"}, {"name": "eth0", "sandbox": "/run/netns/a"}]});
        let mut cached = json!({"containerId": "abc", "ifName": "eth0", "networkName": "saltern", "result": result,
            "config": BASE64_STANDARD.encode(config.to_string()), "capabilityArgs": {"portMappings": ports}});
        let mapping = Mapping::of(&cached).unwrap();
        assert_eq!(mapping.namespace, "/run/netns/a");
        let expected = json!({"type": "portmap", "backend": "nftables", "name": "saltern", "cniVersion": "1.0.0",
            "prevResult": result, "runtimeConfig": {"portMappings": ports}});
        assert_eq!(mapping.request, expected);

        cached["capabilityArgs"] = json!({});
        assert_eq!([Mapping::of(&cached), Mapping::of(&json!("torn"))], [None, None]);
    }
}
