//! What apt and dnf are asked and told.

use std::path::Path;

use saltern_model::action::{Env, Package, system::Pkg};

use crate::{
    error::{Context, Failure, Result},
    process::{Tools, succeed},
    tool,
};

const KEEP_CONFIGURATION: [&str; 2] =
    ["-oDPkg::Options::=--force-confold", "-oDPkg::Options::=--force-confdef"];

#[derive(Clone, Copy)]
pub enum Manager<'a> {
    Apt(&'a Tools),
    Dnf(&'a Tools),
}

#[derive(Default, PartialEq)]
pub struct Installed {
    pub version: Option<String>,
    /// Removed, with its configuration files left.
    pub has_remains: bool,
    pub is_held: bool,
}

impl<'a> Manager<'a> {
    pub fn find(tools: &'a Tools) -> Result<Self> {
        match (tools.find("apt-get"), tools.find("dnf")) {
            (Some(_), _) => Ok(Self::Apt(tools)),
            (None, Some(_)) => Ok(Self::Dnf(tools)),
            (None, None) => {
                Err(Failure::Failed("pkg states need apt or dnf, and this host has neither".into()))
            }
        }
    }

    pub fn installed(self, name: &str) -> Result<Installed> {
        let output = match self {
            Self::Apt(tools) => {
                tools.ask("dpkg-query", ["--show", "--showformat=${Status} ${Version}\n", name])?
            }
            Self::Dnf(tools) => {
                tools.ask("rpm", ["--query", "--queryformat=install ok installed %{EVR}\n", name])?
            }
        };
        if output.code > 1 {
            return Err(Failure::Failed(format!("cannot look up {name}: {}", output.complaint())));
        }
        let line = output.stdout.lines().last().filter(|_| output.code == 0).unwrap_or("");
        Ok(match line.split(' ').collect::<Vec<_>>()[..] {
            [selection, _, "installed" | "triggers-awaited" | "triggers-pending", version] => {
                Installed { version: Some(version.into()), has_remains: false, is_held: selection == "hold" }
            }
            [_, _, status, ..] => {
                Installed { has_remains: status != "not-installed", ..Installed::default() }
            }
            _ => Installed::default(),
        })
    }

    /// By the lists as they are, which it does not refresh.
    pub fn has_upgrade(self, name: &str, version: &str, how: &Pkg) -> Result<bool> {
        match self {
            Self::Apt(tools) => {
                Ok(self.apt_candidate(tools, name, how)?.is_some_and(|candidate| candidate != version))
            }
            Self::Dnf(tools) => {
                let args = ["--quiet", "--cacheonly", "check-update", name].map(String::from);
                Ok(tools.ask("dnf", self.repository(how).into_iter().chain(args))?.code == 100)
            }
        }
    }

    fn apt_candidate(self, tools: &Tools, name: &str, how: &Pkg) -> Result<Option<String>> {
        let mut command = tools.command("apt-cache")?;
        command.args(["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache=", "policy", name]);
        let policy = succeed(command.args(self.repository(how)), None)?;
        let candidate = policy.lines().find_map(|line| line.trim().strip_prefix("Candidate: "));
        Ok(candidate.filter(|candidate| *candidate != "(none)").map(String::from))
    }

    /// The version that an installation would bring, or nothing if it would bring no other.
    pub fn candidate(self, name: &str) -> Result<String> {
        let candidate = match self {
            Self::Apt(tools) => self.apt_candidate(tools, name, &Pkg::default())?,
            Self::Dnf(tools) => {
                let query = [
                    "--quiet",
                    "--cacheonly",
                    "repoquery",
                    "--latest-limit=1",
                    "--queryformat=%{evr}\n",
                    name,
                ];
                tools.run("dnf", query)?.lines().next().map(String::from)
            }
        };
        let installed = self.installed(name)?.version;
        Ok(candidate.filter(|candidate| Some(candidate) != installed.as_ref()).unwrap_or_default())
    }

    /// Each package with its version.
    pub fn all_installed(self) -> Result<Vec<(String, String)>> {
        let listing = match self {
            Self::Apt(_) => tool::run(
                "dpkg-query",
                ["--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"],
            ),
            Self::Dnf(_) => {
                tool::run("rpm", ["--query", "--all", "--queryformat=installed %{NAME} %{EVR}\n"])
            }
        };
        let listing = listing.context("list the packages")?;
        let installed = listing.lines().filter_map(|line| line.strip_prefix("installed ")?.split_once(' '));
        Ok(installed.map(|(name, version)| (name.into(), version.into())).collect())
    }

    pub fn is_fresher_than(self, seconds: u64) -> bool {
        let lists = if matches!(self, Self::Apt(_)) { "/var/lib/apt/lists" } else { "/var/cache/dnf" };
        let age = Path::new(lists)
            .metadata()
            .and_then(|found| found.modified())
            .ok()
            .and_then(|at| at.elapsed().ok());
        age.is_some_and(|age| age.as_secs() < seconds)
    }

    /// Neither version may have quotes or braces in it.
    pub fn is_later(self, version: &str, than: &str) -> Result<bool> {
        Ok(match self {
            Self::Apt(tools) => tools.ask("dpkg", ["--compare-versions", version, "gt", than])?.code == 0,
            Self::Dnf(tools) => {
                let script = format!("%{{lua:print(rpm.vercmp('{version}', '{than}'))}}");
                tools.run("rpm", ["--eval", &script])?.trim() == "1"
            }
        })
    }

    /// Every package that has an upgrade, with its new version, by the lists as they are.
    pub fn upgrades(self, dist_upgrade: bool) -> Result<Vec<(String, String)>> {
        let listing = match self {
            Self::Apt(tools) => {
                let uncached = ["-oDir::Cache::pkgcache=", "-oDir::Cache::srcpkgcache="];
                tools.run(
                    "apt-get",
                    uncached.into_iter().chain(["--simulate", self.upgrade_verb(dist_upgrade)]),
                )?
            }
            Self::Dnf(tools) => match tools.ask("dnf", ["--quiet", "--cacheonly", "check-update"])? {
                output if matches!(output.code, 0 | 100) => output.stdout,
                output => {
                    return Err(Failure::Missing(format!(
                        "dnf cannot list upgrades: {}",
                        output.complaint()
                    )));
                }
            },
        };
        let upgrade = |line: &str| match (self, &line.split_whitespace().collect::<Vec<_>>()[..]) {
            (Self::Apt(_), ["Inst", name, rest @ ..]) => {
                Some((name.to_string(), rest.iter().find_map(|word| word.strip_prefix('('))?.to_owned()))
            }
            (Self::Dnf(_), [name, version, _]) => {
                Some((name.rsplit_once('.')?.0.to_owned(), version.to_string()))
            }
            _ => None,
        };
        Ok(listing.lines().take_while(|line| !line.starts_with("Obsoleting")).filter_map(upgrade).collect())
    }

    pub fn upgrade_all(self, dist_upgrade: bool) -> Result<()> {
        let flags = KEEP_CONFIGURATION.into_iter().filter(|_| matches!(self, Self::Apt(_)));
        self.tell([self.upgrade_verb(dist_upgrade)].into_iter().chain(flags).map(String::from).collect())
    }

    fn upgrade_verb(self, dist_upgrade: bool) -> &'static str {
        if dist_upgrade && matches!(self, Self::Apt(_)) { "dist-upgrade" } else { "upgrade" }
    }

    /// Both programs take a package's file in place of its name, if it ends like one.
    pub fn file_in(self, directory: &Path, name: &str) -> String {
        format!("{}/{name}.{}", directory.display(), if matches!(self, Self::Apt(_)) { "deb" } else { "rpm" })
    }

    pub fn refresh(self) -> Result<()> {
        self.tell(match self {
            Self::Apt(_) => vec!["update".into()],
            Self::Dnf(_) => vec!["makecache".into(), "--refresh".into()],
        })
    }

    pub fn install(self, packages: &[&Package], how: &Pkg) -> Result<()> {
        let (joint, flags) = match self {
            Self::Apt(_) => (
                '=',
                [
                    (!how.force_conf_new, KEEP_CONFIGURATION[0]),
                    (!how.force_conf_new, KEEP_CONFIGURATION[1]),
                    (how.force_conf_new, "-oDPkg::Options::=--force-confnew"),
                    (
                        how.force_yes || packages.iter().any(|package| package.version.is_some()),
                        "--allow-downgrades",
                    ),
                    (how.force_yes || how.update_holds || how.hold.is_some(), "--allow-change-held-packages"),
                    (!how.install_recommends, "--no-install-recommends"),
                    (how.force_yes || how.skip_verify, "--allow-unauthenticated"),
                ]
                .to_vec(),
            ),
            Self::Dnf(_) => (
                '-',
                [
                    (true, "--best"),
                    (!how.install_recommends, "--setopt=install_weak_deps=False"),
                    (how.skip_verify, "--nogpgcheck"),
                ]
                .to_vec(),
            ),
        };
        let mut args = vec!["install".to_owned()];
        args.extend(flags.iter().filter(|(applies, _)| *applies).map(|(_, flag)| flag.to_string()));
        args.extend(self.repository(how));
        args.extend(packages.iter().map(|Package { name, version }| match version {
            Some(version) => format!("{name}{joint}{version}"),
            None => name.clone(),
        }));
        self.tell_with(args, &how.env)
    }

    /// To the latest version. dnf's `install` leaves an installed package as it is.
    pub fn upgrade(self, packages: &[&Package], how: &Pkg) -> Result<()> {
        let names = packages.iter().map(|package| package.name.clone());
        match self {
            Self::Apt(_) => self.install(packages, how),
            Self::Dnf(_) => {
                self.tell(["upgrade".into()].into_iter().chain(self.repository(how)).chain(names).collect())
            }
        }
    }

    pub fn remove(self, packages: &[&Package], purge: bool) -> Result<()> {
        let verb = if purge && matches!(self, Self::Apt(_)) { "purge" } else { "remove" };
        self.tell(
            [verb.into()].into_iter().chain(packages.iter().map(|package| package.name.clone())).collect(),
        )
    }

    pub fn hold(self, name: &str, hold: bool) -> Result<()> {
        match self {
            Self::Apt(tools) => tools.run("apt-mark", [if hold { "hold" } else { "unhold" }, name]).map(drop),
            Self::Dnf(_) => Err(Failure::Failed("hold works only with apt: give a version instead".into())),
        }
    }

    fn repository(self, how: &Pkg) -> Vec<String> {
        match (self, &how.fromrepo) {
            (Self::Apt(_), from) => {
                from.iter().map(|release| format!("--target-release={release}")).collect()
            }
            (Self::Dnf(_), Some(repository)) => vec![format!("--repo={repository}")],
            (Self::Dnf(_), None) => {
                let disabled = how.disablerepo.iter().map(|name| format!("--disablerepo={name}"));
                disabled.chain(how.enablerepo.iter().map(|name| format!("--enablerepo={name}"))).collect()
            }
        }
    }

    fn tell(self, args: Vec<String>) -> Result<()> {
        self.tell_with(args, &Env::default())
    }

    fn tell_with(self, args: Vec<String>, env: &Env) -> Result<()> {
        let (tools, program, flags) = match self {
            Self::Apt(tools) => (tools, "apt-get", ["--yes", "-oDPkg::Lock::Timeout=120"]),
            Self::Dnf(tools) => (tools, "dnf", ["--assumeyes", "--quiet"]),
        };
        let mut command = tools.command(program)?;
        // needrestart would restart services by itself, past the health gates.
        command.env("DEBIAN_FRONTEND", "noninteractive").env("NEEDRESTART_SUSPEND", "1");
        succeed(command.envs(env.0.iter().cloned()).args(flags).args(args), None).map(drop)
    }
}
