//! kubeadm's static pods, as fields of `cluster.yaml`.

use std::{
    net::{IpAddr, SocketAddr},
    path::{Path, PathBuf},
};

use saltern_model::{Component, ports};
use serde_json::{Value, json};

use super::{
    draft::{Draft, drop_usual},
    survey::{self, Flags, MANIFESTS, STATIC_PODS, Survey, last},
};

const EXTRA_FILES: &str = "/etc/kubernetes/extra";
const USUAL_VOLUMES: &str = "ca-certs etc-ca-certificates etc-pki etc-pki-ca-trust etc-pki-tls-certs etcd-certs \
    etcd-data flexvolume-dir k8s-certs kubeconfig usr-local-share-ca-certificates usr-share-ca-certificates";
const USUAL_POD_FIELDS: &str = "containers hostNetwork priority priorityClassName securityContext volumes";
const USUAL_CONTAINER_FIELDS: &str = "args command env image imagePullPolicy livenessProbe name ports readinessProbe resources startupProbe volumeMounts";

/// The flags that saltern sets itself, as kubeadm sets them. A path that begins with @ is under the PKI's folder.
const API_SERVER: &str = "advertise-address=* allow-privileged=true authorization-mode=Node,RBAC \
    bind-address=0.0.0.0 bind-address=:: client-ca-file=@ca.crt enable-admission-plugins=NodeRestriction \
    encryption-provider-config=* etcd-cafile=@etcd/ca.crt etcd-certfile=@apiserver-etcd-client.crt \
    etcd-keyfile=@apiserver-etcd-client.key etcd-servers=https://127.0.0.1:2379 etcd-servers=https://[::1]:2379 \
    kubelet-certificate-authority=@ca.crt kubelet-client-certificate=@apiserver-kubelet-client.crt \
    kubelet-client-key=@apiserver-kubelet-client.key kubelet-preferred-address-types=InternalIP,ExternalIP,Hostname \
    proxy-client-cert-file=@front-proxy-client.crt proxy-client-key-file=@front-proxy-client.key \
    requestheader-allowed-names=front-proxy-client requestheader-client-ca-file=@front-proxy-ca.crt \
    requestheader-extra-headers-prefix=X-Remote-Extra- requestheader-group-headers=X-Remote-Group \
    requestheader-username-headers=X-Remote-User secure-port=6443 service-account-key-file=@sa.pub \
    service-account-signing-key-file=@sa.key service-cluster-ip-range=* tls-cert-file=@apiserver.crt \
    tls-private-key-file=@apiserver.key";
const CONTROLLER_MANAGER: &str = "allocate-node-cidrs=* bind-address=127.0.0.1 client-ca-file=@ca.crt \
    cluster-cidr=* cluster-name=* cluster-signing-cert-file=@ca.crt cluster-signing-key-file=@ca.key \
    flex-volume-plugin-dir=* leader-elect=true node-cidr-mask-size=* node-cidr-mask-size-ipv4=* \
    node-cidr-mask-size-ipv6=* requestheader-client-ca-file=@front-proxy-ca.crt root-ca-file=@ca.crt \
    service-account-private-key-file=@sa.key service-cluster-ip-range=* use-service-account-credentials=true";
const SCHEDULER: &str = "bind-address=127.0.0.1 leader-elect=true";
const ETCD: &str = "cert-file=@etcd/server.crt client-cert-auth=true data-dir=* initial-cluster=* \
    initial-cluster-state=* key-file=@etcd/server.key listen-metrics-urls=http://127.0.0.1:2381 \
    listen-metrics-urls=http://[::1]:2381 name=* peer-cert-file=@etcd/peer.crt peer-client-cert-auth=true \
    peer-key-file=@etcd/peer.key peer-trusted-ca-file=@etcd/ca.crt snapshot-count=10000 trusted-ca-file=@etcd/ca.crt";

struct Mount {
    name: String,
    inside: PathBuf,
    /// `None` unless it is a hostPath.
    on_host: Option<PathBuf>,
    is_explained: bool,
}

struct Pod<'a> {
    component: Component,
    flags: Flags,
    mounts: Vec<Mount>,
    survey: &'a Survey,
}

pub fn translate(draft: &mut Draft, survey: &Survey) {
    if survey.static_pods.is_empty() {
        return;
    }
    let mut pods = Vec::new();
    for component in STATIC_PODS {
        match survey.static_pods.get(&component) {
            Some(manifest) => pods.push(Pod::read(draft, component, manifest, survey)),
            None if component == Component::Etcd => draft.refuse(
                "it has an external etcd, and saltern runs its own members: stack etcd on the control-plane nodes first",
            ),
            None => draft.refuse(format!("{MANIFESTS} has no {component}.yaml: put it back")),
        }
    }
    let api = draft.flags.get(Component::ApiServer.unit());
    draft.advertised = api.and_then(|flags| last(flags, "advertise-address")?.parse().ok());
    pods.into_iter().for_each(|pod| pod.translate(draft));
}

impl<'a> Pod<'a> {
    fn read(draft: &mut Draft, component: Component, manifest: &Value, survey: &'a Survey) -> Self {
        let (spec, container) = (&manifest["spec"], &manifest["spec"]["containers"][0]);
        for patch in patches(spec) {
            draft.refuse(format!(
                "{component} has a patch that a unit cannot have, {patch}: take it out of its manifest"
            ));
        }
        for variable in items(&container["env"]).filter_map(|it| it["name"].as_str()) {
            match variable.to_lowercase().ends_with("_proxy") {
                true => draft
                    .notes
                    .push(format!("{component} loses {variable}: the control plane uses no proxy.")),
                false => draft.refuse(format!("{component} has the variable {variable}: set a flag instead")),
            }
        }
        let arguments = items(&container["command"]).chain(items(&container["args"])).skip(1);
        let flags = survey::flags(arguments.filter_map(Value::as_str));
        draft.flags.insert(component.unit(), flags.clone());
        let mount = |mount: &Value| {
            let name = mount["name"].as_str().unwrap_or_default().to_owned();
            let volume = items(&spec["volumes"]).find(|volume| volume["name"] == *name);
            let below = mount["subPath"].as_str().unwrap_or_default();
            Mount {
                inside: mount["mountPath"].as_str().unwrap_or_default().into(),
                on_host: volume
                    .and_then(|it| it["hostPath"]["path"].as_str())
                    .map(|it| join(Path::new(it), Path::new(below))),
                is_explained: is_among(USUAL_VOLUMES, &name),
                name,
            }
        };
        Self { component, flags, mounts: items(&container["volumeMounts"]).map(mount).collect(), survey }
    }

    fn translate(mut self, draft: &mut Draft) {
        let component = self.component;
        let (section, usual) = match component {
            Component::Etcd => ("etcd", self.etcd(draft)),
            Component::ApiServer => ("apiServer", self.api_server(draft)),
            Component::ControllerManager => {
                ("controllerManager", with_kubeconfig(CONTROLLER_MANAGER, "controller-manager"))
            }
            _ => ("scheduler", with_kubeconfig(SCHEDULER, "scheduler")),
        };
        let usual = usual.replace("=@", "=/etc/kubernetes/pki/");
        let usual: Vec<_> = usual.split_whitespace().filter_map(|pair| pair.split_once('=')).collect();
        let mut flags = std::mem::take(&mut self.flags);
        drop_usual(&mut flags, &usual);
        if component != Component::Etcd {
            flags.values_mut().flatten().for_each(|value| *value = self.carry(draft, value));
        }
        let own = draft.advertised.map(|address| SocketAddr::new(address, 0).to_string());
        let own = own.as_deref().map(|it| format!("//{}", it.trim_end_matches('0')));
        let is_own = |value: &String| own.as_ref().is_some_and(|own| value.contains(own));
        for (flag, _) in
            flags.iter().filter(|(flag, values)| flag.starts_with("listen-") && values.iter().any(is_own))
        {
            draft.refuse(format!(
                "{component}'s --{flag} has this node's address, and all nodes get the same flags: use 0.0.0.0"
            ));
        }
        draft.set_flags(&["kubernetes", section, "extraArgs"], flags);
        for Mount { name, inside, .. } in self.mounts.iter().filter(|mount| !mount.is_explained) {
            draft.refuse(format!(
                "{component} has an unknown volume, {name} at {}, from which no flag takes a file: take it out of its manifest",
                inside.display()
            ));
        }
    }

    /// Gives its usual flags.
    fn etcd(&mut self, draft: &mut Draft) -> String {
        let inside = last(&self.flags, "data-dir").unwrap_or_default().to_owned();
        match self.on_host(&inside) {
            Some(directory) if directory == Path::new("/var/lib/etcd") => {}
            Some(directory) => draft.set(&["nodeDefaults", "dataDirs", "etcd"], directory),
            None => draft.refuse("etcd's --data-dir is on no hostPath volume"),
        }
        let Some(address) = draft.advertised else { return ETCD.into() };
        let url = |address: IpAddr, port| format!("https://{}", SocketAddr::new(address, port));
        let (client, peer) = (url(address, ports::ETCD_CLIENT), url(address, ports::ETCD_PEER));
        format!(
            "{ETCD} advertise-client-urls={client} initial-advertise-peer-urls={peer} listen-peer-urls={peer} \
             listen-client-urls=https://127.0.0.1:2379,{client} listen-client-urls=https://[::1]:2379,{client}"
        )
    }

    /// Likewise.
    fn api_server(&mut self, draft: &mut Draft) -> String {
        draft.encryption = self.yaml_of(draft, "encryption-provider-config");
        if let Some(log) = last(&self.flags, "audit-log-path").filter(|it| *it != "-").map(str::to_owned)
            && let Some(policy) = self.yaml_of(draft, "audit-policy-file")
        {
            self.on_host(&log);
            let mut audit = json!({"policy": policy});
            for (flag, field) in
                [("maxage", "maxAgeDays"), ("maxsize", "maxSizeMiB"), ("maxbackup", "maxBackups")]
            {
                let given = self
                    .flags
                    .remove(&format!("audit-log-{flag}"))
                    .and_then(|it| it.last()?.parse::<u32>().ok());
                given
                    .filter(|it| flag != "maxsize" || *it > 0)
                    .into_iter()
                    .for_each(|it| audit[field] = json!(it));
            }
            self.flags.retain(|flag, _| flag != "audit-log-path" && flag != "audit-policy-file");
            draft.set(&["kubernetes", "apiServer", "audit"], audit);
        }
        let domain = draft.get(&["kubernetes", "clusterDomain"]).as_str().unwrap_or("cluster.local");
        // Beside another issuer, the usual one must be repeated.
        match self.flags.get("service-account-issuer").is_some_and(|issuers| issuers.len() > 1) {
            true => API_SERVER.into(),
            false => format!("{API_SERVER} service-account-issuer=https://kubernetes.default.svc.{domain}"),
        }
    }

    fn yaml_of(&mut self, draft: &mut Draft, flag: &str) -> Option<Value> {
        let inside = last(&self.flags, flag)?.to_owned();
        let text = self.on_host(&inside).and_then(|path| self.survey.files.read(&path));
        let parsed =
            text.ok_or("it is on no hostPath volume".to_owned()).and_then(|text| survey::yaml(&text));
        parsed
            .map_err(|why| draft.refuse(format!("{inside}, the file of --{flag}, cannot be read: {why}")))
            .ok()
    }

    /// Where a path in the pod is on the host. Its volume then counts as explained.
    fn on_host(&mut self, inside: &str) -> Option<PathBuf> {
        let mount = self
            .mounts
            .iter_mut()
            .filter(|it| Path::new(inside).starts_with(&it.inside))
            .max_by_key(|it| it.inside.clone())?;
        let path = join(mount.on_host.as_ref()?, Path::new(inside).strip_prefix(&mount.inside).ok()?);
        mount.is_explained = true;
        Some(path)
    }

    /// Gives the value that a flag has from now on. A file that it names becomes one of `extraFiles`, and so
    /// do those that the file names in turn. The system's CAs, and the files that saltern writes, stay.
    fn carry(&mut self, draft: &mut Draft, value: &str) -> String {
        let (path, survey) = (Path::new(value), self.survey);
        let is_salterns = ["controller-manager.conf", "scheduler.conf", "pki/ca.crt"]
            .iter()
            .any(|it| path == Path::new("/etc/kubernetes").join(it));
        let is_private = |mount: &Mount| {
            !is_among(USUAL_VOLUMES, &mount.name) || mount.inside.starts_with("/etc/kubernetes")
        };
        let found =
            self.mounts.iter().filter(|it| path.starts_with(&it.inside) && is_private(it)).find_map(|it| {
                survey.files.read(&join(it.on_host.as_ref()?, path.strip_prefix(&it.inside).ok()?))
            });
        let (Some(text), Some(name)) =
            (found.filter(|_| !is_salterns), path.file_name().and_then(|it| it.to_str()))
        else {
            return value.into();
        };
        self.on_host(value);
        let new_path = format!("{EXTRA_FILES}/{name}");
        match draft.carried.insert(name.into(), value.into()) {
            Some(earlier) if earlier != value => {
                draft.refuse(format!(
                    "{earlier} and {value} would both become {new_path}: rename one of them"
                ));
            }
            Some(_) => {}
            None => {
                let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/._-".contains(c);
                let mut content = String::new();
                for piece in text.split_inclusive(|c| !is_in_path(c)) {
                    let word = piece.trim_end_matches(|c| !is_in_path(c));
                    content += &if word.starts_with('/') { self.carry(draft, word) } else { word.into() };
                    content += &piece[word.len()..];
                }
                let lower = format!("{name} {content}").to_lowercase();
                let secret = ["token", "secret", "password", "private key", "key-data"]
                    .iter()
                    .any(|it| lower.contains(it));
                draft.set(&["kubernetes", "extraFiles", name], json!({"content": content, "secret": secret}));
            }
        }
        new_path
    }
}

fn with_kubeconfig(usual: &str, name: &str) -> String {
    let flags = ["", "authentication-", "authorization-"]
        .map(|it| format!("{it}kubeconfig=/etc/kubernetes/{name}.conf"));
    format!("{usual} {}", flags.join(" "))
}

/// What a pod has beyond kubeadm's own fields.
fn patches(spec: &Value) -> Vec<String> {
    let beyond = |object: &Value, usual| {
        let keys = object.as_object().into_iter().flat_map(|map| map.keys());
        keys.filter(|key| !is_among(usual, key)).cloned().collect::<Vec<_>>()
    };
    let container = &spec["containers"][0];
    let mut found = [beyond(spec, USUAL_POD_FIELDS), beyond(container, USUAL_CONTAINER_FIELDS)].concat();
    found.extend(
        beyond(&spec["securityContext"], "seccompProfile").iter().map(|key| format!("securityContext.{key}")),
    );
    found.extend(beyond(&container["resources"], "requests").iter().map(|key| format!("resources.{key}")));
    found.extend(items(&spec["containers"]).skip(1).map(|other| format!("the container {}", other["name"])));
    found
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn is_among(words: &str, word: &str) -> bool {
    words.split_whitespace().any(|it| it == word)
}

/// With no slash at its end if `rest` is empty.
fn join(base: &Path, rest: &Path) -> PathBuf {
    base.components().chain(rest.components()).collect()
}
