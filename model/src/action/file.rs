//! The arguments of `file.*` and `archive.*`. A `source` here is on the node: the compiler has
//! already made content of a `salt://` one.

use std::path::PathBuf;

use serde::Deserialize;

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
        #[serde(alias = "mode")]
        dir_mode: Option<Mode>,
        file_mode: Option<Mode>,
        makedirs: bool,
        recurse: List<Inherit>,
        clean: bool,
        exclude_pat: List<String>,
        force: bool,
        allow_symlink: bool = true,
    }

    Symlink {
        name: PathBuf,
        target: PathBuf,
        force: bool,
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
        /// Parents are always made, as in Salt.
        makedirs: bool,
        /// A plan holds no empty directories.
        include_empty: bool,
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

    /// `archive.extracted`.
    Extracted {
        name: PathBuf,
        source: Option<List<String>>,
        source_hash: Option<Text>,
        skip_verify: bool,
        /// Extract again when the archive is another, though its names are the same.
        source_hash_update: bool,
        archive_format: Option<ArchiveFormat>,
        /// Only `--strip-components`.
        options: Option<String>,
        user: Option<Text>,
        group: Option<Text>,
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
