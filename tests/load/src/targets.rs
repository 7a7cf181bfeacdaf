//! Each figure against its target.

use crate::measure::Figures;

enum Target {
    None,
    AtMost(f64),
    /// That, and from the smallest run to the largest it grows by no more than 1.1 times as the fleet does.
    Linear(f64),
    /// From the smallest run to the largest it grows by no more than a quarter.
    Constant,
}

type Row = (&'static str, fn(&Figures) -> f64, Target);

const ROWS: &[Row] = &[
    ("Size of a Node, KiB", |run| run.node_bytes as f64 / 1024.0, Target::None),
    ("Processors in use with no job, %", |run| run.at_rest * 100.0, Target::None),
    ("Crash to all reconnected, s", |run| run.reconnected, Target::None),
    ("Crash to the end of a highstate, s", |run| run.recovered, Target::Linear(20.0)),
    ("  the master's peak memory, MiB", |run| run.recovery_memory, Target::Linear(1024.0)),
    ("  the master's processor time, s", |run| run.recovery_master_cpu, Target::None),
    ("  the generator's processor time, s", |run| run.recovery_generator_cpu, Target::None),
    ("  bytes about peers, for each agent", |run| run.recovery_peer_bytes, Target::None),
    ("New plans for all but a stuck agent, s", |run| run.all_but_stuck, Target::Linear(60.0)),
    ("  the master's processor time, s", |run| run.all_but_stuck_cpu, Target::None),
    ("  another highstate meanwhile, s", |run| run.past_stuck, Target::AtMost(10.0)),
    ("One more join, ms", |run| run.join * 1000.0, Target::Constant),
    ("  the master's processor time, ms", |run| run.join_cpu * 1000.0, Target::Constant),
    ("  its floor: the table of peers, ms", |run| run.join_table * 1000.0, Target::None),
    ("One more join, until all have heard, ms", |run| run.join_told * 1000.0, Target::None),
    ("  the master's processor time, ms", |run| run.join_told_cpu * 1000.0, Target::None),
    ("  bytes about peers, for each agent", |run| run.join_peer_bytes, Target::None),
    ("Memory at the soak's end, MiB", |run| run.soak.last().copied().unwrap_or(f64::NAN), Target::None),
    ("  growth over its second half, %", soak_growth, Target::AtMost(5.0)),
    ("Status, s", |run| run.status, Target::None),
    ("Jobs run", |run| run.jobs_run as f64, Target::None),
    ("  kept", |run| run.jobs_kept as f64, Target::AtMost(200.0)),
    ("  their steps, MiB", |run| run.history_size, Target::AtMost(26.0)),
    ("Peak memory after all that, MiB", |run| run.peak_memory, Target::Linear(1024.0)),
];

fn soak_growth(run: &Figures) -> f64 {
    let (first, second) = run.soak.split_at(run.soak.len() / 2);
    let peak = |half: &[f64]| half.iter().copied().fold(0.0, f64::max);
    (peak(second) / peak(first) - 1.0) * 100.0
}

/// Prints the table, and says whether every target is met. Growth is judged only given two sizes.
pub fn judge(mut runs: Vec<Figures>) -> bool {
    runs.sort_by_key(|run| run.agents);
    let sizes: String = runs.iter().map(|run| format!("{:>9}", run.agents)).collect();
    println!("{:<42}{sizes}", "Agents");
    let ends = runs.first().zip(runs.last()).filter(|(small, large)| small.agents < large.agents);
    let mut all_met = true;
    for (title, figure, target) in ROWS {
        let mut verdicts = Vec::new();
        if let Target::AtMost(limit) | Target::Linear(limit) = target {
            verdicts.push((format!("at most {limit}"), runs.iter().all(|run| figure(run) <= *limit)));
        }
        if let (Target::Linear(_) | Target::Constant, Some((small, large))) = (target, ends) {
            let linear = 1.1 * large.agents as f64 / small.agents as f64;
            let limit = if matches!(target, Target::Constant) { 1.25 } else { linear };
            let growth = figure(large) / figure(small);
            verdicts.push((format!("grows {growth:.2} times, of at most {limit:.2}"), growth <= limit));
        }
        all_met &= verdicts.iter().all(|(_, is_met)| *is_met);
        let values: String = runs.iter().map(|run| format!("{:>9.1}", figure(run))).collect();
        let said = |(target, is_met): &(String, bool)| {
            format!("  {target}: {}", if *is_met { "met" } else { "MISSED" })
        };
        println!("{title:<42}{values}{}", verdicts.iter().map(said).collect::<String>());
    }
    all_met
}
