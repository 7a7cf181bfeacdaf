//! The proxy against small TLS servers on loopback that answer as an API server does.

use std::{
    io::{BufRead, BufReader, Read, Write},
    sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    thread,
};

use rcgen::{CertifiedKey, KeyPair};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivatePkcs8KeyDer};
use tokio::time::{sleep, timeout};

use super::{backend::Health, client::Credentials, *};

struct Server {
    name: &'static str,
    address: SocketAddr,
    ready: AtomicBool,
    probes: AtomicUsize,
}

struct Site {
    folder: tempfile::TempDir,
    identity: CertifiedKey<KeyPair>,
    proxy: SocketAddr,
}

impl Site {
    async fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let config =
            Config { backends: folder.path().join("backends"), ca: folder.path().join("ca"), vip: None };
        fs::write(&config.ca, identity.cert.pem()).unwrap();
        let proxy = Proxy::bind(config, "127.0.0.1:0".parse().unwrap()).await.unwrap();
        let address = proxy.listener.local_addr().unwrap();
        tokio::spawn(proxy.serve(std::future::pending()));
        Self { folder, identity, proxy: address }
    }

    /// Answers `/readyz` by its flag, and anything else with its name.
    fn server(&self, name: &'static str, ready: bool) -> Arc<Server> {
        let key = PrivatePkcs8KeyDer::from(self.identity.signing_key.serialize_der());
        let chain = vec![self.identity.cert.der().clone()];
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
        let tls = Arc::new(builder.with_no_client_auth().with_single_cert(chain, key.into()).unwrap());
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = Arc::new(Server { name, address, ready: ready.into(), probes: 0.into() });
        let shared = server.clone();
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let stream = StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), socket);
                let server = shared.clone();
                thread::spawn(move || server.answer(BufReader::new(stream)));
            }
        });
        server
    }

    fn list(&self, servers: &[&Server]) {
        let lines: String =
            servers.iter().map(|server| format!("{} {}\n", server.address, server.name)).collect();
        fs::write(self.folder.path().join("backends"), lines).unwrap();
    }

    /// Each client keeps one connection open.
    fn client(&self) -> reqwest::Client {
        saltern_wire::https::client(&self.identity.cert.pem(), None, Duration::from_secs(30)).unwrap()
    }

    async fn served_by(&self, client: &reqwest::Client) -> String {
        client.get(format!("https://{}/", self.proxy)).send().await.unwrap().text().await.unwrap()
    }
}

impl Server {
    fn answer(&self, mut stream: BufReader<impl Read + Write>) -> io::Result<()> {
        loop {
            let head = stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let Some(request) = head.collect::<Vec<_>>().into_iter().next() else { return Ok(()) };
            let is_probe = request.contains("/readyz");
            let status = if is_probe && !self.ready.load(SeqCst) { 500 } else { 200 };
            self.probes.fetch_add(is_probe.into(), SeqCst);
            let response =
                format!("HTTP/1.1 {status} X\r\ncontent-length: {}\r\n\r\n{}", self.name.len(), self.name);
            stream.get_mut().write_all(response.as_bytes())?;
        }
    }
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            sleep(Duration::from_millis(20)).await;
        }
    };
    timeout(Duration::from_secs(20), wait).await.unwrap();
}

#[tokio::test]
async fn a_connection_is_held_until_a_server_is_ready() {
    let site = Site::new().await;
    let (starting, broken) = (site.server("starting", false), site.server("broken", false));
    site.list(&[&broken, &starting]);
    let client = site.client();
    let become_ready = async {
        eventually(async || starting.probes.load(SeqCst) >= 3).await;
        starting.ready.store(true, SeqCst);
    };
    assert_eq!(tokio::join!(site.served_by(&client), become_ready).0, "starting");
}

#[tokio::test]
async fn a_server_that_is_stopping_is_told_from_one_that_is_slow() {
    let site = Site::new().await;
    for (checks, health) in [("[-]shutdown failed", Health::Closed), ("[-]etcd failed", Health::Live)] {
        let server = site.server(checks, true);
        let credentials = Credentials::new(&site.folder.path().join("ca"), &[]);
        let backend = backend::Backend::watched(server.address, credentials, Arc::default());
        eventually(async || backend.status().health == Health::Ready).await;
        server.ready.store(false, SeqCst);
        eventually(async || backend.status().health == health).await;
    }
}

#[tokio::test]
async fn it_starts_on_an_empty_list_and_finds_the_first_server() {
    let site = Site::new().await;
    site.list(&[]);
    tokio::net::TcpStream::connect(site.proxy).await.unwrap();
    site.list(&[&site.server("first", true)]);
    assert_eq!(site.served_by(&site.client()).await, "first");
}

#[tokio::test]
async fn a_new_list_moves_new_connections_and_keeps_the_old() {
    let site = Site::new().await;
    let (old, new) = (site.server("old", true), site.server("new", true));
    site.list(&[&old]);
    let watcher = site.client();
    assert_eq!(site.served_by(&watcher).await, "old");
    site.list(&[&new]);
    eventually(async || site.served_by(&site.client()).await == "new").await;
    assert_eq!(site.served_by(&watcher).await, "old");
}

#[test]
fn a_setting_from_a_later_master_does_not_keep_the_proxy_from_starting() {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, r#"{"backends": "b", "ca": "c", "later": 1}"#).unwrap();
    assert_eq!(Config::read(file.path()).unwrap().backends.to_str(), Some("b"));
}
