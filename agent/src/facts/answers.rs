//! Answers what templates ask of this machine. Only [`Question::Command`] can change anything.

use std::{
    collections::BTreeSet,
    env, fs,
    io::{ErrorKind, Read},
    net::ToSocketAddrs,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use ipnet::IpNet;
use nix::unistd::{Gid, Group, Uid, User};
use saltern_model::{
    action::{Env, Text, sysctl_key, system::Cmd, unit_name},
    glob,
    question::{Answer, Command, Question},
};
use serde_json::{Map, Value, json};

use super::read;
use crate::{
    cancel::Cancellation,
    error::{Context, Failure, Result},
    process::{Tools, capture_unless},
    resource::{cmd, file::resolve, pkg::manager::Manager},
    tool,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn answer(question: &Question, cancellation: &Cancellation) -> Answer {
    find_out(question, &Tools::default(), cancellation).map_err(|failure| failure.to_string())
}

fn find_out(question: &Question, tools: &Tools, cancellation: &Cancellation) -> Result<Value> {
    Ok(match question {
        Question::Stat { path, follow_symlinks } => stat(&expand(path), *follow_symlinks),
        Question::Kind { path, follow_symlinks } => stat(&expand(path), *follow_symlinks)["type"].clone(),
        Question::Read(path) => text(&expand(path))?.into(),
        Question::Link { path, resolve: false } => {
            json!(
                fs::read_link(expand(path)).context(format_args!("read the link {path}"))?.to_string_lossy()
            )
        }
        Question::Link { path, resolve: true } => {
            let path = expand(path);
            json!(path.canonicalize().or_else(|_| resolve(&path))?.to_string_lossy())
        }
        Question::List(path) => {
            let entries = fs::read_dir(expand(path)).context(format_args!("list {path}"))?;
            let names = entries.flatten().map(|entry| entry.file_name().to_string_lossy().into_owned());
            json!(BTreeSet::from_iter(names))
        }
        Question::User(name) => user(name)?,
        Question::Group(name) => {
            let found = name
                .parse()
                .map_or_else(|_| Group::from_name(name), |gid| Group::from_gid(Gid::from_raw(gid)));
            json!(found.context("look up the group")?.map(|group| {
                json!({"name": group.name, "passwd": "x", "gid": group.gid.as_raw(), "members": group.mem})
            }))
        }
        Question::Users => names_in("/etc/passwd"),
        Question::Groups => names_in("/etc/group"),
        Question::Packages(pattern) => Manager::find(tools)?
            .all_installed()?
            .into_iter()
            .filter(|(name, _)| glob::matches(pattern, name))
            .collect(),
        Question::Candidate(name) => Manager::find(tools)?.candidate(plain(name)?)?.into(),
        Question::CompareVersions(first, second) => {
            let is_later = |a, b| Manager::find(tools)?.is_later(plain(a)?, plain(b)?).map(i32::from);
            (is_later(first, second)? - is_later(second, first)?).into()
        }
        Question::Which(name) => {
            let is_program =
                |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.mode() & 0o111 != 0);
            let found = tools.directories.iter().map(|folder| folder.join(name)).find(is_program);
            json!(found.as_deref().map(Path::to_string_lossy))
        }
        Question::Service(name) => {
            let ask = |verb| tools.ask("systemctl", [verb, "--", &unit_name(name)]);
            let (file, activity) = (ask("is-enabled")?, ask("is-active")?);
            json!({
                "available": !matches!(&*file.stdout, "" | "not-found"),
                "enabled": file.code == 0,
                "masked": file.stdout.starts_with("masked"),
                "running": activity.code == 0,
            })
        }
        Question::Sysctl(name) => {
            let path: PathBuf = sysctl_key(name).split('.').map(|part| part.replace('/', ".")).collect();
            text(&Path::new("/proc/sys").join(path))?.trim_end().into()
        }
        Question::Variable(name) => json!(env::var(name).ok()),
        Question::Resolve(name) => {
            let found = (name.as_str(), 0).to_socket_addrs().into_iter().flatten();
            json!(BTreeSet::from_iter(found.map(|socket| socket.ip())))
        }
        Question::Interfaces => interfaces(),
        Question::Mounts => mounts(),
        Question::Time { format, at } => {
            let arguments = at.map(|at| format!("--date=@{at}")).into_iter().chain([format!("+{format}")]);
            tool::run("date", arguments).context("tell the time")?.trim_end_matches('\n').into()
        }
        Question::Command(command) => run(command, tools, cancellation)?,
    })
}

/// A package's name or version, which must be no option and end no quote.
fn plain(text: &str) -> Result<&str> {
    match !text.starts_with('-') && text.chars().all(|c| c.is_ascii_alphanumeric() || "+-._:~^".contains(c)) {
        true => Ok(text),
        false => Err(Failure::Failed(format!("{text:?} is no package's name or version"))),
    }
}

/// `~` and `~name` stand for homes.
fn expand(path: &str) -> PathBuf {
    let Some(rest) = path.strip_prefix('~') else { return path.into() };
    let (name, below) = rest.split_once('/').unwrap_or((rest, ""));
    let user = if name.is_empty() { User::from_uid(Uid::effective()) } else { User::from_name(name) };
    user.ok().flatten().map_or_else(|| path.into(), |user| user.dir.join(below))
}

fn text(path: &Path) -> Result<String> {
    let doing = format!("read {}", path.display());
    // A pipe or a device may never end.
    if !path.metadata().context(&doing)?.is_file() {
        return Err(Failure::Failed(format!("{} is not a regular file", path.display())));
    }
    let mut bytes = Vec::new();
    fs::File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .context(doing)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(Failure::Failed(format!("{} is over 1 MiB: search it with cmd.run", path.display())));
    }
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

fn stat(path: &Path, follow_symlinks: bool) -> Value {
    let found = if follow_symlinks { path.metadata() } else { path.symlink_metadata() };
    let Ok(found) = found else { return Value::Null };
    let kind = match found.file_type() {
        kind if kind.is_dir() => "dir",
        kind if kind.is_file() => "file",
        kind if kind.is_symlink() => "link",
        kind if kind.is_block_device() => "block",
        kind if kind.is_char_device() => "char",
        kind if kind.is_fifo() => "pipe",
        _ => "socket",
    };
    let user =
        User::from_uid(found.uid().into()).ok().flatten().map_or(json!(found.uid()), |it| it.name.into());
    let group =
        Group::from_gid(found.gid().into()).ok().flatten().map_or(json!(found.gid()), |it| it.name.into());
    json!({
        "inode": found.ino(), "uid": found.uid(), "gid": found.gid(), "group": group, "user": user,
        "atime": found.atime(), "mtime": found.mtime(), "ctime": found.ctime(), "size": found.len(),
        "mode": format!("{:04o}", found.mode() & 0o7777), "type": kind,
        "target": path.canonicalize().unwrap_or_else(|_| path.into()).to_string_lossy(),
    })
}

fn user(name: &str) -> Result<Value> {
    let found = name.parse().map_or_else(|_| User::from_name(name), |uid| User::from_uid(Uid::from_raw(uid)));
    let Some(user) = found.context("look up the user")? else { return Ok(Value::Null) };
    let gids =
        std::ffi::CString::new(&*user.name).ok().and_then(|it| nix::unistd::getgrouplist(&it, user.gid).ok());
    let groups = gids.into_iter().flatten().filter_map(|gid| Some(Group::from_gid(gid).ok()??.name));
    let gecos = user.gecos.to_string_lossy();
    let field = |number| gecos.splitn(5, ',').nth(number).unwrap_or_default();
    Ok(json!({
        "gid": user.gid.as_raw(), "groups": BTreeSet::from_iter(groups), "home": user.dir.to_string_lossy(),
        "name": user.name, "passwd": "x", "shell": user.shell.to_string_lossy(), "uid": user.uid.as_raw(),
        "fullname": field(0), "roomnumber": field(1), "workphone": field(2), "homephone": field(3),
        "other": field(4),
    }))
}

fn names_in(table: &str) -> Value {
    json!(BTreeSet::from_iter(read(table).lines().filter_map(|line| line.split(':').next())))
}

/// Those of the facts, and loopback.
fn interfaces() -> Value {
    let facts = super::gather();
    let loopback =
        ["127.0.0.1/8", "::1/128"].iter().take(1 + usize::from(facts.ipv6)).filter_map(|it| it.parse().ok());
    let own = facts
        .interfaces
        .iter()
        .map(|it| (&*it.name, &*it.mac, it.up, it.addresses.iter().map(|held| held.cidr).collect()));
    let describe = |(name, mac, up, addresses): (&str, &str, bool, Vec<IpNet>)| {
        let mut interface = json!({"up": up, "hwaddr": mac});
        for held in addresses {
            let (family, entry) = match held {
                IpNet::V4(it) => (
                    "inet",
                    json!({"address": it.addr(), "netmask": it.netmask(), "broadcast": it.broadcast(), "label": name}),
                ),
                IpNet::V6(it) => {
                    ("inet6", json!({"address": it.addr(), "prefixlen": it.prefix_len().to_string()}))
                }
            };
            interface[family] =
                interface[family].as_array().into_iter().flatten().cloned().chain([entry]).collect();
        }
        (name.to_owned(), interface)
    };
    [("lo", "00:00:00:00:00:00", true, loopback.collect())].into_iter().chain(own).map(describe).collect()
}

fn mounts() -> Value {
    let entry = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [device, point, fstype, options, ..] => {
            let options: Vec<_> = options.split(',').collect();
            Some((point.replace(r"\040", " "), json!({"device": device, "fstype": fstype, "opts": options})))
        }
        _ => None,
    };
    read("/proc/self/mounts").lines().filter_map(entry).collect::<Map<_, _>>().into()
}

fn run(asked: &Command, tools: &Tools, cancellation: &Cancellation) -> Result<Value> {
    let locale = [("LC_ALL".to_owned(), "C".to_owned())];
    let how = Cmd {
        cwd: asked.cwd.as_ref().map(PathBuf::from),
        env: Env(locale.into_iter().chain(asked.env.iter().cloned()).collect()),
        runas: asked.runas.clone().map(Text),
        shell: asked.shell.clone(),
        ..Cmd::default()
    };
    let mut words = cmd::words(&asked.text, &Cmd { python_shell: asked.uses_shell, ..how.clone() })?;
    if !words[0].contains('/') && tools.find(&words[0]).is_none() {
        return Err(Failure::Failed(format!("cannot run {}: {}", words[0], ErrorKind::NotFound)));
    }
    if asked.joins_stderr {
        words.splice(..0, ["/bin/sh", "-c", r#"exec "$@" 2>&1"#, "sh"].map(String::from));
    }
    let seconds = asked.timeout_seconds();
    let (input, timeout) = (asked.stdin.as_deref(), Some(Duration::from_secs(seconds)));
    let output = capture_unless(&mut cmd::program(words, &how, tools)?, input, timeout, cancellation)?;
    cancellation.check()?;
    if output.timed_out {
        return Err(Failure::Failed(format!(
            "the command was killed after {seconds} s: give it a `timeout`"
        )));
    }
    Ok(json!({"retcode": output.code, "stdout": output.stdout, "stderr": output.stderr}))
}
