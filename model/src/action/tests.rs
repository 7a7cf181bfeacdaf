use serde_json::{Value, json};

use super::{
    Refusal::{Gap, Mistake, NoFunction},
    *,
};

fn parse(function: &str, name: &str, args: Value) -> Result<Action, String> {
    let (module, function) = function.split_once('.').unwrap();
    let args = args.as_object().unwrap().clone();
    let state = State {
        module: module.into(),
        function: function.into(),
        name: name.into(),
        args,
        ..State::default()
    };
    Action::parse(&state).map_err(|error| error.0)
}

#[test]
fn slips_get_a_suggestion() {
    for (function, args, hint) in [
        ("file.manged", json!({}), "did you mean file.managed?"),
        ("pkg.downloaded_twice", json!({}), "pkg has installed, latest"),
        ("file.managed", json!({"makedir": true}), "did you mean `makedirs`?"),
        ("file.managed", json!({"content": "x"}), "did you mean `contents`?"),
        ("cmd.run", json!({"requires": []}), "did you mean `require`?"),
        ("file.symlink", json!({"traget": "/a"}), "did you mean `target`?"),
        ("file.symlink", json!({}), "needs the argument `target`"),
        ("etcd.data", json!({}), "needs the argument `phase`"),
    ] {
        let error = parse(function, "/x", args).unwrap_err();
        assert!(error.contains(hint), "{error}");
    }
}

#[test]
fn an_error_names_the_argument_and_never_its_value() {
    let secret = "hunter2, expected hunter2";
    for (function, argument, value) in [
        ("file.managed", "mode", json!(secret)),
        ("file.managed", "makedirs", json!(secret)),
        ("file.line", "mode", json!(secret)),
        ("cmd.run", "env", json!([secret])),
        ("host.present", "ip", json!(secret)),
        ("bundle.installed", "blob", json!({"digest": secret})),
    ] {
        let error = parse(function, "/x", json!({argument: value})).unwrap_err();
        assert!(error.contains(argument) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_mode_is_octal_however_it_is_written_and_null_is_not_given() {
    for mode in [json!(640), json!("0640"), json!("0o640")] {
        let Ok(Action::FileManaged(file)) =
            parse("file.managed", "/x", json!({"mode": mode, "replace": null}))
        else {
            panic!("{mode} was refused");
        };
        assert_eq!((file.mode, file.replace), (Some(Mode(0o640)), true));
    }
}

#[test]
fn two_spellings_of_one_thing_make_one_claim() {
    let claims = |function, name, args| parse(function, name, args).unwrap().claims();
    assert_eq!(claims("file.absent", "/etc//a/../b/", json!({})), [Claim::Path("/etc/b".into())]);
    assert_eq!(
        claims("service.running", "etcd", json!({})),
        claims("service.dead", "etcd.service", json!({}))
    );
    assert_eq!(
        claims("sysctl.present", "net/ipv4/conf/eth0.7/forwarding", json!({"value": 1})),
        [Claim::Sysctl("net.ipv4.conf.eth0/7.forwarding".into())]
    );
    assert_eq!(claims("file.append", "/etc/b", json!({"text": "x"})), []);
    assert_eq!(claims("service.enabled", "etcd", json!({})), []);
}

#[test]
fn an_argument_that_does_nothing_is_taken_only_where_that_is_what_it_asks() {
    for (function, args, is_taken) in [
        ("file.managed", json!({"encoding": "UTF-8", "keep_source": false}), true),
        ("file.managed", json!({"encoding": "utf-16"}), false),
        ("cmd.run", json!({"clean_env": true}), false),
        ("service.running", json!({"sig": "nginx"}), true),
        ("file.recurse", json!({"makedirs": true, "include_empty": false, "use_vt": true}), true),
    ] {
        assert_eq!(parse(function, "/x", args.clone()).is_ok(), is_taken, "{args}");
    }
}

#[test]
fn a_wrong_type_is_named_in_plain_words() {
    let mut state = crate::State::implied("cmd", "run", "true");
    state.args.insert("timeout".into(), "soon".into());
    assert!(super::Action::parse(&state).unwrap_err().0.ends_with("it must be a number"));
}

#[test]
fn only_what_salt_would_pass_over_is_passed_over() {
    let sift = |function: &str, args: Value, has_template| {
        let (module, function) = function.split_once('.').unwrap();
        let mut state =
            State { args: args.as_object().unwrap().clone(), ..State::implied(module, function, "/x") };
        let faults = Action::sift(&mut state, has_template).err().unwrap_or_default();
        let reasons = faults.into_iter().map(|(Gap(reason) | Mistake(reason) | NoFunction(reason))| reason);
        (state.unused.join(" "), Vec::from_iter(reasons).join("\n"))
    };
    assert_eq!(sift("file.absent", json!({"user": "a"}), false), ("user".into(), String::new()));
    assert_eq!(sift("file.managed", json!({"berths": 4}), true), Default::default());
    assert_eq!(sift("file.managed", json!({"makedir": true}), true), ("makedir".into(), String::new()));
    for (function, args, has_template, refusals) in [
        ("file.managed", json!({"makedir": true}), false, &["did you mean `makedirs`"][..]),
        ("file.managed", json!({"unles": "true"}), true, &["did you mean `unless`"]),
        ("file.managed", json!({"attrs": "i", "mode": "x"}), false, &["argument `attrs`", "value of `mode`"]),
        ("user.present", json!({"berths": 4}), false, &["has no argument `berths`"]),
        ("module.run", json!({"swarm.join": []}), false, &["cannot call `swarm.join`"]),
        ("module.run", json!({"service.restart": []}), false, &["it takes (name)"]),
    ] {
        let (_, faults) = sift(function, args, has_template);
        assert!(refusals.iter().all(|refusal| faults.contains(refusal)), "{faults}");
    }
}
