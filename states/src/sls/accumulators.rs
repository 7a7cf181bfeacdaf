//! `file.accumulated`: text that several states gather for one file's template or block.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};

use super::{
    Renderers,
    lower::{Step, take},
};
use crate::{data::python_text, error::Result};

/// One file's chunks by their accumulator's name, and each step that adds to one.
type Gathered = (Map<String, Value>, Vec<(usize, String)>);

pub fn gather(renderers: &Renderers, steps: &mut [Step]) -> Result<()> {
    let mut files = BTreeMap::<String, Gathered>::new();
    for (at, step) in steps.iter_mut().enumerate() {
        if (&*step.state.module, &*step.state.function) != ("file", "accumulated") {
            continue;
        }
        let (Some(file), Some(text)) =
            (take(&mut step.state.args, "filename"), take(&mut step.state.args, "text"))
        else {
            renderers.fail(step, step.error("file.accumulated needs `filename` and `text`"))?;
            continue;
        };
        // Its text is left out, which is right for as long as the guard holds the state back.
        if ["onlyif", "unless", "creates"].iter().any(|guard| step.state.args.contains_key(*guard)) {
            let error = step
                .error("its text is gathered before anything runs, so it takes no guard: use Jinja's `if`");
            renderers.fail(step, error.confined())?;
            continue;
        }
        let (gathered, adders) = files.entry(python_text(&file)).or_default();
        adders.push((at, step.state.name.clone()));
        if let Value::Array(chunks) = gathered.entry(&step.state.name).or_insert(json!([])) {
            for chunk in if let Value::Array(chunks) = text { chunks } else { vec![text] } {
                if !chunks.contains(&chunk) {
                    chunks.push(chunk);
                }
            }
        }
    }
    for state in steps.iter_mut().map(|step| &mut step.state).filter(|state| state.module == "file") {
        let Some((gathered, adders)) = files.get(&state.name) else { continue };
        if state.function == "managed" && state.args.get("template").is_some_and(|engine| engine == "jinja") {
            crate::data::merge(
                state.args.entry("context").or_insert(Value::Null),
                json!({"accumulator": gathered}),
            );
        } else if state.function == "blockreplace" {
            let is_its = |name: &str| {
                adders
                    .iter()
                    .any(|(at, own)| own == name && state.requisites.iter().any(|it| it.target == *at))
            };
            let takes_all = !gathered.keys().any(|name| is_its(name));
            let chunks = gathered
                .iter()
                .filter(|(name, _)| takes_all || is_its(name))
                .filter_map(|(_, it)| it.as_array());
            let own = state.args.get("content").filter(|content| !content.is_null() && *content != "");
            let content =
                own.into_iter().chain(chunks.flatten()).map(python_text).collect::<Vec<_>>().join("\n");
            state.args.insert("content".into(), content.into());
        }
    }
    Ok(())
}
