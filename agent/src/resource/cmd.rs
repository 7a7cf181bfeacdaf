//! `cmd.*`, and the shell commands of guards. A command is the operator's own text, run as it is.

use std::{
    env,
    fs::Permissions,
    io::Write,
    os::unix::{
        fs::{PermissionsExt, fchown},
        process::CommandExt,
    },
    path::Path,
    process::{Command, Stdio},
    thread,
};

use nix::unistd::{User, geteuid};
use saltern_model::{
    Changes,
    action::{Text, system::Cmd},
    plan::Content,
};
use serde_json::{Value, json};

use super::{Resource, RunContext, Setting, account, change, source};
use crate::{
    cancel::Cancelled,
    error::{Context, Failure, Result},
    host::{Host, WriteAccess},
    process::{Output, Tools, capture_unless},
    wait::seconds,
};

pub struct Shell<'a> {
    pub cmd: Cmd,
    pub setting: Setting<'a>,
    pub is_script: bool,
    /// False for a `cmd.wait` that nothing triggered.
    pub is_due: bool,
}

impl Resource for Shell<'_> {
    fn observe(&self, _: &Host) -> Result<Changes> {
        match &self.setting.state.content {
            _ if !self.is_due => Ok(Changes::new()),
            Content::Missing(reason) => Err(Failure::Failed(reason.clone())),
            _ => Ok(change("cmd", self.cmd.name.as_str())),
        }
    }

    fn apply(&self, _: &Host, _: &WriteAccess, _: Changes) -> Result<Changes> {
        let cmd = &self.cmd;
        if cmd.bg {
            return self.start();
        }
        let mut output = if self.is_script { self.script()? } else { self.run(&cmd.name, &[])? };
        let reported = cmd.stateful.then(|| reported_state(&mut output.stdout));
        if cmd.hide_output {
            (output.stdout, output.stderr) = Default::default();
        }
        let mut changes = Changes::from_iter([
            ("pid".into(), json!(output.pid)),
            ("retcode".into(), json!(output.code)),
            ("stdout".into(), json!(output.stdout)),
            ("stderr".into(), json!(output.stderr)),
        ]);
        let reason = match reported {
            _ if output.cancelled => format!("the command was killed: {Cancelled}"),
            _ if output.timed_out && cmd.ignore_timeout => return Ok(changes),
            _ if output.timed_out => "the command was killed at its timeout".into(),
            _ if output.code != 0 && !cmd.success_retcodes.contains(&output.code) => {
                format!("the command ended with exit status {}", output.code)
            }
            None => return Ok(changes),
            Some(None) => "a stateful command must print JSON, or end with a line such as changed=yes".into(),
            Some(Some(mut state)) => {
                let changed = state.remove("changed").unwrap_or_default();
                let word = changed.as_str().map_or_else(|| changed.to_string(), str::to_lowercase);
                changes.extend(state);
                return Ok(if matches!(word.as_str(), "yes" | "true" | "1") {
                    changes
                } else {
                    Changes::new()
                });
            }
        };
        Err(Failure::FailedAfter { reason, changes: changes.into() })
    }

    fn note(&self, _: &Host) -> Option<String> {
        (!self.is_due).then(|| "not run: nothing that it watches changed".into())
    }
}

impl Shell<'_> {
    /// Starts the command, and leaves it to itself.
    fn start(&self) -> Result<Changes> {
        let Self { cmd, setting, .. } = self;
        if self.is_script || cmd.stdin.is_some() || cmd.timeout.is_some() {
            return Err(Failure::Failed("bg goes with no script, stdin or timeout: remove one".into()));
        }
        let mut command = program(words(&cmd.name, cmd)?, cmd, &setting.shared.tools)?;
        crate::tool::clear_agent_environment(&mut command).process_group(0);
        let started = command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let mut child = started.context("start the command")?;
        let changes = change("pid", child.id());
        thread::spawn(move || child.wait());
        Ok(changes)
    }

    fn run(&self, text: &str, more: &[String]) -> Result<Output> {
        let (cmd, tools) = (&self.cmd, &self.setting.shared.tools);
        let mut command =
            if self.is_script { command(text, cmd, tools)? } else { program(words(text, cmd)?, cmd, tools)? };
        let (input, timeout) = (self.cmd.stdin.as_deref(), self.cmd.timeout.map(seconds));
        capture_unless(command.args(more), input, timeout, &self.setting.shared.cancellation)
    }

    fn script(&self) -> Result<Output> {
        let cmd = &self.cmd;
        let split = |text: &str| {
            shlex::split(text)
                .ok_or_else(|| Failure::Failed("the script's arguments have an open quote".into()))
        };
        // Without `args`, the name is the script followed by its arguments.
        let (named, rest) = cmd.name.split_once(' ').unwrap_or((&cmd.name, ""));
        let args = match cmd.args.as_deref() {
            None => split(rest)?,
            Some([line]) => split(line)?,
            Some(words) => words.iter().map(ToString::to_string).collect(),
        };
        let named = [named.to_owned()];
        let body = source::content(self.setting.state, Some(cmd.source.as_deref().unwrap_or(&named)))?;
        let mut draft = tempfile::Builder::new().prefix("saltern-").tempfile().context("write the script")?;
        let owner = cmd.runas.as_deref().map(account::uid).transpose()?;
        draft
            .write_all(&body.unwrap_or_default())
            .and_then(|()| draft.as_file().set_permissions(Permissions::from_mode(0o700)))
            .and_then(|()| fchown(draft.as_file(), owner, None))
            .context("write the script")?;
        let path = draft.into_temp_path();
        self.run(r#""$0" "$@""#, &[vec![path.display().to_string()], args].concat())
    }
}

/// Whether a guard's command exits with zero, run as the state's own would be.
pub fn succeeds(text: &str, cmd: &Cmd, shared: &RunContext) -> bool {
    command(text, cmd, &shared.tools)
        .and_then(|mut command| {
            capture_unless(&mut command, None, cmd.timeout.map(seconds), &shared.cancellation)
        })
        .is_ok_and(|output| output.code == 0)
}

pub fn command(text: &str, cmd: &Cmd, tools: &Tools) -> Result<Command> {
    program(words(text, &Cmd { python_shell: true, ..cmd.clone() })?, cmd, tools)
}

/// The program and the arguments that a command's text stands for.
pub fn words(text: &str, cmd: &Cmd) -> Result<Vec<String>> {
    if !cmd.python_shell {
        let words = shlex::split(text).filter(|words| !words.is_empty());
        return words.ok_or_else(|| Failure::Failed("the command is empty, or has an open quote".into()));
    }
    let shell = cmd.shell.clone().or_else(|| env::var("SHELL").ok().filter(|shell| !shell.is_empty()));
    Ok(vec![shell.unwrap_or("/bin/sh".into()), "-c".into(), text.into()])
}

/// One of the system's programs, run as `user` if there is one.
pub fn tool_as(user: Option<&Text>, name: &str, tools: &Tools) -> Result<Command> {
    let path = tools.command(name)?.get_program().display().to_string();
    let mut command = program(vec![path], &Cmd { runas: user.cloned(), ..Cmd::default() }, tools)?;
    command.env("LC_ALL", "C");
    Ok(command)
}

/// A program and its arguments, with the user, directory and environment of `cmd`.
pub fn program(given: Vec<String>, cmd: &Cmd, tools: &Tools) -> Result<Command> {
    let user = match &cmd.runas {
        Some(name) => Some(account::user(name)?),
        None => User::from_uid(geteuid()).ok().flatten(),
    };
    let mut words: Vec<String> = Vec::new();
    if let Some(user) = user.as_ref().filter(|user| user.uid != geteuid() || cmd.group.is_some()) {
        let gid = cmd.group.as_deref().map_or(Ok(user.gid.as_raw()), account::gid)?;
        words.push(tools.command("setpriv")?.get_program().display().to_string());
        words.extend([format!("--reuid={}", user.uid), format!("--regid={gid}"), "--init-groups".into()]);
    }
    if let Some(umask) = cmd.umask {
        words.extend(
            ["/bin/sh", "-c", r#"umask "$0" && exec "$@""#, &format!("{:o}", umask.0)].map(String::from),
        );
    }
    words.extend(given);

    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    match &cmd.cwd {
        Some(cwd) if cwd.is_absolute() && cwd.is_dir() => command.current_dir(cwd),
        Some(cwd) => {
            return Err(Failure::Failed(format!("cwd {} is not a directory's full path", cwd.display())));
        }
        None => {
            let home = user.as_ref().map(|user| user.dir.as_path()).filter(|home| home.join(".").is_dir());
            command.current_dir(home.unwrap_or(Path::new("/")))
        }
    };
    if let Some(user) = user.filter(|_| cmd.runas.is_some() || env::var_os("HOME").is_none()) {
        command.env("HOME", &user.dir).env("USER", &user.name).env("LOGNAME", &user.name);
    }
    command.envs(cmd.env.0.iter().cloned());
    if let Some(first) = &cmd.prepend_path {
        let given = cmd.env.0.iter().rfind(|(name, _)| name == "PATH").map(|(_, path)| path.clone());
        command
            .env("PATH", format!("{first}:{}", given.or_else(|| env::var("PATH").ok()).unwrap_or_default()));
    }
    Ok(command)
}

/// Takes from a stateful command's output what it says of itself: JSON, or a last line of pairs.
fn reported_state(stdout: &mut String) -> Option<Changes> {
    if let Ok(state) = serde_json::from_str(stdout) {
        stdout.clear();
        return Some(state);
    }
    let start = stdout.rfind('\n').unwrap_or(0);
    let pair = |word: &String| word.split_once('=').map(|(key, value)| (key.to_owned(), Value::from(value)));
    let state = shlex::split(&stdout[start..])?.iter().map(pair).collect::<Option<_>>()?;
    stdout.truncate(start);
    Some(state)
}
