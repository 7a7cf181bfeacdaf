//! Asks each of this node's components whether it is healthy. Nothing is kept between probes.

use std::{fs, process::Command, time::Duration};

use reqwest::{Client, StatusCode};
use saltern_model::{Component, Plan, Probes, State, action::unit_name, plan::Content, ports};
use saltern_wire::https;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

use crate::{
    process::{self, Tools},
    resource::{image::containerd, service::systemd},
};

const TIMEOUT: Duration = Duration::from_secs(2);
const PKI: &str = "/etc/kubernetes/pki";
/// A unit that systemd has had to restart is healthy once it has stayed up for this long.
const SETTLED: Duration = Duration::from_secs(10);

/// `Err` says what is wrong.
type Health = Result<(), String>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Endpoint,
    /// The operator has moved the endpoint, or turned it off.
    Unit,
}

/// The components that a plan runs, and how to ask each.
pub fn targets(plan: &Plan) -> Vec<(Component, Method)> {
    let target = |service: &State| {
        let component = service.running_component()?;
        let mut inputs = service.requisites.iter().filter_map(|requisite| plan.states.get(requisite.target));
        let is_moved =
            matches!(component, Component::Kubelet | Component::KubeProxy) && inputs.any(sets_healthz);
        Some((component, if is_moved { Method::Unit } else { Method::Endpoint }))
    };
    plan.states.iter().filter_map(target).collect()
}

/// Every flag and field that moves the endpoint has this word in its name, and saltern sets none of them.
fn sets_healthz(state: &State) -> bool {
    matches!(&state.content, Content::File(body) if String::from_utf8_lossy(&body.0).contains("healthz"))
}

pub async fn probe(targets: Vec<(Component, Method)>) -> Probes {
    let one = |(component, method)| async move {
        let asking = async {
            let answer = if method == Method::Endpoint { ask_endpoint(component).await } else { None };
            match answer {
                Some(health) => health,
                None => ask_systemd(component).await,
            }
        };
        let late = |_| Err(format!("it did not answer within {} s", TIMEOUT.as_secs()));
        (component, tokio::time::timeout(TIMEOUT, asking).await.unwrap_or_else(late).err())
    };
    futures::future::join_all(targets.into_iter().map(one)).await.into_iter().collect()
}

/// `None` if there is none, or the probe lacks the credentials to ask, which says nothing of the component.
async fn ask_endpoint(component: Component) -> Option<Health> {
    let url = |scheme, port: u16, path| format!("{scheme}://127.0.0.1:{port}{path}");
    let (client, url) = match component {
        Component::Addons => return None,
        Component::Containerd => return Some(ask_grpc(containerd::SOCKET).await),
        Component::ApiProxy => {
            // Any answer has come from an API server, since the proxy only passes bytes on.
            let sent = anonymous()?.get(url("https", ports::API_PROXY, "/livez/ping")).send().await;
            let failed = |error| format!("no API server answers through it: {}", https::cause(&error));
            return Some(sent.map(drop).map_err(failed));
        }
        Component::Etcd => (
            authenticated("etcd/ca.crt", "etcd/healthcheck-client")?,
            url("https", ports::ETCD_CLIENT, "/health?exclude=NOSPACE"),
        ),
        Component::ApiServer => {
            (authenticated("ca.crt", "apiserver-kubelet-client")?, url("https", ports::API, "/readyz"))
        }
        Component::ControllerManager => (anonymous()?, url("https", 10257, "/healthz")),
        Component::Scheduler => (anonymous()?, url("https", 10259, "/healthz")),
        Component::Kubelet => (anonymous()?, url("http", 10248, "/healthz")),
        // Its /healthz also fails while the Node is being deleted.
        Component::KubeProxy => (anonymous()?, url("http", 10256, "/livez")),
    };
    ask_http(&client, &url).await
}

fn authenticated(ca: &str, identity: &str) -> Option<Client> {
    let read = |name: &str| fs::read_to_string(format!("{PKI}/{name}")).ok();
    let identity = [read(&format!("{identity}.key"))?, read(&format!("{identity}.crt"))?].join("\n");
    https::client(&read(ca)?, Some(&identity), 2 * TIMEOUT).ok()
}

/// The scheduler and the controller manager sign their own certificates. Nothing secret is sent.
fn anonymous() -> Option<Client> {
    Client::builder().no_proxy().tls_danger_accept_invalid_certs(true).build().ok()
}

async fn ask_http(client: &Client, url: &str) -> Option<Health> {
    let mut response = match client.get(url).send().await {
        Ok(response) => response,
        Err(error) => return Some(Err(format!("{url}: {}", https::cause(&error)))),
    };
    let status = response.status();
    if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) {
        return None;
    }
    if status.is_success() {
        return Some(Ok(()));
    }
    let body = response.chunk().await.ok().flatten().unwrap_or_default();
    let body = String::from_utf8_lossy(&body);
    // Kubernetes also lists each check that passed.
    let failed = body.lines().filter(|line| !line.starts_with("[+]")).collect::<Vec<_>>().join("; ");
    Some(Err(format!("{url} answers {status}: {failed:.300}")))
}

/// The kernel accepts connections for a frozen process too, so this waits for the server's first frame.
async fn ask_grpc(socket: &str) -> Health {
    const PREFACE_AND_SETTINGS: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let greet = async {
        let mut stream = UnixStream::connect(socket).await?;
        stream.write_all(PREFACE_AND_SETTINGS).await?;
        stream.read_u8().await
    };
    greet.await.map(drop).map_err(|error| format!("{socket}: {error}"))
}

async fn ask_systemd(component: Component) -> Health {
    let ask = move || {
        let shown = show(component.unit())?;
        let uptime = fs::read_to_string("/proc/uptime").unwrap_or_default();
        let uptime = uptime.split('.').next().and_then(|seconds| seconds.parse().ok()).unwrap_or(u64::MAX);
        unit_health(&shown, Duration::from_secs(uptime))
    };
    tokio::task::spawn_blocking(ask).await.map_err(|error| error.to_string())?
}

fn show(unit: &str) -> Result<String, String> {
    const PROPERTIES: &[&str] = &["ActiveState", "SubState", "NRestarts", "ActiveEnterTimestampMonotonic"];
    if let Some(shown) = systemd::ask_directly(&Tools::default(), PROPERTIES, &[&unit_name(unit)]) {
        return Ok(shown.concat());
    }
    let (mut command, properties) =
        (Command::new("systemctl"), format!("--property={}", PROPERTIES.join(",")));
    let shown = process::capture(command.args(["show", &properties, unit]), None, Some(TIMEOUT));
    shown.map(|output| output.stdout).map_err(|failure| failure.to_string())
}

fn unit_health(shown: &str, uptime: Duration) -> Health {
    let get = |name| shown.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap_or("");
    let started = Duration::from_micros(get("ActiveEnterTimestampMonotonic").parse().unwrap_or(0));
    match (get("ActiveState"), get("NRestarts")) {
        ("active", restarts) if restarts == "0" || uptime >= started + SETTLED => Ok(()),
        ("active", restarts) => Err(format!("its unit has just restarted, {restarts} times in all")),
        (state, _) => Err(format!("its unit is {state} ({})", get("SubState"))),
    }
}

#[cfg(test)]
mod tests {
    use saltern_model::plan::RequisiteKind::Watch;
    use serde_json::json;
    use tokio::net::{TcpListener, UnixListener};

    use super::*;
    use crate::resource::fixture::{Build, plan, state};

    #[test]
    fn only_what_the_plan_runs_is_probed_and_a_moved_endpoint_is_not_asked() {
        let plan = plan([
            state("file.serialize", "/kubelet.yaml", json!({})).holding("healthzPort: 0"),
            state("service.running", "kubelet", json!({})).with(Watch, 0),
            state("service.running", "kube-proxy.service", json!({})),
            state("service.dead", "etcd", json!({})),
            state("service.running", "nginx", json!({})),
        ]);
        let expected = [(Component::Kubelet, Method::Unit), (Component::KubeProxy, Method::Endpoint)];
        assert_eq!(targets(&plan), expected);
    }

    #[test]
    fn a_unit_that_keeps_restarting_is_unhealthy_even_while_it_is_active() {
        let health = |state, restarts, uptime| {
            let shown =
                format!("ActiveState={state}\nNRestarts={restarts}\nActiveEnterTimestampMonotonic=100000000");
            unit_health(&shown, Duration::from_secs(uptime)).is_ok()
        };
        assert!(health("active", 0, 100) && health("active", 7, 110));
        assert!(!health("active", 7, 101) && !health("activating", 0, 500) && !health("failed", 0, 500));
    }

    async fn answered_with(status: &str, body: &str) -> Option<Health> {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (client, url) = (anonymous().unwrap(), format!("http://{}/", listener.local_addr().unwrap()));
        let serve = async {
            let (mut stream, _) = listener.accept().await.unwrap();
            assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
            let answer = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
            stream.write_all(answer.as_bytes()).await.unwrap();
        };
        tokio::join!(ask_http(&client, &url), serve).0
    }

    #[tokio::test]
    async fn a_failed_check_is_named_and_a_refusal_is_no_verdict() {
        assert_eq!(answered_with("200 OK", "ok").await, Some(Ok(())));
        assert_eq!(answered_with("401 Unauthorized", "").await, None);
        let problem = answered_with("500 Error", "[+]ping ok\n[-]etcd failed").await.unwrap().unwrap_err();
        assert!(problem.ends_with(": [-]etcd failed"), "{problem}");
    }

    #[tokio::test]
    async fn a_socket_that_nobody_serves_is_not_healthy() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket").display().to_string();
        assert!(ask_grpc(&socket).await.is_err());
        let _frozen = UnixListener::bind(&socket).unwrap();
        assert!(tokio::time::timeout(Duration::from_millis(50), ask_grpc(&socket)).await.is_err());
    }
}
