//! What a resource knows of the run that it is part of.

use std::{collections::BTreeMap, sync::Mutex};

use saltern_model::{Plan, Redactor, State};

use super::{early::Early, file::batch::Batch, service::systemd::Systemd};
use crate::{cancel::Cancellation, process::Tools};

#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub state: &'a State,
    pub plan: &'a Plan,
    pub shared: &'a RunContext,
    /// Something that the state watches has changed, or its unit has a pending restart.
    pub triggered: bool,
    pub spare_gated: bool,
}

/// What all states of one run have in common.
pub struct RunContext {
    pub redactor: Redactor,
    pub tools: Tools,
    pub cancellation: Cancellation,
    pub systemd: Systemd,
    pub images: FirstLook,
    /// Whether all of the plan's components had been up for a while.
    pub steadiness: Early<bool>,
    pub batch: Batch,
    /// Held while using the package manager: whether its lists have been refreshed in this run.
    pub packages: Mutex<bool>,
}

impl RunContext {
    pub fn new(plan: &Plan, tools: Tools, cancellation: Cancellation) -> Self {
        let systemd = Systemd::new(plan, tools.clone());
        Self {
            redactor: Redactor::new(&plan.secrets),
            tools,
            cancellation,
            systemd,
            images: FirstLook::default(),
            steadiness: Early::default(),
            batch: Batch::default(),
            packages: Mutex::default(),
        }
    }
}

/// Whether each of a plan's images was ready, by its filter, from one call of `ctr` for them all.
/// Each answer serves once: any later look asks afresh.
#[derive(Default)]
pub struct FirstLook {
    pub(super) early: Early<Option<BTreeMap<String, bool>>>,
    pub(super) answers: Mutex<Option<BTreeMap<String, bool>>>,
}
