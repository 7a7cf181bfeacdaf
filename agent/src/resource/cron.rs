//! `cron.*`. A crontab has Salt's marks, so that the entries which Salt made are found again.

use std::sync::Mutex;

use saltern_model::{
    Changes, Digest,
    action::{
        Text,
        settings::{Cron, CronEnv},
    },
};

use super::{Resource, change, file::lines::one_line, word::word};
use crate::{
    error::{Failure, Result},
    facts::read,
    host::{Host, WriteAccess},
    process::{Tools, succeed},
    sync::lock,
};

const MARK: &str = "# Lines below here are managed by Salt, do not edit";
const IDENTIFIER: &str = "SALT_CRON_IDENTIFIER:";
const DISABLED: &str = "#DISABLED#";

pub enum Entry {
    Job(Cron),
    Variable(CronEnv),
}

pub struct Crontab<'a> {
    pub entry: Entry,
    pub present: bool,
    pub tools: &'a Tools,
}

#[derive(Clone, Default, PartialEq)]
struct Table {
    /// What stands above the mark, which is the user's own.
    preamble: Vec<String>,
    variables: Vec<(String, String)>,
    jobs: Vec<Job>,
    /// Comments that no job follows.
    rest: Vec<String>,
}

#[derive(Clone, Default, PartialEq)]
struct Job {
    comment: Vec<String>,
    identifier: Option<String>,
    is_disabled: bool,
    /// Five fields, or one such as `@daily`.
    times: Vec<String>,
    command: String,
}

impl Table {
    fn read(text: &str) -> Self {
        let (mut lines, mut job) = (text.lines(), Job::default());
        let preamble = lines.by_ref().take_while(|line| *line != MARK).map(String::from).collect();
        let mut table = Self { preamble, ..Self::default() };
        for line in lines.filter(|line| !line.trim().is_empty()) {
            let bare = line.strip_prefix(DISABLED).unwrap_or(line);
            if let Some(comment) = bare.strip_prefix('#') {
                let (comment, identifier) =
                    comment.split_once(IDENTIFIER).map_or((comment, None), |(a, b)| (a, Some(b)));
                job.comment.extend(Some(comment.trim().to_owned()).filter(|comment| !comment.is_empty()));
                job.identifier = identifier.map(String::from).or(job.identifier);
            } else if let Some((name, value)) =
                line.split_once('=').filter(|(name, _)| !name.trim().contains([' ', '\t']))
            {
                table.variables.push((name.trim().into(), value.trim().into()));
            } else {
                let mut command = bare.trim_start();
                for _ in 0..if command.starts_with('@') { 1 } else { 5 } {
                    let (field, rest) = command.split_once([' ', '\t']).unwrap_or((command, ""));
                    job.times.push(field.into());
                    command = rest.trim_start();
                }
                table.jobs.push(Job {
                    is_disabled: bare != line,
                    command: command.into(),
                    ..std::mem::take(&mut job)
                });
            }
        }
        Self { rest: job.comment, ..table }
    }

    fn write(&self) -> String {
        let mut lines = [&self.preamble[..], &[MARK.into()]].concat();
        lines.extend(self.variables.iter().map(|(name, value)| format!("{name}={value}")));
        let (special, timed): (Vec<_>, Vec<_>) = self.jobs.iter().partition(|job| job.times.len() == 1);
        for Job { comment, identifier, is_disabled, times, command } in timed.into_iter().chain(special) {
            let comment = Some(comment.join("\n# ")).filter(|comment| !comment.is_empty());
            let heading = Vec::from_iter(
                comment.into_iter().chain(identifier.iter().map(|it| format!("{IDENTIFIER}{it}"))),
            );
            lines.extend((!heading.is_empty()).then(|| format!("# {}", heading.join(" "))));
            lines.push(format!("{}{} {command}", if *is_disabled { DISABLED } else { "" }, times.join(" ")));
        }
        lines.extend(self.rest.iter().map(|comment| format!("# {comment}")));
        lines.join("\n") + "\n"
    }
}

impl Crontab<'_> {
    fn user(&self) -> Result<&str> {
        let (Entry::Job(Cron { user, .. }) | Entry::Variable(CronEnv { user, .. })) = &self.entry;
        word("user", user)
    }

    /// The table as it should be, if it is not.
    fn edited(&self) -> Result<Option<Table>> {
        if !self.present && self.tools.find("crontab").is_none() {
            return Ok(None);
        }
        let listed = self.tools.ask("crontab", ["-u", self.user()?, "-l"])?;
        if listed.code != 0 && !listed.stderr.contains("no crontab") {
            return Err(Failure::Missing(format!("cannot read the crontab: {}", listed.complaint())));
        }
        let found = Table::read(&listed.stdout);
        let mut table = found.clone();
        match &self.entry {
            Entry::Job(cron) => self.edit_job(cron, &mut table.jobs)?,
            Entry::Variable(CronEnv { name, value, .. }) => {
                let value =
                    Some(one_line("value", value)?.trim()).filter(|it| !it.is_empty()).unwrap_or(r#""""#);
                let wanted = (word("a variable's name", name)?.to_owned(), value.to_owned());
                if !(self.present && table.variables.contains(&wanted)) {
                    table.variables.retain(|(found, _)| found != name);
                    table.variables.extend(self.present.then_some(wanted));
                }
            }
        }
        Ok(Some(table).filter(|table| *table != found))
    }

    fn edit_job(&self, cron: &Cron, jobs: &mut Vec<Job>) -> Result<()> {
        let command = one_line("a cron job", cron.name.trim())?;
        let identifier = one_line(
            "identifier",
            cron.identifier.as_deref().filter(|it| *it != "False").unwrap_or(command),
        )?;
        let is_it =
            |job: &Job| job.identifier.as_ref().map_or(job.command == command, |found| found == identifier);
        let place = jobs.iter().position(is_it);
        let old = place.map(|place| jobs[place].clone()).unwrap_or_default();
        let comment =
            cron.comment.as_ref().map(|text| text.lines().map(str::trim).filter(|it| !it.is_empty()));
        let job = Job {
            times: times(cron, identifier, &old.times)?,
            comment: comment.map_or_else(|| old.comment.clone(), |lines| lines.map(String::from).collect()),
            identifier: Some(identifier.into()),
            is_disabled: cron.commented,
            command: command.into(),
        };
        if !self.present || job != old {
            place.map(|place| jobs.remove(place));
            jobs.extend(self.present.then_some(job));
        }
        Ok(())
    }
}

/// `random` keeps the time that the job has, and otherwise picks one by the machine and the job.
fn times(cron: &Cron, identifier: &str, old: &[String]) -> Result<Vec<String>> {
    if let Some(special) = &cron.special {
        return Ok(vec![word("special", special)?.into()]);
    }
    let chance = Digest::of(read("/etc/machine-id") + identifier).0;
    let fields: [(&Text, u8, u8); 5] = [
        (&cron.minute, 0, 60),
        (&cron.hour, 0, 24),
        (&cron.daymonth, 1, 28),
        (&cron.month, 1, 12),
        (&cron.dayweek, 0, 7),
    ];
    let time = |(place, (given, first, count)): (usize, (&Text, u8, u8))| {
        let given = word("each time", given)?.to_lowercase();
        let kept = old.get(place).filter(|time| old.len() == 5 && *time != "*").cloned();
        Ok(if given == "random" {
            kept.unwrap_or_else(|| (first + chance[place] % count).to_string())
        } else {
            given
        })
    };
    fields.into_iter().enumerate().map(time).collect()
}

impl Resource for Crontab<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (Entry::Job(Cron { name, .. }) | Entry::Variable(CronEnv { name, .. })) = &self.entry;
        Ok(if self.edited()?.is_some() { change(self.user()?, name.trim()) } else { Changes::new() })
    }

    fn apply(&self, _: &Host, _: &WriteAccess, found: Changes) -> Result<Changes> {
        static EDITING: Mutex<()> = Mutex::new(());
        let _editing = lock(&EDITING);
        if let Some(table) = self.edited()? {
            succeed(self.tools.command("crontab")?.args(["-u", self.user()?, "-"]), Some(&table.write()))?;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::resource::{
        fixture::{Machine, state},
        tests::keeps_the_contract,
    };

    #[test]
    fn a_table_that_salt_wrote_is_changed_in_place() {
        let machine = Machine::new();
        machine.program("crontab", r#"if [ "$3" = -l ]; then cat table; else cat >table; fi"#);
        let own = format!("@reboot mine\n{}\n", super::MARK);
        machine.write(
            "bin/table",
            format!("{own}# Old SALT_CRON_IDENTIFIER:tide\n1 2 * * * old\n3 4 * * * gone\n"),
        );
        keeps_the_contract(
            &machine,
            state("cron.present", "new", json!({"identifier": "tide", "hour": "*/6"})),
        );
        keeps_the_contract(&machine, state("cron.absent", "gone", json!({})));
        keeps_the_contract(&machine, state("cron.env_present", "SHELL", json!({"value": "/bin/sh"})));
        let wanted = format!("{own}SHELL=/bin/sh\n# Old SALT_CRON_IDENTIFIER:tide\n* */6 * * * new\n");
        assert_eq!(machine.read("bin/table"), Some(wanted));
        keeps_the_contract(&machine, state("cron.present", "sometime", json!({"minute": "random"})));
    }
}
