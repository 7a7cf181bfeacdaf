//! A plan: everything that one node is meant to be, with nothing left to render.

use std::{collections::BTreeMap, fmt};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    Component, Secret,
    action::{Action, unit_name},
};

/// A plan's number. A restore or a takeover raises the epoch; each release raises the serial.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Generation {
    pub epoch: u64,
    pub serial: u64,
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.epoch, self.serial)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Plan {
    /// Free of cycles. Each state comes after all that it waits for.
    pub states: Vec<State>,
    /// The built-in states that the operator has excluded, or that `--sls` leaves out. What they made is left alone.
    pub excluded: Vec<State>,
    /// Values to mask in every diff, comment and error.
    pub secrets: Vec<Secret>,
}

/// One call of a state function, such as `file.managed`, on one name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    pub id: String,
    pub module: String,
    pub function: String,
    pub name: String,
    /// The function's own arguments, less those that became `content` or another field here.
    pub args: Map<String, Value>,
    pub content: Content,
    pub origin: Origin,
    /// The only ordering there is. `_in` forms are already turned round, and globs expanded.
    pub requisites: Vec<Requisite>,
    pub guards: Guards,
    pub retry: Option<Retry>,
    pub failhard: bool,
    /// The arguments that were given and that the function passes over, as it does in Salt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unused: Vec<String>,
    /// The arguments as they were written, where the compiler was asked for them. They go to no node.
    #[serde(skip)]
    pub written: Map<String, Value>,
}

impl State {
    /// Stands for work that no SLS file declares, so that its result has the usual shape.
    pub fn implied(module: &str, function: &str, id: &str) -> Self {
        Self {
            id: id.into(),
            name: id.into(),
            module: module.into(),
            function: function.into(),
            ..Self::default()
        }
    }

    /// The unit that this state keeps running.
    pub fn running_unit(&self) -> Option<String> {
        (self.module == "service" && self.function == "running").then(|| unit_name(&self.name))
    }

    /// The component that this state keeps running.
    pub fn running_component(&self) -> Option<Component> {
        Component::of_unit(&self.name).filter(|_| self.module == "service" && self.function == "running")
    }

    /// Whether it runs a unit that only one node at a time may restart.
    pub fn is_gated(&self) -> bool {
        self.module == "service" && Action::parse(self).is_ok_and(|action| action.is_gated())
    }

    /// Whether it acts only once something that it watches has changed.
    pub fn waits_for_a_change(&self) -> bool {
        matches!(self.function.as_str(), "wait" | "watch" | "wait_script")
    }

    /// Whether it has no guard, and no requisite that is a condition.
    pub fn always_runs(&self) -> bool {
        use RequisiteKind::{Onchanges, OnchangesAny, Onfail, OnfailAll, Prereq};
        let is_condition = |kind| matches!(kind, Onchanges | OnchangesAny | Onfail | OnfailAll | Prereq);
        self.guards == Guards::default()
            && !self.requisites.iter().any(|requisite| is_condition(requisite.kind))
    }

    /// What to call it in text that anyone may read: its ID, unless that is private.
    pub fn label(&self) -> String {
        if self.origin.is_private { format!("the state at {}", self.origin) } else { self.id.clone() }
    }

    /// The key of this state's result, in Salt's shape.
    pub fn key(&self) -> String {
        format!("{}_|-{}_|-{}_|-{}", self.module, self.id, self.name, self.function)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub sls: String,
    pub file: String,
    pub line: u32,
    /// Declared in the built-in tree: saltern removes what it made once it is no longer wanted.
    pub builtin: bool,
    /// Its ID, name or guards may quote what a template read on the node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// What the compiler made of `salt://` sources, `template`, `contents` and `dataset`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// None was given, or `source` is a path on the node and is still in `args`.
    #[default]
    None,
    File(Body),
    /// For `file.recurse`: files by relative path.
    Tree(BTreeMap<String, Body>),
    /// Why there is none: a missing source or pillar key, an error in a template, or something of Salt's that
    /// saltern lacks. As in Salt, it fails this state alone, when it runs.
    Missing(String),
}

/// A file's bytes. They are serialised as text where they are text, so that a plan can be read.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BodyForm", into = "BodyForm")]
pub struct Body(pub Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum BodyForm {
    Text(String),
    Base64(String),
}

impl From<Body> for BodyForm {
    fn from(body: Body) -> Self {
        String::from_utf8(body.0)
            .map_or_else(|raw| Self::Base64(BASE64_STANDARD.encode(raw.as_bytes())), Self::Text)
    }
}

impl TryFrom<BodyForm> for Body {
    type Error = base64::DecodeError;

    fn try_from(form: BodyForm) -> Result<Self, Self::Error> {
        match form {
            BodyForm::Text(text) => Ok(Self(text.into_bytes())),
            BodyForm::Base64(text) => BASE64_STANDARD.decode(text).map(Self),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Requisite {
    pub kind: RequisiteKind,
    /// An index into [`Plan::states`].
    pub target: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RequisiteKind {
    /// Order alone, whatever the target's result: this is how definition order is kept.
    After,
    Require,
    RequireAny,
    Watch,
    WatchAny,
    Onchanges,
    /// Means what `Onchanges` does.
    OnchangesAny,
    /// `onfail` and `onfail_any`, which mean the same.
    Onfail,
    OnfailAll,
    /// Runs only if the target is about to change. No wait: the target has a `Require` on this state.
    Prereq,
    /// Reacts once, after every other state, if the target changed. No wait.
    Listen,
}

impl RequisiteKind {
    /// Whether the state starts only once the target is done.
    pub fn waits(self) -> bool {
        !matches!(self, Self::Prereq | Self::Listen)
    }
}

/// Shell commands and paths that decide whether a state runs, and whether it worked.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Guards {
    pub unless: Vec<String>,
    pub onlyif: Vec<String>,
    pub creates: Vec<String>,
    /// Empty for `file.managed` and `file.serialize`, whose `check_cmd` is an argument of their own.
    pub check_cmd: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Retry {
    /// All tries, the first included.
    pub attempts: u32,
    /// Seconds.
    pub interval: f64,
    /// At most this many more seconds, chosen at random.
    pub splay: f64,
    /// The result that ends the tries.
    pub until: bool,
}

impl Plan {
    pub fn has_gated_units(&self) -> bool {
        self.states.iter().any(State::is_gated)
    }

    /// Why the first state that is bound to fail will.
    pub fn certain_failure(&self) -> Option<String> {
        let may_do_without = |state: &State| {
            ["replace", "create"].iter().any(|key| state.args.get(*key).is_some_and(|it| it == false))
        };
        let mut due = self
            .states
            .iter()
            .filter(|state| state.always_runs() && !state.waits_for_a_change() && !may_do_without(state));
        due.find_map(|state| match &state.content {
            Content::Missing(reason) => Some(format!("`{}` will fail: {reason}", state.id)),
            _ => None,
        })
    }

    /// The plan as it may be shown: without its secrets, wherever they stand.
    pub fn masked(mut self) -> Self {
        let redactor = crate::Redactor::new(&std::mem::take(&mut self.secrets));
        let mask_body = |body: &mut Body| {
            let mut text = String::from_utf8_lossy(&body.0).into_owned();
            if redactor.finds(&text) {
                redactor.text(&mut text);
                body.0 = text.into_bytes();
            }
        };
        for state in self.states.iter_mut().chain(&mut self.excluded) {
            let Guards { unless, onlyif, creates, check_cmd } = &mut state.guards;
            let guards = [unless, onlyif, creates, check_cmd].into_iter().flatten();
            guards.chain([&mut state.id, &mut state.name]).for_each(|text| redactor.text(text));
            redactor.map(&mut state.args);
            redactor.map(&mut state.written);
            match &mut state.content {
                Content::File(body) => mask_body(body),
                Content::Tree(files) => files.values_mut().for_each(mask_body),
                Content::Missing(reason) => redactor.text(reason),
                Content::None => {}
            }
        }
        self
    }
}
