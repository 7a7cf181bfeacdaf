//! Runs a scheduler's steps on as many threads as there are steps under way.

use std::{
    collections::VecDeque,
    sync::Mutex,
    thread::{self, Scope},
};

use saltern_model::graph::Scheduler;

use crate::sync::lock;

struct Queue {
    scheduler: Scheduler,
    ready: VecDeque<usize>,
    /// A thread has been started and has not yet looked for work.
    is_help_coming: bool,
}

/// No ready step ever waits for a running one, and a plain chain stays on the caller's thread.
pub fn drive(scheduler: Scheduler, step: &(dyn Fn(usize) + Sync)) {
    let queue = Mutex::new(Queue { scheduler, ready: VecDeque::new(), is_help_coming: false });
    thread::scope(|scope| work(scope, &queue, step));
}

fn work<'scope>(
    scope: &'scope Scope<'scope, '_>,
    shared: &'scope Mutex<Queue>,
    step: &'scope (dyn Fn(usize) + Sync),
) {
    let mut queue = lock(shared);
    queue.is_help_coming = false;
    loop {
        while let Some(ready) = queue.scheduler.take_ready() {
            queue.ready.push_back(ready);
        }
        let Some(mine) = queue.ready.pop_front() else { return };
        // One helper at a time, which calls the next if work is still left. If the system has no
        // thread to give, the steps wait for those that there are.
        if !queue.ready.is_empty() && !queue.is_help_coming {
            let helper = thread::Builder::new().spawn_scoped(scope, move || work(scope, shared, step));
            queue.is_help_coming = helper.is_ok();
        }
        drop(queue);
        step(mine);
        queue = lock(shared);
        queue.scheduler.finish(mine);
    }
}
