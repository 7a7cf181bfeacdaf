//! HTTPS clients for the cluster's own servers: the API and etcd.

use std::time::Duration;

use reqwest::{Certificate, Client, Identity};

/// A client that trusts `ca` alone, shows `identity` (a key and its certificate, in PEM) if given,
/// and ignores any proxy in the environment.
pub fn client(ca: &str, identity: Option<&str>, timeout: Duration) -> reqwest::Result<Client> {
    let mut builder = Client::builder()
        .no_proxy()
        .tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes())?)
        .connect_timeout(timeout.min(Duration::from_secs(2)))
        .timeout(timeout)
        .user_agent("saltern");
    if let Some(pem) = identity {
        builder = builder.identity(Identity::from_pem(pem.as_bytes())?);
    }
    builder.build()
}

/// An error's innermost cause, which is the one that says what happened.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
