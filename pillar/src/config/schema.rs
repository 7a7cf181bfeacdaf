//! The JSON Schema of `cluster.yaml`, for editors. It is made from the types that the parser reads each
//! field as, so the two cannot differ. Only the parser knows the rules between fields.

use std::{cell::RefCell, collections::BTreeMap};

use saltern_model::Role;
use serde_json::{Map, Value, json};

use super::{
    descriptions::DESCRIPTIONS,
    field::{Field, Log, Type},
    read,
    yaml::{Kind, Node},
};

const ANY: &str = "*";

type Types = BTreeMap<String, Vec<Type>>;

pub fn schema() -> Value {
    let mut schema =
        json!({"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "cluster.yaml"});
    for (key, value) in describe(&types(), "").as_object().into_iter().flatten() {
        schema[key] = value.clone();
    }
    schema["description"] = "A saltern cluster. Every field is optional.".into();
    schema["properties"]["nodes"]["additionalProperties"]["properties"]["roles"]["items"] =
        json!({"enum": Role::ALL});
    schema
}

/// Has the parser read a file with every mapping that is known so far, until it asks for no further path.
fn types() -> Types {
    let mut types = Types::new();
    loop {
        let (file, known) = (skeleton(&types, ""), types.len());
        let mut log = Log::new("", "");
        log.types = Some(RefCell::new(types));
        read::read(&Field::root(&log, &file));
        types = log.types.take().unwrap_or_default().into_inner();
        if types.len() == known {
            return types;
        }
    }
}

fn skeleton(types: &Types, path: &str) -> Node {
    let entry = |key: String| (key.clone(), skeleton(types, &join(path, &key)));
    let kind = keys(types, path).map_or(Kind::Null, |keys| Kind::Map(keys.into_iter().map(entry).collect()));
    Node { line: 1, kind }
}

/// `None` unless the path may be a mapping of saltern's own.
fn keys(types: &Types, path: &str) -> Option<Vec<String>> {
    let all = types.get(path).filter(|all| !all.contains(&Type::Object))?;
    let section =
        all.iter().find_map(|kind| if let Type::Section(keys) = kind { Some(keys.clone()) } else { None });
    let map = || all.contains(&Type::Map).then(|| vec![ANY.into()]);
    section.or_else(map).or_else(|| all.contains(&Type::MaybeMap).then(Vec::new))
}

fn describe(types: &Types, path: &str) -> Value {
    let all = types.get(path).map_or(&[][..], Vec::as_slice);
    let (mut schema, has) = (json!({"description": description(path)}), |kind| all.contains(&kind));
    // An editor's YAML may take text for a number or a boolean.
    let scalar = ["string", "number", "boolean"];
    let mut names = if has(Type::Text) || has(Type::List) { scalar.to_vec() } else { Vec::new() };
    for kind in all {
        match kind {
            Type::Boolean => names = vec!["boolean"],
            Type::Number(range) => {
                names = vec!["integer"];
                (schema["minimum"], schema["maximum"]) = ((*range.start()).into(), (*range.end()).into());
            }
            Type::Choice(choices) => return json!({"description": description(path), "enum": choices}),
            _ => {}
        }
    }
    names.extend(has(Type::List).then_some("array"));
    let keys = keys(types, path);
    names.extend((keys.is_some() || has(Type::Object)).then_some("object"));
    names.push("null");
    schema["type"] = names.into();
    match keys {
        Some(keys) if keys == [ANY] => schema["additionalProperties"] = describe(types, &join(path, ANY)),
        Some(keys) => {
            let field = |key: String| (key.clone(), describe(types, &join(path, &key)));
            schema["additionalProperties"] = false.into();
            schema["properties"] = keys.into_iter().map(field).collect::<Map<_, _>>().into();
        }
        None => {}
    }
    schema
}

fn description(path: &str) -> Option<&'static str> {
    let fitting = DESCRIPTIONS.iter().filter(|(end, _)| format!(".{path}").ends_with(&format!(".{end}")));
    fitting.max_by_key(|(end, _)| end.len()).map(|(_, text)| *text)
}

fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.into() } else { format!("{path}.{key}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_has_a_description_and_every_description_a_field() {
        let text = schema().to_string();
        assert!(!text.contains(r#""description":null"#), "{text}");
        for (path, description) in DESCRIPTIONS {
            assert!(text.contains(&json!(description).to_string()), "{path}");
        }
    }

    #[test]
    fn a_field_has_the_type_that_it_is_read_as() {
        let field = |path: &str| schema().pointer(&path.replace('.', "/properties/")).unwrap().clone();
        assert_eq!(field(".backup.keep")["maximum"], 10_000);
        assert_eq!(field(".networks.cni")["enum"], json!(["routed", "vxlan", "none"]));
        assert_eq!(field(".kubernetes.apiServer.audit")["type"], json!(["boolean", "object", "null"]));
        assert_eq!(field(".kubernetes.apiServer.audit.maxBackups")["type"], json!(["integer", "null"]));
        assert_eq!(field(".kubernetes.kubelet.config")["type"], json!(["object", "null"]));
        assert_eq!(field(".gates/additionalProperties.where")["enum"], json!(["master", "node"]));
    }
}
