//! `saltern bundle`: builds, shows and verifies the file that holds every binary and image.

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
    time::SystemTime,
};

use indicatif::HumanBytes;
use saltern_bundle::{Arch, Bundle, Error, Recipe, Source, Url, Version};
use saltern_model::{
    bundle::{BINARIES, CRICTL, ETCDUTL, HELM},
    releases::{self, Wanted},
};
use saltern_pillar::config::Config;
use saltern_setup::{
    bundle::{build, default_recipe},
    paths::BUNDLE_FILE as DEFAULT_FILE,
};
use serde_json::json;

use crate::config_file::ConfigFile;
use crate::output::{self, Out, say, usage};
use crate::terminal::Terminal;

/// Builds, shows or verifies a bundle of Kubernetes binaries and images.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  saltern bundle build -o saltern-bundle.tar")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Gathers every binary and image of one Kubernetes version into one file
    #[command(after_help = "Examples:\n  saltern bundle build --kubernetes 1.37 --arch arm64\n  \
        saltern bundle build --mirror https://mirror.example/files --image app.tar\n  \
        saltern bundle build --dir ./binaries")]
    Build(Box<Build>),
    /// Lists what a bundle holds, and what it needs of a host
    #[command(after_help = "Example:\n  saltern bundle show saltern-bundle.tar")]
    Show(Inspect),
    /// Checks every part of a bundle against its checksum
    #[command(after_help = "Example:\n  saltern bundle verify saltern-bundle.tar")]
    Verify(Inspect),
}

#[derive(clap::Args)]
struct Build {
    /// Where the binaries come from [default: upstream]
    #[arg(long, value_name = "SOURCE")]
    from: Option<Origin>,
    /// The folder that holds the binaries
    #[arg(long, conflicts_with_all = ["mirror", "debian_suite"])]
    dir: Option<PathBuf>,
    /// A server that has each release at URL/HOST/PATH; with packages, a Debian archive
    #[arg(long, value_name = "URL")]
    mirror: Option<String>,
    /// With packages, the Debian release that containerd, runc and etcd come from [default: forky]
    #[arg(long, value_name = "SUITE")]
    debian_suite: Option<String>,
    /// 1.33 to 1.37, or a patch release of one. It sets the other parts' versions too [default: the config's, or 1.36]
    #[arg(long, value_name = "VERSION")]
    kubernetes: Option<Wanted>,
    /// With upstream, another etcd than goes with that Kubernetes, as a step of an upgrade
    #[arg(long, value_name = "VERSION", conflicts_with_all = ["dir", "debian_suite"])]
    etcd: Option<Version>,
    /// amd64 or arm64
    #[arg(long, default_value_t = Arch::HOST)]
    arch: Arch,
    /// An OCI archive of one more image for every node; may be repeated
    #[arg(long = "image", value_name = "ARCHIVE")]
    images: Vec<PathBuf>,
    /// A cluster.yaml, for its Kubernetes version and its proxies
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The file to write
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Origin {
    /// The projects' own releases
    Upstream,
    /// conda-forge and Debian, through micromamba and apt
    Packages,
    /// The folder that --dir names
    Folder,
}

#[derive(clap::Args)]
struct Inspect {
    /// The bundle
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// The form of the output
    #[arg(long, value_enum, default_value_t)]
    out: Out,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.verb {
        Verb::Build(options) => {
            let bundle = build(&Terminal::default(), &options.recipe()?, &options.output)?;
            say(format_args!("Wrote {}", headline(&bundle)));
            let manifest = bundle.manifest();
            let ending =
                manifest.version("kubernetes").and_then(|it| releases::end_of_life(it, SystemTime::now()));
            for note in ending.into_iter().chain(releases::old_plugins(manifest)) {
                output::remark(format_args!("note: {note}"));
            }
        }
        Verb::Show(Inspect { file, out }) => match (Bundle::open(&file)?, out) {
            (bundle, Out::Json) => output::json(&json!({"id": bundle.id(), "manifest": bundle.manifest()}))?,
            (bundle, Out::Text) => show(&bundle),
        },
        Verb::Verify(Inspect { file, out }) => {
            let verdict = Bundle::open(&file).and_then(|bundle| bundle.verify().map(|()| bundle));
            match out {
                Out::Text => say(format_args!("Intact: {}", headline(&verdict?))),
                Out::Json => {
                    let error = verdict.as_ref().err().map(Error::to_string);
                    output::json(&json!({"intact": verdict.is_ok(), "error": error}))?;
                    return Ok(output::exit(verdict.is_ok()));
                }
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Build {
    fn recipe(&self) -> anyhow::Result<Recipe> {
        let source = self.source()?;
        let config = self.config.as_deref().map(read_config).transpose()?;
        let default = default_recipe(config.as_ref())?;
        Ok(Recipe {
            source,
            kubernetes: self.kubernetes.or(default.kubernetes),
            arch: self.arch,
            images: self.images.clone(),
            proxies: default.proxies,
        })
    }

    /// The source that `--from` names or another option implies.
    fn source(&self) -> anyhow::Result<Source> {
        let mirror = self.mirror.as_deref().map(parse_mirror).transpose()?;
        Ok(match (self.from, self.dir.clone(), self.debian_suite.clone()) {
            (None | Some(Origin::Upstream), None, None) => Source::Upstream { mirror, etcd: self.etcd },
            _ if self.etcd.is_some() => return Err(usage("--etcd goes only with --from upstream")),
            (None | Some(Origin::Packages), None, suite) => Source::Packages { suite, mirror },
            (None | Some(Origin::Folder), Some(folder), _) => Source::Folder(folder),
            (Some(Origin::Folder), None, _) => return Err(usage("--from folder needs --dir")),
            (Some(_), Some(_), _) => return Err(usage("--dir goes only with --from folder")),
            (Some(_), None, Some(_)) => return Err(usage("--debian-suite goes only with --from packages")),
        })
    }
}

/// Not left to clap, whose message would repeat a password.
fn parse_mirror(text: &str) -> anyhow::Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    url.ok_or_else(|| usage("--mirror takes a URL that begins with http:// or https://"))
}

fn read_config(path: &Path) -> anyhow::Result<Config> {
    ConfigFile::read(Some(path))?.unwrap_or_else(ConfigFile::defaults).parse()
}

fn headline(bundle: &Bundle) -> String {
    let manifest = bundle.manifest();
    let size = HumanBytes(manifest.blobs().map(|(_, blob)| blob.packed_size).sum());
    let (path, id) = (bundle.path().display(), bundle.id().short());
    format!("{path} (Kubernetes {}, {}, {size}, id {id})", manifest.kubernetes(), manifest.arch)
}

fn show(bundle: &Bundle) {
    let manifest = bundle.manifest();
    let binaries = BINARIES.into_iter().chain([ETCDUTL, CRICTL, HELM]).filter_map(|(name, project)| {
        Some((format!("{name} {}", manifest.versions.get(project)?), manifest.binaries.get(name)?))
    });
    let images = manifest.images.values().map(|image| (image.reference.clone(), &image.blob));
    let parts: Vec<_> = binaries.chain(images).collect();
    let width = parts.iter().map(|(name, _)| name.len()).max().unwrap_or(0);

    say(format_args!("{}\n\n{:width$}  {:>10}  SHA-256", headline(bundle), "PART", "SIZE"));
    for (name, blob) in parts {
        say(format_args!(
            "{name:width$}  {:>10}  {}",
            HumanBytes(blob.size).to_string(),
            blob.digest.short()
        ));
    }
    let glibc = (!manifest.glibc.is_empty()).then(|| format!("glibc {} or later", manifest.glibc));
    let needs: Vec<_> = glibc.into_iter().chain(manifest.libraries.iter().cloned()).collect();
    if !needs.is_empty() {
        say(format_args!("\nNodes need {}", needs.join(", ")));
    }
}
