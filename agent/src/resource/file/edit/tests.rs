use saltern_model::action::Action;
use serde_json::{Value, json};

use super::{
    comment::{CommentIn, CommentOut},
    *,
};
use crate::resource::fixture::state;

fn edit(function: &str, args: &Value, old: &str) -> Result<String> {
    let state = state(function, "/f", args.clone());
    match Action::parse(&state).unwrap() {
        Action::FileAppend(edit) => edit.edit(old, &state),
        Action::FilePrepend(edit) => edit.edit(old, &state),
        Action::FileReplace(edit) => edit.edit(old, &state),
        Action::FileBlockreplace(edit) => edit.edit(old, &state),
        Action::FileLine(edit) => edit.edit(old, &state),
        Action::FileKeyvalue(edit) => edit.edit(old, &state),
        Action::FileComment(edit) => CommentOut(edit).edit(old, &state),
        Action::FileUncomment(edit) => CommentIn(edit).edit(old, &state),
        other => panic!("{other:?} is not an edit"),
    }
}

#[test]
fn each_edit_gives_its_text_and_then_rests() {
    let block = |more: &str, value: Value| json!({"marker_start": "<", "marker_end": ">", "content": "new", more: value});
    #[rustfmt::skip]
    let cases = [
        ("file.append", json!({"text": ["a  b", "c"]}), "a b", "a b\nc\n"),
        ("file.append", json!({"text": "b\nc\n"}), "b\r\n", "b\r\nb\r\nc\r\n"),
        ("file.prepend", json!({"text": ["a", "b"]}), "b\n", "a\nb\n"),
        ("file.prepend", json!({"text": "#!", "header": true}), "x\n#!\n", "#!\nx\n#!\n"),
        ("file.replace", json!({"pattern": r"^(?P<k>a)=\d$", "repl": r"\g<k>\t$1\.\1"}), "a=1\nb=1\n", "a\t$1\\.a\nb=1\n"),
        ("file.replace", json!({"pattern": "^A.*", "repl": "a2", "flags": ["IGNORECASE", "M"]}), "x\na1\n", "x\na2\n"),
        ("file.replace", json!({"pattern": "x", "repl": r"\1", "backslash_literal": true}), "x", r"\1"),
        ("file.replace", json!({"pattern": "^#k", "repl": "k", "append_if_not_found": true}), "a", "a\nk\n"),
        ("file.blockreplace", block("backup", json!(false)), "a\n<\nold\nolder\n>\nz\n", "a\n<\nnew\n>\nz\n"),
        ("file.blockreplace", block("insert_after_match", json!("^a")), "a\nz\n", "a\n<\nnew\n>\nz\n"),
        ("file.comment", json!({"regex": "^swap"}), "swap a\nno swap\n", "#swap a\nno swap\n"),
        ("file.uncomment", json!({"regex": "^Port", "char": ";"}), ";Port 22\n;Other\n", "Port 22\n;Other\n"),
        ("file.line", json!({"mode": "replace", "match": "^ *a", "content": "a 2"}), "  a 1\n", "  a 2\n"),
        ("file.line", json!({"mode": "delete", "content": "a ("}), "a (\nb\n", "b\n"),
        ("file.line", json!({"mode": "ensure", "content": "b", "after": "a", "before": "c"}), "a\nx\nc\n", "a\nb\nc\n"),
        ("file.line", json!({"mode": "insert", "content": "b", "before": "c"}), "a\n c\n", "a\n b\n c\n"),
        ("file.line", json!({"mode": "insert", "content": "z", "location": "end"}), "a\n", "a\nz\n"),
        ("file.keyvalue", json!({"key": "k", "value": 2, "separator": " ", "uncomment": "# "}), "# k 1\nk 3\n", "k 2\n"),
        ("file.keyvalue", json!({"key_values": {"a": 1, "b": 2}, "append_if_not_found": true}), "a = 1\n", "a = 1\nb=2\n"),
    ];
    for (function, args, old, new) in cases {
        assert_eq!(edit(function, &args, old).unwrap(), new, "{function} {args}");
        assert_eq!(edit(function, &args, new).unwrap(), new, "{function} {args}, again");
    }
}

#[test]
fn an_edit_that_cannot_be_placed_fails() {
    for (function, args, old, reason) in [
        ("file.blockreplace", json!({"marker_start": "<", "marker_end": ">"}), "<\nrest\n", "no marker_end"),
        ("file.blockreplace", json!({}), "text\n", "no marked block"),
        ("file.comment", json!({"regex": "^absent"}), "text\n", "no line matches"),
        ("file.line", json!({"mode": "ensure", "content": "x", "after": "a"}), "a\na\n", "not 2"),
        ("file.replace", json!({"pattern": "(", "repl": ""}), "", "regular expression"),
        ("file.replace", json!({"pattern": "a", "repl": r"\3"}), "a", "repl"),
    ] {
        let failure = edit(function, &args, old).unwrap_err().to_string();
        assert!(failure.contains(reason), "{failure}");
    }
}
