//! Finds the states that requisites name, and turns the `_in` forms round.

use std::collections::{BTreeSet, HashMap, HashSet};

use saltern_model::glob;
use saltern_model::{
    State,
    plan::{Requisite, RequisiteKind},
};
use serde_json::{Value, json};

use super::{Renderers, declare::Declaration, load::Loaded, lower::Step};
use crate::{
    data::{Item, python_text},
    error::{Error, Place, Result, hint},
    jinja::Document,
    room::{Room, VALUE_BYTES, size_of_map},
};

/// `use` is the one without a kind: it copies arguments, and orders nothing.
const KEYWORDS: &[(&str, Option<RequisiteKind>)] = &[
    ("require", Some(RequisiteKind::Require)),
    ("require_any", Some(RequisiteKind::RequireAny)),
    ("watch", Some(RequisiteKind::Watch)),
    ("watch_any", Some(RequisiteKind::WatchAny)),
    ("onchanges", Some(RequisiteKind::Onchanges)),
    ("onchanges_any", Some(RequisiteKind::OnchangesAny)),
    ("onfail", Some(RequisiteKind::Onfail)),
    ("onfail_any", Some(RequisiteKind::Onfail)),
    ("onfail_all", Some(RequisiteKind::OnfailAll)),
    ("prereq", Some(RequisiteKind::Prereq)),
    ("listen", Some(RequisiteKind::Listen)),
    ("follow", Some(RequisiteKind::After)),
    ("use", None),
];

/// One item of a requisite, as it is written.
#[derive(Clone)]
pub struct Link {
    kind: Option<RequisiteKind>,
    /// An `_in` form: the target gets the requisite.
    inward: bool,
    /// A module, `id` for any module, or `sls`.
    among: String,
    pattern: String,
    place: Place,
}

impl Link {
    fn keyword(&self) -> String {
        let keyword = KEYWORDS.iter().find(|(_, kind)| *kind == self.kind).map_or("", |(keyword, _)| keyword);
        format!("{keyword}{}", if self.inward { "_in" } else { "" })
    }
}

/// The links of an argument, if it is a requisite.
pub fn read(document: &Document, key: &str, value: &Item) -> Result<Option<Vec<Link>>> {
    let (keyword, inward) = key.strip_suffix("_in").map_or((key, false), |keyword| (keyword, true));
    let Some(&(_, kind)) = KEYWORDS.iter().find(|(known, _)| *known == keyword) else { return Ok(None) };
    let mut links = Vec::new();
    for item in value.list().unwrap_or(std::slice::from_ref(value)) {
        let place = document.place(item);
        let (among, pattern) = match item.map() {
            Some([(module, pattern)]) => (module.key(), pattern.name()),
            _ => ("id".into(), item.name()),
        };
        let pattern = pattern.ok_or_else(|| {
            place.error(format!("an item of `{key}` is `module: ID`, `sls: NAME` or an ID"))
        })?;
        let among = among.split('.').next().unwrap_or_default().to_owned();
        links.push(Link { kind, inward, among, pattern, place });
    }
    Ok(Some(links))
}

/// Unless `is_all_loaded`, a target that is missing may yet be found, so none is passed over.
pub fn resolve(
    renderers: &Renderers,
    steps: &mut [Step],
    loaded: &Loaded,
    is_all_loaded: bool,
    room: &Room,
) -> Result<()> {
    let (index, mut edges, mut uses) = (Index::new(steps, loaded), Vec::new(), Vec::new());
    let mut loose = Vec::new();
    for (own, step) in steps.iter().enumerate() {
        for link in &step.links {
            let targets = index.targets(own, link).map_err(|error| step.file.blame(error));
            if targets.is_err()
                && is_all_loaded
                && !step.file.builtin
                && index.may_be_loose(link, renderers.node.keeps_written)
            {
                loose.push((own, link.clone()));
                continue;
            }
            let targets = if loaded.has_gaps { targets.ok() } else { renderers.tolerate(targets)? };
            for other in targets.into_iter().flatten() {
                let (holder, target) = if link.inward { (other, own) } else { (own, other) };
                let copied = if link.kind.is_none() { size_of_map(&steps[target].state.args) } else { 0 };
                room.take(2 * VALUE_BYTES + copied).map_err(|error| step.blame(error))?;
                match link.kind {
                    Some(kind) => edges.push((holder, Requisite { kind, target })),
                    None => uses.push((holder, target, steps[target].state.args.clone())),
                }
                if link.kind == Some(RequisiteKind::Prereq) {
                    edges.push((target, Requisite { kind: RequisiteKind::Require, target: holder }));
                }
            }
        }
    }
    for (own, link) in loose {
        let (state, keyword) = (&mut steps[own].state, link.keyword());
        state.unused.push(format!("{keyword}: {}", link.pattern));
        note_written(renderers, state, keyword, json!({link.among: link.pattern}));
    }
    let mut seen = HashSet::new();
    for (holder, requisite) in edges {
        if seen.insert((holder, requisite.target, requisite.kind as u8)) {
            steps[holder].state.requisites.push(requisite);
        }
    }
    for (user, used, args) in uses {
        let item = json!({&steps[used].state.module: steps[used].state.id});
        note_written(renderers, &mut steps[user].state, "use".into(), item);
        for (key, value) in args {
            steps[user].state.args.entry(key).or_insert(value);
        }
    }
    Ok(())
}

/// For a requisite that leaves no edge in the plan to show it by.
fn note_written(renderers: &Renderers, state: &mut State, keyword: String, item: Value) {
    if renderers.node.keeps_written
        && let Value::Array(items) = state.written.entry(keyword).or_insert(json!([]))
    {
        items.push(item);
    }
}

struct Index<'a> {
    steps: &'a [Step],
    loaded: &'a Loaded,
    by_id_or_name: HashMap<&'a str, BTreeSet<usize>>,
}

impl<'a> Index<'a> {
    fn new(steps: &'a [Step], loaded: &'a Loaded) -> Self {
        let mut by_id_or_name = HashMap::<_, BTreeSet<_>>::new();
        for (index, Step { state, .. }) in steps.iter().enumerate() {
            for key in [&state.id, &state.name] {
                by_id_or_name.entry(key.as_str()).or_default().insert(index);
            }
        }
        Self { steps, loaded, by_id_or_name }
    }

    fn all(&self, wanted: impl Fn(&Step) -> bool) -> Vec<usize> {
        (0..self.steps.len()).filter(|index| wanted(&self.steps[*index])).collect()
    }

    fn targets(&self, own: usize, link: &Link) -> Result<Vec<usize>> {
        let Link { among, pattern, .. } = link;
        let in_module = |state: &State| among == "id" || *among == state.module;
        let mut found = if among == "sls" {
            self.of_sls(pattern)
        } else {
            let exact = self.by_id_or_name.get(pattern.as_str()).into_iter().flatten().copied();
            exact.filter(|index| in_module(&self.steps[*index].state)).collect()
        };
        let is_exact = !found.is_empty() && among != "sls";
        if found.is_empty() && glob::is_pattern(pattern) {
            let fits =
                |state: &State| glob::matches(pattern, &state.id) || glob::matches(pattern, &state.name);
            found = self.all(|step| in_module(&step.state) && fits(&step.state));
        }
        if found.is_empty() {
            return self.excuse(own, link).map(|()| found);
        }
        // A state that names only itself is left to be reported as a cycle.
        if !is_exact || found.len() > 1 {
            found.retain(|index| *index != own);
        }
        Ok(found)
    }

    /// An SLS stands for its own states and, unless it is ordered by requisites alone, for those it
    /// brought in. One without any stands for all that it includes.
    fn of_sls(&self, pattern: &str) -> Vec<usize> {
        let found = self.all(|step| {
            glob::matches(pattern, &step.file.sls)
                || step.file.lineage().any(|file| file.ordered && file.sls == pattern)
        });
        if !found.is_empty() {
            return found;
        }
        let (mut reached, mut pending) = (HashSet::new(), vec![pattern]);
        while let Some(sls) = pending.pop() {
            let included = self.loaded.includes.get(sls).into_iter().flatten().map(String::as_str);
            pending.extend(included.filter(|sls| reached.insert(*sls)));
        }
        self.all(|step| reached.contains(step.file.sls.as_str()))
    }

    /// Whether a link that matches nothing is passed over, as in Salt. When it only shows states, Salt looks for
    /// none but those that a state waits for. When it runs them, it misses no `_in` target that has no module.
    fn may_be_loose(&self, link: &Link, only_shows: bool) -> bool {
        if only_shows {
            return link.inward || matches!(link.kind, None | Some(RequisiteKind::Listen));
        }
        let is_slip = |known: &str| strsim::damerau_levenshtein(known, &link.pattern) <= 2;
        link.inward
            && match link.among.as_str() {
                "sls" => !self.loaded.includes.keys().any(|sls| is_slip(sls)),
                "id" => !self.by_id_or_name.keys().any(|id| is_slip(id)),
                _ => false,
            }
    }

    /// Decides whether a link may match nothing.
    fn excuse(&self, own: usize, link: &Link) -> Result<(), Error> {
        let Link { among, pattern, place, .. } = link;
        let is_meant = |declaration: &Declaration| match among.as_str() {
            "sls" => glob::matches(pattern, &declaration.file.sls),
            _ => {
                let name = declaration.arguments.values.get("name").map(python_text);
                name.iter().chain([&declaration.id]).any(|key| key == pattern || glob::matches(pattern, key))
            }
        };
        if self.loaded.excluded.iter().any(is_meant) {
            // An operator cannot edit built-in requisites, so those give way; but a state that lost
            // its trigger would run every time.
            let is_trigger = !link.inward
                && matches!(
                    link.kind,
                    Some(
                        RequisiteKind::Onchanges
                            | RequisiteKind::OnchangesAny
                            | RequisiteKind::Onfail
                            | RequisiteKind::OnfailAll
                    )
                );
            if self.steps[own].file.builtin && !is_trigger {
                return Ok(());
            }
            let id = &self.steps[own].state.id;
            return Err(
                place.error(format!("`{id}` needs `{pattern}`, which is excluded: exclude both, or neither"))
            );
        }
        if among == "sls" {
            if self.loaded.includes.contains_key(pattern) {
                return Ok(());
            }
            return Err(
                place.error(format!("the SLS `{pattern}` is not loaded for this node: add it to `include`"))
            );
        }
        if self
            .loaded
            .declarations
            .iter()
            .any(|found| found.id == *pattern && found.arguments.names.as_ref().is_some_and(Vec::is_empty))
        {
            return Ok(());
        }
        let hint = match self.by_id_or_name.get(pattern.as_str()).and_then(BTreeSet::first) {
            Some(index) => format!(": did you mean `{}: {pattern}`?", self.steps[*index].state.module),
            None => hint(pattern, self.steps.iter().map(|step| step.state.id.as_str())),
        };
        let remedy = if hint.is_empty() { ": include the SLS that declares it" } else { &hint };
        Err(place.error(format!("no state on this node matches `{among}: {pattern}`{remedy}")))
    }
}
