//! `iptables.*`.

use std::path::Path;

use saltern_model::{
    Changes,
    action::{
        Options, Text,
        firewall::{Chain, Family, Policy, Rule, Save},
    },
};
use serde_json::Value;

use super::{
    Resource, change,
    file::{attributes::Attributes, lines},
    word::word,
};
use crate::{
    error::{Context, Failure, Result},
    host::{Access, Host, WriteAccess},
    process::Tools,
    tool,
};

pub enum Goal {
    /// With the option of iptables that makes it so.
    Rule(Rule, &'static str),
    Policy(Policy),
    Chain(Chain, bool),
}

pub struct Tables<'a>(pub Goal, pub &'a Tools);

/// The options that choose the protocol, the matches and the target. Those of each must come after it.
const FIRST: [(&str, &str); 8] = [
    ("if", "-i"),
    ("of", "-o"),
    ("proto", "-p"),
    ("protocol", "-p"),
    ("match", "-m"),
    ("jump", "-j"),
    ("j", "-j"),
    ("target", "-j"),
];

/// Options that bring their match along, with their names in iptables.
const IMPLIED: [(&str, &str, &str); 5] = [
    ("connstate", "state", "state"),
    ("dports", "multiport", "dports"),
    ("sports", "multiport", "sports"),
    ("comment", "comment", "comment"),
    ("match-set", "set", "match-set"),
];

/// A rule in the words of iptables. A value that begins with `!` or `not ` is negated.
fn words(options: &Options) -> Result<Vec<String>> {
    let text = |name: &str, value: &Value| {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter();
        let items: Option<Vec<_>> = items.map(|item| Some(Text::of(item.clone())?.0)).collect();
        items
            .map(|items| items.join(","))
            .ok_or_else(|| Failure::Failed(format!("{name} must be text or a list")))
    };
    let mut options: Vec<_> = options.0.iter().collect();
    options.sort_by_key(|(name, _)| FIRST.iter().position(|(known, _)| known == name).unwrap_or(FIRST.len()));
    let (mut words, mut matches) = (Vec::<String>::new(), Vec::<String>::new());
    for (name, value) in options {
        let text = text(name, value)?;
        let implied = IMPLIED.iter().find(|(known, ..)| known == name);
        let needed = if name == "match" { &text } else { implied.map_or("", |(_, module, _)| module) };
        for module in needed.split(',').map(str::trim).filter(|module| !module.is_empty()) {
            if !matches.iter().any(|loaded| loaded == module) {
                matches.push(module.into());
                words.extend(["-m".into(), module.into()]);
            }
        }
        let flag = match FIRST.iter().find(|(known, _)| known == name) {
            Some((_, "-m")) => continue,
            Some((_, flag)) => (*flag).into(),
            None if name.len() == 1 => format!("-{name}"),
            None => format!("--{}", implied.map_or(name.trim_end_matches('_'), |(.., flag)| flag)),
        };
        if name == "comment" || name.ends_with("-prefix") {
            words.extend([flag, text.trim_matches('"').into()]);
            continue;
        }
        let negated = text.strip_prefix('!').or(text.strip_prefix("not "));
        let values = shlex::split(negated.unwrap_or(&text));
        let values = values.ok_or_else(|| Failure::Failed(format!("{name} has an open quote")))?;
        words.extend(negated.map(|_| "!".into()).into_iter().chain([flag]).chain(values));
    }
    Ok(words)
}

impl Tables<'_> {
    fn program(&self) -> &'static str {
        let (Goal::Rule(Rule { family, .. }, _)
        | Goal::Policy(Policy { family, .. })
        | Goal::Chain(Chain { family, .. }, _)) = &self.0;
        if *family == Family::Ipv6 { "ip6tables" } else { "iptables" }
    }

    fn arguments(&self, verb: &str, chain: &str, rest: &[String]) -> Result<Vec<String>> {
        let (Goal::Rule(Rule { table, .. }, _)
        | Goal::Policy(Policy { table, .. })
        | Goal::Chain(Chain { table, .. }, _)) = &self.0;
        let start = ["--wait", "-t", word("table", table)?, verb, word("chain", chain)?];
        Ok(start.map(String::from).into_iter().chain(rest.iter().cloned()).collect())
    }

    /// The arguments of the call that is due, if one is.
    fn due(&self) -> Result<Option<Vec<String>>> {
        let ask = |verb, chain, rest| self.1.ask(self.program(), self.arguments(verb, chain, rest)?);
        let call = match &self.0 {
            Goal::Rule(rule, verb) => {
                let words = words(&rule.options)?;
                if words.is_empty() {
                    return Err(Failure::Failed(
                        "the rule is empty: describe it, as with jump: ACCEPT".into(),
                    ));
                }
                let is_there =
                    self.1.ask(self.program(), self.arguments("-C", &rule.chain, &words)?)?.code == 0;
                let position = rule.position.as_ref().filter(|_| *verb == "-I").map(Text::to_string);
                (is_there == (*verb == "-D"))
                    .then(|| (*verb, &*rule.chain, position.into_iter().chain(words).collect()))
            }
            Goal::Policy(Policy { chain, policy, .. }) => {
                let listing = ask("-S", chain, &[])?.stdout;
                let is_set = listing.lines().next() == Some(&format!("-P {chain} {policy}"));
                (!is_set).then(|| ("-P", &**chain, vec![policy.clone()]))
            }
            Goal::Chain(Chain { name, .. }, present) => {
                let verb = if *present { "-N" } else { "-X" };
                ((ask("-S", name, &[])?.code == 0) != *present).then(|| (verb, &**name, Vec::new()))
            }
        };
        call.map(|(verb, chain, rest)| self.arguments(verb, chain, &rest)).transpose()
    }

    fn saved_file(&self) -> Option<&Path> {
        let (Goal::Rule(Rule { save, .. }, _) | Goal::Policy(Policy { save, .. })) = &self.0 else {
            return None;
        };
        Some(Path::new(match (save, Path::new("/etc/sysconfig").is_dir(), self.program()) {
            (Save::Usual(false), ..) => return None,
            (Save::To(path), ..) => path.as_str(),
            (_, true, "iptables") => "/etc/sysconfig/iptables",
            (_, true, _) => "/etc/sysconfig/ip6tables",
            (_, false, "iptables") => "/etc/iptables/rules.v4",
            (_, false, _) => "/etc/iptables/rules.v6",
        }))
    }

    /// Without the chains that Kubernetes and the CNI plugins make anew at each boot.
    fn rules(&self) -> Result<String> {
        let all = tool::run(&format!("{}-save", self.program()), [""; 0]).context("list the rules")?;
        let is_lasting =
            |line: &&str| !line.starts_with('#') && !line.contains("KUBE-") && !line.contains("CNI-");
        Ok(all.lines().filter(is_lasting).flat_map(|line| [line, "\n"]).collect())
    }

    fn is_unsaved(&self, path: &Path) -> Result<bool> {
        // A chain's line ends in its counters.
        let bare = |text: &str| -> Vec<String> {
            let lines = text.lines().filter(|line| line.starts_with([':', '-']));
            lines
                .map(|line| {
                    line.rsplit_once(" [").filter(|_| line.starts_with(':')).map_or(line, |it| it.0).into()
                })
                .collect()
        };
        Ok(bare(&lines::read(path)?.unwrap_or_default()) != bare(&self.rules()?))
    }
}

impl Resource for Tables<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        Ok(match (self.due()?, self.saved_file()) {
            (Some(call), _) => change(self.program(), call[1..].join(" ")),
            (None, Some(path)) if self.is_unsaved(path)? => change("saved", path.display().to_string()),
            _ => Changes::new(),
        })
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        if let Some(call) = self.due()? {
            if let Goal::Chain(chain, false) = &self.0 {
                self.1.run(self.program(), self.arguments("-F", &chain.name, &[])?)?;
            }
            self.1.run(self.program(), call)?;
        }
        if let Some(path) = self.saved_file() {
            Attributes::default().make_parent(path, true)?;
            writer.write(path, self.rules()?.as_bytes(), Access::mode(0o640))?;
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn matches_and_the_target_come_before_their_options() {
        let rule = json!({
            "dports": [80, 443], "source": "not 192.0.2.0/24", "log-prefix": "web in", "jump": "LOG",
            "connstate": "NEW", "match": "state", "proto": "tcp", "i": "eth0", "syn": "",
        });
        let words = words(&Options(rule.as_object().unwrap().clone().into_iter().collect())).unwrap();
        assert_eq!(
            shlex::try_join(words.iter().map(|word| &**word)).unwrap(),
            "-p tcp -m state -j LOG -m multiport --dports '80,443' '!' --source 192.0.2.0/24 --log-prefix 'web in' \
             --state NEW -i eth0 --syn"
        );
    }
}
