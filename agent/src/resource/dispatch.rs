//! Finds the resource for each state function.

use saltern_model::{
    action::{Action, system::Pkg},
    plan::Content,
};

use super::{
    Resource, Setting, account, aliases, alternatives, archive, cmd, cron, debconf, file, git, hosts, image,
    iptables, kmod, kubeadm, locale, lvm, module, mount, pip, pkg, pki, port, service, sysctl, test,
    timezone,
};
use crate::error::{Failure, Result};

/// The resource that carries out an action.
pub fn resource_for<'a>(action: Action, setting: Setting<'a>) -> Result<Box<dyn Resource + 'a>> {
    use account::{known_hosts::KnownHosts, ssh_auth::AuthorizedKeys};
    use file::edit::{
        Edited,
        comment::{CommentIn, CommentOut},
        ini::{self, IniFile},
    };
    use pkg::{Goal, Packages};
    use service::{Service, Wanted};
    let (tools, triggered) = (&setting.shared.tools, setting.triggered);
    let unit = |name: &str, running, enabled, masked| {
        Service::new(name, Wanted { running, enabled, masked }, setting)
    };
    let shell = |cmd, is_script, is_due| cmd::Shell { cmd, setting, is_script, is_due };
    let test_state = |succeeds, changes, comment| test::TestState::new(succeeds, changes, comment, setting);
    let ini = |file, goal| Edited(IniFile(file, goal), setting);
    let crontab = |entry, present| cron::Crontab { entry, present, tools };
    let alternative = |it, goal| alternatives::Alternatives(it, goal, tools);
    let work_tree = |checkout, follows| git::checkout::WorkTree { checkout, follows, shared: setting.shared };
    let rule = |rule, verb| iptables::Tables(iptables::Goal::Rule(rule, verb), tools);
    let chain = |chain, present| iptables::Tables(iptables::Goal::Chain(chain, present), tools);
    let volumes = |goal| lvm::Volumes(goal, tools);
    Ok(match action {
        Action::FileManaged(file) => Box::new(file::managed::ManagedFile::new(file, setting, None)),
        Action::FileDirectory(directory) => Box::new(file::directory::ManagedDirectory(directory, setting)),
        Action::FileSymlink(link) => Box::new(file::symlink::Link(link, setting)),
        Action::FileAbsent(file) => Box::new(file::path::Absent(file.name)),
        Action::FileExists(file) => Box::new(file::path::Expected { path: file.name, exists: true }),
        Action::FileMissing(file) => Box::new(file::path::Expected { path: file.name, exists: false }),
        Action::FileTouch(touch) => Box::new(file::path::Touched(touch, setting)),
        Action::FileRecurse(tree) => Box::new(file::recurse::Tree::new(tree, setting)?),
        Action::FileCopy(copy) => Box::new(file::copy::Duplicate(copy, setting)),
        Action::FileRename(rename) => Box::new(file::copy::Moved(rename)),
        Action::FileAppend(edit) => Box::new(Edited(edit, setting)),
        Action::FilePrepend(edit) => Box::new(Edited(edit, setting)),
        Action::FileReplace(edit) => Box::new(Edited(edit, setting)),
        Action::FileBlockreplace(edit) => Box::new(Edited(edit, setting)),
        Action::FileLine(edit) => Box::new(Edited(edit, setting)),
        Action::FileKeyvalue(edit) => Box::new(Edited(edit, setting)),
        Action::FileComment(edit) => Box::new(Edited(CommentOut(edit), setting)),
        Action::FileUncomment(edit) => Box::new(Edited(CommentIn(edit), setting)),
        Action::IniOptionsPresent(file) => Box::new(ini(file, ini::Goal::OptionsPresent)),
        Action::IniOptionsAbsent(file) => Box::new(ini(file, ini::Goal::OptionsAbsent)),
        Action::IniSectionsPresent(file) => Box::new(ini(file, ini::Goal::SectionsPresent)),
        Action::IniSectionsAbsent(file) => Box::new(ini(file, ini::Goal::SectionsAbsent)),
        Action::ArchiveExtracted(archive) => Box::new(archive::Extraction(archive, setting)),

        Action::CmdRun(cmd) => Box::new(shell(cmd, false, true)),
        Action::CmdWait(cmd) => Box::new(shell(cmd, false, triggered)),
        Action::CmdScript(cmd) => Box::new(shell(cmd, true, true)),
        Action::CmdWaitScript(cmd) => Box::new(shell(cmd, true, triggered)),
        Action::ServiceRunning(service) => Box::new(Service::running(service, setting)?),
        Action::ServiceDead(service) => Box::new(unit(&service.name, Some(false), service.enable, None)?),
        Action::ServiceEnabled(service) => Box::new(unit(&service.name, None, Some(true), None)?),
        Action::ServiceDisabled(service) => Box::new(unit(&service.name, None, Some(false), None)?),
        Action::ServiceMasked(service) => Box::new(unit(&service.name, None, None, Some(true))?),
        Action::ServiceUnmasked(service) => Box::new(unit(&service.name, None, None, Some(false))?),
        Action::UserPresent(user) => Box::new(account::user::Present(user, tools)),
        Action::UserAbsent(user) => Box::new(account::user::Absent(user, tools)),
        Action::GroupPresent(group) => Box::new(account::group::Present(group, tools)),
        Action::GroupAbsent(group) => Box::new(account::group::Absent(group.name, tools)),
        Action::PkgInstalled(pkg) => Box::new(Packages::new(pkg, Goal::Installed, setting)?),
        Action::PkgLatest(pkg) => Box::new(Packages::new(pkg, Goal::Latest, setting)?),
        Action::PkgRemoved(pkg) => Box::new(Packages::new(pkg, Goal::Removed, setting)?),
        Action::PkgPurged(pkg) => Box::new(Packages::new(pkg, Goal::Purged, setting)?),
        Action::PkgHeld(pkg) => {
            Box::new(Packages::new(Pkg { hold: Some(true), ..pkg }, Goal::Installed, setting)?)
        }
        Action::PkgUnheld(pkg) => Box::new(Packages::new(pkg, Goal::Unheld, setting)?),
        Action::PkgUptodate(how) => Box::new(pkg::uptodate::Upgrades(how, setting.shared)),
        Action::PkgrepoManaged(repo) => Box::new(pkg::repository::Listed { repo, present: true, setting }),
        Action::PkgrepoAbsent(repo) => Box::new(pkg::repository::Listed { repo, present: false, setting }),
        Action::SshAuthPresent(auth) => Box::new(AuthorizedKeys { auth, present: true, setting }),
        Action::SshAuthAbsent(auth) => Box::new(AuthorizedKeys { auth, present: false, setting }),
        Action::MountMounted(mount) => Box::new(mount::Mount(mount, tools)),
        Action::MountUnmounted(mount) => Box::new(mount::Unmount(mount, tools)),
        Action::MountFstabPresent(entry) => Box::new(mount::Mount(entry.into(), tools)),
        Action::HostOnly(entry) => Box::new(hosts::Only(entry)),
        Action::HostPresent(entry) => Box::new(hosts::Hosts { entry, present: true }),
        Action::HostAbsent(entry) => Box::new(hosts::Hosts { entry, present: false }),
        Action::SysctlPresent(sysctl) => Box::new(sysctl::KernelSetting::new(sysctl)?),
        Action::KmodPresent(kmod) => Box::new(kmod::Modules { kmod, present: true, tools }),
        Action::KmodAbsent(kmod) => Box::new(kmod::Modules { kmod, present: false, tools }),
        Action::ModuleRun(calls) => Box::new(module::Functions { calls, setting, is_due: true }),
        Action::ModuleWait(calls) => Box::new(module::Functions { calls, setting, is_due: triggered }),

        Action::TimezoneSystem(zone) => Box::new(timezone::Zone(zone, setting)),
        Action::LocalePresent(locale) => Box::new(locale::Generated(locale.name, tools)),
        Action::LocaleSystem(locale) => Box::new(locale::SystemLocale(locale.name)),
        Action::CronPresent(job) => Box::new(crontab(cron::Entry::Job(job), true)),
        Action::CronAbsent(job) => Box::new(crontab(cron::Entry::Job(job), false)),
        Action::CronEnvPresent(variable) => Box::new(crontab(cron::Entry::Variable(variable), true)),
        Action::CronEnvAbsent(variable) => Box::new(crontab(cron::Entry::Variable(variable), false)),
        Action::AliasPresent(alias) => Box::new(aliases::MailAlias { alias, present: true, tools }),
        Action::AliasAbsent(alias) => Box::new(aliases::MailAlias { alias, present: false, tools }),
        Action::AlternativesInstall(it) => Box::new(alternative(it, alternatives::Goal::Installed)),
        Action::AlternativesRemove(it) => Box::new(alternative(it, alternatives::Goal::Removed)),
        Action::AlternativesSet(it) => Box::new(alternative(it, alternatives::Goal::Chosen)),
        Action::AlternativesAuto(it) => Box::new(alternative(it, alternatives::Goal::Automatic)),
        Action::DebconfSet(answers) => Box::new(debconf::Selections(answers, setting.shared)),
        Action::KnownHostPresent(host) => Box::new(KnownHosts { host, present: true, tools }),
        Action::KnownHostAbsent(host) => Box::new(KnownHosts { host, present: false, tools }),
        Action::GitConfigSet(config) => Box::new(git::config::Config { config, present: true, tools }),
        Action::GitConfigUnset(config) => Box::new(git::config::Config { config, present: false, tools }),
        Action::GitLatest(checkout) => Box::new(work_tree(checkout, true)),
        Action::GitCloned(checkout) => Box::new(work_tree(checkout, false)),
        Action::PipInstalled(pip) => Box::new(pip::PythonPackages { pip, present: true, tools }),
        Action::PipRemoved(pip) => Box::new(pip::PythonPackages { pip, present: false, tools }),
        Action::IptablesAppend(it) => Box::new(rule(it, "-A")),
        Action::IptablesInsert(it) => Box::new(rule(it, "-I")),
        Action::IptablesDelete(it) => Box::new(rule(it, "-D")),
        Action::IptablesSetPolicy(it) => Box::new(iptables::Tables(iptables::Goal::Policy(it), tools)),
        Action::IptablesChainPresent(it) => Box::new(chain(it, true)),
        Action::IptablesChainAbsent(it) => Box::new(chain(it, false)),
        Action::LvmPvPresent(volume) => Box::new(volumes(lvm::Goal::Physical(volume))),
        Action::LvmPvAbsent(volume) => Box::new(volumes(lvm::Goal::NoPhysical(volume.name))),
        Action::LvmVgPresent(group) => Box::new(volumes(lvm::Goal::Group(group))),
        Action::LvmVgAbsent(group) => Box::new(volumes(lvm::Goal::NoGroup(group.name))),
        Action::LvmLvPresent(volume) => Box::new(volumes(lvm::Goal::Logical(volume))),
        Action::LvmLvAbsent(volume) => Box::new(volumes(lvm::Goal::NoLogical(volume))),

        Action::BundleInstalled(binary) => Box::new(binary),
        Action::ImagePresent(image) => Box::new(image::Image(image, setting)),
        Action::PkiCertificate(wanted) => Box::new(pki::Current { wanted, triggered }),
        Action::PkiKubeconfig(wanted) => Box::new(pki::Current { wanted, triggered }),
        Action::EtcdData(data) => Box::new(data),
        Action::PortListening(port) => Box::new(port::Listening(port, setting)),
        Action::SystemdDropins(folder) => Box::new(service::dropins::DropIns(folder.name, setting.plan)),
        Action::KubeadmStopped(pod) => Box::new(kubeadm::Stopped(pod, setting)),
        Action::KubeadmRetired(folder) => Box::new(folder),
        Action::SwapOff(swap) => Box::new(swap),
        Action::NetworkAddress(address) => Box::new(address),
        Action::NetworkRoutes(routes) => Box::new(routes),
        Action::NetworkBackends(backends) => Box::new(backends),
        Action::NetworkApiName(name) => Box::new(name),
        Action::NetworkFirewall(firewall) => Box::new(firewall),

        Action::TestNop(_) => Box::new(test_state(true, false, None)),
        Action::TestSucceedWithoutChanges(test) => Box::new(test_state(true, false, test.comment)),
        Action::TestSucceedWithChanges(test) => Box::new(test_state(true, true, test.comment)),
        Action::TestFailWithoutChanges(test) => Box::new(test_state(false, false, test.comment)),
        Action::TestFailWithChanges(test) => Box::new(test_state(false, true, test.comment)),
        Action::TestConfigurable(test) => Box::new(test_state(test.result, test.changes, test.comment)),
        // The compiler has done their work.
        Action::TestCheckPillar(_) | Action::FileAccumulated(_) => match &setting.state.content {
            Content::Missing(reason) => return Err(Failure::Failed(reason.clone())),
            _ => Box::new(test_state(true, false, None)),
        },
        Action::TestShowNotification(notice) => Box::new(test_state(true, false, Some(notice.text))),

        _ => {
            let state = setting.state;
            return Err(Failure::Failed(format!(
                "this agent cannot run {}.{}",
                state.module, state.function
            )));
        }
    })
}
