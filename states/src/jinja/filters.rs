//! The filters, tests and global functions that Salt adds to Jinja, or that minijinja has otherwise.

use std::{
    net::IpAddr,
    sync::atomic::{AtomicBool, Ordering},
};

use minijinja::{
    Environment, State, Value,
    value::{Kwargs, Rest, ValueKind, ValueOrKwargs},
};

use super::{
    args::{Argument, Callable, Result, bind, refuse, split, width},
    collections, encodings, limits, merge, methods, network, node, patterns, random, secrecy, strings, text,
    values,
};

const FILTERS: &[(&str, Callable)] = &[
    ("json", encodings::json),
    ("tojson", encodings::tojson),
    ("yaml", encodings::yaml),
    ("yaml_encode", encodings::yaml_encode),
    ("yaml_dquote", encodings::yaml_dquote),
    ("yaml_squote", encodings::yaml_squote),
    ("load_yaml", encodings::load_yaml),
    ("load_json", encodings::load_json),
    ("load_text", |_, args| Ok(args[0].to_string().into())),
    ("python", |_, args| Ok(format!("{:?}", args[0]).into())),
    ("pprint", |_, args| {
        let mut item = values::to_item(&args[0])?;
        item.sort();
        Ok(format!("{:?}", values::from_item(&item)).into())
    }),
    ("uuid", encodings::uuid),
    ("to_entries", collections::to_entries),
    ("from_entries", collections::from_entries),
    ("quote", encodings::quote),
    ("systemd_quote", encodings::systemd_quote),
    ("base64_encode", encodings::base64_encode),
    ("base64_decode", encodings::base64_decode),
    ("urlencode", encodings::urlencode),
    ("md5", |_, args| encodings::digest("md5", args)),
    ("sha1", |_, args| encodings::digest("sha1", args)),
    ("sha256", |_, args| encodings::digest("sha256", args)),
    ("sha512", |_, args| encodings::digest("sha512", args)),
    ("regex_search", |_, args| patterns::search(args, false)),
    ("regex_match", |_, args| patterns::search(args, true)),
    ("regex_replace", patterns::replace),
    ("regex_escape", patterns::escape),
    ("merge_patch", merge::merge_patch),
    ("traverse", collections::traverse),
    ("unique", collections::unique),
    ("union", |_, args| collections::combine(args, |_, _| true)),
    ("intersect", |_, args| collections::combine(args, |first, second| first && second)),
    ("difference", |_, args| collections::combine(args, |_, second| !second)),
    ("symmetric_difference", |_, args| collections::combine(args, |first, second| first != second)),
    ("flatten", collections::flatten),
    ("sequence", collections::sequence),
    ("avg", collections::average),
    ("exactly_one_true", |_, args| Ok((collections::count_true(args)? == 1).into())),
    ("is_list", |_, args| Ok(values::is_list(&args[0]).into())),
    ("is_iter", |_, args| Ok((values::is_list(&args[0]) || values::is_map(&args[0])).into())),
    ("set_dict_key_value", |state, args| collections::change_at_path(state, args, None)),
    ("append_dict_key_value", |state, args| collections::change_at_path(state, args, Some("append"))),
    ("extend_dict_key_value", |state, args| collections::change_at_path(state, args, Some("extend"))),
    ("update_dict_key_value", |state, args| collections::change_at_path(state, args, Some("update"))),
    ("is_ip", |_, args| network::is_ip(args, |_| true)),
    ("is_ipv4", |_, args| network::is_ip(args, IpAddr::is_ipv4)),
    ("is_ipv6", |_, args| network::is_ip(args, IpAddr::is_ipv6)),
    ("ipaddr", |_, args| network::only(args, |_| true)),
    ("ipv4", |_, args| network::only(args, IpAddr::is_ipv4)),
    ("ipv6", |_, args| network::only(args, IpAddr::is_ipv6)),
    ("ipwrap", network::wrap),
    ("ip_host", network::host),
    ("network_hosts", network::hosts),
    ("network_size", network::size),
    ("filter_by_networks", network::within),
    ("random", random::choice),
    ("random_shuffle", random::shuffle),
    ("random_sample", random::sample),
    ("strftime", node::system::format_date),
    ("date_format", node::system::format_date),
    ("which", node::commands::which),
    ("human_to_bytes", text::human_to_bytes),
    ("filesizeformat", text::file_size),
    ("to_snake_case", text::snake_case),
    ("to_camelcase", text::camel_case),
    ("xmlattr", text::xml_attributes),
    ("is_hex", text::is_hex),
    ("contains_whitespace", |_, args| Ok(args[0].text()?.contains(char::is_whitespace).into())),
    ("substring_in_list", text::is_in_any),
    ("sorted_ignorecase", text::sorted_ignoring_case),
    ("exactly_n_true", |_, args| {
        let [list, amount] = bind(args, ["iterable", "amount"])?;
        Ok((collections::count_true(&[list])? as i64 == amount.int_or(1)?).into())
    }),
    // Templates have one kind of string, so these have nothing to convert.
    ("to_bytes", |_, args| Ok(args[0].clone())),
    ("json_encode_dict", |_, args| Ok(args[0].clone())),
    ("json_encode_list", |_, args| Ok(args[0].clone())),
    ("json_decode_dict", |_, args| Ok(args[0].clone())),
    ("json_decode_list", |_, args| Ok(args[0].clone())),
    ("skip", |_, _| Ok("".into())),
    ("to_bool", to_bool),
    ("to_num", |_, args| Ok(to_number(&args[0]))),
    ("str_to_num", |_, args| Ok(to_number(&args[0]))),
    ("path_join", path_join),
    ("method_call", |state, args| {
        args[0].call_method(
            state,
            args.get(1).map_or(Ok(""), Argument::text)?,
            args.get(2..).unwrap_or_default(),
        )
    }),
    ("e", |state, args| Value::from_function(minijinja::filters::escape).call(state, args)),
    ("escape", |state, args| Value::from_function(minijinja::filters::escape).call(state, args)),
    ("upper", |state, args| Value::from_function(minijinja::filters::upper).call(state, args)),
    ("lower", |state, args| Value::from_function(minijinja::filters::lower).call(state, args)),
    ("title", |state, args| Value::from_function(minijinja::filters::title).call(state, args)),
    ("capitalize", |state, args| Value::from_function(minijinja::filters::capitalize).call(state, args)),
    ("replace", replace),
    ("reverse", |state, args| {
        state.consume_fuel(args[0].len().unwrap_or(0) as u64 / 64)?;
        Value::from_function(minijinja::filters::reverse).call(state, args)
    }),
    ("int", int),
    ("float", float),
    ("indent", indent),
    ("sort", sort),
    ("dictsort", dictsort),
    ("truncate", truncate),
    ("wordwrap", text::wordwrap),
    ("center", |_, args| Ok(strings::pad(&args[0].to_string(), "center", &args[1..])?.into())),
    ("wordcount", |_, args| Ok(args[0].to_string().split_whitespace().count().into())),
];

pub fn register(environment: &mut Environment) {
    for &(name, filter) in FILTERS {
        environment.add_filter(name, move |state: &mut State, value: Value, rest: Rest<ValueOrKwargs>| {
            // Printing an undefined value gives the error that names it.
            let value = if value.is_undefined() { state.format(value)?.into() } else { value };
            limits::text(1, limits::length(&value))?;
            let made = limits::hold(filter(state, &[vec![value.clone()], rest.into_values()].concat())?)?;
            secrecy::follow(state, name, &value, made)
        });
    }
    environment.add_filter("default", default);
    environment.add_filter("d", default);

    let is_collection =
        |value: &Value| value.as_str().is_some() || values::is_list(value) || values::is_map(value);
    environment.add_test("sequence", is_collection);
    environment.add_test("iterable", is_collection);
    environment.add_test("list", |value: &Value| values::is_list(value) && !value.is_tuple());
    environment
        .add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    environment.add_test("match", |args: Rest<ValueOrKwargs>| {
        patterns::search(&args.into_values(), true).map(|groups| !groups.is_none())
    });

    environment.add_test("callable", |value: &Value| {
        value.downcast_object_ref::<super::functions::Salt>().map_or_else(
            || {
                value.kind() == ValueKind::Plain
                    || value.get_attr("caller").is_ok_and(|it| it.kind() == ValueKind::Bool)
            },
            super::functions::Salt::is_function,
        )
    });

    environment.remove_global("debug");
    environment.add_function("raise", |message: Value| -> Result<Value> { Err(refuse(message.to_string())) });
    environment.add_function("dict", dict);
    environment.add_function("odict", dict);
    environment.add_function("ifelse", |args: Rest<Value>| {
        args.chunks(2).find(|pair| pair.len() == 1 || pair[0].is_true()).and_then(<[_]>::last).cloned()
    });
    environment.add_function("cycler", collections::cycler);
    environment.add_function("joiner", joiner);
    environment.add_global("zip", Value::from_function(minijinja::filters::zip));
}

/// Unlike Jinja's, it takes null for missing.
fn default(value: Value, rest: Rest<ValueOrKwargs>) -> Result<Value> {
    let rest = rest.into_values();
    let [default, boolean] = bind(&rest, ["default_value", "boolean"])?;
    let default = if rest.is_empty() { "".into() } else { default };
    Ok(if value.is_given() && (value.is_true() || !boolean.is_true()) { value } else { default })
}

fn dict(args: Rest<ValueOrKwargs>) -> Result<Value> {
    let map = values::dict([]);
    methods::entries_of(&args.into_values())?
        .into_iter()
        .try_for_each(|(key, value)| values::insert(&map, key, value))?;
    Ok(map)
}

/// A function that gives nothing the first time, and the separator from then on.
fn joiner(separator: Option<String>) -> Value {
    let (separator, used) = (separator.unwrap_or(", ".into()), AtomicBool::new(false));
    Value::from_function(
        move || if used.swap(true, Ordering::Relaxed) { separator.clone() } else { String::new() },
    )
}

fn to_bool(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value] = bind(args, ["value"])?;
    Ok(Value::from(match value.as_str() {
        Some(text) => matches!(&*text.to_lowercase(), "yes" | "1" | "true"),
        None if value.is_number() => value.is_integer() && value > Value::from(0),
        None => value.is_true(),
    }))
}

/// The number that a string spells, or else the value as it is.
fn to_number(value: &Value) -> Value {
    let text = value.as_str().unwrap_or_default().trim();
    text.parse::<i64>()
        .map(Value::from)
        .or_else(|_| text.parse::<f64>().map(Value::from))
        .unwrap_or(value.clone())
}

/// Jinja's `int` and `float` give zero, not an error, for what is no number.
fn int(state: &mut State, args: &[Value]) -> Result<Value> {
    let [value, default, base] = bind(args, ["value", "default", "base"])?;
    let value = value.as_str().map_or(value.clone(), |text| text.trim().into());
    let number =
        Value::from_function(minijinja::filters::int).call(state, &[value.clone(), ().into(), base.or(10)]);
    Ok(number.ok().filter(|_| !value.is_none()).unwrap_or(if default.is_undefined() {
        0.into()
    } else {
        default
    }))
}

fn float(_: &mut State, args: &[Value]) -> Result<Value> {
    let [value, default] = bind(args, ["value", "default"])?;
    let value =
        if value.kind() == ValueKind::Bool { i64::from(value.is_true()).into() } else { to_number(&value) };
    Ok(f64::try_from(value).map_or(if default.is_undefined() { 0.0.into() } else { default }, Value::from))
}

fn indent(_: &mut State, args: &[Value]) -> Result<Value> {
    let [text, margin, first, blank] = bind(args, ["s", "width", "first", "blank"])?;
    let margin = match margin.as_str() {
        Some(margin) => margin.to_owned(),
        None => " ".repeat(width(&margin, 4)?),
    };
    let text = text.to_string();
    limits::text(text.lines().count(), margin.len() + 1)?;
    let lines = text.split('\n').enumerate().flat_map(|(number, line)| {
        let is_indented = if number == 0 { first.is_true() } else { blank.is_true() || !line.is_empty() };
        [if number == 0 { "" } else { "\n" }, if is_indented { &margin } else { "" }, line]
    });
    Ok(lines.collect::<String>().into())
}

/// Calls one of minijinja's filters that takes its options by name alone.
fn by_name(state: &mut State, filter: Value, names: [&str; 4], args: &[Value]) -> Result<Value> {
    let [value, options @ ..] = bind(args, names)?;
    let options: Kwargs =
        names[1..].iter().copied().zip(options).filter(|(_, option)| option.is_given()).collect();
    filter.call(state, &[value, options.into()])
}

fn sort(state: &mut State, args: &[Value]) -> Result<Value> {
    let names = ["value", "reverse", "case_sensitive", "attribute"];
    let [value, reverse, case, attribute] = bind(args, names)?;
    // An attribute may be the index of an item in a pair.
    let attribute = if attribute.is_integer() { attribute.to_string().into() } else { attribute };
    by_name(state, Value::from_function(minijinja::filters::sort), names, &[value, reverse, case, attribute])
}

fn dictsort(state: &mut State, args: &[Value]) -> Result<Value> {
    by_name(
        state,
        Value::from_function(minijinja::filters::dictsort),
        ["value", "case_sensitive", "by", "reverse"],
        args,
    )
}

fn truncate(_: &mut State, args: &[Value]) -> Result<Value> {
    let [text, length, mid_word, end, leeway] = bind(args, ["s", "length", "killwords", "end", "leeway"])?;
    let (text, length, end) = (text.text()?, width(&length, 255)?, end.text_or("...")?);
    if text.chars().count() <= length + width(&leeway, 5)? {
        return Ok(text.into());
    }
    let kept: String = text.chars().take(length.saturating_sub(end.chars().count())).collect();
    let kept =
        kept.rsplit_once(' ').filter(|_| !mid_word.is_true()).map_or(kept.as_str(), |(words, _)| words);
    Ok(format!("{kept}{end}").into())
}

/// The string method, on the printed forms of the value and of both texts.
fn replace(state: &mut State, args: &[Value]) -> Result<Value> {
    let [text, old, new, count] = bind(args, ["s", "old", "new", "count"])?;
    let (text, old, new) = (state.format(text)?, state.format(old)?, state.format(new)?);
    strings::call(state, &text, "replace", &[old.into(), new.into(), count.or(-1)])
}

/// Unlike `file.join`, it goes on through a part that begins with a slash.
fn path_join(_: &mut State, args: &[Value]) -> Result<Value> {
    let parts = split(args).0.iter().map(Argument::text).collect::<Result<Vec<_>>>()?.join("/");
    Ok(std::path::Path::new(&parts).components().collect::<std::path::PathBuf>().to_string_lossy().into())
}
