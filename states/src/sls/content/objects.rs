//! The Kubernetes objects of `kubernetes.applied`, from a manifest, pillar or a dataset.

use saltern_model::plan::Content;
use serde_json::Value;

use super::{Maker, Source, as_list};
use crate::{
    error::{Error, Result},
    jinja::Rendered,
};

impl Maker<'_, '_> {
    /// Whatever is missing is an error here: objects left out of the plan would be pruned.
    pub(super) fn objects(&mut self) -> Result<Content> {
        let argument =
            self.one_of(&["source", "contents", "contents_pillar", "dataset", "dataset_pillar", "objects"])?;
        let renderer = self.renderers.for_file(self.path);
        let documents = match argument {
            None => return Err(Error::new("kubernetes.applied needs `source`, `contents` or `dataset`")),
            Some("objects") => as_list(self.take("objects").unwrap_or_default()),
            Some(argument @ ("dataset" | "dataset_pillar")) => {
                vec![self.dataset(argument).map_err(Error::new)?]
            }
            Some("source") => match self.locate_file()? {
                Source::InTree(path) => {
                    let verbatim = || {
                        Ok(Rendered::verbatim(&path, self.renderers.files().text(&path)?.unwrap_or_default()))
                    };
                    renderer.manifest(&self.render(&path)?.map_or_else(verbatim, Ok)?)?
                }
                Source::Missing(reason) => return Err(Error::new(reason)),
                Source::Elsewhere => return Err(Error::new("a manifest's `source` is a salt:// file")),
            },
            Some(argument) => {
                let given = self.take(argument).unwrap_or_default();
                match if argument == "contents" { Ok(given) } else { self.look_up(argument, &given, ":") } {
                    Ok(Value::String(text)) => {
                        renderer.manifest(&Rendered::verbatim(argument, self.inline(text)?))?
                    }
                    other => vec![other.map_err(Error::new)?],
                }
            }
        };
        let mut objects = Vec::new();
        documents.into_iter().try_for_each(|document| add_objects(document, &mut objects))?;
        self.state.args.insert("objects".into(), objects.into());
        Ok(Content::None)
    }
}

fn add_objects(mut document: Value, objects: &mut Vec<Value>) -> Result<()> {
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && document["items"].is_array() {
        document = document["items"].take();
    }
    match document {
        Value::Null => {}
        Value::Array(items) => items.into_iter().try_for_each(|item| add_objects(item, objects))?,
        object => {
            let fields = ["/apiVersion", "/kind", "/metadata/name"];
            if let Some(field) =
                fields.iter().find(|field| !object.pointer(field).is_some_and(Value::is_string))
            {
                let field = field[1..].replace('/', ".");
                return Err(Error::new(format!(
                    "object {} of the manifest needs `{field}`, as text",
                    objects.len() + 1
                )));
            }
            objects.push(object);
        }
    }
    Ok(())
}
