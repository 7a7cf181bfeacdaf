//! One module for each kind of resource. Each is observe, diff, apply.

mod account;
mod archive;
mod bundle;
pub(crate) mod cmd;
pub(crate) mod etcd;
pub mod file;
#[cfg(test)]
pub(crate) mod fixture;
mod hosts;
mod image;
mod kmod;
mod mount;
mod network;
mod pkg;
mod pki;
mod port;
pub mod process;
mod service;
mod setting;
mod source;
mod swap;
mod sysctl;
mod test;
#[cfg(test)]
mod tests;

use std::{fmt, time::Duration};

use saltern_model::{
    Changes,
    action::{Action, system::Pkg},
    plan::Content,
    report::Restart,
};
use serde_json::Value;

pub use self::{
    process::Tools,
    setting::{Backoff, Setting, Shared, lock, seconds},
};
use crate::{
    cancel::Cancelled,
    host::{Hands, Host},
};

/// Why a resource is not as it should be.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The message gives the cause and, where there is one, the remedy.
    #[error("{0}")]
    Failed(String),
    /// It failed, having made these changes.
    #[error("{reason}")]
    FailedAfter { reason: String, changes: Box<Changes> },
    /// Something it needs is not there. An apply fails; a preview reports the state as pending if
    /// an earlier one, which might provide it, is.
    #[error("{0}")]
    Missing(String),
    /// An apply tries again until `patience` runs out; a preview reports the state as pending.
    #[error("{reason}")]
    NotYet { reason: String, patience: Duration },
    #[error(transparent)]
    Cancelled(#[from] Cancelled),
}

pub type Result<T> = std::result::Result<T, Failure>;

/// Turns any error into a [`Failure`] that says what was being done.
pub trait Context<T> {
    fn context(self, doing: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for std::result::Result<T, E> {
    fn context(self, doing: impl fmt::Display) -> Result<T> {
        self.map_err(|error| Failure::Failed(format!("cannot {doing}: {error}")))
    }
}

/// The methods block; the executor runs them on threads of its own.
pub trait Resource: Send + Sync {
    /// Brings up to date what `observe` compares with, such as lists of packages. Not in a preview.
    fn prepare(&self, _hands: &Hands) -> Result<()> {
        Ok(())
    }

    /// What applying would change. One comparison serves preview and repair, and it cannot write.
    fn observe(&self, host: &Host) -> Result<Changes>;

    /// Makes the changes that `observe` found, and returns them as they turned out.
    fn apply(&self, host: &Host, hands: &Hands, found: Changes) -> Result<Changes>;

    /// Whether something still uses what the state made. It is then removed by a later run.
    fn is_in_use(&self) -> bool {
        false
    }

    /// Takes away what a built-in state made, once no plan wants it. Data is moved aside.
    fn remove(&self, _host: &Host, _hands: &Hands) -> Result<Changes> {
        Ok(Changes::new())
    }

    /// A remark for the result's comment, such as a rule that was left out.
    fn note(&self, _host: &Host) -> Option<String> {
        None
    }

    /// The running unit that these changes restart.
    fn restart(&self, _changes: &Changes) -> Option<Restart> {
        None
    }
}

/// Changes of one entry.
pub fn change(key: impl ToString, value: impl Into<Value>) -> Changes {
    Changes::from_iter([(key.to_string(), value.into())])
}

/// The resource that carries out an action.
pub fn of<'a>(action: Action, setting: Setting<'a>) -> Result<Box<dyn Resource + 'a>> {
    use account::ssh_auth::AuthorizedKeys;
    use file::edit::{CommentIn, CommentOut, Edited};
    use pkg::{Goal, Packages};
    use service::{Service, Wanted};
    let (tools, triggered) = (&setting.shared.tools, setting.triggered);
    let unit = |name: &str, running, enabled, masked| {
        Service::new(name, Wanted { running, enabled, masked }, setting)
    };
    let shell = |cmd, is_script, is_due| cmd::Shell { cmd, setting, is_script, is_due };
    let pretend = |succeeds, changes, comment| test::Pretence::new(succeeds, changes, comment, setting);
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

        Action::BundleInstalled(binary) => Box::new(binary),
        Action::ImagePresent(image) => Box::new(image::Image(image, setting)),
        Action::PkiCertificate(wanted) => Box::new(pki::Current { wanted, triggered }),
        Action::PkiKubeconfig(wanted) => Box::new(pki::Current { wanted, triggered }),
        Action::EtcdData(data) => Box::new(data),
        Action::PortListening(port) => Box::new(port::Listening(port, setting)),
        Action::SystemdDropins(folder) => Box::new(service::dropins::DropIns(folder.name, setting.plan)),
        Action::SwapOff(swap) => Box::new(swap),
        Action::NetworkAddress(address) => Box::new(address),
        Action::NetworkRoutes(routes) => Box::new(routes),
        Action::NetworkBackends(backends) => Box::new(backends),
        Action::NetworkApiName(name) => Box::new(name),
        Action::NetworkFirewall(firewall) => Box::new(firewall),

        Action::TestNop(_) => Box::new(pretend(true, false, None)),
        Action::TestSucceedWithoutChanges(test) => Box::new(pretend(true, false, test.comment)),
        Action::TestSucceedWithChanges(test) => Box::new(pretend(true, true, test.comment)),
        Action::TestFailWithoutChanges(test) => Box::new(pretend(false, false, test.comment)),
        Action::TestFailWithChanges(test) => Box::new(pretend(false, true, test.comment)),
        Action::TestConfigurable(test) => Box::new(pretend(test.result, test.changes, test.comment)),
        Action::TestCheckPillar(_) => match &setting.state.content {
            Content::Missing(reason) => return Err(Failure::Failed(reason.clone())),
            _ => Box::new(pretend(true, false, None)),
        },
        Action::TestShowNotification(notice) => Box::new(pretend(true, false, Some(notice.text))),

        _ => {
            let state = setting.state;
            return Err(Failure::Failed(format!(
                "this agent cannot run {}.{}",
                state.module, state.function
            )));
        }
    })
}
