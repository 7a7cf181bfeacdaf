use std::{
    collections::HashSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Mutex,
    thread,
};

use saltern_model::{
    Outcome::{self, Blocked, Done, Failed, Pending},
    Plan, Report, Secret, State,
    plan::{RequisiteKind::*, Retry},
    report::Progress,
};
use serde_json::json;

use super::Options;
use crate::resource::fixture::{Build, Machine, plan, state};

const PRUNE: Options =
    Options { prune: true, spare_gated: false, only: None, trigger: false, defers_crash_check: false };

fn test(function: &str, name: &str) -> State {
    state(&format!("test.{function}"), name, json!({}))
}

/// A state's outcome, and whether it has changes.
fn end(report: &Report, id: &str) -> (Outcome, bool) {
    let result =
        report.results.iter().find(|result| result.id == id).unwrap_or_else(|| panic!("{id}: {report:#?}"));
    (result.outcome, !result.changes.is_empty())
}

/// A config file, and a gated service that reacts to it.
fn service_plan(machine: &Machine, text: &str, kind: saltern_model::plan::RequisiteKind) -> Plan {
    plan([
        state("file.managed", &machine.path("conf"), json!({})).holding(text),
        state("service.running", "web", json!({"gated": true})).with(kind, 0).with(After, 0),
    ])
}

#[test]
fn requisites_decide_what_runs() {
    let acts = |name| test("succeed_with_changes", name);
    let plan = plan([
        test("fail_without_changes", "broken"),
        acts("changed"),
        test("nop", "still"),
        acts("requires").with(Require, 0),
        acts("follows").with(Watch, 3),
        acts("after").with(After, 0),
        acts("any").with(RequireAny, 0).with(RequireAny, 2),
        acts("on a change").with(Onchanges, 1).with(Onchanges, 2),
        acts("despite").with(OnchangesAny, 0).with(OnchangesAny, 1),
        acts("past a failure").with(Onchanges, 0).with(Onchanges, 1),
        acts("on none").with(Onchanges, 2),
        acts("rescue").with(Onfail, 0).with(Onfail, 2),
        acts("not all failed").with(OnfailAll, 0).with(OnfailAll, 2),
        test("nop", "watcher").with(WatchAny, 0).with(WatchAny, 1),
        test("nop", "ear").with(Listen, 1),
    ]);
    let report = Machine::new().apply(&plan);
    for id in ["requires", "follows"] {
        assert_eq!(end(&report, id), (Blocked, false));
    }
    for id in
        ["after", "any", "despite", "past a failure", "on a change", "rescue", "watcher", "listener_ear"]
    {
        assert_eq!(end(&report, id), (Done, true), "{id}");
    }
    for id in ["on none", "not all failed", "ear"] {
        assert_eq!(end(&report, id), (Done, false), "{id}");
    }
    assert_eq!(report.results.last().unwrap().key, "test_|-listener_ear_|-ear_|-mod_watch");

    let preview = Machine::new().preview(&plan);
    assert_eq!([end(&preview, "on a change"), end(&preview, "rescue")], [(Pending, true), (Done, false)]);
}

#[test]
fn a_prereq_runs_only_ahead_of_a_change_and_its_failure_stops_the_change() {
    let machine = Machine::new();
    let around = |first, text| {
        let file = state("file.managed", &machine.path("file"), json!({})).holding(text);
        machine.apply(&plan([test(first, "drain").with(Prereq, 1), file.with(Require, 0)]))
    };
    assert_eq!(end(&around("succeed_with_changes", "one"), "drain"), (Done, true));
    assert_eq!(end(&around("succeed_with_changes", "one"), "drain"), (Done, false));
    assert_eq!(end(&around("fail_without_changes", "two"), "drain"), (Failed, false));
    assert_eq!(machine.read("file").unwrap(), "one");
}

#[test]
fn guards_checks_retries_and_failhard() {
    let machine = Machine::new();
    let mut states =
        ["unless", "onlyif", "creates", "checked"].map(|name| test("succeed_with_changes", name)).to_vec();
    states[0].guards.unless = vec!["true".into()];
    states[1].guards.onlyif = vec!["true".into(), "false".into()];
    states[2].guards.creates = vec![machine.path("bin")];
    states[3].guards.check_cmd = vec!["false".into()];
    let flaky =
        state("cmd.run", "echo >> tries; test $(wc -l < tries) = 2", json!({"cwd": machine.path("")}));
    let retry = Some(Retry { attempts: 5, interval: 0.0, splay: 0.0, until: true });
    states.push(State { id: "flaky".into(), retry, ..flaky });
    let report = machine.apply(&plan(states));
    let ends = ["unless", "onlyif", "creates", "checked", "flaky"].map(|id| end(&report, id));
    assert_eq!(ends, [(Done, false), (Done, false), (Done, false), (Failed, true), (Done, true)]);
    assert_eq!(machine.read("tries").unwrap(), "\n\n");

    let fatal = State { failhard: true, ..test("fail_without_changes", "fatal") };
    assert_eq!(machine.apply(&plan([fatal, test("nop", "later").with(After, 0)])).results.len(), 1);
}

#[test]
fn states_that_wait_starve_no_other_and_a_chain_takes_no_thread() {
    let machine = Machine::new();
    let args = json!({"cwd": machine.path(""), "timeout": 60});
    let waiters = (0..20)
        .map(|n| state("cmd.run", &format!("until [ -e go ]; do sleep 0.05; done # {n}"), args.clone()));
    assert!(
        machine
            .apply(&plan(waiters.chain([state("file.touch", &machine.path("go"), json!({}))])))
            .succeeded()
    );

    let chain =
        plan([test("nop", "first")].into_iter().chain((0..50).map(|n| test("nop", "next").with(After, n))));
    let threads = Mutex::new(HashSet::new());
    machine.run(&chain, false, Options::default(), &|_| {
        _ = threads.lock().unwrap().insert(thread::current().id())
    });
    assert_eq!(threads.into_inner().unwrap(), HashSet::from([thread::current().id()]));
}

#[test]
fn a_plan_with_a_cycle_or_a_stray_requisite_runs_nothing() {
    for broken in [test("nop", "a").with(Require, 0), test("nop", "a").with(Listen, 9)] {
        let report = Machine::new().apply(&plan([broken]));
        assert_eq!((report.results.len(), end(&report, "plan")), (1, (Failed, false)));
    }
}

#[test]
fn a_restart_stays_pending_across_a_crash_between_the_change_and_the_restart() {
    for kind in [Watch, Listen] {
        let machine = Machine::new();
        machine.apply(&service_plan(&machine, "one", Require));
        let changed = service_plan(&machine, "two", kind);
        let crash = |event| assert!(!matches!(event, Progress::Finished(_)), "the agent dies here");
        catch_unwind(AssertUnwindSafe(|| machine.run(&changed, false, Options::default(), &crash)))
            .unwrap_err();
        assert_eq!((machine.read("conf").unwrap().as_str(), machine.calls("restart")), ("two", 0));

        assert_eq!(machine.preview(&changed).restarts().count(), 1);
        assert_eq!(machine.apply(&changed).restarts().count(), 1);
        assert_eq!(machine.apply(&changed).changed().count(), 0);
        assert_eq!(machine.calls("restart"), 1);
    }
}

#[test]
fn a_change_that_was_refused_owes_no_restart() {
    let machine = Machine::new();
    let good = service_plan(&machine, "good", Watch);
    machine.apply(&good);
    let mut bad = service_plan(&machine, "bad", Watch);
    bad.states[0].args.insert("check_cmd".into(), "grep -q good".into());
    assert!(!machine.apply(&bad).succeeded());
    assert_eq!(machine.apply(&good).changed().count(), 0);
}

#[test]
fn a_gated_unit_is_started_when_spared_but_not_restarted() {
    let machine = Machine::new();
    let spare = |text| {
        let options = Options { spare_gated: true, ..Options::default() };
        machine.run(&service_plan(&machine, text, Watch), false, options, &|_| {})
    };
    assert_eq!(end(&spare("one"), "web"), (Done, true));
    let launches = machine.calls("restart");
    for report in [spare("two"), spare("two")] {
        assert_eq!(end(&report, "web"), (Pending, true));
        assert!(report.restarts().all(|restart| restart.gated) && report.restarts().count() == 1);
    }
    assert_eq!(machine.calls("restart"), launches);
    machine.apply(&service_plan(&machine, "two", Watch));
    assert_eq!(machine.calls("restart"), launches + 1);
}

#[test]
fn only_runs_the_chosen_states_and_the_services_that_watch_them() {
    let machine = Machine::new();
    let mut plan = service_plan(&machine, "one", Watch);
    plan.states.push(test("fail_without_changes", "unrelated"));
    plan.states[1] = plan.states[1].clone().with(Require, 2);
    let options = Options { only: Some(|state| state.module == "file"), ..Options::default() };
    let report = machine.run(&plan, false, options, &|_| {});
    assert_eq!((report.results.len(), end(&report, "web")), (2, (Done, true)));
}

#[test]
fn units_share_their_reloads_and_questions() {
    let machine = Machine::new();
    let plan = plan((0..8).map(|n| state("service.running", &format!("unit{n}"), json!({"enable": true}))));
    assert!(machine.apply(&plan).succeeded());
    assert!((1..=2).contains(&machine.calls("daemon-reload")));
    machine.write("bin/calls", "");
    assert_eq!(machine.apply(&plan).changed().count(), 0);
    assert!(machine.calls("") <= 4, "{:?}", machine.read("bin/calls"));
}

#[test]
fn a_unit_that_keeps_crashing_fails_early_with_its_log() {
    let machine = Machine::new();
    machine.write("bin/web.service.crashes", "");
    let report = machine.apply(&plan([state("service.running", "web", json!({}))]));
    let comment = &report.results[0].comment;
    assert!(comment.contains("failed to start 3 times") && comment.contains("the last words"), "{comment}");
}

#[test]
fn no_secret_leaves_a_run_not_even_an_old_one() {
    let machine = Machine::new();
    let replace = |name, args| {
        machine.write(name, "old-secret");
        state("file.managed", &machine.path(name), args).holding("new")
    };
    let mut plan = plan([
        replace("known", json!({})).holding("hunter2"),
        replace("private", json!({"mode": 600})),
        replace("quiet", json!({"show_changes": false})),
        state("cmd.run", "echo hunter2; false", json!({})),
        state("cmd.run", "echo hunter3; false", json!({})),
        test("nop", "blocked").with(Require, 3),
    ]);
    plan.secrets = vec![Secret::new("hunter2"), Secret::new("hunter3")];
    for is_preview in [true, false] {
        let events = Mutex::new(Vec::new());
        let report =
            machine.run(&plan, is_preview, Options::default(), &|event| events.lock().unwrap().push(event));
        let emitted = format!("{report:?} {events:?} {:?}", machine.read("state/ledger.json"));
        assert!(!emitted.contains("hunter") && !emitted.contains("old-secret"), "{emitted}");
        assert_eq!(json!(report.as_salt()).as_object().unwrap().len(), 6);
    }
}

#[test]
fn what_built_in_states_made_goes_once_no_plan_wants_it() {
    let machine = Machine::new();
    let file = |name| state("file.managed", &machine.path(name), json!({"makedirs": true})).holding("body");
    let directory = |name| state("file.directory", &machine.path(name), json!({})).builtin();
    let made = plan([
        state("service.running", "web", json!({"enable": true})).builtin(),
        file("empty/unit").builtin().with(After, 0),
        directory("empty").with(After, 1),
        file("full/operators"),
        directory("full"),
        file("adopted").builtin(),
    ]);
    assert!(machine.run(&made, false, PRUNE, &|_| {}).succeeded());
    assert!(!machine.read("state/ledger.json").unwrap().contains("body"));

    let before = machine.snapshot();
    machine.apply(&plan([]));
    machine.run(&plan([test("fail_without_changes", "broken")]), false, PRUNE, &|_| {});
    let preview = machine.run(&plan([file("adopted")]), true, PRUNE, &|_| {});
    assert!(machine.snapshot() == before && preview.changed().count() == 4, "{preview:#?}");

    let report = machine.run(&plan([file("adopted")]), false, PRUNE, &|_| {});
    let removed: Vec<_> = report.changed().map(|result| result.name.clone()).collect();
    assert_eq!(removed, ["web".into(), machine.path("empty/unit"), machine.path("empty")]);
    assert_eq!([machine.calls("stop"), machine.calls("disable")], [1, 1]);
    assert!(machine.run(&plan([]), false, PRUNE, &|_| {}).results.is_empty());
    assert!(machine.read("adopted").and(machine.read("full/operators")).is_some());
}

#[test]
fn a_ledger_that_cannot_be_read_stops_pruning_alone_and_is_kept() {
    let machine = Machine::new();
    let newer = r#"{"version": 2, "states": []}"#;
    machine.write("state/ledger.json", newer);
    let file = state("file.managed", &machine.path("file"), json!({})).holding("body").builtin();
    assert_eq!(end(&machine.run(&plan([file]), false, PRUNE, &|_| {}), "ledger"), (Failed, false));
    assert_eq!([machine.read("file").unwrap(), machine.read("state/ledger.json").unwrap()], ["body", newer]);
}

#[test]
fn a_private_files_diff_is_shown_only_if_asked_for() {
    let machine = Machine::new();
    machine.write("file", "old");
    let file = state("file.managed", &machine.path("file"), json!({"mode": 600, "show_changes": true}));
    assert!(
        machine.preview(&plan([file.holding("new")])).results[0].changes["diff"].to_string().contains("-old")
    );
}

#[test]
fn no_secret_hides_a_built_in_restart_from_the_gates() {
    let machine = Machine::new();
    machine.apply(&service_plan(&machine, "one", Watch));
    let mut plan = service_plan(&machine, "two", Watch);
    plan.secrets = vec![Secret::new("web")];
    plan.states[1].origin.sls = "saltern.web".into();
    for (builtin, wanted) in [(true, ["saltern.web", "web"]), (false, ["saltern.<secret>", "<secret>"])] {
        plan.states[1].origin.builtin = builtin;
        let result = machine.preview(&plan).results.remove(1);
        assert_eq!([result.sls, result.restart.unwrap().unit], wanted);
    }
}

#[test]
fn what_an_excluded_state_made_is_left_alone_for_good() {
    let machine = Machine::new();
    let made = service_plan(&machine, "one", Watch).states.into_iter().map(Build::builtin);
    assert!(machine.run(&plan(made.clone()), false, PRUNE, &|_| {}).succeeded());
    let excluding = Plan { excluded: made.collect(), ..Plan::default() };
    for (plan, is_preview) in [(&excluding, true), (&excluding, false), (&plan([]), false)] {
        assert!(machine.run(plan, is_preview, PRUNE, &|_| {}).results.is_empty());
    }
    assert_eq!((machine.calls("stop"), machine.read("conf")), (0, Some("one".into())));
}

#[test]
fn a_drop_in_that_no_state_manages_is_moved_aside_and_its_unit_restarted() {
    let machine = Machine::new();
    let mut plan = plan([
        state("systemd.dropins", &machine.path("web.service.d"), json!({})).builtin(),
        state("service.running", "web", json!({"gated": true})).with(Watch, 0),
        state("file.managed", &machine.path("web.service.d/own.conf"), json!({"makedirs": true})),
    ]);
    assert_eq!(end(&machine.apply(&plan), &machine.path("web.service.d")), (Done, false));
    for text in ["first", "second"] {
        machine.write("web.service.d/override.conf", text);
        assert_eq!(machine.preview(&plan).restarts().filter(|restart| restart.gated).count(), 1);
        assert_eq!(machine.apply(&plan).restarts().count(), 1);
        assert_eq!(machine.apply(&plan).changed().count(), 0);
    }
    let left = ["override.conf", "override.conf.aside", "override.conf.aside.2", "own.conf"];
    let left = left.map(|name| machine.read(&format!("web.service.d/{name}")));
    assert_eq!(left, [None, Some("first".into()), Some("second".into()), Some("".into())]);

    machine.write("web.service.d/override.conf", "of a unit that the operator has taken over");
    plan.excluded.push(state("file.managed", &machine.path("web.service"), json!({})));
    assert_eq!(machine.apply(&plan).changed().count(), 0);
}

#[test]
fn what_a_built_in_link_displaced_comes_back_when_it_goes() {
    let machine = Machine::new();
    machine.write("file", "the operator's");
    std::os::unix::fs::symlink(machine.path("file"), machine.path("link")).unwrap();
    for name in ["link", "file"] {
        for version in ["opt/1/tool", "opt/2/tool"] {
            let args = json!({"target": machine.path(version), "backupname": "before"});
            assert!(
                machine
                    .apply(&plan([state("file.symlink", &machine.path(name), args).builtin()]))
                    .succeeded()
            );
        }
        assert_eq!(machine.read(name), None);
        assert!(machine.run(&plan([]), false, PRUNE, &|_| {}).succeeded());
        assert_eq!(machine.read(name).unwrap(), "the operator's");
    }
}

/// Applies a plan with pruning, and cancels it once the file `started` appears.
fn cancel_once_started(machine: &Machine, plan: &Plan) -> Report {
    thread::scope(|scope| {
        let running = scope.spawn(|| machine.run(plan, false, PRUNE, &|_| {}));
        while machine.read("started").is_none() && !running.is_finished() {
            thread::sleep(std::time::Duration::from_millis(5));
        }
        machine.cancellation.cancel();
        running.join().unwrap()
    })
}

#[test]
fn cancelling_kills_a_command_and_its_children_and_leaves_the_rest_for_the_next_run() {
    let mut machine = Machine::new();
    let mut first = service_plan(&machine, "one", Watch);
    first.states.push(state("file.managed", &machine.path("old"), json!({})).holding("").builtin());
    assert!(machine.run(&first, false, PRUNE, &|_| {}).succeeded());

    let second = service_plan(&machine, "two", Watch);
    let mut hanging = second.clone();
    let command = "flock held sh -c 'touch started; sleep 600' & wait";
    let hangs = state("cmd.run", command, json!({"cwd": machine.path("")})).with(After, 0);
    hanging.states.push(State { id: "hangs".into(), ..hangs });
    hanging.states[1] = hanging.states[1].clone().with(After, 2);
    let report = cancel_once_started(&machine, &hanging);
    assert_eq!([end(&report, "hangs"), end(&report, "web")], [(Failed, true), (Blocked, false)]);
    assert!(report.results[1..].iter().all(|result| result.comment.ends_with("the job was cancelled")));
    let held = std::process::Command::new("flock").args(["-w", "10", &machine.path("held"), "true"]).status();
    assert!(held.unwrap().success(), "a child of the command is still running");
    assert!(machine.read("old").is_some());

    machine.cancellation = crate::cancel::Cancellation::root();
    assert_eq!(machine.run(&second, false, PRUNE, &|_| {}).restarts().count(), 1);
    assert!(machine.read("old").is_none());
}

#[test]
fn a_cancelled_guard_or_retry_decides_nothing() {
    let kinds: [fn(&mut State, String); 4] = [
        |state, hang| state.guards.unless = vec![hang],
        |state, hang| state.guards.onlyif = vec![hang],
        |state, hang| state.args = json!({"check_cmd": hang + "; true"}).as_object().unwrap().clone(),
        |state, hang| {
            state.guards.onlyif = vec![hang.replace("sleep 600", "false")];
            state.retry = Some(Retry { attempts: 9, interval: 600.0, splay: 0.0, until: false });
        },
    ];
    for kind in kinds {
        let machine = Machine::new();
        let mut file = state("file.managed", &machine.path("file"), json!({})).holding("text");
        kind(&mut file, format!("touch {}; sleep 600", machine.path("started")));
        let report = cancel_once_started(&machine, &plan([file]));
        assert_eq!((report.results[0].outcome, machine.read("file")), (Blocked, None), "{report:#?}");
    }
}

#[test]
fn a_run_cancelled_before_it_began_reports_every_state_as_blocked() {
    let plan = service_plan(&Machine::new(), "one", Watch);
    assert!(plan.has_gated_units());
    let outcomes: Vec<_> =
        super::cancelled(&plan, &PRUNE).results.iter().map(|result| result.outcome).collect();
    assert_eq!(outcomes, [Blocked, Blocked]);
}

#[test]
fn a_state_that_cannot_be_carried_out_fails_only_if_it_is_due() {
    let lacking = |function: &str, onlyif: &str| {
        let mut state = state(function, onlyif, json!({"root": "/mnt"}));
        state.guards.onlyif = vec![onlyif.into()];
        state
    };
    let cases = [
        (lacking("gem.installed", "true"), Outcome::Failed),
        (lacking("gem.installed", "false"), Outcome::Done),
        (lacking("cmd.run", "false"), Outcome::Failed),
        (lacking("cmd.wait", "true"), Outcome::Done),
    ];
    for (state, outcome) in cases {
        let (machine, plan) = (Machine::new(), plan([state]));
        for report in [machine.preview(&plan), machine.apply(&plan)] {
            assert_eq!(report.results[0].outcome, outcome, "{report:#?}");
        }
    }
}

#[test]
fn a_private_states_name_is_only_in_its_own_result() {
    let mut private = state("test.fail_with_changes", "hush", json!({"comment": "hush"}));
    (private.origin.is_private, private.origin.file, private.origin.line) = (true, "web.sls".into(), 4);
    let plan = plan([private, state("test.nop", "next", json!({})).with(Require, 0)]);
    let report = Machine::new().run(&plan, false, Options::default(), &|progress| {
        if let Progress::Started { id } = progress {
            assert_ne!(id, "hush");
        }
    });
    let [first, next] = &report.results[..] else { panic!("{report:#?}") };
    assert_eq!((&*first.name, &*first.comment), ("hush", "hush"));
    assert_eq!(first.summary(), "the state at web.sls:4 failed: its result says why");
    assert_eq!(next.comment, "not run: a requisite failed: the state at web.sls:4");
    assert!(!json!(report.for_strangers()).to_string().contains("hush"));
}
