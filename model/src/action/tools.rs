//! The arguments of `git.*` and `pip.*`.

use std::path::PathBuf;

use super::{Env, List, Text};

arguments! {
    /// `git.config_set` and `git.config_unset`.
    GitConfig {
        /// The key. For `config_unset` it is a regular expression.
        name: String,
        value: Option<Text>,
        multivar: Option<List<Text>>,
        value_regex: Option<String>,
        /// Unsets a key that has several values.
        all: bool,
        repo: Option<PathBuf>,
        global: bool,
        user: Option<Text>,
    }

    /// `git.latest` and `git.cloned`.
    Checkout {
        /// The remote's address.
        name: String,
        target: PathBuf,
        rev: Option<Text>,
        /// The local branch.
        branch: Option<Text>,
        user: Option<Text>,
        remote: String = "origin".into(),
        depth: Option<u32>,
        /// The path of an SSH key on the node.
        identity: Option<String>,
        submodules: bool,
        force_checkout: bool,
        force_fetch: bool,
        force_reset: bool,
    }

    Pip {
        name: String,
        pkgs: Option<List<String>>,
        /// A virtual environment, or a pip.
        #[serde(alias = "pip_bin")]
        bin_env: Option<PathBuf>,
        user: Option<Text>,
        upgrade: bool,
        index_url: Option<String>,
        extra_index_url: Option<String>,
        find_links: List<String>,
        no_index: bool,
        no_deps: bool,
        proxy: Option<String>,
        env_vars: Env,
        extra_args: List<String>,
    }
}
