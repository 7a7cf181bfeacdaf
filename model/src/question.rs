//! What a template may ask a node while it is rendered. The answers are facts: the node's own word.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    /// The kind of what is at a path, such as `file` or `dir`. Null if nothing is.
    Kind {
        path: String,
        follow_symlinks: bool,
    },
    /// What is at a path, with the keys of Salt's `file.stats`. Null if nothing is.
    Stat {
        path: String,
        follow_symlinks: bool,
    },
    /// A file's text.
    Read(String),
    /// Where a link leads, in one step or to the end.
    Link {
        path: String,
        resolve: bool,
    },
    /// The names in a directory.
    List(String),
    /// By name or number, with the keys of `user.info`. Null if there is none.
    User(String),
    /// Likewise, with those of `group.info`.
    Group(String),
    Users,
    Groups,
    /// The version of each installed package whose name a glob matches.
    Packages(String),
    /// The version that would be installed, if it is not there already.
    Candidate(String),
    /// -1, 0 or 1, by the package manager's rules.
    CompareVersions(String, String),
    /// A program's path. Null if there is none.
    Which(String),
    /// Whether a unit is `available`, `enabled`, `masked` and `running`.
    Service(String),
    Sysctl(String),
    /// A variable of the agent's environment. Null if it is not set.
    Variable(String),
    /// The addresses of a name.
    Resolve(String),
    /// The network interfaces, in the shape of `network.interfaces`.
    Interfaces,
    /// What is mounted, by mount point.
    Mounts,
    /// The time in a format of strftime(3): now, or at these seconds since 1970.
    Time {
        format: String,
        at: Option<i64>,
    },
    /// Its `retcode`, `stdout` and `stderr`.
    Command(Box<Command>),
}

impl Question {
    /// Whether the answer is free text, which may be any secret.
    pub fn is_for_text(&self) -> bool {
        matches!(self, Self::Read(_) | Self::Variable(_) | Self::Command(_))
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Command {
    pub text: String,
    /// Without a shell the text is only split into words.
    pub uses_shell: bool,
    pub joins_stderr: bool,
    pub shell: Option<String>,
    pub cwd: Option<String>,
    pub runas: Option<String>,
    pub stdin: Option<String>,
    pub env: Vec<(String, String)>,
    pub timeout_seconds: Option<u64>,
}

impl Command {
    pub const DEFAULT_TIMEOUT_SECONDS: u64 = 60;
    pub const MAX_TIMEOUT_SECONDS: u64 = 600;

    pub fn timeout_seconds(&self) -> u64 {
        self.timeout_seconds.unwrap_or(Self::DEFAULT_TIMEOUT_SECONDS).min(Self::MAX_TIMEOUT_SECONDS)
    }
}

/// The error says why the node could not tell.
pub type Answer = Result<Value, String>;

/// What one node has answered.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "Vec<(Question, Answer)>", into = "Vec<(Question, Answer)>")]
pub struct Answers(pub BTreeMap<Question, Answer>);

impl Answers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<Vec<(Question, Answer)>> for Answers {
    fn from(pairs: Vec<(Question, Answer)>) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl From<Answers> for Vec<(Question, Answer)> {
    fn from(answers: Answers) -> Self {
        answers.0.into_iter().collect()
    }
}
