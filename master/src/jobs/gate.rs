//! Health gates. They protect healthy members, and never block the repair of one that is down.

use std::time::Duration;

use saltern_model::{NodeName, Report, action::cluster::EtcdPhase};

use super::converge::Converge;
use crate::{
    Master,
    clients::kube::Servers,
    error::{Result, fail},
    executor::locks::Held,
};

/// The units that a gate counts.
pub const MEMBER_UNITS: [&str; 2] = ["etcd", "kube-apiserver"];
const OPENING: Duration = Duration::from_secs(30);
const RECOVERY: Duration = Duration::from_secs(60);

/// Members, each with what ails it.
type Members = Vec<(NodeName, Option<String>)>;

#[derive(Debug, Clone, Default)]
pub struct Health {
    pub etcd: Members,
    pub api: Members,
    /// etcd has never answered, so its founder holds nothing that could be lost.
    unfounded: bool,
}

impl Health {
    pub async fn probe(master: &Master) -> Result<Self> {
        let etcd = master.etcd()?;
        let servers = Servers::new(&master.ledger.read())?;
        let (etcd, api) = tokio::join!(etcd.health(), servers.health());
        let mut etcd: Members =
            etcd.into_iter().map(|(name, probe)| (name, probe.problem().map(Into::into))).collect();
        let api = api.into_iter().map(|(name, probe)| (name, probe.problem().map(str::to_owned))).collect();
        let state = master.ledger.read();
        // etcd counts the machine that a rebuilt one replaces until the newcomer is added.
        let replaced = state
            .core
            .nodes
            .iter()
            .filter(|(_, entry)| entry.etcd.phase == EtcdPhase::Outside && entry.etcd.id.is_some());
        etcd.extend(replaced.map(|(name, _)| (name.clone(), Some("it is being replaced".to_owned()))));
        Ok(Self { etcd, api, unfounded: state.meta.etcd_cluster_id.is_none() })
    }

    /// As [`Health::probe`], but an etcd that is out of space ails. A gate must still protect one.
    pub async fn diagnose(master: &Master) -> Result<Self> {
        let (mut health, etcd) = (Self::probe(master).await?, master.etcd()?);
        for (name, ailment) in health.etcd.iter_mut().filter(|(_, ailment)| ailment.is_none()) {
            if etcd.status(name).await.is_ok_and(|status| status.is_full) {
                *ailment = Some("it is out of space: run `saltern etcd reclaim`".into());
            }
        }
        Ok(health)
    }

    /// Whether the node is a member of etcd or of the API, and well in each.
    pub fn is_sound(&self, name: &NodeName) -> bool {
        let mut own = self.etcd.iter().chain(&self.api).filter(|(member, _)| member == name).peekable();
        own.peek().is_some() && own.all(|(_, ailment)| ailment.is_none())
    }

    /// Why `unit` must not be restarted on the node now, if it must not.
    pub fn blocks_restart(&self, name: &NodeName, unit: &str) -> Option<String> {
        let (members, needed, service) = match unit {
            // With one or two voters no restart keeps a quorum, so it is enough that the rest are well.
            "etcd" => (
                &self.etcd,
                quorum(self.etcd.len()).min(self.etcd.len().saturating_sub(1)),
                "etcd its quorum",
            ),
            "kube-apiserver" => (&self.api, self.api.len().saturating_sub(1).min(1), "the cluster its API"),
            _ => return None,
        };
        (is_well(members, name) && others_well(members, name) < needed)
            .then(|| format!("restarting {unit} on {name} would cost {service}, since {}", ailments(members)))
    }

    /// Why the node must not stop serving the API for good, if it must not.
    pub fn blocks_api_loss(&self, name: &NodeName) -> Option<String> {
        let serves = self.api.iter().any(|(server, _)| server == name);
        (serves && !self.unfounded && others_well(&self.api, name) == 0).then(|| {
            format!("no other API server is ready: join or repair a control-plane node before {name} goes")
        })
    }

    /// Why the node must not leave etcd, if it must not.
    pub fn blocks_departure(&self, name: &NodeName) -> Option<String> {
        match self.etcd.len() {
            _ if self.unfounded || !self.etcd.iter().any(|(voter, _)| voter == name) => None,
            1 => Some(format!("{name} is etcd's only member: join another with the etcd role first")),
            // The removal itself needs a quorum of the present members, and what is left needs its own.
            voters if others_well(&self.etcd, name) < quorum(voters - 1) => Some(format!(
                "without {name}, etcd would have no quorum, since {}: repair or remove that first",
                ailments(&self.etcd)
            )),
            _ => None,
        }
    }
}

fn quorum(voters: usize) -> usize {
    voters / 2 + 1
}

fn is_well(members: &Members, name: &NodeName) -> bool {
    members.iter().any(|(member, ailment)| member == name && ailment.is_none())
}

fn others_well(members: &Members, name: &NodeName) -> usize {
    members.iter().filter(|(member, ailment)| member != name && ailment.is_none()).count()
}

fn ailments(members: &Members) -> String {
    let ailing =
        members.iter().filter_map(|(name, ailment)| Some(format!("{name} is down ({})", ailment.as_ref()?)));
    ailing.collect::<Vec<_>>().join(" and ")
}

/// The sole right to restart healthy control-plane units, with how things stood when it was given.
pub struct Gate {
    before: Health,
    _turn: Held,
}

impl Gate {
    /// Waits until the restarts in `foreseen` are safe. Nothing, if they touch nothing healthy.
    pub async fn enter(node: Converge<'_>, foreseen: &Report) -> Result<Option<Self>> {
        let gated = foreseen.restarts().filter(|restart| restart.gated);
        Self::open(node, &gated.map(|restart| restart.unit.as_str()).collect::<Vec<_>>()).await
    }

    /// Waits until the cluster can spare these units of the node.
    pub async fn open(Converge { master, step, name }: Converge<'_>, units: &[&str]) -> Result<Option<Self>> {
        if units.is_empty() {
            return Ok(None);
        }
        let health = Health::probe(master).await?;
        if !is_well(&health.etcd, name) && !is_well(&health.api, name) {
            return Ok(None);
        }
        let turn = master.locks.control_plane.take(step).await;
        let is_open = || async {
            let health = Health::probe(master).await?;
            match units.iter().find_map(|unit| health.blocks_restart(name, unit)) {
                Some(reason) => fail!("{reason}: nothing was changed on {name}"),
                None => Ok(health),
            }
        };
        Ok(Some(Self { before: step.patiently(OPENING, is_open).await?, _turn: turn }))
    }

    /// Waits until all that was well on the node is well again.
    pub async fn leave(&self, node: Converge<'_>, report: &Report) -> Result<()> {
        let is_control_plane =
            |sls: &str| ["etcd", "apiserver", "controller-manager", "scheduler"].contains(&sls);
        let broken = report
            .failures()
            .find(|result| result.sls.strip_prefix("saltern.").is_some_and(is_control_plane));
        if let Some(result) = broken {
            fail!("{}: {}", result.id, result.comment.trim_end());
        }
        self.recover(node).await
    }

    /// As [`Gate::leave`], where no plan was applied.
    pub async fn recover(&self, Converge { master, step, name }: Converge<'_>) -> Result<()> {
        let is_back = || async {
            let now = Health::probe(master).await?;
            for (what, before, now) in
                [("etcd", &self.before.etcd, &now.etcd), ("the API server", &self.before.api, &now.api)]
            {
                let ailment =
                    now.iter().find(|(member, _)| member == name).and_then(|(_, ailment)| ailment.as_ref());
                if let Some(ailment) = ailment.filter(|_| is_well(before, name)) {
                    fail!("{what} on {name} is not healthy again: {ailment}");
                }
            }
            Ok(())
        };
        step.patiently(RECOVERY, is_back).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Members a, b, c…, each up or down.
    fn health(up: &[bool]) -> Health {
        let member = |(letter, up): (char, &bool)| (name(letter), (!up).then(|| "refused".to_owned()));
        let members: Members = ('a'..).zip(up).map(member).collect();
        Health { etcd: members.clone(), api: members, unfounded: false }
    }

    fn name(letter: char) -> NodeName {
        letter.to_string().parse().unwrap()
    }

    #[test]
    fn a_healthy_member_restarts_only_if_quorum_holds_without_it() {
        assert_eq!(health(&[true, true, true]).blocks_restart(&name('a'), "etcd"), None);
        assert_eq!(health(&[true]).blocks_restart(&name('a'), "etcd"), None);
        assert_eq!(health(&[true, true, true, true, false]).blocks_restart(&name('a'), "etcd"), None);
        let degraded = health(&[true, true, false]);
        assert!(degraded.blocks_restart(&name('a'), "etcd").unwrap().contains("c is down"));
        assert_eq!(degraded.blocks_restart(&name('a'), "kube-apiserver"), None);
        assert!(health(&[true, false]).blocks_restart(&name('a'), "kube-apiserver").is_some());
    }

    #[test]
    fn the_last_ready_api_server_stays() {
        assert!(health(&[true, false]).blocks_api_loss(&name('a')).is_some());
        assert_eq!(health(&[true, false]).blocks_api_loss(&name('b')), None);
    }

    #[test]
    fn a_founder_that_never_started_may_leave() {
        assert_eq!(Health { unfounded: true, ..health(&[false]) }.blocks_departure(&name('a')), None);
    }

    #[test]
    fn a_member_that_is_down_is_never_held_back() {
        for unit in ["etcd", "kube-apiserver"] {
            assert_eq!(health(&[false, false, false]).blocks_restart(&name('a'), unit), None);
        }
    }

    #[test]
    fn a_dead_member_may_leave_but_not_a_live_one_that_quorum_needs() {
        let degraded = health(&[true, true, false]);
        assert_eq!(degraded.blocks_departure(&name('c')), None);
        assert!(degraded.blocks_departure(&name('a')).unwrap().contains("no quorum"));
        assert!(health(&[true]).blocks_departure(&name('a')).unwrap().contains("only member"));
        assert_eq!(health(&[true, true]).blocks_departure(&name('a')), None);
    }
}
