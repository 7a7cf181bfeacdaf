//! How a change to a file's content is shown.

use std::time::Duration;

use similar::TextDiff;

use crate::resource::Setting;

const LARGEST: usize = 512 * 1024;

/// A unified diff, or the reason for giving none. Masking is not enough where a file holds a
/// secret: its old body may hold an earlier one, which the plan no longer knows.
pub fn show(old: &[u8], new: &[u8], mode: Option<u32>, show_changes: bool, setting: Setting) -> String {
    if !show_changes {
        return "withheld: show_changes is False".into();
    }
    if old.len().max(new.len()) > LARGEST {
        return "withheld: the file is large".into();
    }
    let (Ok(old), Ok(new), false) =
        (str::from_utf8(old), str::from_utf8(new), old.contains(&0) || new.contains(&0))
    else {
        return "withheld: the file is binary".into();
    };
    let is_asked_for = ["show_changes", "show_diff"]
        .iter()
        .any(|name| setting.state.args.get(*name).is_some_and(|given| given == true));
    if mode.is_some_and(|mode| mode & 0o004 == 0) && !is_asked_for {
        return "withheld: others cannot read the file, so it may hold a secret".into();
    }
    if setting.shared.redactor.finds(old) || setting.shared.redactor.finds(new) {
        return "withheld: the file may hold a secret".into();
    }
    TextDiff::configure().timeout(Duration::from_secs(1)).diff_lines(old, new).unified_diff().to_string()
}
