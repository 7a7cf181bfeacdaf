//! The record of a renumbering that is unfinished, and what must wait for its end.

use saltern_model::NodeName;
use saltern_pillar::renumber::Renumbering;

use super::{State, Writer};
use crate::error::{Result, refuse};

impl State {
    /// What is left of it, and how to go on.
    pub fn renumbering_reminder(&self) -> Option<String> {
        self.meta.renumbering.as_ref().map(|it| it.reminder(&self.inventory))
    }

    pub fn refuse_while_renumbering(&self, refusal: &str) -> Result<()> {
        match self.renumbering_reminder() {
            Some(reminder) => refuse!("{refusal}, since {reminder}"),
            None => Ok(()),
        }
    }

    /// For work that would uncordon the node.
    pub fn refuse_while_moving(&self, name: &NodeName) -> Result<()> {
        if self.meta.renumbering.as_ref().is_some_and(|it| it.is_moving(name)) {
            refuse!("{name} is half renumbered: finish that with `saltern apply --renumber` first");
        }
        Ok(())
    }
}

impl Writer<'_> {
    pub fn update_renumbering(&mut self, change: impl FnOnce(&mut Renumbering)) -> Result<()> {
        self.update_meta(|meta| {
            if let Some(renumbering) = &mut meta.renumbering {
                change(renumbering);
            }
        })
    }
}
