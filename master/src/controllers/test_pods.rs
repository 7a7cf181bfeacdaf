//! Deleting the objects of a smoke test that was cancelled, lost the API, or died with its master.

use std::time::Duration;

use crate::{
    clients::kube::{Kube, objects, test_pods},
    error::Result,
    jobs::Services,
};

const RETRY: Duration = Duration::from_secs(5);

/// Never returns.
pub async fn run(services: &Services) {
    loop {
        while sweep(services).await.is_err() {
            tokio::time::sleep(RETRY).await;
        }
        services.smoke.abandoned.notified().await;
    }
}

async fn sweep(services: &Services) -> Result<()> {
    if !objects::ever_applied(&*services.ledger.store)?
        || !saltern_pillar::node::api_exists(&services.ledger.read().core)
    {
        return Ok(());
    }
    test_pods::delete(&Kube::connect(&services.ledger).await?, |id| !services.smoke.is_running(id)).await
}
