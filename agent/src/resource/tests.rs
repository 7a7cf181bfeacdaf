//! The contract that every resource keeps. Those that need root keep it in `tests/journeys/resources.sh`.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    os::unix::fs::{MetadataExt, symlink},
    path::Path,
};

use nix::unistd::geteuid;
use saltern_model::{
    Digest, Outcome, State,
    plan::{Body, Content},
};
use serde_json::{Value, json};

use super::fixture::{Build, Machine, plan, state};

const KEY: &str = "AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// A preview writes nothing, an apply converges, and a second apply is empty.
pub fn keeps_the_contract(machine: &Machine, state: State) {
    let (plan, before) = (plan([state]), machine.snapshot());
    let preview = machine.preview(&plan);
    assert_eq!(preview.results[0].outcome, Outcome::Pending, "{preview:#?}");
    assert!(machine.snapshot() == before, "the preview wrote: {preview:#?}");

    let first = machine.apply(&plan);
    assert!(first.succeeded() && first.changed().count() == 1, "{first:#?}");
    let after = machine.snapshot();
    assert!(after != before, "the apply wrote nothing: {first:#?}");

    for again in [machine.preview(&plan), machine.apply(&plan)] {
        assert!(again.succeeded() && again.changed().count() == 0, "{again:#?}");
    }
    assert!(machine.snapshot() == after, "the second apply wrote: {first:#?}");
}

pub fn fails(machine: &Machine, state: State, reason: &str) {
    let report = machine.apply(&plan([state]));
    assert!(report.failures().any(|result| result.comment.contains(reason)), "{report:#?}");
}

/// Members are files, or links where the text begins with `->`. Names go in unchecked.
fn tar(members: &[(&str, &str)]) -> Vec<u8> {
    let mut builder =
        tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (name, mut text) in members.iter().copied() {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if let Some(target) = text.strip_prefix("->") {
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).unwrap();
            text = "";
        }
        header.set_mode(0o755);
        header.set_size(text.len() as u64);
        header.set_cksum();
        builder.append(&header, text.as_bytes()).unwrap();
    }
    builder.into_inner().unwrap().finish().unwrap()
}

#[test]
fn files_keep_the_contract() {
    let machine = Machine::new();
    let file = |function, name, args: Value| state(function, &machine.path(name), args);
    machine.write("tree/stray", "");
    let tree =
        Content::Tree([("a/b".into(), Body("b".into())), ("skipped.tmp".into(), Body::default())].into());
    for state in [
        file("file.managed", "etc/conf", json!({"makedirs": true, "mode": 640})).holding("a=1\n"),
        file("file.managed", "etc/conf", json!({"mode": 600})),
        file("file.append", "etc/conf", json!({"text": "b=1"})),
        file("file.prepend", "etc/conf", json!({"text": "top"})),
        file("file.replace", "etc/conf", json!({"pattern": "^a=1", "repl": "a=2"})),
        file("file.keyvalue", "etc/conf", json!({"key": "b", "value": 2})),
        file("file.comment", "etc/conf", json!({"regex": "^[ab]="})),
        file("file.uncomment", "etc/conf", json!({"regex": "^a="})),
        file("file.line", "etc/conf", json!({"mode": "delete", "match": "top"})),
        file(
            "file.blockreplace",
            "etc/conf",
            json!({"marker_start": "<", "marker_end": ">", "content": "c", "append_if_not_found": true}),
        ),
        file("file.copy", "copy", json!({"source": machine.path("etc")})),
        file("file.rename", "moved/etc", json!({"source": machine.path("copy"), "makedirs": true})),
        file("file.directory", "moved", json!({"recurse": "mode", "mode": 750, "file_mode": 440})),
        file("file.symlink", "link", json!({"target": "etc"})),
        file("file.symlink", "link", json!({"target": "moved"})),
        file("file.touch", "touched", json!({"mtime": 1000})),
        file("file.copy", "touched", json!({"source": machine.path("etc/conf"), "force": true})),
        file("file.absent", "link/", json!({})),
        State {
            content: tree,
            ..file("file.recurse", "tree", json!({"clean": true, "exclude_pat": "*.tmp"}))
        },
    ] {
        keeps_the_contract(&machine, state);
    }
    assert_eq!(machine.read("moved/etc/conf").unwrap(), "a=2\n#b=2\n<\nc\n>\n");
    assert_eq!(fs::metadata(machine.path("moved/etc/conf")).unwrap().mode() & 0o777, 0o440);
    assert_eq!(
        ["tree/a/b", "tree/stray", "tree/skipped.tmp"].map(|name| machine.read(name)),
        [Some("b".into()), None, None]
    );
}

#[test]
fn the_tables_of_the_system_keep_the_contract() {
    let machine = Machine::new();
    machine.write("hosts", "192.0.2.9 db old # by hand\n");
    let [hosts, keys, fstab, sysctl] =
        ["hosts", "keys", "fstab", "sysctl.conf"].map(|name| machine.path(name));
    let user = geteuid().as_raw();
    for state in [
        state(
            "host.present",
            "db",
            json!({"ip": ["192.0.2.1", "2001:db8::1"], "clean": true, "config": hosts}),
        ),
        state("host.absent", "db", json!({"ip": "192.0.2.1", "config": hosts})),
        state("ssh_auth.present", &format!("ssh-ed25519 {KEY} me"), json!({"user": user, "config": keys})),
        state("ssh_auth.absent", KEY, json!({"user": user, "config": keys})),
        state(
            "ssh_auth.present",
            KEY,
            json!({"user": user, "config": keys, "enc": "ssh-ed25519", "options": ["no-pty"]}),
        ),
        state(
            "mount.mounted",
            "/no/such one",
            json!({"device": "none", "fstype": "tmpfs", "mount": false, "config": fstab}),
        ),
        state(
            "mount.mounted",
            "/no/other",
            json!({"device": "none", "fstype": "tmpfs", "mount": false, "config": fstab}),
        ),
        state("mount.unmounted", "/no/other/", json!({"persist": true, "config": fstab})),
        // It cannot be written, and is right already.
        state("sysctl.present", "kernel.ostype", json!({"value": "Linux", "config": sysctl})),
        state("service.running", "web", json!({"enable": true})),
        state("service.disabled", "web", json!({})),
        state("service.enabled", "web", json!({})),
        state("service.dead", "web", json!({})),
    ] {
        keeps_the_contract(&machine, state);
    }
    assert_eq!(machine.read("hosts").unwrap(), "192.0.2.9\told # by hand\n2001:db8::1\tdb\n");
    assert_eq!(machine.read("keys").unwrap(), format!("no-pty ssh-ed25519 {KEY}\n"));
    assert_eq!(machine.read("fstab").unwrap(), "none\t/no/such\\040one\ttmpfs\tdefaults\t0\t0\n");
    assert_eq!(machine.read("sysctl.conf").unwrap(), "kernel.ostype = Linux\n");
    fails(
        &machine,
        state("host.present", "a\n192.0.2.2 b", json!({"ip": "::1", "config": hosts})),
        "one word",
    );
    fails(&machine, state("service.running", "*", json!({})), "not the name of a unit");
}

#[test]
fn packages_keep_the_contract_against_a_stand_in_for_dnf() {
    let machine = Machine::new();
    machine.program("rpm", r#"[ -e "$3.rpm" ] && echo "install ok installed $(cat "$3.rpm")""#);
    machine.program(
        "dnf",
        r#"for last; do :; done
        case $3 in
        install) echo 1.0-1 > "${last%-1.0}.rpm" ;;
        upgrade) echo 2.0-1 > "$last.rpm" ;;
        remove) rm "$last.rpm" ;;
        check-update) grep -q ^2 "$last.rpm" || exit 100 ;;
        esac"#,
    );
    keeps_the_contract(&machine, state("pkg.installed", "tools", json!({"pkgs": [{"jq": "1.0"}]})));
    keeps_the_contract(&machine, state("pkg.latest", "jq", json!({})));
    keeps_the_contract(&machine, state("pkg.purged", "jq", json!({})));
    fails(&machine, state("pkg.installed", "--nogpgcheck", json!({})), "must be a package's name");
}

#[test]
fn archives_keep_the_contract_and_stay_in_their_directory() {
    let machine = Machine::new();
    let extract = |name, bytes, mut args: Value| {
        machine.write("archive", bytes);
        args["source"] = machine.path("archive").into();
        state("archive.extracted", &machine.path(name), args)
    };
    let kit = || tar(&[("kit/bin/run", "run"), ("kit/link", "->bin/run")]);
    keeps_the_contract(&machine, extract("whole", kit(), json!({})));
    let stripping = json!({"options": "--strip-components=1", "enforce_toplevel": false});
    keeps_the_contract(&machine, extract("stripped", kit(), stripping));
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    zip.start_file("kit/run", zip::write::SimpleFileOptions::default()).unwrap();
    zip.write_all(b"run").unwrap();
    keeps_the_contract(&machine, extract("zipped", zip.finish().unwrap().into_inner(), json!({})));
    for name in ["whole/kit/link", "stripped/bin/run", "zipped/kit/run"] {
        assert_eq!(machine.read(name).unwrap(), "run");
    }

    fails(&machine, extract("bad", tar(&[("../out", "x")]), json!({})), "would leave");
    fails(
        &machine,
        extract("bad", tar(&[("a/up", "->../.."), ("a/up/out", "x")]), json!({})),
        "through the link",
    );
    fails(&machine, extract("bad", kit(), json!({"source_hash": Digest::of("other")})), "does not match");
    assert_eq!(machine.read("out"), None);
}

#[test]
fn a_file_at_a_url_is_fetched_only_while_its_hash_differs() {
    let (machine, server) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/file", server.local_addr().unwrap());
    std::thread::spawn(move || {
        // The preview, and the apply's two looks.
        for mut client in server.incoming().flatten().take(3) {
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            client.write_all(b"HTTP/1.0 200 OK\r\n\r\nbody").unwrap();
        }
    });
    let fetch = |args| state("file.managed", &machine.path("file"), args);
    fails(&machine, fetch(json!({"source": url})), "needs source_hash");
    fails(&machine, state("cmd.script", &url, json!({})), "fetch it with file.managed");
    keeps_the_contract(
        &machine,
        fetch(json!({"source": url, "source_hash": format!("sha256={}", Digest::of("body"))})),
    );
}

#[test]
fn a_package_or_a_key_over_http_needs_its_checksum() {
    let (machine, server) = (Machine::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let url = format!("http://{}/file", server.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in server.incoming().flatten() {
            assert!(client.read(&mut [0; 4096]).unwrap() > 0);
            client.write_all(b"HTTP/1.0 200 OK\r\n\r\n2.0").unwrap();
        }
    });
    machine.program("dnf", "");
    let repository =
        json!({"file": machine.path("own.repo"), "baseurl": "https://rpm.example", "gpgkey": url});
    fails(&machine, state("pkgrepo.managed", "own", repository), "use https");

    machine.program("dpkg-query", r#"[ -e version ] && echo "install ok installed $(cat version)""#);
    machine.program("apt-get", r#"for last; do :; done; [ "$3" != install ] || cp "$last" version"#);
    let package = |url: String| state("pkg.installed", "tools", json!({"sources": [{"tool": url}]}));
    let key = |url: String| {
        let args =
            json!({"file": machine.path("own.list"), "signedby": machine.path("own.gpg"), "key_url": url});
        state("pkgrepo.managed", "deb https://apt.example stable main", args)
    };
    for fetching in [&package as &dyn Fn(String) -> State, &key] {
        fails(&machine, fetching(url.clone()), "#sha256=");
        fails(&machine, fetching(format!("{url}#sha256=12")), "#sha256=");
        fails(&machine, fetching(format!("{url}#sha256={}", Digest::of("1.0"))), "does not match");
        keeps_the_contract(&machine, fetching(format!("{url}#sha256={}", Digest::of("2.0"))));
    }
    assert_eq!(machine.read("own.gpg").unwrap(), "2.0");
}

#[test]
fn a_link_in_a_built_in_files_place_is_replaced_and_never_written_through() {
    let machine = Machine::new();
    machine.write("target", "kept");
    symlink("target", machine.path("unit")).unwrap();
    keeps_the_contract(
        &machine,
        state("file.managed", &machine.path("unit"), json!({})).holding("new").builtin(),
    );
    assert!(!Path::new(&machine.path("unit")).is_symlink());
    assert_eq!(machine.read("target").unwrap(), "kept");

    nix::unistd::mkfifo(machine.path("pipe").as_str(), nix::sys::stat::Mode::S_IRWXU).unwrap();
    symlink("pipe", machine.path("special")).unwrap();
    fails(
        &machine,
        state("file.managed", &machine.path("special"), json!({})).holding("new"),
        "follow_symlinks",
    );
}

#[test]
fn an_owner_that_is_not_there_yet_is_pending_in_a_preview() {
    let machine = Machine::new();
    let file = state("file.managed", &machine.path("file"), json!({"user": "saltern-no-such-user"}));
    assert_eq!(machine.preview(&plan([file.clone()])).results[0].outcome, Outcome::Pending);
    fails(&machine, file, "there is no user");
}

#[test]
fn a_preview_promises_nothing_in_a_directory_that_nothing_makes() {
    let machine = Machine::new();
    for (function, args) in [
        ("file.managed", json!({})),
        ("file.directory", json!({})),
        ("file.touch", json!({})),
        ("file.symlink", json!({"target": "/"})),
        ("file.copy", json!({"source": machine.path("bin/draft")})),
    ] {
        let lone = state(function, &machine.path("not/yet"), args);
        assert_eq!(machine.preview(&plan([lone.clone()])).results[0].outcome, Outcome::Failed, "{function}");
        let preview =
            machine.preview(&plan([state("file.directory", &machine.path("not"), json!({})), lone.clone()]));
        assert!(preview.results.iter().all(|result| !result.changes.is_empty()), "{preview:#?}");
        fails(&machine, lone, "add makedirs");
    }
}

#[test]
fn a_file_in_the_place_of_a_parent_directory_is_named() {
    let machine = Machine::new();
    machine.apply(&plan([state("file.touch", &machine.path("file"), json!({}))]));
    let child = state("file.managed", &machine.path("file/a/child"), json!({"makedirs": true})).holding("");
    fails(&machine, child, "file is not a directory: move it away");
}

#[test]
fn a_copy_never_replaces_its_own_source() {
    let machine = Machine::new();
    machine.write("dir/file", "kept");
    let args = json!({"source": machine.path("dir/file"), "force": true});
    fails(&machine, state("file.copy", &machine.path("dir"), args), "overlap");
    assert_eq!(machine.read("dir/file").unwrap(), "kept");
}

#[test]
fn commands_take_their_arguments() {
    let machine = Machine::new();
    let run = |state| machine.apply(&plan([state])).results.remove(0);
    let cmd = |text, args| run(state("cmd.run", text, args));

    let args = json!({"stdin": "in", "env": {"A": 1}, "umask": 27, "cwd": "/", "success_retcodes": [3], "shell": "/bin/sh"});
    let result = cmd("echo $(cat) $A $(umask) $PWD; exit 3", args);
    assert_eq!((result.outcome, &result.changes["stdout"]), (Outcome::Done, &json!("in 1 0027 /")));
    assert!(cmd("echo; echo changed=no", json!({"stateful": true})).changes.is_empty());
    assert_eq!(
        cmd("echo \"changed=yes comment='a b'\"", json!({"stateful": true})).changes["comment"],
        "a b"
    );
    assert!(cmd("sleep 600 & wait", json!({"timeout": 0.1})).comment.contains("timeout"));

    let flood = cmd("yes line | head -c 5000000; echo last", json!({}));
    let kept = flood.changes["stdout"].as_str().unwrap();
    assert!(kept.len() < 300_000 && kept.ends_with("line\nlast"));

    let script =
        state("cmd.script", "script", json!({"args": "'a; b' c"})).holding("#!/bin/sh\necho \"$1|$2\"\n");
    assert_eq!(run(script).changes["stdout"], "a; b|c");

    let content = saltern_model::plan::Content::Missing("no script".into());
    let preview = machine.preview(&plan([State { content, ..state("cmd.script", "script", json!({})) }]));
    assert_eq!(preview.failures().next().unwrap().comment, "no script");
}

#[test]
fn repositories_keep_the_contract() {
    let machine = Machine::new();
    machine.program("dnf", "");
    machine.write("own.repo", "[own]\nbaseurl=old\n[other]\nbaseurl=kept\n");
    let args = json!({"file": machine.path("own.repo"), "baseurl": "https://rpm.example", "gpgcheck": 1});
    keeps_the_contract(&machine, state("pkgrepo.managed", "own", args.clone()));
    let other = "[other]\nbaseurl=kept\n";
    let own = "[own]\nname=own\nenabled=1\nbaseurl=https://rpm.example\ngpgcheck=1\n";
    assert_eq!(machine.read("own.repo").unwrap(), format!("{own}{other}"));
    keeps_the_contract(&machine, state("pkgrepo.absent", "own", args));
    assert_eq!(machine.read("own.repo").unwrap(), other);

    machine.program("apt-get", "");
    machine.write("own.list", "# deb https://apt.example/ stable old\ndeb https://other.example ./\n");
    machine.write("key", "-----BEGIN PGP PUBLIC KEY BLOCK-----\nComment: c\n\na2V5\n=AAAA\n-----END PGP\n");
    let (line, keyring) = ("deb [arch=amd64] https://apt.example stable main", machine.path("keys/own.gpg"));
    let args = json!({"file": machine.path("own.list"), "signedby": keyring, "key_url": machine.path("key")});
    keeps_the_contract(&machine, state("pkgrepo.managed", line, args.clone()));
    let other = "deb https://other.example ./\n";
    let own = format!("deb [arch=amd64 signed-by={keyring}] https://apt.example stable main\n");
    assert_eq!(
        [machine.read("own.list").unwrap(), machine.read("keys/own.gpg").unwrap()],
        [own + other, "key".into()]
    );
    keeps_the_contract(&machine, state("pkgrepo.absent", line, args.clone()));
    assert_eq!(machine.read("own.list").unwrap(), other);
    fails(&machine, state("pkgrepo.managed", "ppa:some/one", args), "name is a line");
}

#[test]
fn package_files_holds_and_upgrades_keep_the_contract_against_a_stand_in_for_apt() {
    let machine = Machine::new();
    machine.program(
        "dpkg-query",
        r#"[ -e version ] && echo "$(cat hold || echo install) ok installed $(cat version)""#,
    );
    machine.program("dpkg", r#"[ "${2%%.*}" -gt "${4%%.*}" ]"#);
    machine.program("apt-mark", "echo hold > hold");
    machine.program(
        "apt-get",
        r#"for last; do :; done
        case $3 in
        install) cp "$last" version ;;
        --simulate) grep -q ^3 version || echo 'Inst tool [2.0] (3.0 Example [all])' ;;
        upgrade) echo 3.0 > version ;;
        esac"#,
    );
    machine.write("download", "2.0");
    let sources = json!({"sources": [{"tool": machine.path("download")}]});
    keeps_the_contract(&machine, state("pkg.installed", "tools", sources));
    for (version, changes) in [("1.0", 0), ("4.0", 1)] {
        let at_least = state("pkg.installed", "tool", json!({"version": version, "allow_updates": true}));
        assert_eq!(machine.preview(&plan([at_least])).changed().count(), changes);
    }
    keeps_the_contract(&machine, state("pkg.uptodate", "all", json!({})));
    keeps_the_contract(&machine, state("pkg.held", "tool", json!({})));
}

#[test]
fn an_addresss_only_names_and_a_line_of_fstab_keep_the_contract() {
    let machine = Machine::new();
    machine.write("hosts", "192.0.2.9 a\n192.0.2.90 kept\n192.0.2.9 b\n");
    let args = json!({"hostnames": ["b", "c"], "config": machine.path("hosts")});
    keeps_the_contract(&machine, state("host.only", "192.0.2.9", args));
    assert_eq!(machine.read("hosts").unwrap(), "192.0.2.9\tb c\n192.0.2.90 kept\n");
    let args =
        json!({"fs_file": "/no/such", "fs_vfstype": "xfs", "fs_passno": 2, "config": machine.path("fstab")});
    keeps_the_contract(&machine, state("mount.fstab_present", "LABEL=data", args));
    assert_eq!(machine.read("fstab").unwrap(), "LABEL=data\t/no/such\txfs\tdefaults\t0\t2\n");
}

#[test]
fn a_replaced_file_is_backed_up_and_a_replaced_archive_extracted_again() {
    let machine = Machine::new();
    for text in ["one", "two"] {
        let file = state("file.managed", &machine.path("file"), json!({"backup": "minion"}));
        keeps_the_contract(&machine, file.holding(text));
        let archive = tar(&[("kit/run", text)]);
        let args = json!({"source": machine.path("tar"), "source_hash": Digest::of(&archive), "source_hash_update": true});
        machine.write("tar", archive);
        keeps_the_contract(&machine, state("archive.extracted", &machine.path("out"), args));
        assert_eq!(machine.read("out/kit/run").unwrap(), text);
    }
    assert_eq!(machine.read(&format!("state/file_backup{}", machine.path("file"))).unwrap(), "one");
}
