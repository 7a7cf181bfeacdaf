//! `systemd.dropins`: a unit's folder of drop-ins holds only those that states manage.

use std::path::{Path, PathBuf};

use saltern_model::{
    Changes, Plan, State,
    action::{normal_path, unit_name},
    plan::Content,
};

use crate::{
    disk::entries,
    displaced::{self, Displaced},
    error::Result,
    home::Home,
    host::{Host, WriteAccess},
    resource::{
        Resource,
        file::{absolute, free_name},
    },
};

pub struct DropIns<'a>(pub PathBuf, pub &'a Plan);

impl DropIns<'_> {
    /// Each with the name that it is to have, under which systemd does not read it.
    fn strays(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let (folder, plan) = (absolute(&self.0)?, self.1);
        if plan.excluded.iter().any(|state| is_about(state, &folder.with_extension(""))) {
            return Ok(Vec::new());
        }
        let is_stray = |path: &PathBuf| {
            path.extension().is_some_and(|kind| kind == "conf")
                && !plan.states.iter().any(|state| manages(state, path))
        };
        let strays = entries(folder).into_iter().filter(is_stray);
        Ok(strays.map(|path| (path.clone(), free_name(&path.with_extension("conf.aside")))).collect())
    }
}

/// Whether a state keeps this unit file, or its unit running.
fn is_about(state: &State, unit_file: &Path) -> bool {
    Path::new(&state.name) == unit_file
        || (state.module == "service" && unit_file.ends_with(unit_name(&state.name)))
}

fn manages(state: &State, path: &Path) -> bool {
    let name = normal_path(Path::new(&state.name));
    match (state.module.as_str(), state.function.as_str(), &state.content) {
        ("file", _, Content::Tree(files)) => files.keys().any(|file| name.join(file) == path),
        ("archive", ..) | ("file", "symlink" | "copy" | "rename", _) => {
            name.has_root() && path.starts_with(name)
        }
        ("file", ..) => name == path,
        _ => false,
    }
}

fn changes(strays: &[(PathBuf, PathBuf)]) -> Changes {
    let entry = |(from, to): &(PathBuf, PathBuf)| {
        (from.display().to_string(), format!("no state manages it: moved to {}", to.display()).into())
    };
    strays.iter().map(entry).collect()
}

impl Resource for DropIns<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(changes(&self.strays()?))
    }

    fn apply(&self, host: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        let strays = self.strays()?;
        let of_unit = |(path, kept_as)| Displaced::File { path, kept_as, until: self.0.with_extension("") };
        let things: Vec<_> = strays.iter().cloned().map(of_unit).collect();
        displaced::keep_aside(&Home(host.state_dir.clone()), &things)?;
        Ok(changes(&strays))
    }
}
