//! One line for each host that is at work.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use saltern_api::hosts::{Order, Update};
use saltern_model::NodeName;
use saltern_wire::job::{Event, Status, Step};

use crate::{display::progress::Board, ssh::Host};

#[derive(Default)]
pub struct Lines {
    board: RefCell<Board>,
    count: Cell<usize>,
}

pub struct Line<'a> {
    lines: &'a Lines,
    index: usize,
    name: &'a NodeName,
    step: Step,
}

impl Lines {
    /// Says whether `work` succeeded. If not, its line says why.
    pub async fn show(
        &self,
        name: &NodeName,
        what: &str,
        work: impl AsyncFnOnce(&mut Line) -> Result<()>,
    ) -> bool {
        let (index, began) = (self.count.replace(self.count.get() + 1), Instant::now());
        let mut line = Line { lines: self, index, name, step: Step::new(format!("{name}: {what}")) };
        line.set(Status::Running, String::new());
        let result = work(&mut line).await;
        line.step.took_ms = began.elapsed().as_millis().try_into().unwrap_or(u64::MAX);
        match &result {
            Ok(()) => line.set(Status::Done, String::new()),
            Err(error) => line.set(Status::Failed, format!("{error:#}")),
        }
        result.is_ok()
    }
}

impl Line<'_> {
    pub fn set(&mut self, status: Status, detail: String) {
        if (status, &detail) != (self.step.status, &self.step.detail) {
            (self.step.status, self.step.detail) = (status, detail);
            self.lines.board.borrow_mut().update(self.index, &self.step);
        }
    }

    /// Follows a bootstrap, a restore or a join. What those advise an operator at the host is left out.
    pub async fn follow(&mut self, host: &Host, order: &Order) -> Result<()> {
        let (mut updates, mut failures) = (host.send(order).await?, BTreeSet::new());
        loop {
            let update = {
                let mut next = std::pin::pin!(updates.next());
                loop {
                    self.lines.board.borrow_mut().tick();
                    if let Ok(update) = tokio::time::timeout(Duration::from_millis(500), &mut next).await {
                        break update?;
                    }
                }
            };
            match update {
                Update::Step(title) => self.set(Status::Running, title),
                Update::Event(Event::Step { step, .. }) => match step.status {
                    Status::Running => self.set(Status::Running, step.title),
                    Status::Waiting => self.set(Status::Waiting, format!("{}: {}", step.title, step.detail)),
                    Status::Failed => _ = failures.insert(format!("{}: {}", step.title, step.detail)),
                    _ => {}
                },
                Update::Line(text) if matches!(order, Order::Restore { .. }) => self.print(&text),
                // This machine has shown the config's notes.
                Update::Remark(text) if text.starts_with("note: ") || text.contains("Mend the cause") => {}
                Update::Remark(text) | Update::Event(Event::Note(text)) => self.print(&text),
                Update::Line(_) | Update::Event(_) => {}
                Update::Done(reply) if reply.clone()? == true => return Ok(()),
                Update::Done(_) => bail!("{}", Vec::from_iter(failures).join("\n")),
            }
        }
    }

    fn print(&self, text: &str) {
        for line in text.lines().filter(|line| !line.is_empty()) {
            self.lines.board.borrow().print(&format!("{}: {line}", self.name));
        }
    }
}
