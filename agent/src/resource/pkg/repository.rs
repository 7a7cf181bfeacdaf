//! `pkgrepo.managed` and `pkgrepo.absent`: a line in apt's lists, or a section in dnf's.

use std::{
    fmt,
    path::{Path, PathBuf},
};

use saltern_model::{
    Changes, Digest,
    action::{Text, system::Repository},
    plan::Content,
};

use super::{keys, manager::Manager};
use crate::{
    disk::entries,
    error::{Failure, Result},
    host::{Access, Host, WriteAccess},
    resource::{
        Resource, Setting,
        file::{attributes::Attributes, lines},
        source::{Source, is_cleartext},
        word::word,
    },
    sync::lock,
};

pub struct Listed<'a> {
    pub repo: Repository,
    pub present: bool,
    pub setting: Setting<'a>,
}

/// One line of a `sources.list`, whether or not it is commented out.
#[derive(Clone)]
struct Line {
    kind: String,
    options: Vec<String>,
    uri: String,
    suite: String,
    components: String,
}

impl Line {
    fn parse(text: &str) -> Option<Self> {
        let text = text.trim_start_matches(['#', ' ', '\t']).split('#').next()?;
        let (kind, rest) =
            text.split_once(char::is_whitespace).filter(|(kind, _)| matches!(*kind, "deb" | "deb-src"))?;
        let (options, rest) =
            rest.trim().strip_prefix('[').map_or(Some(("", rest)), |rest| rest.split_once(']'))?;
        let mut words = rest.split_whitespace().map(String::from);
        Some(Self {
            kind: kind.into(),
            options: options.split_whitespace().map(String::from).collect(),
            uri: words.next()?,
            suite: words.next()?,
            components: words.collect::<Vec<_>>().join(" "),
        })
    }

    fn is_same_source(&self, text: &str) -> bool {
        Self::parse(text).is_some_and(|other| {
            (&other.kind, &other.suite) == (&self.kind, &self.suite)
                && other.uri.trim_end_matches('/') == self.uri.trim_end_matches('/')
        })
    }
}

impl fmt::Display for Line {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { kind, options, uri, suite, components } = self;
        let options = if options.is_empty() { String::new() } else { format!(" [{}]", options.join(" ")) };
        f.write_str(format!("{kind}{options} {uri} {suite} {components}").trim_end())
    }
}

enum Entry {
    Apt(Line),
    /// A section, with its heading first.
    Dnf(Vec<String>),
}

impl Listed<'_> {
    fn is_enabled(&self) -> bool {
        !self.repo.disabled && !matches!(self.repo.enabled.as_deref(), Some("0" | "False"))
    }

    fn entry(&self) -> Result<Entry> {
        match Manager::find(&self.setting.shared.tools)? {
            Manager::Apt(_) => self.line().map(Entry::Apt),
            Manager::Dnf(_) => self.section().map(Entry::Dnf),
        }
    }

    fn line(&self) -> Result<Line> {
        let repo = &self.repo;
        let mut line = Line::parse(&repo.name).ok_or(Failure::Failed(
            "with apt, name is a line such as `deb https://apt.example stable main`".into(),
        ))?;
        for (key, value) in [("arch=", &repo.architectures), ("signed-by=", &repo.signedby)] {
            if let Some(value) = value {
                line.options.retain(|option| !option.starts_with(key));
                line.options.push(format!("{key}{}", word("an option", value)?));
            }
        }
        line.suite = repo.dist.as_deref().map_or(line.suite, String::from);
        line.components = repo.comps.as_deref().map_or(line.components, |comps| comps.replace(',', " "));
        lines::one_line("a repository", &line.to_string())?;
        Ok(line)
    }

    fn section(&self) -> Result<Vec<String>> {
        let repo = &self.repo;
        if !repo.name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:".contains(c)) {
            return Err(Failure::Failed("with dnf, name is an ID of letters, digits and -_.:".into()));
        }
        if self.present
            && [&repo.baseurl, &repo.mirrorlist, &repo.metalink].iter().all(|place| place.is_none())
        {
            return Err(Failure::Failed("with dnf, give baseurl, mirrorlist or metalink".into()));
        }
        // Salt would write it into the section.
        if let Some(setting) = self.setting.state.unused.first().filter(|_| self.present) {
            return Err(Failure::Failed(format!(
                "cannot set `{setting}` for dnf: remove it, or use file.managed"
            )));
        }
        let mut keys = repo.gpgkey.iter().flat_map(|keys| keys.split([' ', ',']));
        if self.present && keys.any(is_cleartext) {
            return Err(Failure::Failed(
                "gpgkey could be changed on its way: use https, or put the key there with file.managed and give \
                 its file:// URL"
                    .into(),
            ));
        }
        let settings: [(&str, &Option<Text>); 25] = [
            ("name", &repo.humanname.clone().or(Some(repo.name.as_str().into()))),
            ("enabled", &Some(if self.is_enabled() { "1" } else { "0" }.into())),
            ("baseurl", &repo.baseurl),
            ("mirrorlist", &repo.mirrorlist),
            ("metalink", &repo.metalink),
            ("gpgcheck", &repo.gpgcheck),
            ("repo_gpgcheck", &repo.repo_gpgcheck),
            ("gpgkey", &repo.gpgkey),
            ("priority", &repo.priority),
            ("exclude", &repo.exclude),
            ("module_hotfixes", &repo.module_hotfixes),
            ("skip_if_unavailable", &repo.skip_if_unavailable),
            ("sslverify", &repo.sslverify),
            ("metadata_expire", &repo.metadata_expire),
            ("gpgautoimport", &repo.gpgautoimport),
            ("includepkgs", &repo.includepkgs),
            ("failovermethod", &repo.failovermethod),
            ("sslcacert", &repo.sslcacert),
            ("sslclientcert", &repo.sslclientcert),
            ("sslclientkey", &repo.sslclientkey),
            ("username", &repo.username),
            ("password", &repo.password),
            ("proxy", &repo.proxy),
            ("cost", &repo.cost),
            ("type", &repo.r#type),
        ];
        let mut section = vec![format!("[{}]", repo.name)];
        for (key, value) in settings {
            if let Some(value) = value {
                section.push(format!("{key}={}", lines::one_line(key, value)?));
            }
        }
        section.extend(self.comments().map(|comment| format!("# {comment}")));
        Ok(section)
    }

    fn comments(&self) -> impl Iterator<Item = &str> {
        self.repo
            .comments
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| line.trim_start_matches(['#', ' ']))
    }

    /// The one file that is to list it, or all that may no longer.
    fn files(&self, entry: &Entry) -> Vec<PathBuf> {
        let (home, folder, kind) = match entry {
            Entry::Apt(_) => ("/etc/apt/sources.list".into(), "/etc/apt/sources.list.d", "list"),
            Entry::Dnf(_) => {
                (format!("/etc/yum.repos.d/{}.repo", self.repo.name), "/etc/yum.repos.d", "repo")
            }
        };
        if let Some(file) = &self.repo.file {
            return vec![file.clone()];
        }
        let mut files = entries(folder);
        files.retain(|file| {
            file.extension().is_some_and(|ending| ending == kind) && *file != Path::new(&home)
        });
        files.insert(0, home.into());
        if self.present {
            // A repository that is listed already is changed where it is.
            let lists_it = |file: &PathBuf| {
                lines::would_change(file, |lines| self.edit(entry, false, lines)) == Ok(true)
            };
            let index = files.iter().position(lists_it).unwrap_or(0);
            files = vec![files.swap_remove(index)];
        }
        files
    }

    fn edit(&self, entry: &Entry, present: bool, lines: &mut Vec<String>) {
        if present && self.repo.clean_file {
            lines.clear();
        }
        match entry {
            Entry::Apt(line) => {
                let mut wanted = format!("{}{line}", if self.is_enabled() { "" } else { "# " });
                wanted.extend(self.comments().flat_map(|comment| [" # ", comment]));
                lines::put(lines, |text| line.is_same_source(text), present.then_some(wanted));
            }
            Entry::Dnf(section) => {
                let start = lines.iter().position(|line| line.trim() == section[0]).unwrap_or(lines.len());
                let length = lines.iter().skip(start + 1).take_while(|line| !line.starts_with('[')).count();
                let end = lines.len().min(start + 1 + length);
                lines.splice(start..end, section.iter().filter(|_| present).cloned());
            }
        }
    }

    /// Where apt is to find the key, and the key, if it is not there. One from the network is fetched only once.
    fn missing_key(&self, entry: &Entry) -> Result<Option<(PathBuf, Vec<u8>)>> {
        let (state, Repository { key_url, key_text, keyid, keyserver, .. }) =
            (self.setting.state, &self.repo);
        let ids = keyid.iter().map(|id| &**id).collect::<Vec<_>>().join(" ");
        let mut origins = [key_url.as_ref(), key_text.as_ref(), Some(&ids)].into_iter().flatten();
        let (Entry::Apt(line), Some(origin), true) = (entry, origins.find(|it| !it.is_empty()), self.present)
        else {
            return Ok(None);
        };
        let is_url = key_url.as_ref() == Some(origin);
        let source = is_url.then(|| Source::trusted(origin)).transpose()?;
        let signed_by = line.options.iter().find_map(|option| option.strip_prefix("signed-by="));
        let trusted = || format!("/etc/apt/trusted.gpg.d/saltern-{:.12}.gpg", Digest::of(origin).to_string());
        let path = PathBuf::from(signed_by.map_or_else(trusted, String::from));
        if !path.is_absolute() {
            return Err(Failure::Failed("with a key, signed-by must be a full path".into()));
        }
        let is_text = key_text.as_ref() == Some(origin);
        if state.content == Content::None && !is_text && path.exists() {
            return Ok(None);
        }
        let mut key = match (source, keyserver) {
            (Some(source), _) => source.read(state)?.unwrap_or_default().into_owned(),
            _ if is_text => origin.clone().into_bytes(),
            (None, Some(server)) => keys::receive(keyid, server, &self.setting.shared.tools)?,
            (None, None) => return Err(Failure::Failed("with keyid, give keyserver too".into())),
        };
        if path.extension().is_none_or(|ending| ending != "asc") {
            key = keys::without_armour(key)?;
        }
        Ok((std::fs::read(&path).ok().as_ref() != Some(&key)).then_some((path, key)))
    }
}

impl Resource for Listed<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        let (entry, mut changes) = (self.entry()?, Changes::new());
        if let Some((path, _)) = self.missing_key(&entry)? {
            changes.insert("key".into(), path.display().to_string().into());
        }
        for file in self.files(&entry) {
            if lines::would_change(&file, |lines| self.edit(&entry, self.present, lines))? {
                changes.insert(
                    file.display().to_string(),
                    if self.present { "listed" } else { "removed" }.into(),
                );
            }
        }
        Ok(changes)
    }

    fn apply(&self, _: &Host, writer: &WriteAccess, found: Changes) -> Result<Changes> {
        let (entry, mut is_refreshed) = (self.entry()?, lock(&self.setting.shared.packages));
        *is_refreshed = false;
        // The key first: a repository without one fails every refresh.
        if let Some((path, key)) = self.missing_key(&entry)? {
            Attributes { mode: Some(0o755), ..Attributes::default() }.make_parent(&path, true)?;
            writer.write(&path, &key, Access::mode(0o644))?;
        }
        for file in self.files(&entry) {
            lines::edit(writer, &file, |lines| self.edit(&entry, self.present, lines))?;
        }
        if self.repo.refresh.0 || self.repo.refresh_db.0 {
            let refreshed = Manager::find(&self.setting.shared.tools)?.refresh();
            refreshed.map_err(|why| Failure::FailedAfter {
                reason: why.to_string(),
                changes: found.clone().into(),
            })?;
            *is_refreshed = true;
        }
        Ok(found)
    }
}
