//! `pip.installed` and `pip.removed`.

use std::process::Command;

use saltern_model::{
    Changes,
    action::{system::Cmd, tools::Pip},
};
use serde_json::{Value, json};

use super::{Resource, cmd};
use crate::{
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::{Tools, succeed},
};

pub struct PythonPackages<'a> {
    pub pip: Pip,
    pub present: bool,
    pub tools: &'a Tools,
}

impl PythonPackages<'_> {
    fn command(&self) -> Result<Command> {
        let program = match &self.pip.bin_env {
            Some(place) if place.is_dir() => Some(place.join("bin/pip")),
            Some(program) => Some(program.clone()),
            None => self.tools.find("pip3").or_else(|| self.tools.find("pip")),
        };
        let program = program.filter(|program| program.is_file());
        let program = program
            .ok_or_else(|| Failure::Missing("there is no pip: install it, or check bin_env".into()))?;
        let how = Cmd { runas: self.pip.user.clone(), env: self.pip.env_vars.clone(), ..Cmd::default() };
        cmd::program(
            vec![program.display().to_string(), "--disable-pip-version-check".into()],
            &how,
            self.tools,
        )
    }

    fn requirements(&self) -> Result<&[String]> {
        let all = self.pip.pkgs.as_deref().unwrap_or(std::slice::from_ref(&self.pip.name));
        match all.iter().any(|requirement| requirement.starts_with('-')) {
            true => Err(Failure::Failed(
                "a package's name cannot begin with -: give options as extra_args".into(),
            )),
            false => Ok(all),
        }
    }

    fn install(&self) -> Result<Command> {
        let (pip, mut command) = (&self.pip, self.command()?);
        let flags = [(pip.upgrade, "--upgrade"), (pip.no_index, "--no-index"), (pip.no_deps, "--no-deps")];
        command.arg("install").args(flags.iter().filter(|(is_set, _)| *is_set).map(|(_, flag)| flag));
        command
            .args(pip.find_links.iter().map(|place| format!("--find-links={place}")))
            .args(&*pip.extra_args);
        // These may hold passwords, and any user can read a program's arguments.
        let places = [
            ("PIP_INDEX_URL", &pip.index_url),
            ("PIP_EXTRA_INDEX_URL", &pip.extra_index_url),
            ("PIP_PROXY", &pip.proxy),
        ];
        command.envs(places.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))));
        command.args(self.requirements()?);
        Ok(command)
    }
}

impl Resource for PythonPackages<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        if self.requirements()?.is_empty() {
            return Ok(Changes::new());
        }
        if self.present {
            let said = succeed(self.install()?.args(["--dry-run", "--no-cache-dir"]), None)?;
            let due = said.lines().find_map(|line| line.strip_prefix("Would install "));
            return Ok(due
                .into_iter()
                .flat_map(str::split_whitespace)
                .map(|it| (it.into(), json!("installed")))
                .collect());
        }
        let listing = succeed(self.command()?.args(["list", "--format=json"]), None)?;
        let installed: Vec<Value> = serde_json::from_str(&listing).context("read pip's list")?;
        let normal = |name: &str| name.to_lowercase().replace(['_', '.'], "-");
        let is_there =
            |name: &&String| installed.iter().any(|it| it["name"].as_str().map(normal) == Some(normal(name)));
        Ok(self
            .requirements()?
            .iter()
            .filter(is_there)
            .map(|name| (name.clone(), json!("removed")))
            .collect())
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        match self.present {
            true => succeed(&mut self.install()?, None)?,
            false => succeed(self.command()?.args(["uninstall", "--yes"]).args(found.keys()), None)?,
        };
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::resource::{
        fixture::{Machine, state},
        tests::{fails, keeps_the_contract},
    };

    /// Has one package, and logs what it is asked.
    const PIP: &str = r#"
shift
echo "$* @$PIP_INDEX_URL" >> calls
case "$*" in
install*--dry-run*) [ -e installed ] || echo 'Would install Left_Pad-1.0' ;;
install*) : > installed ;;
list*) if [ -e installed ]; then echo '[{"name": "Left_Pad"}]'; else echo '[]'; fi ;;
'uninstall --yes left-pad') rm installed ;;
*) exit 2 ;;
esac"#;

    #[test]
    fn packages_keep_the_contract_against_a_stand_in_for_pip() {
        let machine = Machine::new();
        machine.program("pip", PIP);
        let arguments = json!({"no_deps": true, "index_url": "https://user:hush@index.example"});
        keeps_the_contract(&machine, state("pip.installed", "left-pad==1.0", arguments));
        assert_eq!(machine.calls("install --no-deps left-pad==1.0 @https://user:hush@index.example"), 1);
        let arguments = json!({"pkgs": ["left-pad", "absent"], "bin_env": machine.path("")});
        keeps_the_contract(&machine, state("pip.removed", "old", arguments));
    }

    #[test]
    fn an_option_is_no_package_and_a_missing_pip_is_named() {
        let machine = Machine::new();
        fails(&machine, state("pip.installed", "--pre", json!({})), "cannot begin with -");
        fails(&machine, state("pip.installed", "a", json!({"bin_env": machine.path("")})), "there is no pip");
    }
}
