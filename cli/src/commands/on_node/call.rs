//! `saltern call`: one function on this machine, with `salt-call`'s arguments.

use std::{
    env,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use anyhow::Result;
use saltern_agent::{
    cancel::Cancellation,
    executor::{self, Options},
    facts,
    host::{Host, NoMaster, WriteAccess},
};
use saltern_model::{Plan, Redactor, closest, plan::Content};
use saltern_states::{Compiler, Inquiry, Node, Pillar, Sources, Tree, grains, parse_argument};
use serde_json::{Map, Value, json};

use crate::{
    display,
    output::{self, Out, usage},
};

const EXAMPLES: &str = "\
Functions:
  state.apply [SLS,...]    state.sls SLS,...        state.highstate
  state.show_lowstate      state.show_low_sls SLS,...
  pillar.items             pillar.get KEY           grains.items
  grains.get KEY           test.ping

Examples:
  saltern call state.apply test=True
  saltern call --local --file-root ./states --pillar-root ./pillar state.apply web
  saltern call --local state.apply web pillar='{\"port\": 8080}'";

const FUNCTIONS: [&str; 10] = [
    "state.apply",
    "state.sls",
    "state.highstate",
    "state.show_lowstate",
    "state.show_low_sls",
    "pillar.items",
    "pillar.get",
    "grains.items",
    "grains.get",
    "test.ping",
];

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Compile the trees in /etc/saltern here, instead of using the plan that this node keeps
    #[arg(long)]
    local: bool,
    /// The folder of states; implies --local
    #[arg(long, value_name = "DIR")]
    file_root: Option<PathBuf>,
    /// The folder of pillar; implies --local
    #[arg(long, value_name = "DIR")]
    pillar_root: Option<PathBuf>,
    /// The name that targets and templates see [default: the host's]
    #[arg(long)]
    id: Option<String>,
    /// How to print the result
    #[arg(long, alias = "output", value_enum, default_value_t)]
    out: Out,
    #[command(flatten)]
    _unused: Unused,
    /// Such as state.apply
    function: String,
    /// Its arguments, then test=True or pillar='{...}'
    arguments: Vec<String>,
}

/// What scripts pass to `salt-call` for behaviour that is either the default here or has no meaning.
#[derive(clap::Args)]
struct Unused {
    #[arg(long, hide = true)]
    retcode_passthrough: bool,
    #[arg(long, hide = true)]
    no_color: bool,
    #[arg(long, short, hide = true)]
    log_level: Option<String>,
    #[arg(long, alias = "state_output", hide = true)]
    state_output: Option<String>,
    #[arg(long, alias = "state_verbose", hide = true)]
    state_verbose: Option<String>,
}

/// A function's own arguments.
#[derive(Default)]
struct Call {
    words: Vec<String>,
    test: bool,
    pillar: Value,
}

impl Call {
    fn parse(arguments: &[String]) -> Result<Self> {
        let mut call = Self::default();
        for argument in arguments {
            let Some((key, text)) = argument.split_once('=') else {
                call.words.push(argument.clone());
                continue;
            };
            let value = || parse_argument(text).map_err(|error| usage(format_args!("{key}=: {error}")));
            match key {
                "test" => call.test = value()?.as_bool().ok_or_else(|| usage("test= is True or False"))?,
                "pillar" => call.pillar = value()?,
                "mods" | "key" | "default" => call.words.push(text.to_owned()),
                "saltenv" | "pillarenv" if text == "base" => {}
                _ => {
                    return Err(usage(format_args!(
                        "cannot use {key}= here: the arguments are test= and pillar="
                    )));
                }
            }
        }
        Ok(call)
    }

    /// Refuses a word too many: `state.apply web test` must not be taken for a real run.
    fn check(&self, function: &str) -> Result<()> {
        let (range, shape) = match function {
            "state.apply" => (0..=1, " [SLS,...]"),
            "state.sls" | "state.show_low_sls" => (1..=1, " SLS,..."),
            "pillar.get" | "grains.get" => (1..=2, " KEY [DEFAULT]"),
            _ if FUNCTIONS.contains(&function) => (0..=0, ""),
            _ => {
                let known = closest(function, FUNCTIONS).map_or(FUNCTIONS.join(", "), Into::into);
                return Err(usage(format_args!("there is no function {function}: try {known}")));
            }
        };
        match range.contains(&self.words.len()) {
            true => Ok(()),
            false => Err(usage(format_args!(
                "expected: saltern call {function}{shape} [test=True] [pillar='{{...}}']"
            ))),
        }
    }

    /// The part of the data that the first word names, or else the second word.
    fn select(&self, data: &Value) -> Value {
        let Some(path) = self.words.first() else { return data.clone() };
        let found = path
            .split(':')
            .try_fold(data, |data, key| data.get(key).or_else(|| data.get(key.parse::<usize>().ok()?)));
        found
            .filter(|found| !found.is_null())
            .cloned()
            .unwrap_or_else(|| self.words.get(1).cloned().unwrap_or_default().into())
    }
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (call, function) = (Call::parse(&args.arguments)?, args.function.as_str());
    call.check(function)?;
    let is_local = args.local || args.file_root.is_some() || args.pillar_root.is_some();
    match function {
        "test.ping" => show(true.into(), args.out),
        "grains.items" | "grains.get" => show(call.select(&node(&args, &call).grains), args.out),
        "state.apply" | "state.highstate" if !is_local && call.words.is_empty() && call.pillar.is_null() => {
            super::kept::apply(call.test, args.out)
        }
        _ if !is_local => Err(usage(
            "a node keeps only its finished plan, which plain `state.apply` runs: add --local to compile trees \
             here, or use `saltern pillar` and `saltern render` on the master",
        )),
        _ => run_locally(&args, &call),
    }
}

fn run_locally(args: &Args, call: &Call) -> Result<ExitCode> {
    let (compiler, node) = (Compiler::new(sources(args)?), node(args, call));
    let pillar = compiler.pillar(&node).map_err(usage)?;
    if args.function.starts_with("pillar.") {
        let mut data = call.select(&pillar.data);
        Redactor::new(&pillar.secrets).value(&mut data);
        return show(data, args.out);
    }
    let plan = plan(&compiler, &node, &pillar, call)?;
    if args.function.starts_with("state.show_") {
        return show(lowstate(&plan), args.out);
    }
    let host = Host { state_dir: state_dir(), node: None, peers: Arc::default() };
    let writer = (!call.test).then(|| WriteAccess { supplier: Arc::new(NoMaster) });
    let report = executor::run(&plan, &host, writer.as_ref(), &Options::default(), &|_| {});
    match args.out {
        Out::Json => output::json(&json!({"local": report.as_salt()}))?,
        Out::Text => display::report::show("local", &report, false),
    }
    Ok(output::exit(report.succeeded()))
}

fn node(args: &Args, call: &Call) -> Node {
    let facts = facts::gather();
    let id = args.id.clone().unwrap_or_else(|| facts.hostname.to_lowercase());
    let grains = grains(&id, &facts);
    let mine = Arc::new(vec![(id.clone(), grains.clone())]);
    let inquiry =
        Some(Arc::new(Inquiry::new(|question| Some(facts::answer(question, &Cancellation::NEVER)))));
    let keeps_written = args.function.starts_with("state.show_");
    Node { id, grains, mine, overrides: call.pillar.clone(), inquiry, keeps_written, ..Node::default() }
}

/// The built-in tree is left out: its pillar comes from a master.
fn sources(args: &Args) -> Result<Sources> {
    let load = |given: &Option<PathBuf>, default: &str| match given {
        Some(folder) if !folder.is_dir() => Err(usage(format_args!("{} is not a folder", folder.display()))),
        Some(folder) => Tree::load(folder).map_err(usage),
        None if args.file_root.is_some() => Ok(Tree::default()),
        None => Tree::load(Path::new(default)).map_err(usage),
    };
    let (states, pillar) =
        (load(&args.file_root, "/etc/saltern/states")?, load(&args.pillar_root, "/etc/saltern/pillar")?);
    Ok(Sources { builtin: false, states, pillar })
}

fn plan(compiler: &Compiler, node: &Node, pillar: &Pillar, call: &Call) -> Result<Plan> {
    if let Some(list) = call.words.first() {
        let names: Vec<_> = list.split(',').map(|name| name.trim().to_owned()).collect();
        return compiler.apply(node, pillar, &names).map_err(usage);
    }
    let plan = compiler.highstate(node, pillar).map_err(usage)?;
    if plan.states.is_empty() {
        return Err(usage(format_args!(
            "no top.sls gives {} any state: add a target to it, or name an SLS",
            node.id
        )));
    }
    Ok(plan)
}

/// Where restarts that are still pending are noted, apart from the agent's own.
fn state_dir() -> PathBuf {
    let home = || Some(env::home_dir()?.join(".local/state"));
    let root = || nix::unistd::geteuid().is_root().then(|| PathBuf::from("/var/lib"));
    let base = env::var_os("XDG_STATE_HOME").map(PathBuf::from).or_else(root).or_else(home);
    base.unwrap_or_else(env::temp_dir).join("saltern/call")
}

/// The states in the order in which they run, in the shape of Salt's low data.
fn lowstate(plan: &Plan) -> Value {
    let mut chunks = Vec::new();
    for (order, state) in plan.states.iter().enumerate() {
        let mut chunk = Map::new();
        let names = [("state", &state.module), ("fun", &state.function), ("name", &state.name)];
        for (key, text) in names.into_iter().chain([("__id__", &state.id), ("__sls__", &state.origin.sls)]) {
            chunk.insert(key.into(), text.as_str().into());
        }
        chunk.insert("order".into(), order.into());
        let own = state.written.iter().filter(|(key, _)| !matches!(key.as_str(), "name" | "order"));
        chunk.extend(own.map(|(key, value)| (key.clone(), value.clone())));
        if let Content::File(body) = &state.content {
            chunk.entry("contents").or_insert_with(|| String::from_utf8_lossy(&body.0).into());
        }
        for requisite in &state.requisites {
            let (kind, target) = (json!(requisite.kind), &plan.states[requisite.target]);
            if let Value::Array(list) = chunk.entry(kind.as_str().unwrap_or_default()).or_insert(json!([])) {
                list.push(json!({&target.module: target.id}));
            }
        }
        chunks.push(Value::from(chunk));
    }
    let mut chunks = chunks.into();
    Redactor::new(&plan.secrets).value(&mut chunks);
    chunks
}

fn show(value: Value, out: Out) -> Result<ExitCode> {
    let answer = json!({"local": value});
    match out {
        Out::Json => output::json(&answer)?,
        Out::Text => output::say(saltern_states::to_yaml(&answer)),
    }
    Ok(ExitCode::SUCCESS)
}
