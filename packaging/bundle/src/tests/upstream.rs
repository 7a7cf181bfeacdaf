use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Write},
    net::{SocketAddr, TcpListener},
    sync::mpsc::{self, Receiver},
    thread,
};

use flate2::{Compression, write::GzEncoder};
use saltern_model::{
    Digest,
    releases::{DEFAULT, RELEASES, Release},
};

use super::{assert_refused, build, is_empty, program, recipe, unpacked};
use crate::{Arch, Recipe, Source, Version, write::header};

type Site = BTreeMap<String, Vec<u8>>;

/// The releases, with each project's own paths, archive layout and form of checksum.
fn releases(release: &Release, arch: Arch) -> Site {
    let Release { kubernetes, etcd, coredns, containerd, runc, cni, crictl, helm, .. } = *release;
    let mut site = Site::new();
    let kube = ["kube-apiserver", "kube-controller-manager", "kube-scheduler", "kube-proxy"];
    for name in kube.into_iter().chain(["kubelet", "kubectl"]) {
        let path = format!("/dl.k8s.io/release/v{kubernetes}/bin/linux/{arch}/{name}");
        site.insert(format!("{path}.sha256"), Digest::of(program(name, arch)).to_string().into());
        site.insert(path, program(name, arch));
    }

    let tgz = |folder: &str, names: &[&str]| {
        let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        for (name, bytes) in names.iter().map(|name| (name, program(name, arch))) {
            tar.append_data(&mut header(bytes.len() as u64, 0o755), format!("{folder}{name}"), &*bytes)
                .unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    };
    let mut publish =
        |repository: &str, version: Version, file: &str, bytes: Vec<u8>, sums: &str, form: &str| {
            let folder = format!("/github.com/{repository}/releases/download/v{version}");
            let listing = form.replace("LINE", &format!("{}  {file}\n", Digest::of(&bytes)));
            site.insert(format!("{folder}/{}", sums.replace('*', file)), listing.into());
            site.insert(format!("{folder}/{file}"), bytes);
        };
    let among_others = format!("{}  other.tar.gz\nLINE", Digest::of("other"));
    let signed = format!("-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n{among_others}-----BEGIN PGP");

    let stem = format!("etcd-v{etcd}-linux-{arch}");
    let bytes = tgz(&format!("{stem}/"), &["etcd", "etcdctl", "etcdutl", "README-etcdctl.md"]);
    publish("etcd-io/etcd", etcd, &format!("{stem}.tar.gz"), bytes, "SHA256SUMS", &among_others);
    let file = format!("containerd-static-{containerd}-linux-{arch}.tar.gz");
    let bytes = tgz("bin/", &["containerd", "containerd-shim-runc-v2", "containerd-stress", "ctr"]);
    publish("containerd/containerd", containerd, &file, bytes, "*.sha256sum", "LINE");
    let file = format!("runc.{arch}");
    publish("opencontainers/runc", runc, &file, program("runc", arch), "runc.sha256sum", &signed);
    let file = format!("cni-plugins-linux-{arch}-v{cni}.tgz");
    let bytes = tgz("./", &["bridge", "dhcp", "host-local", "loopback", "portmap"]);
    publish("containernetworking/plugins", cni, &file, bytes, "*.sha256", "LINE");
    let file = format!("coredns_{coredns}_linux_{arch}.tgz");
    publish("coredns/coredns", coredns, &file, tgz("", &["coredns"]), "*.sha256", "LINE");
    let (file, bytes) = (format!("crictl-v{crictl}-linux-{arch}.tar.gz"), tgz("", &["crictl"]));
    let lone = format!("{}\n", Digest::of(&bytes));
    publish("kubernetes-sigs/cri-tools", crictl, &file, bytes, "*.sha256", &lone);
    let path = format!("/get.helm.sh/helm-v{helm}-linux-{arch}.tar.gz");
    let bytes = tgz(&format!("linux-{arch}/"), &["LICENSE", "helm"]);
    site.insert(format!("{path}.sha256"), format!("{}\n", Digest::of(&bytes)).into());
    site.insert(path, bytes);
    site
}

/// Serves a site, also as a proxy for `mirror.invalid`, and reports each request's head.
/// It breaks off its first answer with a kubelet, as real links do.
fn serve(site: Site) -> (SocketAddr, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, (report, requests)) = (listener.local_addr().unwrap(), mpsc::channel());
    thread::spawn(move || {
        let mut broke_off = false;
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let head = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().join("\n");
            let path = head.split(' ').nth(1).unwrap().trim_start_matches("http://mirror.invalid");
            let (status, body) = site.get(path).map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            let cut = path.ends_with("/kubelet") && !std::mem::replace(&mut broke_off, true);
            report.send(head).ok();
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), &body[..body.len() - usize::from(cut)]].concat()).unwrap();
        }
    });
    (address, requests)
}

fn from_mirror(url: &str) -> Recipe {
    Recipe {
        arch: Arch::Amd64,
        ..recipe(Source::Upstream { mirror: Some(url.parse().unwrap()), etcd: None })
    }
}

#[test]
fn a_mirror_gives_the_whole_row_for_either_architecture() {
    let earlier = Release { kubernetes: Version(1, 33, 4), ..RELEASES[0] };
    for (arch, asked, release) in [
        (Arch::Amd64, None, DEFAULT),
        (Arch::Amd64, Some("1.37"), &RELEASES[4]),
        (Arch::Arm64, Some("1.33.4"), &earlier),
    ] {
        let (address, _) = serve(releases(release, arch));
        let kubernetes = asked.map(|text| text.parse().unwrap());
        let recipe = Recipe { arch, kubernetes, ..from_mirror(&format!("http://{address}/")) };
        let bundle = build(&recipe, tempfile::tempdir().unwrap().path()).unwrap();
        let manifest = bundle.manifest();
        assert_eq!(manifest.arch, arch.to_string());
        assert_eq!(
            ["kubernetes", "etcd", "containerd", "crictl"].map(|project| manifest.version(project).unwrap()),
            [release.kubernetes, release.etcd, release.containerd, release.crictl]
        );
        assert_eq!(
            manifest.images["coredns"].reference,
            format!("saltern.invalid/coredns:{}", release.coredns)
        );
        assert!(manifest.binaries.contains_key("crictl") && manifest.binaries.contains_key("helm"));
        for (name, blob) in &manifest.binaries {
            assert_eq!(unpacked(&bundle, blob), program(name, arch), "{name}");
        }
    }
}

#[test]
fn another_etcd_can_be_asked_for() {
    let etcd = Version(3, 5, 33);
    let (address, _) = serve(releases(&Release { etcd, ..*DEFAULT }, Arch::HOST));
    let source = Source::Upstream { mirror: format!("http://{address}").parse().ok(), etcd: Some(etcd) };
    let bundle = build(&recipe(source), tempfile::tempdir().unwrap().path()).unwrap();
    assert_eq!(bundle.manifest().version("etcd"), Some(etcd));
}

#[test]
fn a_download_that_differs_from_its_checksum_is_refused_by_name() {
    let mut site = releases(DEFAULT, Arch::Amd64);
    site.iter_mut().find(|(path, _)| path.ends_with("/runc.amd64")).unwrap().1.push(0);
    let (address, _) = serve(site);
    let folder = tempfile::tempdir().unwrap();
    assert_refused(
        build(&from_mirror(&format!("http://{address}")), folder.path()),
        "runc.amd64 has SHA-256",
    );
    assert!(is_empty(folder.path()));
}

#[test]
fn a_missing_release_is_named_without_the_password() {
    let (address, _) = serve(Site::new());
    let result =
        build(&from_mirror(&format!("http://ops:hunter2@{address}")), tempfile::tempdir().unwrap().path());
    let message = assert_refused(result, "kube-apiserver.sha256: the server says 404");
    assert!(message.contains("ops:<secret>@") && !message.contains("hunter2"), "{message}");
}

#[test]
fn downloads_go_through_the_proxy_but_for_loopback() {
    let folder = tempfile::tempdir().unwrap();
    let (proxy, requests) = serve(releases(DEFAULT, Arch::Amd64));
    let (mirror, _) = serve(releases(DEFAULT, Arch::Amd64));
    let through_proxy = |url: &str| {
        let mut recipe = from_mirror(url);
        recipe.proxies.http = Some(format!("http://ops:hunter2@{proxy}"));
        build(&recipe, folder.path()).unwrap();
        requests.try_iter().collect::<Vec<_>>()
    };
    let heads = through_proxy("http://mirror.invalid");
    assert!(
        !heads.is_empty() && heads.iter().all(|head| head.contains("Basic b3BzOmh1bnRlcjI=")),
        "{heads:?}"
    );
    assert!(through_proxy(&format!("http://{mirror}")).is_empty());
}
