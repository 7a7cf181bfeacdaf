//! What becomes of an argument that a function's type does not have.
//!
//! One that Salt acts on is refused by name, and so is a slip of the keyboard. Most of Salt's functions pass
//! over any other, and published formulas rely on that.

use crate::{State, closest};

/// The compiler takes these from any state.
const GENERAL: &str = "name names order failhard retry unless onlyif creates check_cmd require require_in \
    require_any watch watch_in watch_any onchanges onchanges_in onchanges_any onfail onfail_in onfail_any \
    onfail_all prereq prereq_in listen listen_in follow follow_in use_in";

/// Salt acts on these in any state.
const LACKING_ANYWHERE: &str =
    "test runas runas_password umask fire_event no_log onfail_stop cmd_opts_exclude";

/// To pass over a slip of one of these would lose data, or show it.
const PROTECTIVE: &str = "replace create backup exclude_pat include_pat follow_symlinks show_changes";

const SIGNATURES: &str =
    "signature source_hash_sig signed_by_any signed_by_all keyring gnupghome sig_backend";

/// The compiler turns these into the state's content.
fn compiled(function: &str) -> &'static str {
    match function {
        "file.managed" => {
            "contents contents_pillar contents_grains contents_newline template context defaults"
        }
        "test.check_pillar" => "present boolean integer string listing dictionary verbose",
        "file.serialize" => "dataset dataset_pillar formatter",
        "helm.release_present" => "values_pillar template context defaults",
        "kubernetes.applied" => "source template context defaults contents dataset",
        "file.recurse" | "file.append" | "file.prepend" | "file.blockreplace" | "cmd.script" => {
            "source template context defaults"
        }
        _ => "",
    }
}

/// For a function that passes over unknown arguments in Salt: those that it acts on there, and not here.
fn lacking(function: &str) -> Option<[&'static str; 2]> {
    let own = match function {
        "file.managed" => {
            let own = "attrs selinux verify_ssl use_etag encoding_errors ignore_ordering ignore_whitespace \
                ignore_comment_characters new_file_diff";
            return Some([own, SIGNATURES]);
        }
        "archive.extracted" => {
            let own = "password list_options clean_parent use_cmd_unzip extract_perms use_etag \
                skip_files_list_verify";
            return Some([own, SIGNATURES]);
        }
        "file.serialize" => "encoding_errors deserializer_opts",
        "file.directory" | "file.absent" | "file.exists" | "file.missing" | "file.copy" | "file.rename" => "",
        "file.symlink" => "disallow_copy_and_unlink inherit_user_and_group follow_symlinks",
        "file.recurse" => "merge",
        "cmd.run" | "cmd.wait" | "cmd.watch" | "cmd.script" | "cmd.wait_script" => {
            "root password success_stdout success_stderr clean_env template rstrip reset_system_locale \
             redirect_stderr output_encoding stdin_raw_newlines"
        }
        "service.running" => "force no_block",
        "service.dead" => "init_delay no_block",
        "service.enabled" | "service.disabled" => "unmask unmask_runtime root",
        "pkg.installed" | "pkg.latest" | "pkg.held" | "pkg.removed" | "pkg.purged" | "pkg.unheld" => {
            "pkg_verify reinstall debconf downloadonly download_only only_upgrade disableexcludes setopt \
             resolve_capabilities replace all repo"
        }
        "pkg.uptodate" => "pkgs fromrepo exclude security download_only downloadonly force_conf_new",
        "pkgrepo.managed" | "pkgrepo.absent" => "ppa ppa_auth keyid_ppa copr consolidate line",
        "ssh_auth.present" | "cron.absent" | "debconf.set" | "git.config_set" | "git.config_unset" => {
            "password"
        }
        "git.latest" => {
            "password update_head force_clone bare mirror fetch_tags sync_tags https_user https_pass \
             refspec_branch refspec_tag"
        }
        "mount.mounted" | "mount.unmounted" => {
            "user match_on device_name_regex extra_mount_invisible_options extra_mount_invisible_keys \
             extra_mount_ignore_fs_keys extra_mount_translate_options hidden_opts bind_mount_copy_active_opts"
        }
        "test.succeed_without_changes"
        | "test.succeed_with_changes"
        | "test.fail_without_changes"
        | "test.fail_with_changes"
        | "test.show_notification" => "",
        _ => return None,
    };
    Some([own, ""])
}

pub enum Verdict {
    Unused,
    /// Only a template can have a use for it.
    Variable,
    /// With the end of a sentence that begins with the function's name.
    Refused(String),
    /// Likewise, for one that is no slip.
    Lacking(String),
}

/// `known` are the arguments that the function's type has.
pub fn judge(function: &str, name: &str, known: &[&str], state: &State, has_template: bool) -> Verdict {
    let own = || known.iter().copied().chain(compiled(function).split_whitespace()).filter(|it| *it != name);
    let general = || GENERAL.split_whitespace().filter(|it| *it != name);
    let refused = || match closest(name, own().chain(general())) {
        Some(meant) => Verdict::Refused(format!("has no argument `{name}`: did you mean `{meant}`?")),
        None => Verdict::Lacking(format!(
            "has no argument `{name}`: it takes {}",
            own().collect::<Vec<_>>().join(", ")
        )),
    };
    let lacking = lacking(function);
    let mut in_salt = lacking.into_iter().flatten().chain([LACKING_ANYWHERE]).flat_map(str::split_whitespace);
    if in_salt.any(|argument| argument == name) {
        return Verdict::Lacking(format!(
            "does not support Salt's argument `{name}`: remove it, or do that part with cmd.run"
        ));
    }
    let is_slip_for =
        |meant: &str| strsim::damerau_levenshtein(name, meant) <= 1 && !state.args.contains_key(meant);
    let is_slip = own().any(is_slip_for);
    // Published formulas have `dirmode` and `make_dirs`, on which Salt has never acted.
    // The lists of packages are refreshed when that is needed, whatever becomes of `refresh`.
    let is_tolerated = has_template
        || is_slip_for("refresh")
        || own().any(|meant| meant.replace('_', "") == name.replace('_', ""));
    let is_harmful = own().any(|meant| is_slip_for(meant) && PROTECTIVE.split(' ').any(|it| it == meant));
    if lacking.is_none()
        || is_harmful
        || state.origin.builtin
        || general().any(is_slip_for)
        || (is_slip && !is_tolerated)
    {
        refused()
    } else if has_template && !is_slip {
        Verdict::Variable
    } else {
        Verdict::Unused
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slip_is_never_passed_over_where_that_would_lose_data() {
        let mut state = State::implied("file", "recurse", "/a");
        state.origin.builtin = false;
        let known = ["replace", "exclude_pat", "dir_mode"];
        let is_refused = |name| {
            matches!(
                judge("file.recurse", name, &known, &state, true),
                Verdict::Refused(_) | Verdict::Lacking(_)
            )
        };
        assert_eq!(["replce", "excludepat", "test", "dirmode"].map(is_refused), [true, true, true, false]);
    }
}
