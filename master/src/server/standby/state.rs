//! What a standby's tasks share.

use std::sync::{Arc, Mutex, OnceLock, atomic::AtomicBool, mpsc};

use saltern_api::Takeover;
use tokio::sync::oneshot;

use crate::{Settings, error::Result, store::replicated::Replicated};

/// Whether it is a preview, and where the outcome goes.
pub(super) type TakeoverCall = (bool, oneshot::Sender<Result<Takeover>>);

pub(super) struct StandbyState {
    pub settings: Settings,
    /// Once there is a copy.
    pub store: OnceLock<Arc<Replicated>>,
    pub takeovers: mpsc::Sender<TakeoverCall>,
    pub serves: AtomicBool,
    pub stops: AtomicBool,
    /// What keeps its copy from being current.
    pub problem: Mutex<Option<String>>,
}
