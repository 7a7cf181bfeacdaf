//! The operator's own gates: commands that must pass before a node is disrupted.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_model::{
    NodeName,
    action::cluster::{Issuer, Profile},
    ports,
};
use saltern_pillar::config::{Config, Gate, GatePlace};
use saltern_states::{Subject, Target};
use saltern_wire::protocol::{CommandOutput, Order};
use serde_json::json;
use tempfile::NamedTempFile;

use super::{Executor, step::Step};
use crate::{
    Error,
    error::{Context, Result, fail},
    ledger::State,
};

/// Beyond a command's own time, for its answer and for the life of its credential.
const SLACK: Duration = Duration::from_secs(10);
const ARRIVAL: Duration = Duration::from_secs(3);

/// The gates that guard the node.
pub fn guarding(state: &State, config: &Config, name: &NodeName) -> Result<Vec<Gate>> {
    let (entry, record) = state.node(name)?;
    let (grains, pillar) =
        (saltern_states::grains(name.as_str(), &record.facts), json!({"saltern": {"roles": entry.roles}}));
    let mut gates = Vec::new();
    for gate in &config.gates {
        let target = gate.nodes.as_deref().unwrap_or("*").parse::<Target>();
        let target = target.map_err(|error| Error::Failed(format!("gates.{}.nodes: {error}", gate.name)))?;
        if target.matches(&Subject { id: name.as_str(), grains: &grains, pillar: &pillar }) {
            gates.push(gate.clone());
        }
    }
    Ok(gates)
}

impl Executor {
    /// Waits until each gate has passed. `consequence` ends the error of one that does not.
    pub(super) async fn pass_gates(&self, step: &Step, name: &NodeName, consequence: &str) -> Result<()> {
        let gates = {
            let state = self.ledger.read();
            guarding(&state, &state.config, name)?
        };
        for gate in &gates {
            let began = Instant::now();
            step.waiting(format!("the gate {}", gate.name));
            let attempt = || async {
                let left = gate.timeout.saturating_sub(began.elapsed());
                let Err(error) = step.unless_cancelled(self.try_gate(gate, name, left)).await else {
                    return Ok(());
                };
                // A command that asks a storage system is not to be run twenty times a second.
                step.waiting(format!("the gate {}: {error}", gate.name));
                step.sleep(left.min(Duration::from_secs(2))).await?;
                fail!("the gate {}: {error}", gate.name)
            };
            step.retry_for(gate.timeout, attempt).await.map_err(|error| match error {
                Error::Cancelled => error,
                _ => Error::Failed(format!(
                    "{error}\nIt did not pass within {}, so {consequence}. Run this again once it does, \
                     or change gates.{} in cluster.yaml",
                    humantime::format_duration(gate.timeout),
                    gate.name
                )),
            })?;
        }
        Ok(())
    }

    /// An agent runs it, also on the master's node, so that it sees the host as root does.
    async fn try_gate(&self, gate: &Gate, name: &NodeName, patience: Duration) -> Result<()> {
        let patience = patience.max(SLACK);
        let mut variables = vec![("SALTERN_NODE", name.to_string())];
        let (host, _kubeconfig) = match (&gate.place, self.leader()) {
            (GatePlace::Node, _) => (name.clone(), None),
            (GatePlace::Master, None) => fail!("bootstrap has not begun"),
            (GatePlace::Master, Some(leader)) => {
                let file = kubeconfig(&self.ledger.read(), &self.state_dir, patience + SLACK)?;
                variables.push(("KUBECONFIG", file.path().display().to_string()));
                (leader, Some(file))
            }
        };
        let mut command = String::new();
        for (variable, value) in variables {
            command += &format!("export {variable}={}\n", shlex::try_quote(&value).context("quote a path")?);
        }
        let order = Order::Command { command: command + &gate.run, timeout_seconds: patience.as_secs() };
        let agent = self.agents.wait_for(&host, ARRIVAL).await?;
        let CommandOutput { retcode, stdout, stderr } = agent.ask_within(&order, patience + SLACK).await?;
        if retcode == 0 {
            return Ok(());
        }
        let said = [stderr, stdout].iter().find_map(|text| text.trim().lines().last().map(str::to_owned));
        let mut said = said.map(|line| format!(": {line:.200}")).unwrap_or_default();
        if let Some(release) = self.ledger.release(&host)? {
            saltern_model::Redactor::new(&release.plan.secrets).text(&mut said);
        }
        fail!("it exited with {retcode} on {host}{said}")
    }
}

/// An administrator's, through the node's own API proxy. It works whichever other roles the master has.
fn kubeconfig(state: &State, directory: &Path, lifetime: Duration) -> Result<NamedTempFile> {
    let profile = Profile::client("gate", Issuer::Kubernetes, "saltern-gate", "system:masters");
    let pair = state.keys.issue(&profile, lifetime)?;
    let encode = |text: &str| BASE64_STANDARD.encode(text);
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "gate", "cluster": {
            "server": format!("https://127.0.0.1:{}", ports::API_PROXY),
            "certificate-authority-data": encode(&state.keys.trusted(Issuer::Kubernetes)),
        }}],
        "users": [{"name": "gate", "user": {
            "client-certificate-data": encode(&pair.certificate),
            "client-key-data": encode(pair.key.expose()),
        }}],
        "contexts": [{"name": "gate", "context": {"cluster": "gate", "user": "gate"}}],
        "current-context": "gate",
    });
    let doing = &format!("write in {}", directory.display());
    let file = NamedTempFile::new_in(directory).context(doing)?;
    serde_json::to_writer(file.as_file(), &config).context(doing)?;
    Ok(file)
}
