//! The arguments of `file.*` and `archive.*`. A `source` here is on the node: the compiler has
//! already made content of a `salt://` one.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Backup, Env, List, Mode, Text};

/// What `file.directory` enforces below itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Inherit {
    User,
    Group,
    Mode,
    IgnoreFiles,
    IgnoreDirs,
    Silent,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LineMode {
    #[default]
    Ensure,
    Replace,
    Delete,
    Insert,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Location {
    Start,
    End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArchiveFormat {
    Tar,
    Zip,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
pub enum Encoding {
    #[serde(rename = "utf-8", alias = "utf8", alias = "UTF-8", alias = "UTF8")]
    Utf8,
}

arguments! {
    /// `file.absent`, `file.exists` and `file.missing`.
    Named {
        name: PathBuf,
    }

    /// `file.managed` and `file.serialize`.
    Managed {
        name: PathBuf,
        /// The first that exists is used.
        source: Option<List<String>>,
        source_hash: Option<Text>,
        /// The file's name in a list of digests, where that is not the source's.
        source_hash_name: Option<String>,
        skip_verify: bool,
        user: Option<Text>,
        group: Option<Text>,
        mode: Option<Mode>,
        makedirs: bool,
        dir_mode: Option<Mode>,
        replace: bool = true,
        create: bool = true,
        /// By default true, and false for a built-in state.
        follow_symlinks: Option<bool>,
        #[serde(alias = "show_diff")]
        show_changes: bool = true,
        /// Given the path of a draft, as its last word.
        check_cmd: List<Text>,
        tmp_ext: String,
        tmp_dir: Option<PathBuf>,
        /// For `file.serialize`: the content is merged into what the file holds.
        merge_if_exists: bool,
        serializer: Option<String>,
        serializer_opts: List<Map<String, Value>>,
        /// Salt's `minion`: each replaced body is kept in the agent's state directory.
        backup: Backup = Backup(None),
        encoding: Option<Encoding>,
        /// Nothing is cached, so there is nothing to keep.
        keep_source: bool,
        #[serde(skip)]
        has_content: bool,
    }

    Directory {
        name: PathBuf,
        user: Option<Text>,
        group: Option<Text>,
        /// Stands for `dir_mode` where that is not given, as `dir_mode` does for `file_mode`.
        mode: Option<Mode>,
        dir_mode: Option<Mode>,
        file_mode: Option<Mode>,
        makedirs: bool,
        recurse: List<Inherit>,
        clean: bool,
        exclude_pat: List<String>,
        force: bool,
        allow_symlink: bool = true,
        /// Where a file or a link that is in the way goes.
        backupname: Option<PathBuf>,
        /// Of `recurse`. With 1 it reaches only what the directory itself holds.
        max_depth: Option<usize>,
        /// `recurse` sets the owner and mode of what a link leads to.
        follow_symlinks: bool,
        children_only: bool,
    }

    Symlink {
        name: PathBuf,
        target: PathBuf,
        force: bool,
        /// It replaces a file without `force`. Every link is made in one step.
        atomic: bool,
        backupname: Option<PathBuf>,
        makedirs: bool,
        user: Option<Text>,
        group: Option<Text>,
        /// Of the directories that `makedirs` makes.
        mode: Option<Mode>,
    }

    Recurse {
        name: PathBuf,
        user: Option<Text>,
        group: Option<Text>,
        file_mode: Option<Mode>,
        dir_mode: Option<Mode>,
        clean: bool,
        replace: bool = true,
        include_pat: List<String>,
        exclude_pat: List<String>,
        maxdepth: Option<usize>,
        backup: Backup = Backup(None),
        /// A link takes the place of a file or a directory.
        force_symlinks: bool,
        /// What the compiler found in the tree for `file_mode: keep`, `keep_symlinks` and `include_empty`.
        tree_modes: BTreeMap<String, Mode>,
        tree_links: BTreeMap<String, PathBuf>,
        tree_directories: Vec<String>,
        show_changes: bool = true,
        #[serde(skip)]
        files: Vec<String>,
    }

    /// `file.copy`.
    Copied {
        name: PathBuf,
        source: PathBuf,
        force: bool,
        makedirs: bool,
        preserve: bool,
        subdir: bool,
        user: Option<Text>,
        group: Option<Text>,
        mode: Option<Mode>,
        dir_mode: Option<Mode>,
    }

    Rename {
        name: PathBuf,
        source: PathBuf,
        force: bool,
        makedirs: bool,
    }

    Touch {
        name: PathBuf,
        /// Seconds since 1970.
        atime: Option<u32>,
        mtime: Option<u32>,
        makedirs: bool,
    }

    Append {
        name: PathBuf,
        text: List<Text>,
        source: Option<List<String>>,
        makedirs: bool,
        ignore_whitespace: bool = true,
        show_changes: bool = true,
    }

    Prepend {
        name: PathBuf,
        text: List<Text>,
        source: Option<List<String>>,
        makedirs: bool,
        /// The text must be at the top, not just anywhere.
        header: bool,
        show_changes: bool = true,
    }

    Replace {
        name: PathBuf,
        pattern: Text,
        repl: Text,
        /// Zero is all.
        count: usize,
        /// Python's names for them, or their sum.
        flags: List<Text> = List(vec!["MULTILINE".into()]),
        bufsize: Option<Text>,
        append_if_not_found: bool,
        prepend_if_not_found: bool,
        not_found_content: Option<Text>,
        backup: Backup,
        show_changes: bool = true,
        ignore_if_missing: bool,
        backslash_literal: bool,
    }

    Blockreplace {
        name: PathBuf,
        marker_start: String = "#-- start managed zone --".into(),
        marker_end: String = "#-- end managed zone --".into(),
        content: Text,
        source: Option<List<String>>,
        append_if_not_found: bool,
        prepend_if_not_found: bool,
        insert_before_match: Option<String>,
        insert_after_match: Option<String>,
        append_newline: Option<bool>,
        backup: Backup,
        show_changes: bool = true,
    }

    /// `file.comment` and `file.uncomment`.
    Comment {
        name: PathBuf,
        regex: Text,
        char: String = "#".into(),
        backup: Backup,
        ignore_missing: bool,
    }

    Line {
        name: PathBuf,
        content: Option<Text>,
        r#match: Option<Text>,
        mode: LineMode,
        location: Option<Location>,
        before: Option<Text>,
        after: Option<Text>,
        indent: bool = true,
        create: bool,
        quiet: bool,
        backup: Backup = Backup(None),
        show_changes: bool = true,
        user: Option<Text>,
        group: Option<Text>,
        file_mode: Option<Mode>,
    }

    Keyvalue {
        name: PathBuf,
        key: Option<Text>,
        value: Option<Text>,
        key_values: Env,
        separator: String = "=".into(),
        append_if_not_found: bool,
        prepend_if_not_found: bool,
        ignore_if_missing: bool,
        create_if_missing: bool,
        /// How many lines may hold the key; -1 is any number.
        count: i32 = 1,
        /// The characters that make a line a comment.
        uncomment: Option<String>,
        key_ignore_case: bool,
        value_ignore_case: bool,
        show_changes: bool = true,
    }

    /// `ini.*`.
    Ini {
        name: PathBuf,
        /// Options by section, or for `sections_present` and `sections_absent` a list of sections.
        sections: Value,
        separator: String = "=".into(),
        /// What `sections` does not name is removed.
        strict: bool,
        no_spaces: bool,
        encoding: Option<Encoding>,
    }

    /// `archive.extracted`.
    Extracted {
        name: PathBuf,
        source: Option<List<String>>,
        source_hash: Option<Text>,
        source_hash_name: Option<String>,
        skip_verify: bool,
        /// Extract again when the archive is another, though its names are the same.
        source_hash_update: bool,
        archive_format: Option<ArchiveFormat>,
        /// Only `--strip-components`, and the letters that choose a compression or say to extract.
        options: Option<String>,
        user: Option<Text>,
        group: Option<Text>,
        /// All below this path gets the owner, in place of the archive's members.
        enforce_ownership_on: Option<PathBuf>,
        if_missing: Option<PathBuf>,
        enforce_toplevel: bool = true,
        overwrite: bool,
        clean: bool,
        force: bool,
        /// Nothing is cached, so there is nothing to keep.
        keep_source: bool,
        trim_output: Option<Text>,
    }
}
