//! Giving the added images to nodes that were away when they changed.

use std::sync::Arc;

use saltern_api::JobKind;

use super::retry::keep_starting;
use crate::jobs::{Services, images, restore};

/// Never returns.
pub async fn run(services: Arc<Services>) {
    let is_busy = || services.jobs.running().iter().any(|job| job.spec.kind == JobKind::Image);
    let is_ready = || !is_busy() && !restore::is_unfinished(&services.ledger);
    keep_starting(&services, is_ready, images::is_behind, |name| images::unattended(&services, name)).await;
}
