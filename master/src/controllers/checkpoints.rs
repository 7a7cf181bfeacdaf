//! Moves commits out of SQLite's write-ahead log, so that losing that file loses little.

use std::{sync::Arc, time::Duration};

use crate::{blocking, store::Store};

const INTERVAL: Duration = Duration::from_secs(60);

pub async fn run(store: Arc<dyn Store>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let store = store.clone();
        if let Err(error) = blocking(move || store.checkpoint()).await {
            tracing::warn!("{error}");
        }
    }
}
