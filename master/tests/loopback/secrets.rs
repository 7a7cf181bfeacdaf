//! What the master logs, and what it keeps of jobs.

use std::{fs, sync::Arc};

use saltern_api::{self as api, Command, Summary};
use saltern_model::MASK;
use saltern_wire::Token;
use serde_json::json;

use crate::fixture::{Cluster, Machine, highstate, terms};

const PASSWORD: &str = "correct-horse-battery";

#[tokio::test]
async fn no_secret_is_in_the_log_or_the_job_history() {
    let log = tempfile::NamedTempFile::new().unwrap();
    let logging = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG);
    logging.with_writer(Arc::new(log.reopen().unwrap())).init();

    let cluster = Cluster::new().await;
    let own = "{% do salt.log.warning('logged ' ~ pillar.password) %}\n/a:\n  file.managed:\n    - contents_pillar: password";
    cluster.write(&[
        ("pillar/top.sls", "base: {w1: [own]}"),
        ("pillar/own.sls", &format!("password: !secret {PASSWORD}")),
        ("states/top.sls", "base: {w1: [own]}"),
        ("states/own.sls", own),
    ]);
    let (machine, token) = (Machine::new("w1", 21), cluster.token(terms()).await);
    let identity = machine.enroll(&cluster, &token).await.unwrap();
    Machine::new("w2", 22).enroll(&cluster, &token).await.unwrap_err();
    let mistyped = Token { id: "0".into(), ..token.clone() };
    Machine::new("w2", 22).enroll(&cluster, &mistyped).await.unwrap_err();
    let _connected = machine.join(&cluster, &identity).await;

    let command = Command {
        target: "w1".into(),
        command: format!("echo {PASSWORD}"),
        batch: None,
        timeout_seconds: 9,
        preview: false,
    };
    cluster.run_job(api::Request::Run(command)).await;
    for broken in ["{{ raise('raised ' ~ pillar.password) }}", "a: {{ pillar.password }}.nop"] {
        cluster.write(&[("states/own.sls", broken)]);
        cluster.events(highstate("w1")).await;
    }
    cluster.write(&[("pillar/own.sls", &format!("password: !secret {PASSWORD}: ["))]);
    cluster.events(highstate("w1")).await;

    let jobs: Vec<Summary> = cluster.ask(api::Request::Jobs).await.unwrap();
    let mut history = json!(jobs).to_string();
    for job in jobs {
        history += &json!(cluster.events(api::Request::Follow(job.id)).await).to_string();
    }
    let log = fs::read_to_string(log.path()).unwrap();

    // Each secret was there to be leaked, and each of these would have leaked it.
    assert!(machine.heard().contains(PASSWORD));
    for (text, masked) in
        [(&log, "logged"), (&log, "echo"), (&history, "raised"), (&history, "\"stdout\":\"echo")]
    {
        assert!(text.contains(&format!("{masked} {MASK}")), "{masked}: {text}");
    }
    assert!(log.contains(&token.id) && log.contains("used up") && history.contains("bad YAML"));

    let body = token.to_string().rsplit('.').next().unwrap()[..20].to_owned();
    let of_token =
        [body, hex::encode(token.secret), format!("{:?}", token.secret), json!(token.secret).to_string()];
    for secret in cluster.keys().into_iter().chain(of_token).chain([PASSWORD.into()]) {
        assert!(!log.contains(&secret) && !history.contains(&secret), "{secret}");
    }
}
