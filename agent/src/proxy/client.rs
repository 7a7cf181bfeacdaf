//! How the proxy and the VIP reach an API server.

use std::{
    fs,
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use saltern_model::ports;

pub const LISTEN: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), ports::API_PROXY);
/// This node's own API server.
pub const LOCAL_API: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), ports::API);

/// An HTTPS client that follows its files, so that renewed certificates need no restart.
pub(crate) struct Credentials {
    /// The authorities, then the key and certificate if there are any.
    files: Vec<PathBuf>,
    built: Option<(Vec<String>, reqwest::Client)>,
}

impl Credentials {
    const TIMEOUT: Duration = Duration::from_secs(5);

    pub fn new(ca: &Path, identity: &[&Path]) -> Self {
        Self { files: [ca].iter().chain(identity).map(PathBuf::from).collect(), built: None }
    }

    pub fn client(&mut self) -> Result<reqwest::Client, String> {
        let read = |path: &PathBuf| {
            fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
        };
        let texts = self.files.iter().map(read).collect::<Result<Vec<_>, _>>()?;
        if let Some((_, client)) = self.built.as_ref().filter(|(built_from, _)| *built_from == texts) {
            return Ok(client.clone());
        }
        let identity = (texts.len() > 1).then(|| texts[1..].join("\n"));
        let client =
            saltern_wire::https::client(&texts[0], identity.as_deref(), Self::TIMEOUT).map_err(|error| {
                format!("cannot use {:?}: {}", self.files, saltern_wire::https::cause(&error))
            })?;
        self.built = Some((texts, client.clone()));
        Ok(client)
    }
}
