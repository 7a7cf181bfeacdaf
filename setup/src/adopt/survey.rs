//! What this host runs, read from its processes and files. Nothing here judges it.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    net::{Ipv4Addr, TcpStream},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use saltern_agent::process::Tools;
use saltern_master::kubeadm::{Pair, Versions};
use saltern_model::{Component, NodeName, Secret, Version};
use saltern_wire::certificate::Certificate;
use serde_json::Value;

use crate::{
    Error, Result,
    error::{Context, fail, refuse},
};

pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const STATIC_PODS: [Component; 4] =
    [Component::Etcd, Component::ApiServer, Component::ControllerManager, Component::Scheduler];

/// By name, without dashes. A flag may repeat.
pub type Flags = BTreeMap<String, Vec<String>>;

pub struct Survey {
    pub name: NodeName,
    /// The kubelet's client certificate.
    pub credentials: Pair,
    pub kubelet: Program,
    pub containerd: Program,
    /// What containerd would have with no file.
    pub containerd_defaults: Value,
    pub static_pods: BTreeMap<Component, Value>,
    pub versions: Versions,
    pub has_swap: bool,
    pub files: Box<dyn Files>,
}

#[derive(Default)]
pub struct Program {
    pub flags: Flags,
    pub config: Value,
    pub environment: BTreeMap<String, String>,
    pub drop_ins: Vec<PathBuf>,
}

pub trait Files {
    /// `None` for anything but a file of text.
    fn read(&self, path: &Path) -> Option<String>;
    fn exists(&self, path: &Path) -> bool;
    fn has_program(&self, name: &str) -> bool;
}

struct Disk;

impl Files for Disk {
    fn read(&self, path: &Path) -> Option<String> {
        path.is_file().then(|| fs::read_to_string(path).ok()).flatten()
    }

    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn has_program(&self, name: &str) -> bool {
        Tools::default().find(name).is_some()
    }
}

impl Survey {
    pub fn take() -> Result<Self> {
        let Some((mut kubelet, kubelet_program)) = running("kubelet")? else {
            refuse!(
                "no kubelet runs on this host, so there is nothing to adopt: start it, or leave --adopt out"
            );
        };
        let path = |flag: &str| last(&kubelet.flags, flag).map(PathBuf::from);
        let (Some(config), Some(kubeconfig)) = (path("config"), path("kubeconfig")) else {
            refuse!("the kubelet here has no --config or no --kubeconfig, so kubeadm did not set it up");
        };
        kubelet.config = read_yaml(&config)?;
        let credentials = credentials(&kubeconfig)?;
        let subject = Certificate::from_pem(credentials.certificate.as_bytes()).map(|it| it.common_name);
        let Some(name) = subject.as_deref().and_then(|it| it.strip_prefix("system:node:")) else {
            fail!("{} does not have a kubelet's certificate", kubeconfig.display());
        };
        let name =
            name.parse().map_err(|error| Error::Usage(format!("this node cannot be adopted: {error}")))?;

        let mut versions = Versions::from_iter(version(&kubelet_program).map(|it| ("kubernetes".into(), it)));
        let (mut containerd, mut containerd_defaults) = (Program::default(), Value::Null);
        if let Some((found, program)) = running("containerd")? {
            versions.extend(version(&program).map(|it| ("containerd".into(), it)));
            let file = last(&found.flags, "config").or(last(&found.flags, "c"));
            let dump = ["--config", file.unwrap_or("/etc/containerd/config.toml"), "config", "dump"];
            // It insists on a file that it is told of.
            let config = ask_containerd(&program, &dump[if file.is_some() { 0 } else { 2 }..])?;
            (containerd, containerd_defaults) =
                (Program { config, ..found }, ask_containerd(&program, &["config", "default"])?);
        }

        let mut static_pods = BTreeMap::new();
        for component in STATIC_PODS {
            let manifest = Path::new(MANIFESTS).join(format!("{component}.yaml"));
            if manifest.exists() {
                static_pods.insert(component, read_yaml(&manifest)?);
            }
        }
        let image =
            static_pods.get(&Component::Etcd).and_then(|pod| pod["spec"]["containers"][0]["image"].as_str());
        let tag = image.and_then(|image| image.split('@').next()?.rsplit_once(':'));
        versions.extend(tag.and_then(|(_, tag)| Version::find_in(tag)).map(|it| ("etcd".into(), it)));

        let has_swap = fs::read_to_string("/proc/swaps").is_ok_and(|swaps| swaps.lines().count() > 1);
        let files = Box::new(Disk);
        Ok(Self {
            name,
            credentials,
            kubelet,
            containerd,
            containerd_defaults,
            static_pods,
            versions,
            has_swap,
            files,
        })
    }
}

/// As the kube-proxy that runs here tells it, if its metrics are where they usually are.
pub fn kube_proxy_mode() -> Option<String> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, 10249)).ok()?;
    stream.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
    stream.write_all(b"GET /proxyMode HTTP/1.0\r\n\r\n").ok()?;
    Some(io::read_to_string(stream).ok()?.split_once("\r\n\r\n")?.1.trim().into())
}

/// The arguments after the program's own name, in the forms that Go's flag packages take.
pub fn flags<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Flags {
    let (mut flags, mut arguments) = (Flags::new(), arguments.into_iter().peekable());
    while let Some(argument) = arguments.next() {
        let (name, value) = argument.split_once('=').unwrap_or_else(|| {
            (argument, arguments.next_if(|next| !next.starts_with('-')).unwrap_or("true"))
        });
        flags.entry(name.trim_start_matches('-').replace('_', "-")).or_default().push(value.into());
    }
    flags
}

pub fn last<'a>(flags: &'a Flags, name: &str) -> Option<&'a str> {
    flags.get(name)?.last().map(String::as_str)
}

/// Its first document that is not empty.
pub fn yaml(text: &str) -> std::result::Result<Value, String> {
    let documents = saltern_states::parse_manifest(text).map_err(|error| error.to_string())?;
    Ok(documents.into_iter().find(|document| !document.is_null()).unwrap_or_default())
}

fn read_yaml(path: &Path) -> Result<Value> {
    let text = fs::read_to_string(path).context(format_args!("read {}", path.display()))?;
    yaml(&text).map_err(|error| Error::Failed(format!("cannot read {}: {error}", path.display())))
}

/// With the path by which its program can be run, though a package may have replaced it since.
fn running(unit: &str) -> Result<Option<(Program, PathBuf)>> {
    let show =
        |property: &str| Tools::default().run("systemctl", ["show", "--value", "--property", property, unit]);
    let Some(id) = show("MainPID")?.trim().parse::<u32>().ok().filter(|id| *id > 0) else { return Ok(None) };
    let process = PathBuf::from(format!("/proc/{id}"));
    let read = |file| fs::read(process.join(file)).context(format_args!("look at {unit}"));
    let [arguments, environment] =
        [read("cmdline")?, read("environ")?].map(|it| String::from_utf8_lossy(&it).into_owned());
    let variables = environment.split_terminator('\0').filter_map(|pair| pair.split_once('='));
    let program = Program {
        flags: flags(arguments.split_terminator('\0').skip(1)),
        config: Value::Null,
        environment: variables.map(|(name, value)| (name.into(), value.into())).collect(),
        drop_ins: show("DropInPaths")?.split_whitespace().map(PathBuf::from).collect(),
    };
    Ok(Some((program, process.join("exe"))))
}

fn version(program: &Path) -> Option<Version> {
    Version::find_in(&String::from_utf8_lossy(&Command::new(program).arg("--version").output().ok()?.stdout))
}

fn ask_containerd(program: &Path, arguments: &[&str]) -> Result<Value> {
    let said = saltern_agent::process::succeed(Command::new(program).args(arguments), None)?;
    toml::from_str(&said)
        .map_err(|_| Error::Failed(format!("`containerd {}` prints no TOML", arguments.join(" "))))
}

/// They are in the kubeconfig, or in one file that it names twice.
fn credentials(kubeconfig: &Path) -> Result<Pair> {
    let user = read_yaml(kubeconfig)?["users"][0]["user"].take();
    let part = |field: &str, label: &str| {
        let inline =
            user[format!("{field}-data")].as_str().and_then(|data| BASE64_STANDARD.decode(data).ok());
        let bytes = inline.or_else(|| fs::read(kubeconfig.with_file_name(user[field].as_str()?)).ok())?;
        pem::parse_many(bytes).ok()?.iter().find(|block| block.tag().ends_with(label)).map(pem::encode)
    };
    match part("client-certificate", "CERTIFICATE").zip(part("client-key", "PRIVATE KEY")) {
        Some((certificate, key)) => Ok(Pair { certificate, key: Secret::new(key) }),
        None => fail!("{} leads to no client certificate with its key", kubeconfig.display()),
    }
}
