//! `cmd.*`.

use minijinja::{State, Value};
use saltern_model::question::{Command, Question};
use serde_json::{Value as Json, json};

use super::{Family, ask, map, only, text};
use crate::jinja::{
    args::{Argument, Result, bind, fail},
    encodings,
    values::{self, from_json},
};

pub const FUNCTIONS: Family = &[
    ("cmd.run", |state, args| Ok(text(&run(state, "cmd.run", args)?["stdout"]).into())),
    ("cmd.shell", |state, args| Ok(text(&run(state, "cmd.shell", args)?["stdout"]).into())),
    ("cmd.run_stdout", |state, args| Ok(text(&run(state, "cmd.run_stdout", args)?["stdout"]).into())),
    ("cmd.run_stderr", |state, args| Ok(text(&run(state, "cmd.run_stderr", args)?["stderr"]).into())),
    ("cmd.retcode", |state, args| Ok(from_json(&run(state, "cmd.retcode", args)?["retcode"]))),
    ("cmd.run_all", |state, args| Ok(map(&run(state, "cmd.run_all", args)?))),
    ("cmd.which", which),
    ("cmd.has_exec", |state, args| Ok(which(state, args)?.is_true().into())),
    ("cmd.which_bin", |state, args| {
        let found = bind(args, ["cmds"])?[0].items()?.into_iter().map(|name| which(state, &[name]));
        Ok(found.collect::<Result<Vec<_>>>()?.into_iter().find(Value::is_true).into())
    }),
];

pub fn which(state: &mut State, args: &[Value]) -> Result<Value> {
    Ok(from_json(&ask(state, "cmd.which", Question::Which(only(args, "cmd")?))?))
}

fn run(state: &mut State, function: &str, args: &[Value]) -> Result<Json> {
    // The last three are about Salt's log, in which commands are not written here.
    let [line, cwd, stdin, runas, shell, python_shell, env, timeout, joins, raises, ..] = bind(
        args,
        [
            "cmd",
            "cwd",
            "stdin",
            "runas",
            "shell",
            "python_shell",
            "env",
            "timeout",
            "redirect_stderr",
            "raise_err",
            "ignore_retcode",
            "output_loglevel",
            "use_vt",
        ],
    )?;
    let text_of = |value: &Value| value.is_given().then(|| value.to_string());
    let is_plain = matches!(function, "cmd.run" | "cmd.shell");
    let maps =
        if values::is_list(&env) { env.items()? } else { Vec::from_iter(env.is_given().then_some(env)) };
    let pairs = maps.iter().map(values::pairs).collect::<Result<Vec<_>>>()?.concat();
    let quoted = |word: Value| Ok(encodings::quote(state, &[word])?.to_string());
    let line = match values::is_list(&line) {
        true => line.items()?.into_iter().map(quoted).collect::<Result<Vec<_>>>()?.join(" "),
        false => line.text()?.into(),
    };
    let command = Command {
        text: line,
        uses_shell: python_shell.or(function == "cmd.shell").is_true(),
        joins_stderr: joins.flag_or(is_plain),
        shell: text_of(&shell),
        cwd: text_of(&cwd),
        runas: text_of(&runas),
        stdin: text_of(&stdin),
        env: pairs.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect(),
        timeout_seconds: timeout
            .is_given()
            .then(|| timeout.int_or(0))
            .transpose()?
            .map(|it| it.max(1) as u64),
    };
    let output = ask(state, function, Question::Command(command.into()))?;
    let code = output["retcode"].as_i64().unwrap_or_default();
    if code != 0 && raises.is_true() {
        return Err(fail(format!("{function}: the command ended with exit status {code}")));
    }
    Ok(json!({"retcode": code, "stdout": text(&output["stdout"]), "stderr": text(&output["stderr"])}))
}
