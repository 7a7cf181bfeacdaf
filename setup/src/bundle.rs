//! Finding the bundle that a host is set up with, or building it.

use std::{
    env, fs,
    path::{Path, PathBuf},
    thread,
};

use saltern_bundle::{Arch, Bundle, Proxies, Recipe, Source, usual};
use saltern_master::components;
use saltern_model::{Cni, releases};
use saltern_pillar::config::{self, Config};

use crate::{
    Error, Operator, Result,
    error::{Context, fail},
    paths::{self, BUNDLE_FILE as FILE, SHARED_DIR},
};

/// The given bundle, else the usual one.
pub(crate) fn find(
    operator: &impl Operator,
    given: Option<&Path>,
    config: &Config,
    may_build: bool,
) -> Result<Bundle> {
    let usual = usual();
    let path = given.unwrap_or(&usual);
    if !may_build || given.is_some() || path.exists() {
        return Ok(Bundle::open(path)?);
    }
    fs::create_dir_all(SHARED_DIR).context(format_args!("create {SHARED_DIR}"))?;
    match build(operator, &default_recipe(Some(config))?, path) {
        Err(Error::Bundle(
            error @ (saltern_bundle::Error::Download { .. } | saltern_bundle::Error::Tool { .. }),
        )) => fail!(
            "{error}\nThose options belong to `saltern bundle build`: run it where the files can be reached, \
             and give its bundle here with --bundle"
        ),
        built => built,
    }
}

/// A cluster that `has_begun` may go on with the bundle that it has.
pub(crate) fn check_suits(
    operator: &impl Operator,
    bundle: &Bundle,
    file: &crate::config::Source,
    config: &Config,
    has_begun: bool,
) -> Result<()> {
    let running = has_begun.then_some(bundle.manifest());
    releases::admit(bundle.manifest(), running.as_slice(), config.networks.cni != Cni::None)
        .map_err(|reason| Error::Usage(format!("{}: {reason}", bundle.path().display())))?;
    let notes =
        components::check(&file.name, &file.text, bundle).map_err(|it| Error::Usage(it.to_string()))?;
    notes.iter().for_each(|note| operator.remark(format_args!("note: {note}")));
    Ok(())
}

/// The newest bundle on this host that the config accepts: a master's own, or one that bootstrap would find.
pub fn at_hand(config: &Config) -> Option<Bundle> {
    let held = fs::read_dir(Path::new(paths::MASTER_STATE).join("bundles")).into_iter().flatten().flatten();
    let beside = env::current_exe().ok().map(|program| program.with_file_name(FILE));
    let newest = |paths: Vec<PathBuf>| {
        let bundles = paths.into_iter().filter_map(|path| Bundle::open(&path).ok());
        bundles
            .filter(|it| it.manifest().arch == Arch::HOST.to_string())
            .filter(|it| config.kubernetes.accepts(it.manifest().kubernetes()))
            .max_by_key(|it| {
                ["kubernetes", "etcd", "containerd"].map(|project| it.manifest().version(project))
            })
    };
    newest(held.map(|file| file.path()).collect())
        .or_else(|| newest(beside.into_iter().chain([Path::new(SHARED_DIR).join(FILE)]).collect()))
}

/// What the config asks for, for this machine's architecture.
pub fn default_recipe(config: Option<&Config>) -> Result<Recipe> {
    let version = config.and_then(|config| config.kubernetes.version.as_deref());
    let config::Proxies { http, https, no_proxy } = config.map(|c| c.proxies.clone()).unwrap_or_default();
    Ok(Recipe {
        source: Source::Upstream { mirror: None, etcd: None },
        kubernetes: version.map(str::parse).transpose().map_err(|error| Error::Usage(format!("{error}")))?,
        arch: Arch::HOST,
        images: Vec::new(),
        proxies: Proxies { http, https, no_proxy }.or_environment(),
    })
}

/// On a thread of its own, as the builder blocks and the caller may be inside an async runtime.
pub fn build(operator: &impl Operator, recipe: &Recipe, out: &Path) -> Result<Bundle> {
    let work = || saltern_bundle::build(recipe, out, &|step| operator.remark(step));
    match thread::scope(|scope| scope.spawn(work).join()) {
        Err(_) => fail!("the builder crashed"),
        Ok(Err(saltern_bundle::Error::Recipe(message))) => Err(Error::Usage(message)),
        Ok(built) => Ok(built?),
    }
}
