//! `image.present`: an image from the bundle or from `saltern image add`, in the containerd namespace that Kubernetes uses.

pub mod containerd;

use std::{
    collections::BTreeMap,
    io::{self, Write},
    path::Path,
    process::{Command, Stdio},
    sync::Mutex,
    thread,
    time::Duration,
};

use saltern_model::{
    Changes,
    action::{Action, cluster::ImagePresent},
    bundle::Blob,
};

use super::{Resource, RunContext, Setting, change};
use crate::{
    blobs::{self, Verified},
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    sync::lock,
};

/// The kubelet never collects an image with this label, and no registry could bring it back.
const PINNED: &str = "io.cri-containerd.pinned";
/// The digest of the archive that an image came from. It is set last, and so marks a whole import.
const ARCHIVE: &str = "saltern.archive";
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Image<'a>(pub ImagePresent, pub Setting<'a>);

impl Image<'_> {
    /// This image with the plan's `ctr`: the one that imported it goes with its release of containerd.
    /// `None` if the plan has no images, as in a reset.
    fn with_current_ctr(&self) -> Option<ImagePresent> {
        let mut states = self.1.plan.states.iter().filter(|state| state.module == "image");
        match states.find_map(|state| Action::parse(state).ok()) {
            Some(Action::ImagePresent(other)) => Some(ImagePresent { ctr: other.ctr, ..self.0.clone() }),
            _ => None,
        }
    }

    fn is_ready(&self) -> Result<bool> {
        let Self(image, setting) = self;
        let RunContext { images, systemd, .. } = setting.shared;
        let mut answers = lock(&images.answers);
        if answers.is_none() {
            *answers = images.early.take(|| systemd.has_seen_change()).flatten();
        }
        if answers.is_none() {
            let states = setting.plan.states.iter().filter(|state| state.module == "image");
            let fellows = states.filter_map(|state| match Action::parse(state) {
                Ok(Action::ImagePresent(other)) if other.ctr == image.ctr && other.name != image.name => {
                    Some(other)
                }
                _ => None,
            });
            // If that fails, each image asks for itself, and has a failure of its own.
            *answers = Some(check(image, &fellows.collect::<Vec<_>>()).unwrap_or_default());
        }
        let answer = answers.as_mut().and_then(|answers| answers.remove(&filter(image)));
        drop(answers);
        answer.map_or_else(|| Ok(check(image, &[])?.into_values().all(|is_ready| is_ready)), Ok)
    }
}

/// Checks the images before their turn. It is not worth asking a containerd that is not installed.
pub fn check_early<'a>(shared: &RunContext, actions: impl Iterator<Item = &'a Action>) {
    let image = |action: &Action| if let Action::ImagePresent(it) = action { Some(it.clone()) } else { None };
    let mut images: Vec<_> = actions.filter_map(image).collect();
    if let Some(last) = images.pop().filter(|it| Path::new(&it.ctr).exists()) {
        images.retain(|other| other.ctr == last.ctr);
        shared.images.early.ask(move || check(&last, &images).ok());
    }
}

fn labels(image: &ImagePresent) -> [(&'static str, String); 2] {
    [(PINNED, "pinned".into()), (ARCHIVE, image.blob.digest.to_string())]
}

fn filter(image: &ImagePresent) -> String {
    let digest = image.blob.digest;
    format!(r#"name=={:?},labels."{ARCHIVE}"=="{digest}",labels."{PINNED}"==pinned"#, image.name)
}

/// `ctr images check` lists those that match any filter, and whose content is complete and unpacked.
fn check(image: &ImagePresent, others: &[ImagePresent]) -> Result<BTreeMap<String, bool>> {
    let all = || others.iter().chain([image]);
    let filters: Vec<_> = all().map(filter).collect();
    // Most runs find them all. What is lacking, or why nothing answers, is for `ctr` to say.
    let wanted = Vec::from_iter(all().map(|it| (it.name.as_str(), labels(it).into())));
    let is_installed = Path::new(&image.ctr).with_file_name("containerd").exists();
    if is_installed && containerd::confirm(containerd::SOCKET.as_ref(), &wanted).is_ok() {
        return Ok(filters.into_iter().map(|filter| (filter, true)).collect());
    }
    let arguments = ["images", "check", "--quiet"].into_iter().chain(filters.iter().map(String::as_str));
    let ready = ctr(image, &arguments.collect::<Vec<_>>(), None)?;
    Ok(filters.into_iter().zip(all().map(|image| ready.lines().any(|line| line == image.name))).collect())
}

/// Whether any container was made from the image, under any of its names. A pod's sandbox is one too.
fn has_containers(image: &ImagePresent) -> Result<bool> {
    fn column(line: &str, index: usize) -> Option<&str> {
        line.split_whitespace().nth(index)
    }
    // The columns begin REF TYPE DIGEST, and CONTAINER IMAGE.
    let (images, containers) =
        (ctr(image, &["images", "list"], None)?, ctr(image, &["containers", "list"], None)?);
    let digests: BTreeMap<_, _> =
        images.lines().filter_map(|line| column(line, 0).zip(column(line, 2))).collect();
    let Some(digest) = digests.get(image.name.as_str()) else { return Ok(false) };
    Ok(containers.lines().filter_map(|line| column(line, 1)).any(|name| digests.get(name) == Some(digest)))
}

/// Each once. It fails if they would leave the disk too full.
fn lacking_layers(image: &ImagePresent) -> Result<Vec<Blob>> {
    let Some(root) = &image.root else { return Ok(image.layers.clone()) };
    let held = ctr(image, &["content", "list", "--quiet"], None)?;
    let mut lacking = image.layers.clone();
    lacking.retain(|layer| !held.contains(&layer.digest.to_string()));
    lacking.sort_by_key(|layer| layer.digest);
    lacking.dedup();
    // A layer is there as it came, in containerd's store, and unpacked, which gzip makes two or three times as large.
    let needed = lacking.iter().map(|layer| 3 * layer.packed_size + 2 * layer.size).sum();
    saltern_bundle::require_room(root.as_ref(), needed).map_err(|error| {
        let name = &image.name;
        Failure::Failed(format!(
            "no room for {name}: {error}. Make room, or run `saltern image remove {name}`"
        ))
    })?;
    Ok(lacking)
}

/// An OCI archive, in parts.
struct Archive {
    layers: Vec<(Blob, Verified)>,
    rest: Verified,
}

impl Archive {
    fn write(self, sink: &mut impl Write) -> io::Result<()> {
        const BLOCK: u64 = 512;
        for (Blob { digest, size, .. }, layer) in self.layers {
            let mut header = saltern_bundle::header(size, 0o644);
            header.set_path(format!("blobs/sha256/{digest}"))?;
            header.set_cksum();
            sink.write_all(header.as_bytes())?;
            layer.unpack(sink)?;
            sink.write_all(&vec![0; (size.next_multiple_of(BLOCK) - size) as usize])?;
        }
        self.rest.unpack(sink)
    }
}

impl Resource for Image<'_> {
    fn observe(&self, _host: &Host) -> Result<Changes> {
        Ok(if self.is_ready()? { Changes::new() } else { change("imported", self.0.name.as_str()) })
    }

    fn apply(&self, host: &Host, writer: &WriteAccess, mut found: Changes) -> Result<Changes> {
        let image = &self.0;
        // One at a time, so that the second of two images finds the layers that they share.
        static IMPORTING: Mutex<()> = Mutex::new(());
        let _importing = (!image.layers.is_empty()).then(|| lock(&IMPORTING));
        let lacking = lacking_layers(image)?;
        let obtain = |blob: &Blob| blobs::obtain(host, writer, &image.name, blob);
        let layers = lacking.iter().map(|layer| Ok((*layer, obtain(layer)?))).collect::<Result<_>>()?;
        let archive = Archive { layers, rest: obtain(&image.blob)? };
        // `--local` is containerd 1.7's default, and makes 2.x behave the same.
        let imported = ctr(image, &["images", "import", "--local", "-"], Some(archive));
        lacking.iter().for_each(|layer| blobs::discard(host, writer, layer));
        imported?;
        let labels = labels(image).map(|(key, value)| format!("{key}={value}"));
        ctr(image, &["images", "label", &image.name, &labels[0], &labels[1]], None)?;
        if !image.layers.is_empty() {
            found.insert("layers fetched".into(), lacking.len().into());
        }
        Ok(found)
    }

    /// A container that restarts needs its image, and no registry has it. In doubt, it stays.
    fn is_in_use(&self) -> bool {
        self.with_current_ctr().is_some_and(|image| has_containers(&image).unwrap_or(true))
    }

    /// Takes away the name, and the pin with it. The kubelet collects the rest once no pod uses it.
    fn remove(&self, _host: &Host, _writer: &WriteAccess) -> Result<Changes> {
        let image = &self.with_current_ctr().unwrap_or_else(|| self.0.clone());
        match ctr(image, &["images", "remove", &image.name], None) {
            Ok(removed) if !removed.trim().is_empty() => Ok(change("removed", image.name.as_str())),
            Ok(_) | Err(Failure::NotYet { .. }) => Ok(Changes::new()),
            Err(failure) => Err(failure),
        }
    }
}

/// Runs containerd's client. A failure counts as one only if containerd is there to answer.
fn ctr(image: &ImagePresent, arguments: &[&str], input: Option<Archive>) -> Result<String> {
    let result = run(&image.ctr, arguments, input);
    if let Err(error) = &result
        && (is_unreachable(error) || run(&image.ctr, &["version"], None).is_err())
    {
        let reason = format!("containerd does not answer ({error}): see `journalctl -u containerd`");
        return Err(Failure::NotYet { reason, timeout: TIMEOUT });
    }
    result.context(format_args!("{} the image {}", arguments[1], image.name))
}

/// containerd may have come up since, so asking it again would not tell.
fn is_unreachable(error: &io::Error) -> bool {
    let said = error.to_string();
    let signs = ["failed to dial", "cannot access socket", "connection error", "unavailable"];
    error.kind() != io::ErrorKind::Other || signs.iter().any(|sign| said.contains(sign))
}

fn run(ctr: &str, arguments: &[&str], input: Option<Archive>) -> io::Result<String> {
    let timeout = if input.is_some() { "--timeout=30m" } else { "--timeout=20s" };
    let mut child = Command::new(ctr)
        .args(["--namespace=k8s.io", "--connect-timeout=1s", timeout])
        .args(arguments)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| io::Error::new(error.kind(), format!("{ctr}: {error}")))?;
    let feed = input.zip(child.stdin.take());
    let output = thread::scope(|scope| {
        // Its error adds nothing: ctr refuses an archive that lacks anything, and says why.
        scope.spawn(|| feed.map(|(archive, mut stdin)| archive.write(&mut stdin)));
        child.wait_with_output()
    })?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(said.trim().lines().last().map_or_else(|| output.status.to_string(), str::to_owned)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        executor::Options,
        resource::fixture::{Build, Machine, plan, state},
    };

    #[test]
    fn an_unwanted_image_stays_until_no_container_uses_it() {
        let machine = Machine::new();
        let script = r#"case "$4 $5" in
            "images check") printf 'old:1\nnew:1\n' ;;
            "images list") printf 'REF TYPE DIGEST\nold:1 t sha256:a\nalias:1 t sha256:a\nnew:1 t sha256:b\n' ;;
            "containers list") cat containers ;;
            "images remove") echo $6 | tee -a calls ;;
            esac"#;
        let run = |name: &str, is_preview| {
            let program = format!("ctr-{name}");
            machine.program(&program, script);
            let args = json!({"blob": Blob::default(), "ctr": machine.path(&format!("bin/{program}"))});
            let plan = plan([state("image.present", name, args).builtin()]);
            let report =
                machine.run(&plan, is_preview, Options { prune: true, ..Options::default() }, &|_| {});
            assert!(report.succeeded(), "{report:#?}");
            report.changed().count()
        };
        run("old:1", false);
        std::fs::remove_file(machine.path("bin/ctr-old:1")).unwrap();
        assert_eq!(run("new:1", false), 0, "containers cannot be listed");
        for name in ["old:1", "alias:1"] {
            machine.write("bin/containers", format!("CONTAINER IMAGE RUNTIME\nc1 {name} runc\n"));
            assert_eq!([run("new:1", true), run("new:1", false), machine.calls("old:1")], [0, 0, 0]);
        }
        machine.write("bin/containers", "CONTAINER IMAGE RUNTIME\nc2 new:1 runc\n");
        assert_eq!([run("new:1", true), run("new:1", false), run("new:1", false)], [1, 1, 0]);
        assert_eq!(machine.calls("old:1"), 1);
    }

    #[test]
    fn only_the_layers_that_containerd_lacks_are_fetched_and_each_once() {
        let machine = Machine::new();
        let layer = |text| Blob { digest: saltern_model::Digest::of(text), ..Blob::default() };
        machine.program("ctr", &format!("echo sha256:{}", layer("base").digest));
        let (ctr, root) = (machine.path("bin/ctr"), Some(machine.path("")));
        let layers = ["base", "app", "app"].map(layer).into();
        let mut image = ImagePresent { name: "app:1".into(), blob: Blob::default(), ctr, layers, root };
        assert_eq!(lacking_layers(&image).unwrap(), [layer("app")]);
        image.layers = vec![Blob { size: 1 << 60, ..layer("vast") }];
        assert!(lacking_layers(&image).unwrap_err().to_string().contains("no room for app:1"));
    }

    #[test]
    fn an_image_waits_for_containerd_and_its_client() {
        for program in ["/bin/false", "/nonexistent/ctr"] {
            let name = "saltern.invalid/pause:1".into();
            let image = ImagePresent {
                name,
                blob: Blob::default(),
                ctr: program.into(),
                layers: Vec::new(),
                root: None,
            };
            assert!(matches!(check(&image, &[]), Err(Failure::NotYet { .. })), "{program}");
        }
    }

    #[test]
    fn one_call_tells_which_of_a_plans_images_are_ready() {
        let machine = Machine::new();
        machine.program("ctr", "echo $4 $5 >> calls; echo a.invalid/one:1; echo a.invalid/three:1");
        let args = json!({"blob": Blob::default(), "ctr": machine.path("bin/ctr")});
        let image = |name| state("image.present", &format!("a.invalid/{name}:1"), args.clone());
        let report = machine.preview(&plan(["one", "two", "three"].map(image)));
        let lacking: Vec<_> = report.changed().map(|result| result.name.as_str()).collect();
        assert_eq!((lacking, machine.calls("images check")), (vec!["a.invalid/two:1"], 1));
    }
}
