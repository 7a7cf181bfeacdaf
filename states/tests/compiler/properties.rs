//! Made-up input, from a fixed seed. `tests/fuzz` searches further.

use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use saltern_states::{Subject, Target};

use super::*;

/// Any row of these words.
fn jumble(words: &'static str, most: usize) -> impl Strategy<Value = String> {
    vec(select(Vec::from_iter(words.split('¦'))), 0..most).prop_map(|words| words.concat())
}

/// A target, and whether it matches `w1`.
fn target() -> impl Strategy<Value = (String, bool)> {
    let leaves =
        vec![("w*", true), ("cp?", false), ("L@a,w1", true), ("G@os:Red*", false), (r"E@(w)\d", true)];
    select(leaves).prop_map(|(text, fits)| (text.to_owned(), fits)).prop_recursive(4, 16, 3, |inner| {
        prop_oneof![
            inner.clone().prop_map(|(text, fits)| (format!("not {text}"), !fits)),
            (inner.clone(), inner.clone(), inner)
                .prop_map(|((a, x), (b, y), (c, z))| (format!("({a} or {b} and {c})"), x || y && z)),
        ]
    })
}

/// Arithmetic that means the same to Jinja with and without the rewriting.
fn expression() -> impl Strategy<Value = String> {
    "-?[1-9]".prop_recursive(4, 12, 2, |inner| {
        prop_oneof![
            (inner.clone(), select(vec!["+", "-", "*", "\n+"]), inner.clone())
                .prop_map(|(left, sign, right)| format!("{left} {sign} {right}")),
            (inner.clone(), "(%|//) [2-9]").prop_map(|(left, right)| format!("{left} {right}")),
            (
                inner,
                select(vec!["(X)", "[0, X][1]", "{'a': X}.a", "[X] | first", "(X) | abs", "(X if 1 else 0)"])
            )
                .prop_map(|(inner, outer)| outer.replace('X', &inner)),
        ]
    })
}

fn render(template: &str) -> Result<String, String> {
    let main = "/a: {file.managed: [source: salt://t, template: jinja]}";
    let plan = apply(&compiler(&[("main.sls", main), ("t", template)], &[]), &node())
        .map_err(|it| it.to_string())?;
    match &plan.states[0].content {
        Content::Missing(reason) => Err(reason.clone()),
        _ => Ok(text(&plan.states[0]).into()),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_target_means_what_its_logic_does((text, fits) in target()) {
        let subject = Subject { id: "w1", grains: &json!({"os": "Debian"}), pillar: &json!({}) };
        prop_assert_eq!(text.parse::<Target>().unwrap().matches(&subject), fits);
    }

    #[test]
    fn any_target_is_read_or_refused_by_name(text in jumble("(¦)¦ ¦ and ¦not ¦G@¦P|@¦E@¦S@¦é¦:¦|¦*¦[¦,¦a", 12)) {
        prop_assert!(text.parse::<Target>().err().is_none_or(|error| error.0.contains(&text)));
    }

    #[test]
    fn rewriting_keeps_an_expressions_value_and_its_lines(expression in expression()) {
        let source = format!("{{% set a = {expression} %}}{{{{ a }}}} {{{{ {expression} }}}}");
        prop_assert_eq!(render(&source).unwrap(), minijinja::Environment::new().render_str(&source, ()).unwrap());
        let error = render(&format!("{source}{{{{ absent }}}}")).unwrap_err();
        prop_assert!(error.starts_with(&format!("t:{}:", source.lines().count())), "{}", error);
    }

    #[test]
    fn any_template_renders_or_has_its_file_named(source in jumble(
        "{{ ¦ }}¦{% ¦ %}¦{% macro m(¦{% endmacro %}¦set ¦do ¦import ¦from ¦ as ¦varargs¦=¦%¦(¦)¦[¦]¦{¦}¦a¦'é'¦,¦|¦\n", 16,
    )) {
        prop_assert!(render(&source).err().is_none_or(|error| error.starts_with("t:")));
    }

    #[test]
    fn any_sls_compiles_or_has_its_file_named(source in jumble(
        "\na:¦\nb:¦\ninclude:¦\nextend:¦\nexclude:¦\n  test.nop:¦\n  file.managed:¦\n    - require:¦\n    - names:¦\
         \n    - order:¦\n    - use_in:¦ [a]¦ [b, a]¦ main¦ -1¦ &x¦ *x¦ !secret¦ {¦ é", 10,
    )) {
        let plan = apply(&compiler(&[("main.sls", &source)], &[]), &node());
        prop_assert!(plan.err().is_none_or(|error| error.to_string().starts_with("main.sls:")));
    }
}
