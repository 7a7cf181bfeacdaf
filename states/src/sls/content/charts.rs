//! The chart and the values of `helm.release_present`.

use saltern_model::plan::{Body, Content};
use serde_json::Value;

use super::{Maker, as_list};
use crate::{
    error::{Error, Result},
    files::salt_path,
};

impl Maker<'_, '_> {
    /// Whatever is missing is an error here: without some of its values, a chart would be another.
    pub(super) fn chart(&mut self) -> Result<Content> {
        let mut values = Vec::new();
        for given in self.take("values").map(as_list).unwrap_or_default() {
            values.push(self.values(given)?);
        }
        for key in self.take("values_pillar").map(as_list).unwrap_or_default() {
            let found = self.look_up("values_pillar", &key, ":").map_err(Error::new)?;
            values.push(
                Some(found).filter(Value::is_object).ok_or(Error::new("`values_pillar` must name a map"))?,
            );
        }
        self.state.args.insert("values".into(), values.into());

        let has = |key: &str| self.state.args.get(key).is_some_and(|value| !value.is_null());
        let Some(chart) = self.state.args.get("chart").and_then(Value::as_str) else {
            return Ok(Content::None);
        };
        let is_url = ["http://", "https://", "oci://"].iter().any(|scheme| chart.starts_with(scheme));
        match salt_path(chart).transpose()? {
            Some(path) => match ["repo", "version", "username", "password", "ca_file"]
                .into_iter()
                .find(|key| has(key))
            {
                Some(key) => Err(Error::new(format!("`{key}` is for a chart from a repository: remove it"))),
                None => self.chart_in_tree(&path),
            },
            None if is_url == has("repo") => Err(Error::new(
                "`chart` is salt://FOLDER, salt://FILE.tgz, an oci:// or https:// address, or a name with `repo: URL`",
            )),
            None if has("username") != has("password")
                || has("username") && chart.starts_with("http") && is_url =>
            {
                Err(Error::new("`username` and `password` go together, and with `repo` or an oci:// chart"))
            }
            None => Ok(Content::None),
        }
    }

    fn values(&self, given: Value) -> Result<Value> {
        let path = match &given {
            Value::Object(_) => return Ok(given),
            other => other.as_str().and_then(salt_path).transpose()?,
        };
        let path = path.ok_or(Error::new(
            "`values` is a map, a salt:// file, or a list of those: indent a map's keys four spaces past the dash",
        ))?;
        let text = self.renderers.files().text(&path)?;
        let text = text.ok_or_else(|| Error::new(format!("the state tree has no salt://{path}")))?;
        Ok(self.render(&path)?.map_or(text, |rendered| rendered.text).into())
    }

    /// Its templates are Helm's, and are never rendered here.
    fn chart_in_tree(&self, path: &str) -> Result<Content> {
        let files = self.renderers.files();
        if let Some(archive) = files.bytes(path)? {
            return Ok(Content::File(Body(archive.to_vec())));
        }
        let prefix = format!("{path}/");
        if !files.has(&format!("{prefix}Chart.yaml")) {
            return Err(Error::new(format!("the state tree has no salt://{prefix}Chart.yaml")));
        }
        let within = files.paths().filter_map(|path| Some((path, path.strip_prefix(&prefix)?)));
        let file = |(path, name): (&str, &str)| {
            Ok((name.to_owned(), Body(files.bytes(path)?.unwrap_or_default().to_vec())))
        };
        within.map(file).collect::<Result<_>>().map(Content::Tree)
    }
}
