//! The clusters that this user has logged in to: one file for each, and one that names the current.

use std::{collections::BTreeMap, env, fs, io, net::SocketAddr, path::PathBuf};

use anyhow::{Context as _, Result, bail};
use saltern_api::{Identity, OperatorName, Welcome};
use serde::{Deserialize, Serialize};

use crate::{display::table, output::usage, private_file};

const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Context {
    format: u32,
    pub cluster: String,
    pub operator: OperatorName,
    pub is_read_only: bool,
    /// As the master last told them.
    masters: Vec<SocketAddr>,
    /// `login --master`.
    pub given: Vec<SocketAddr>,
    pub identity: Identity,
}

impl Context {
    pub fn new(welcome: &Welcome, identity: Identity, given: Vec<SocketAddr>) -> Self {
        let (cluster, operator, masters) = (String::new(), welcome.operator.clone(), Vec::new());
        Self { format: FORMAT, cluster, operator, is_read_only: true, masters, given, identity }
            .updated(welcome)
    }

    pub fn updated(mut self, welcome: &Welcome) -> Self {
        (self.cluster, self.is_read_only) = (welcome.cluster.clone(), welcome.is_read_only);
        self.masters.clone_from(&welcome.masters);
        self.identity.certificate = welcome.certificate.clone().unwrap_or(self.identity.certificate);
        self
    }

    /// Where the operator has given addresses, the masters' own may be other machines on this network.
    pub fn addresses(&self) -> Vec<SocketAddr> {
        if self.given.is_empty() { self.masters.clone() } else { self.given.clone() }
    }

    pub fn has_standbys(&self) -> bool {
        self.masters
            .iter()
            .any(|one| self.masters.iter().any(|other| one != other && one.is_ipv4() == other.is_ipv4()))
    }
}

pub struct Contexts(PathBuf);

impl Contexts {
    pub fn find() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let config = variable("XDG_CONFIG_HOME").or_else(|| Some(env::home_dir()?.join(".config")));
        let folder = variable("SALTERN_HOME").or(config.map(|config| config.join("saltern")));
        folder.map(Self).context("this user has no home to keep a login in: set SALTERN_HOME")
    }

    pub fn names(&self) -> Vec<String> {
        let files = fs::read_dir(self.0.join("contexts")).into_iter().flatten().flatten();
        let mut names: Vec<_> = files
            .filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".json")?.to_owned()))
            .collect();
        names.sort();
        names
    }

    /// Those that can be read.
    pub fn all(&self) -> BTreeMap<String, Context> {
        self.names().into_iter().filter_map(|name| Some((name.clone(), self.read(&name).ok()?))).collect()
    }

    /// It is never a guess: a command would go to a cluster that nobody chose.
    pub fn current(&self) -> Result<Option<String>> {
        match (self.marked(), &self.names()[..]) {
            (None, names @ [_, ..]) => Err(usage(format_args!(
                "no context is the current one: pass --context, or choose with `saltern context use`. There are: {}",
                names.join(", ")
            ))),
            (marked, _) => Ok(marked),
        }
    }

    pub fn marked(&self) -> Option<String> {
        Some(fs::read_to_string(self.0.join("current")).ok()?.trim().to_owned())
            .filter(|name| !name.is_empty())
    }

    pub fn mark(&self, name: &str) -> Result<()> {
        private_file::write(&self.0.join("current"), format!("{name}\n").as_bytes())
    }

    pub fn read(&self, name: &str) -> Result<Context> {
        let path = self.path(name)?;
        let bytes = fs::read(&path).map_err(|error| self.missing(name, error))?;
        // The message of the parser might show the key.
        let Ok(context) = serde_json::from_slice::<Context>(&bytes) else {
            bail!("{} is damaged: run `saltern context remove {name}`, and log in again", path.display());
        };
        if context.format > FORMAT {
            bail!("a later saltern wrote {}: use that one", path.display());
        }
        Ok(context)
    }

    pub fn write(&self, name: &str, context: &Context) -> Result<()> {
        private_file::write(&self.path(name)?, &serde_json::to_vec_pretty(context)?)
    }

    /// Fails where a login could not be kept, before its token is used up.
    pub fn check_room(&self, name: Option<&str>) -> Result<()> {
        let path = self.path(name.unwrap_or("any"))?;
        let trial = path.with_extension("trial");
        private_file::write(&trial, b"").and_then(|()| Ok(fs::remove_file(trial)?))
    }

    pub fn remove(&self, name: &str) -> Result<()> {
        fs::remove_file(self.path(name)?).map_err(|error| self.missing(name, error))?;
        if self.marked().as_deref() == Some(name) {
            fs::remove_file(self.0.join("current"))?;
        }
        Ok(())
    }

    /// The cluster's name, unless another login has that.
    pub fn name_for(&self, context: &Context) -> String {
        let is_same =
            |held: &Context| (held.identity.ca, &held.operator) == (context.identity.ca, &context.operator);
        if let Some((name, _)) = self.all().into_iter().find(|(_, held)| is_same(held)) {
            return name;
        }
        let (taken, cluster) = (self.names(), context.cluster.replace(|c| !is_allowed(c), "-"));
        let is_second_login = self.read(&cluster).is_ok_and(|held| held.identity.ca == context.identity.ca);
        let wanted = if is_second_login { format!("{}@{cluster}", context.operator) } else { cluster };
        let numbered = (2..).map(|number| format!("{wanted}-{number}"));
        [wanted.clone()].into_iter().chain(numbered).find(|name| !taken.contains(name)).unwrap_or(wanted)
    }

    fn path(&self, name: &str) -> Result<PathBuf> {
        if name.is_empty() || name.len() > 200 || !name.chars().all(is_allowed) {
            return Err(usage(format_args!(
                "{name:.200?} cannot name a context: use letters, digits and - _ . @"
            )));
        }
        Ok(self.0.join(format!("contexts/{name}.json")))
    }

    fn missing(&self, name: &str, error: io::Error) -> anyhow::Error {
        match error.kind() {
            io::ErrorKind::NotFound => usage(format_args!(
                "there is no context {name}: `saltern login` makes one. This user has: {}",
                table::list(self.names())
            )),
            _ => anyhow::anyhow!("cannot use the context {name} in {}: {error}", self.0.display()),
        }
    }
}

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.@".contains(character)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use saltern_model::{Digest, Secret};

    use super::*;

    fn log_in(contexts: &Contexts, ca: &str, operator: &str) -> String {
        let context = Context {
            format: FORMAT,
            cluster: "demo".into(),
            operator: operator.parse().unwrap(),
            is_read_only: false,
            masters: Vec::new(),
            given: Vec::new(),
            identity: Identity { ca: Digest::of(ca), key: Secret::new("hush"), certificate: String::new() },
        };
        let name = contexts.name_for(&context);
        contexts.write(&name, &context).unwrap();
        assert_eq!(contexts.read(&name).unwrap(), context);
        name
    }

    #[test]
    fn a_login_replaces_only_the_same_operators_of_the_same_cluster() {
        let folder = tempfile::tempdir().unwrap();
        let contexts = Contexts(folder.path().join("new"));
        let logins =
            [("one", "ada"), ("one", "ci"), ("two", "ada"), ("one", "ada"), ("three", "ada"), ("one", "ci")];
        let names = logins.map(|(ca, operator)| log_in(&contexts, ca, operator));
        assert_eq!(names, ["demo", "ci@demo", "demo-2", "demo", "demo-3", "ci@demo"]);
        assert_eq!(fs::metadata(contexts.path("demo").unwrap()).unwrap().permissions().mode() & 0o777, 0o600);
    }

    #[test]
    fn with_the_current_one_gone_no_other_takes_its_place() {
        let folder = tempfile::tempdir().unwrap();
        let contexts = Contexts(folder.path().into());
        assert_eq!(contexts.current().unwrap(), None);
        log_in(&contexts, "production", "ada");
        contexts.mark(&log_in(&contexts, "staging", "ada")).unwrap();
        contexts.remove(&contexts.current().unwrap().unwrap()).unwrap();
        assert!(contexts.current().unwrap_err().to_string().contains("saltern context use"));
        assert!(contexts.read("../current").is_err());
    }
}
