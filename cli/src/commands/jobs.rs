use std::process::ExitCode;

use anyhow::Result;
use console::style;
use saltern_api::{Request, Summary};
use saltern_wire::job::Status;

use crate::{
    admin,
    display::{job, progress, table},
    output::{self, Out, say, usage},
};

/// Shows what the master is doing, what that waits for, and what it has done
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  saltern jobs\n  saltern jobs show 12")]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// How to print the result
    #[arg(long, value_enum, default_value_t, global = true)]
    out: Out,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Lists the jobs, with the steps of those that run; this is the default
    #[command(after_help = "Example:\n  saltern jobs list")]
    List,
    /// Shows a job's steps and its critical path
    #[command(after_help = "Example:\n  saltern jobs show 12")]
    Show {
        /// [default: the latest]
        id: Option<u64>,
    },
    /// Follows a job to its end, then shows what it changed
    #[command(after_help = "Example:\n  saltern jobs follow 12")]
    Follow {
        /// [default: the latest]
        id: Option<u64>,
    },
    /// Withdraws a job that waits, or stops a running one at a safe point
    #[command(after_help = "Example:\n  saltern jobs cancel 12")]
    Cancel {
        /// As `saltern jobs` shows it
        id: u64,
    },
}

pub fn run(Args { action, out }: Args) -> Result<ExitCode> {
    let jobs: Vec<Summary> = admin::block_on(admin::ask(Request::Jobs))?;
    if admin::remote()?.is_some_and(admin::Remote::has_standbys)
        && matches!(action, None | Some(Action::List))
    {
        output::remark(
            "note: these are the leading master's jobs. `saltern audit` has those of the others too",
        );
    }
    let find = |id: Option<u64>| {
        jobs.iter()
            .rfind(|job| id.is_none_or(|id| job.id == id))
            .ok_or_else(|| usage("there is no such job: `saltern jobs` lists them"))
    };
    match (action.unwrap_or(Action::List), out) {
        (Action::List, Out::Json) => output::json(&jobs)?,
        (Action::List, Out::Text) => list(&jobs),
        (Action::Show { id }, Out::Json) => output::json(find(id)?)?,
        (Action::Show { id }, Out::Text) => show(find(id)?),
        (Action::Cancel { id }, _) => {
            admin::block_on(async { job::await_end(admin::job(Request::Cancel(id)).await?).await })?;
            let jobs: Vec<Summary> = admin::block_on(admin::ask(Request::Jobs))?;
            match (jobs.iter().find(|job| job.id == id), out) {
                (job, Out::Json) => output::json(&job)?,
                (Some(job), Out::Text) => show(job),
                (None, Out::Text) => say(format_args!("Job {id} has ended.")),
            }
        }
        (Action::Follow { id }, _) => {
            let request = Request::Follow(find(id)?.id);
            let account = admin::block_on(async { job::follow(admin::job(request).await?, true).await })?;
            match (account.outputs.is_empty(), out) {
                (true, _) => account.show_states(out)?,
                (false, Out::Json) => output::json(&account.outputs_as_json())?,
                (false, Out::Text) => super::run::show(&account),
            }
            return Ok(output::exit(account.succeeded));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn list(jobs: &[Summary]) {
    let row = |job: &Summary| {
        let took =
            if job.status != Status::Interrupted { progress::seconds(job.took_ms) } else { "-".into() };
        [
            job.id.to_string(),
            table::time(job.began_at),
            job.user.clone(),
            job.status.as_str().into(),
            took,
            job.title.clone(),
        ]
    };
    table::show(["JOB", "BEGAN", "BY", "STATUS", "TOOK", "WHAT"], jobs.iter().map(row));
    for job in jobs.iter().filter(|job| !job.status.is_over()) {
        say("");
        show(job);
    }
}

fn show(job: &Summary) {
    say(format_args!(
        "{} {}, by {}: {}",
        style(format_args!("Job {}:", job.id)).bold(),
        job.title,
        job.user,
        job.status.as_str()
    ));
    for step in &job.steps {
        let is_under_way = matches!(step.status, Status::Running | Status::Waiting) && !job.status.is_over();
        say(if is_under_way { progress::line_under_way(step, job.took_ms) } else { progress::line(step) });
    }
    if job.omitted_steps > 0 {
        say(format_args!("…and {} more steps, for which the history has no room.", job.omitted_steps));
    }
    if job.status == Status::Interrupted {
        say("The master stopped while it ran. Run the same command again to finish it.");
    } else if job.status == Status::Cancelled {
        say("Run the same command again to finish it.");
    } else if job.status.is_over() && !job.critical_path.is_empty() {
        say(format_args!("\n{} ({} in all)", style("Critical path").bold(), progress::seconds(job.took_ms)));
        for step in job.critical_path.iter().filter_map(|index| job.steps.get(*index)) {
            say(format_args!("  {:>7}  {}", progress::seconds(step.took_ms), step.title));
        }
    }
}
