//! The state functions, with their typed arguments.

/// Declares the arguments of state functions. Each is optional, and has its type's default unless
/// it is given another; the table of functions below names those that are required.
macro_rules! arguments {
    ($($(#[$doc:meta])* $name:ident {
        $($(#[$meta:meta])* $field:ident: $type:ty $(= $default:expr)?,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, serde::Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $($(#[$meta])* pub $field: $type,)*
        }

        impl Default for $name {
            fn default() -> Self {
                Self { $($field: arguments!(@default $($default)?),)* }
            }
        }
    )*};
    (@default) => { Default::default() };
    (@default $default:expr) => { $default };
}

mod claim;
pub mod cluster;
pub mod file;
pub mod firewall;
mod gaps;
pub mod helm;
pub mod module;
mod reader;
pub mod settings;
pub mod storage;
pub mod system;
#[cfg(test)]
mod tests;
pub mod tools;
mod unknown;
mod value;

pub use claim::{Claim, HOSTS_FILE, MODULES_FILE, SYSCTL_FILE, normal_path, sysctl_key, unit_name};
pub use value::{Backup, Env, Flag, List, Mode, Number, Options, Package, Text};

use self::{reader::Fault, unknown::Verdict};
use crate::{Invalid, State, closest, plan::Content};

macro_rules! functions {
    ($($($function:literal)|+ => $variant:ident($arguments:ty) $(needs $($required:literal)+)?,)*) => {
        /// A state function with its arguments checked.
        #[derive(Debug, Clone)]
        pub enum Action {
            $($variant($arguments),)*
        }

        impl Action {
            /// Every function's name.
            pub const FUNCTIONS: &[&str] = &[$($($function,)+)*];

            fn read(function: &str, state: &State) -> Option<Result<Self, Fault>> {
                match function {
                    $($($function)|+ => {
                        Some(reader::read(state, &[$($($required),+)?]).map(Self::$variant))
                    })*
                    _ => None,
                }
            }
        }
    };
}

functions! {
    "file.managed" | "file.serialize" => FileManaged(file::Managed),
    "file.directory" => FileDirectory(file::Directory),
    "file.symlink" => FileSymlink(file::Symlink) needs "target",
    "file.absent" => FileAbsent(file::Named),
    "file.exists" => FileExists(file::Named),
    "file.missing" => FileMissing(file::Named),
    "file.recurse" => FileRecurse(file::Recurse),
    "file.copy" => FileCopy(file::Copied) needs "source",
    "file.rename" => FileRename(file::Rename) needs "source",
    "file.touch" => FileTouch(file::Touch),
    "file.append" => FileAppend(file::Append),
    "file.prepend" => FilePrepend(file::Prepend),
    "file.replace" => FileReplace(file::Replace) needs "pattern" "repl",
    "file.blockreplace" => FileBlockreplace(file::Blockreplace),
    "file.comment" => FileComment(file::Comment) needs "regex",
    "file.uncomment" => FileUncomment(file::Comment) needs "regex",
    "file.line" => FileLine(file::Line) needs "mode",
    "file.keyvalue" => FileKeyvalue(file::Keyvalue),
    "ini.options_present" => IniOptionsPresent(file::Ini),
    "ini.options_absent" => IniOptionsAbsent(file::Ini),
    "ini.sections_present" => IniSectionsPresent(file::Ini),
    "ini.sections_absent" => IniSectionsAbsent(file::Ini),
    "file.accumulated" => FileAccumulated(system::Named),
    "archive.extracted" => ArchiveExtracted(file::Extracted),

    "cmd.run" => CmdRun(system::Cmd),
    "cmd.wait" | "cmd.watch" => CmdWait(system::Cmd),
    "cmd.script" => CmdScript(system::Cmd),
    "cmd.wait_script" => CmdWaitScript(system::Cmd),
    "service.running" => ServiceRunning(system::Running),
    "service.dead" => ServiceDead(system::Dead),
    "service.enabled" => ServiceEnabled(system::Named),
    "service.disabled" => ServiceDisabled(system::Named),
    "service.masked" => ServiceMasked(system::Named),
    "service.unmasked" => ServiceUnmasked(system::Named),
    "pkg.installed" => PkgInstalled(system::Pkg),
    "pkg.latest" => PkgLatest(system::Pkg),
    "pkg.removed" => PkgRemoved(system::Pkg),
    "pkg.purged" => PkgPurged(system::Pkg),
    "pkg.held" => PkgHeld(system::Pkg),
    "pkg.unheld" => PkgUnheld(system::Pkg),
    "pkg.uptodate" => PkgUptodate(system::Uptodate),
    "pkgrepo.managed" => PkgrepoManaged(system::Repository),
    "pkgrepo.absent" => PkgrepoAbsent(system::Repository),
    "user.present" => UserPresent(system::User),
    "user.absent" => UserAbsent(system::UserAbsent),
    "group.present" => GroupPresent(system::Group),
    "group.absent" => GroupAbsent(system::Named),
    "ssh_auth.present" => SshAuthPresent(system::SshAuth) needs "user",
    "ssh_auth.absent" => SshAuthAbsent(system::SshAuth) needs "user",
    "sysctl.present" => SysctlPresent(system::Sysctl) needs "value",
    "kmod.present" => KmodPresent(system::Kmod),
    "kmod.absent" => KmodAbsent(system::Kmod),
    "mount.mounted" => MountMounted(system::Mounted) needs "device" "fstype",
    "mount.unmounted" => MountUnmounted(system::Unmounted),
    "mount.fstab_present" => MountFstabPresent(system::FstabEntry) needs "fs_file" "fs_vfstype",
    "host.only" => HostOnly(system::HostOnly) needs "hostnames",
    "host.present" => HostPresent(system::HostEntry) needs "ip",
    "host.absent" => HostAbsent(system::HostEntry) needs "ip",
    "module.run" => ModuleRun(module::Calls),
    "module.wait" | "module.watch" => ModuleWait(module::Calls),

    "timezone.system" => TimezoneSystem(settings::Timezone),
    "locale.present" => LocalePresent(system::Named),
    "locale.system" => LocaleSystem(system::Named),
    "cron.present" => CronPresent(settings::Cron),
    "cron.absent" => CronAbsent(settings::Cron),
    "cron.env_present" => CronEnvPresent(settings::CronEnv),
    "cron.env_absent" => CronEnvAbsent(settings::CronEnv),
    "alias.present" => AliasPresent(settings::Alias) needs "target",
    "alias.absent" => AliasAbsent(settings::Alias),
    "alternatives.install" => AlternativesInstall(settings::Alternative) needs "link" "path" "priority",
    "alternatives.remove" => AlternativesRemove(settings::Alternative) needs "path",
    "alternatives.set" => AlternativesSet(settings::Alternative) needs "path",
    "alternatives.auto" => AlternativesAuto(settings::Alternative),
    "debconf.set" => DebconfSet(settings::Debconf) needs "data",
    "ssh_known_hosts.present" => KnownHostPresent(settings::KnownHost),
    "ssh_known_hosts.absent" => KnownHostAbsent(settings::KnownHost),
    "git.config_set" => GitConfigSet(tools::GitConfig),
    "git.config_unset" => GitConfigUnset(tools::GitConfig),
    "git.latest" => GitLatest(tools::Checkout) needs "target",
    "git.cloned" => GitCloned(tools::Checkout) needs "target",
    "pip.installed" => PipInstalled(tools::Pip),
    "pip.removed" => PipRemoved(tools::Pip),
    "iptables.append" => IptablesAppend(firewall::Rule) needs "chain",
    "iptables.insert" => IptablesInsert(firewall::Rule) needs "chain" "position",
    "iptables.delete" => IptablesDelete(firewall::Rule) needs "chain",
    "iptables.set_policy" => IptablesSetPolicy(firewall::Policy) needs "chain" "policy",
    "iptables.chain_present" => IptablesChainPresent(firewall::Chain),
    "iptables.chain_absent" => IptablesChainAbsent(firewall::Chain),
    "lvm.pv_present" => LvmPvPresent(storage::PhysicalVolume),
    "lvm.pv_absent" => LvmPvAbsent(system::Named),
    "lvm.vg_present" => LvmVgPresent(storage::VolumeGroup) needs "devices",
    "lvm.vg_absent" => LvmVgAbsent(system::Named),
    "lvm.lv_present" => LvmLvPresent(storage::LogicalVolume) needs "vgname",
    "lvm.lv_absent" => LvmLvAbsent(storage::LogicalVolume) needs "vgname",

    "test.nop" => TestNop(system::Anything),
    "test.succeed_without_changes" => TestSucceedWithoutChanges(system::Test),
    "test.succeed_with_changes" => TestSucceedWithChanges(system::Test),
    "test.fail_without_changes" => TestFailWithoutChanges(system::Test),
    "test.fail_with_changes" => TestFailWithChanges(system::Test),
    "test.configurable_test_state" => TestConfigurable(system::ConfigurableTest),
    "test.check_pillar" => TestCheckPillar(system::Named),
    "test.show_notification" => TestShowNotification(system::Notification) needs "text",

    "bundle.installed" => BundleInstalled(cluster::BundleInstalled),
    "image.present" => ImagePresent(cluster::ImagePresent),
    "pki.certificate" => PkiCertificate(cluster::PkiCertificate),
    "pki.kubeconfig" => PkiKubeconfig(cluster::PkiKubeconfig),
    "etcd.data" => EtcdData(cluster::EtcdData),
    "port.listening" => PortListening(cluster::PortListening),
    "systemd.dropins" => SystemdDropins(file::Named),
    "kubeadm.stopped" => KubeadmStopped(cluster::KubeadmStopped),
    "kubeadm.retired" => KubeadmRetired(cluster::KubeadmRetired),
    "swap.off" => SwapOff(cluster::SwapOff),
    "network.address" => NetworkAddress(cluster::NetworkAddress),
    "network.routes" => NetworkRoutes(cluster::NetworkRoutes),
    "network.backends" => NetworkBackends(cluster::NetworkBackends),
    "network.api_name" => NetworkApiName(cluster::NetworkApiName),
    "network.firewall" => NetworkFirewall(cluster::NetworkFirewall),
    "kubernetes.applied" => KubernetesApplied(cluster::KubernetesApplied),
    "helm.release_present" => HelmReleasePresent(helm::Present) needs "chart",
    "helm.release_absent" => HelmReleaseAbsent(helm::Absent),
}

/// Why a state cannot run as its author wrote it.
#[derive(Debug)]
pub enum Refusal {
    /// It is written wrongly, or misspelt.
    Mistake(String),
    /// It asks for an argument or a function of Salt's that saltern lacks.
    Gap(String),
    /// Neither knows its function, though Python in the tree may define it.
    NoFunction(String),
}

impl Action {
    /// Checks a state's function and arguments. An argument that is null counts as not given.
    /// The error never holds an argument's value, which may be secret.
    pub fn parse(state: &State) -> Result<Self, Invalid> {
        Self::read_whole(state).map_err(|fault| explain(state, fault))
    }

    /// As [`Self::parse`], for a state as its author wrote it. It takes out the arguments that Salt would pass
    /// over, and gives every fault that it finds. Those of a gap stay, so that any agent refuses the state too.
    pub fn sift(state: &mut State, has_template: bool) -> Result<Self, Vec<Refusal>> {
        let mut lacking = Vec::new();
        let sifted = Self::sift_out(state, has_template, &mut lacking);
        state.args.extend(lacking);
        sifted
    }

    fn sift_out(
        state: &mut State,
        has_template: bool,
        lacking: &mut Vec<(String, serde_json::Value)>,
    ) -> Result<Self, Vec<Refusal>> {
        let mut faults = Vec::new();
        loop {
            let fault = match Self::read_whole(state) {
                Ok(action) if faults.is_empty() => return Ok(action),
                Ok(_) => return Err(faults),
                Err(fault) => fault,
            };
            let argument = match &fault {
                Some(Fault::Unknown { name, known }) => {
                    let function = format!("{}.{}", state.module, state.function);
                    match unknown::judge(&function, name, known, state, has_template) {
                        Verdict::Unused => state.unused.push(name.clone()),
                        Verdict::Variable => {}
                        Verdict::Refused(reason) => {
                            faults.push(Refusal::Mistake(format!("{function} {reason}")))
                        }
                        Verdict::Lacking(reason) => {
                            faults.push(Refusal::Gap(format!("{function} {reason}")));
                            lacking.extend(state.args.shift_remove_entry(name));
                        }
                    }
                    state.args.shift_remove(name);
                    continue;
                }
                Some(Fault::Value { name, .. }) => state.args.shift_remove(name),
                // What is missing may be what has just been refused.
                Some(Fault::Missing(_)) if !faults.is_empty() => return Err(faults),
                _ => None,
            };
            let refusal = match fault {
                None if gaps::is_salts(&state.module, &state.function) => Refusal::Gap,
                None => Refusal::NoFunction,
                Some(_) if state.module == "module" && module::calls_another(state) => Refusal::Gap,
                Some(_) => Refusal::Mistake,
            };
            faults.push(refusal(explain(state, fault).0));
            if argument.is_none() {
                return Err(faults);
            }
        }
    }

    /// The error is `None` if there is no such function.
    fn read_whole(state: &State) -> Result<Self, Option<Fault>> {
        let function = format!("{}.{}", state.module, state.function);
        let mut action = Self::read(&function, state).ok_or(None)??;
        match (&mut action, &state.content) {
            (Self::FileManaged(file), content) => {
                file.has_content = file.source.is_some() || *content != Content::None;
            }
            (Self::FileRecurse(tree), Content::Tree(files)) => tree.files = files.keys().cloned().collect(),
            (Self::FileDirectory(directory), _) => {
                directory.dir_mode = directory.dir_mode.or(directory.mode);
                directory.file_mode = directory.file_mode.or(directory.dir_mode);
            }
            _ => {}
        }
        Ok(action)
    }

    /// Whether it runs a unit that only one node at a time may restart.
    pub fn is_gated(&self) -> bool {
        matches!(self, Self::ServiceRunning(service) if service.gated)
    }
}

fn explain(state: &State, fault: Option<Fault>) -> Invalid {
    let function = format!("{}.{}", state.module, state.function);
    match fault {
        None if gaps::is_salts(&state.module, &state.function) => Invalid(format!(
            "saltern lacks Salt's {function}: use cmd.run or file.managed, or drop the state with `exclude`"
        )),
        None => no_function(&function, &state.module),
        Some(Fault::Unknown { name, known })
            if let Verdict::Refused(reason) | Verdict::Lacking(reason) =
                unknown::judge(&function, &name, known, state, false) =>
        {
            Invalid(format!("{function} {reason}"))
        }
        Some(fault) => Invalid(format!("{function} {fault}")),
    }
}

fn no_function(function: &str, module: &str) -> Invalid {
    let all = || Action::FUNCTIONS.iter().copied();
    let siblings: Vec<_> = all()
        .filter_map(|name| name.split_once('.').filter(|parts| parts.0 == module))
        .map(|p| p.1)
        .collect();
    // Salt has many modules with a `present`, and one of them is no slip for another.
    let is_slip = |meant: &&str| !siblings.is_empty() || strsim::damerau_levenshtein(function, meant) <= 1;
    let hint = match closest(function, all()).filter(is_slip) {
        Some(meant) => format!("did you mean {meant}?"),
        None if siblings.is_empty() => "docs/state-functions.md lists those there are".into(),
        None => format!("{module} has {}", siblings.join(", ")),
    };
    Invalid(format!("there is no state function {function}: {hint}"))
}
