//! Marks the states that may be named after what a template read on the node.

use saltern_model::{State, plan::Guards};

use super::{Renderers, lower::Step};

/// A template can reshape an answer in any way, so whatever its SLS does not spell out counts.
pub fn mark(renderers: &Renderers, steps: &mut [Step]) {
    let node = renderers.node;
    if !node.on_master || !node.inquiry.as_ref().is_some_and(|inquiry| inquiry.has_text()) {
        return;
    }
    for step in steps.iter_mut().filter(|step| !step.file.builtin) {
        let bytes = renderers.files().bytes(&step.file.path).ok().flatten().unwrap_or_default();
        let source = String::from_utf8_lossy(bytes);
        let State { id, name, guards: Guards { unless, onlyif, creates, check_cmd }, .. } = &step.state;
        let guards = [unless, onlyif, creates, check_cmd];
        let is_spelt =
            guards.into_iter().flatten().chain([id, name]).all(|text| source.contains(text.as_str()));
        step.state.origin.is_private = !is_spelt;
    }
}
