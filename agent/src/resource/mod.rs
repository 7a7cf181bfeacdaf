//! One module for each kind of resource. Each is observe, diff, apply.

mod account;
mod aliases;
mod alternatives;
mod archive;
mod bundle;
pub(crate) mod cmd;
mod cron;
mod debconf;
pub mod dispatch;
mod early;
pub(crate) mod etcd;
pub mod file;
#[cfg(test)]
pub(crate) mod fixture;
mod git;
mod hosts;
pub(crate) mod image;
mod iptables;
mod kmod;
mod kubeadm;
mod locale;
mod lvm;
mod module;
mod mount;
mod network;
mod pip;
pub(crate) mod pkg;
mod pki;
mod port;
pub(crate) mod service;
mod setting;
mod source;
mod swap;
mod sysctl;
mod test;
#[cfg(test)]
mod tests;
mod timezone;
mod word;

use saltern_model::{Changes, report::Restart};
use serde_json::Value;

use crate::{
    error::Result,
    host::{Host, WriteAccess},
};

pub use self::setting::{RunContext, Setting};

/// The methods block; the executor runs them on threads of its own.
pub trait Resource: Send + Sync {
    /// Brings up to date what `observe` compares with, such as lists of packages. Not in a preview.
    fn prepare(&self, _writer: &WriteAccess) -> Result<()> {
        Ok(())
    }

    /// What applying would change. One comparison serves preview and repair, and it cannot write.
    fn observe(&self, host: &Host) -> Result<Changes>;

    /// Makes the changes that `observe` found, and returns them as they turned out.
    fn apply(&self, host: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes>;

    /// The one small file that applying would write, for a batch.
    fn new_file(&self) -> Option<file::batch::NewFile> {
        None
    }

    /// Whether something still uses what the state made. It is then removed by a later run.
    fn is_in_use(&self) -> bool {
        false
    }

    /// Takes away what a built-in state made, once no plan wants it. Data is moved aside.
    fn remove(&self, _host: &Host, _writer: &WriteAccess) -> Result<Changes> {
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
