//! Puts flags and feature gates to the program that will get them, in a way that ends it before it starts.

use std::{collections::BTreeMap, io};

use saltern_model::{Component, bundle::Manifest, closest};

use super::Run;
use crate::config::{field::Field, kubernetes, yaml};

/// Far below what the kernel lets a command have.
const ARGUMENTS_AT_ONCE: usize = 1000;
/// Each costs a few runs of the program.
const MAX_COMPLAINTS: usize = 10;

/// What Kubernetes' programs and etcd print of a flag or a gate that they do not take. Anything else
/// that they print is about the way they were run here, and refuses nothing.
const COMPLAINTS: [(&str, Complaint); 10] = [
    ("unknown flag: ", Complaint::UnknownFlag),
    ("flag provided but not defined: ", Complaint::UnknownFlag),
    ("unrecognized feature gate: ", Complaint::UnknownGate),
    ("feature is locked to ", Complaint::LockedGate),
    ("feature is PreAlpha ", Complaint::UnknownGate),
    ("invalid argument \"", Complaint::BadValue),
    ("invalid argument \\\"", Complaint::BadValue),
    ("invalid value \"", Complaint::BadValue),
    ("invalid boolean value \"", Complaint::BadValue),
    ("invalid boolean flag ", Complaint::BadValue),
];

/// By what the program says of the value.
const KINDS_OF_VALUE: [(&str, &str); 7] = [
    ("ParseInt", "write a whole number"),
    ("ParseUint", "write a whole number"),
    ("ParseFloat", "write a number"),
    ("ParseBool", "write true or false"),
    ("invalid boolean", "write true or false"),
    (": parse error", "write only digits or, where it takes a duration, one such as 90s"),
    ("time: ", "write a duration such as 90s or 1h30m: h is the longest unit"),
];

#[derive(Clone, Copy)]
enum Complaint {
    UnknownFlag,
    UnknownGate,
    LockedGate,
    BadValue,
}

/// A name and a value, and every place in the file that gives it.
type Settings<'a> = BTreeMap<(String, String), Vec<Field<'a>>>;
type Setting<'s, 'a> = (&'s (String, String), &'s Vec<Field<'a>>);

pub struct Given<'a> {
    component: Component,
    flags: Settings<'a>,
    gates: Settings<'a>,
}

impl<'a> Given<'a> {
    pub fn read(component: Component, sections: &[Field<'a>]) -> Self {
        let mut given = Self { component, flags: Settings::new(), gates: Settings::new() };
        for section in sections {
            for (key, field) in section.get("extraArgs").entries() {
                let name = kubernetes::flag_name(key);
                for value in kubernetes::flag_values(&field) {
                    if name == "feature-gates" {
                        given.read_gates(&value, &field);
                    } else {
                        given.flags.entry((name.clone(), value)).or_default().push(field.clone());
                    }
                }
            }
            let gates = section.get("config").get("featureGates");
            for (name, field) in if gates.is_map() { gates.entries() } else { Vec::new() } {
                // The table of fields speaks of any other value.
                if let Some(is_on) = field.value(name).as_bool() {
                    given.gates.entry((name.into(), is_on.to_string())).or_default().push(field);
                }
            }
        }
        given
    }

    fn read_gates(&mut self, list: &str, field: &Field<'a>) {
        const SWITCHES: [&str; 12] =
            ["true", "True", "TRUE", "t", "T", "1", "false", "False", "FALSE", "f", "F", "0"];
        for pair in list.split(',').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=').map(|(name, value)| (name.trim(), value.trim())) {
                Some((name, value)) if SWITCHES.contains(&value) => {
                    let is_on = yaml::boolean(value).unwrap_or(matches!(value, "t" | "T" | "1"));
                    self.gates.entry((name.into(), is_on.to_string())).or_default().push(field.clone());
                }
                _ => field.fail("each gate needs true or false", "write them as in First=true,Second=false"),
            }
        }
    }

    pub fn first(&self) -> Option<&Field<'a>> {
        self.flags.values().chain(self.gates.values()).flatten().min_by_key(|field| field.line)
    }

    pub fn check(&self, manifest: &Manifest, run: Run) {
        let Some(first) = self.first() else { return };
        let project = if self.component == Component::Etcd { "etcd" } else { "kubernetes" };
        let version = manifest.versions.get(project).map_or("", String::as_str);
        let title = format!("{} {version}", self.component);
        let mut asker = Asker { given: self, title, run, complaints: 0 };
        if let Err(error) = asker.ask_all() {
            first.note(
                format!("{}'s flags and feature gates were not checked", self.component),
                format!("the bundle's program does not run on this host: {error}"),
            );
        }
    }
}

struct Asker<'s, 'a, 'r> {
    given: &'s Given<'a>,
    /// The program and its version.
    title: String,
    run: Run<'r>,
    complaints: usize,
}

impl Asker<'_, '_, '_> {
    fn ask_all(&mut self) -> io::Result<()> {
        let Given { flags, gates, .. } = self.given;
        for some in flags.iter().collect::<Vec<_>>().chunks(ARGUMENTS_AT_ONCE) {
            self.narrow(some, false)?;
        }
        // Nodes may differ in a gate, and in one run only its last value would count.
        let (on, off): (Vec<_>, Vec<_>) = gates.iter().partition(|((_, value), _)| value == "true");
        for some in on.chunks(ARGUMENTS_AT_ONCE).chain(off.chunks(ARGUMENTS_AT_ONCE)) {
            self.narrow(some, true)?;
        }
        self.check_admission_plugins()
    }

    /// Halves the settings until each one that the program refuses stands alone.
    fn narrow(&mut self, settings: &[Setting], are_gates: bool) -> io::Result<()> {
        if self.complaints >= MAX_COMPLAINTS {
            return Ok(());
        }
        let said = self.ask(self.arguments(settings, are_gates))?;
        let known =
            |line| COMPLAINTS.iter().find(|(sign, _)| str::contains(line, sign)).map(|(_, it)| (*it, line));
        let Some((complaint, line)) = said.lines().find_map(known) else { return Ok(()) };
        let [((name, _), fields)] = settings else {
            let (first, second) = settings.split_at(settings.len() / 2);
            return self.narrow(first, are_gates).and_then(|()| self.narrow(second, are_gates));
        };
        let (cause, remedy) = self.explain(complaint, name, line)?;
        self.complaints += 1;
        fields.iter().for_each(|field| field.fail(&cause, &remedy));
        Ok(())
    }

    /// What ends the program comes last, so that no flag of the operator's can undo it.
    fn arguments(&self, settings: &[Setting], are_gates: bool) -> Vec<String> {
        let flag = |((name, value), _): &Setting| format!("--{name}={value}");
        if !are_gates {
            return settings.iter().map(flag).chain(["--version".into()]).collect();
        }
        let ending = match self.given.component {
            // These two look at their gates only after `--version`.
            Component::Kubelet => "--config=/dev/null/absent",
            Component::KubeProxy => "--write-config-to=/dev/null",
            _ => "--version",
        };
        // They decide which gates exist, and which are locked.
        let is_context = |((name, _), _): &Setting| {
            matches!(name.as_str(), "emulated-version" | "min-compatibility-version")
        };
        let context = self.given.flags.iter().filter(is_context).map(|setting| flag(&setting));
        let gates = settings.iter().map(|((name, value), _)| format!("--feature-gates={name}={value}"));
        context.chain(gates).chain([ending.into()]).collect()
    }

    /// A flag's value is left out, as it may be a secret.
    fn explain(&mut self, complaint: Complaint, name: &str, line: &str) -> io::Result<(String, String)> {
        let (title, program) = (self.title.clone(), self.given.component);
        let suggest = |meant: Option<&str>| match meant {
            Some(meant) => format!("did you mean {meant}?"),
            None => format!("remove it: `{program} --help` lists those of this version"),
        };
        let gate = name.rsplit(':').next().unwrap_or(name);
        let shown: String = gate.chars().take(100).collect::<String>().escape_debug().collect();
        Ok(match complaint {
            // etcd before 3.6 has no gates at all.
            Complaint::UnknownFlag if line.ends_with("-feature-gates") => {
                (format!("{title} has no feature gates"), "remove them".into())
            }
            Complaint::UnknownFlag => {
                let help = self.ask(vec!["--help".into()])?;
                let flags = help.lines().filter_map(|line| {
                    line.split_whitespace().take(2).find_map(|word| word.strip_prefix("--"))
                });
                (
                    format!("{title} has no such flag"),
                    suggest(closest(name, flags).filter(|meant| *meant != name)),
                )
            }
            Complaint::UnknownGate => {
                let help = self.ask(vec!["--help".into()])?;
                let gates = help
                    .split_whitespace()
                    .filter_map(|word| word.strip_suffix("=true|false")?.rsplit(':').next());
                (
                    format!("{title} has no feature gate {shown}"),
                    suggest(closest(gate, gates).filter(|meant| *meant != gate)),
                )
            }
            Complaint::LockedGate => {
                (format!("{title} no longer lets the feature gate {shown} be changed"), "remove it".into())
            }
            Complaint::BadValue => {
                let kind = KINDS_OF_VALUE.iter().find(|(sign, _)| line.contains(sign));
                let remedy =
                    kind.map_or_else(|| format!("`{program} --help` shows its form"), |(_, it)| (*it).into());
                (format!("{title} does not take this value"), remedy)
            }
        })
    }

    /// The API server looks at these names only once it starts, but its help lists them all.
    fn check_admission_plugins(&mut self) -> io::Result<()> {
        let is_list = |((name, _), _): &Setting| {
            matches!(name.as_str(), "enable-admission-plugins" | "disable-admission-plugins")
        };
        let lists: Vec<_> = self.given.flags.iter().filter(is_list).collect();
        if lists.is_empty() {
            return Ok(());
        }
        let help = self.ask(vec!["--help".into()])?;
        let lines = help.lines().filter(|line| line.contains("NodeRestriction"));
        let known: Vec<_> = lines.flat_map(|line| line.split(|c: char| !c.is_ascii_alphanumeric())).collect();
        for ((_, list), fields) in lists.into_iter().filter(|_| !known.is_empty()) {
            for name in list.split(',').filter(|name| !name.is_empty() && !known.contains(name)) {
                let remedy = match closest(name, known.iter().copied()) {
                    Some(meant) => format!("did you mean {meant}?"),
                    None => "remove it: `kube-apiserver --help` lists those of this version".into(),
                };
                let cause = format!("{} has no admission plugin {name:.100?}", self.title);
                fields.iter().for_each(|field| field.fail(&cause, &remedy));
            }
        }
        Ok(())
    }

    fn ask(&mut self, arguments: Vec<String>) -> io::Result<String> {
        (self.run)(self.given.component.unit(), &arguments)
    }
}
