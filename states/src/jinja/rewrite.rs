//! Turns Salt's Jinja into what minijinja can run, token by token. Every line keeps its number.
//!
//! | Written | Run as |
//! |---|---|
//! | `[a]`, `{a: b}` | `([a]\|_literal)`, which can change in place |
//! | `a % b` | `(a)\|_percent(b)`, which formats strings too |
//! | `set x = a` | `set x = (a)\|_own` |
//! | `do a` | `set _ = a`, which takes any expression |
//! | `load_yaml as x` … `endload` | `set x \| load_yaml` … `endset` |
//! | `import_yaml f as x` | `import f as x`, then `set x = x\|load_yaml` |
//! | an import without context | the import, with `tpldir` and its kin set for the imported file |
//! | `include f` | the include inside `with`, so that its variables stay its own |
//! | a macro that reads `varargs` or `kwargs` | the macro with those as parameters, and a wrapper |
//! | a default that reads another parameter | no default, and a `set` at the macro's start |
//!
//! The filters that begin with `_` are in [`super::syntax`].

use std::borrow::Cow;

use minijinja::{
    machinery::{Token, tokenize},
    syntax::SyntaxConfig,
};

use super::{limits::Outline, syntax::LOCATION};
use crate::error::{Place, Result};

struct Piece<'a> {
    token: Token<'a>,
    /// What lies between the token before and this one.
    gap: &'a str,
    text: String,
}

impl Piece<'_> {
    fn word(&self) -> &str {
        if let Token::Ident(word) = self.token { word } else { "" }
    }

    fn prepend(&mut self, text: &str) {
        self.text.insert_str(0, text);
    }
}

/// `file` is for messages.
pub fn rewrite(file: &str, source: &str) -> Result<String> {
    let source = &*with_plain_spaces(source);
    let (mut pieces, mut done, mut outline) = (Vec::new(), 0, Outline::default());
    for token in tokenize(source, false, SyntaxConfig::default()) {
        // The parser will meet the same fault, and report it with its line.
        let Ok((token, span)) = token else { break };
        let (start, end) = (span.start_offset as usize, span.end_offset as usize);
        let (Some(gap), Some(text)) = (source.get(done..start), source.get(start..end)) else { break };
        let place = || Place { file: file.into(), line: source[..start].matches('\n').count() as u32 + 1 };
        outline.add(&token).map_err(|reason| place().error(reason))?;
        pieces.push(Piece { token, gap, text: text.to_owned() });
        done = end;
    }
    let mut start = 0;
    for end in 0..pieces.len() {
        match pieces[end].token {
            Token::BlockStart | Token::VariableStart => start = end + 1,
            Token::VariableEnd => expression(&mut pieces[start..end]),
            Token::BlockEnd if start < end => {
                expression(&mut pieces[start + 1..end]);
                statement(&mut pieces[start..end]);
                if pieces[start].word() == "macro" {
                    variadic(&mut pieces[start..], end - start);
                    dependent_defaults(&mut pieces[start..end]);
                }
            }
            _ => {}
        }
    }
    Ok(pieces.iter().flat_map(|piece| [piece.gap, &piece.text]).chain([&source[done..]]).collect())
}

/// Jinja takes a no-break space in a tag for a space. The tokenizer stops at one.
fn with_plain_spaces(source: &str) -> Cow<'_, str> {
    const MAX_REPLACED: usize = 1000;
    let mut source = Cow::Borrowed(source);
    for _ in 0..MAX_REPLACED {
        if !source.contains('\u{a0}') {
            break;
        }
        let tokens = tokenize(&source, false, SyntaxConfig::default()).map_while(Result::ok);
        let read = tokens.last().map_or(0, |(_, span)| span.end_offset as usize);
        let Some(rest) =
            source.get(read..).map(|rest| rest.trim_ascii_start()).filter(|it| it.starts_with('\u{a0}'))
        else {
            break;
        };
        source =
            format!("{} {}", &source[..source.len() - rest.len()], rest.trim_start_matches('\u{a0}')).into();
    }
    source
}

/// Takes the rewriting out of an expression that an error quotes.
pub fn as_written(text: &str) -> String {
    text.replace("|_literal", "").replace("|_own", "").replace("|_percent(", " % (")
}

/// One level of brackets.
#[derive(Default)]
struct Level {
    /// It was opened by a literal, rather than a subscript or a parenthesis.
    literal: bool,
    /// Where the current run of `*`, `/` and `%` began.
    product: Option<usize>,
    /// The right side of a `%` is still open.
    percent: bool,
}

fn expression(pieces: &mut [Piece]) {
    let (mut level, mut outer) = (Level::default(), Vec::new());
    let mut after_operand = false;
    for at in 0..pieces.len() {
        let is_name = at > 0 && matches!(pieces[at - 1].token, Token::Dot | Token::Pipe);
        let after_is = at > 0 && pieces[at - 1].word() == "is";
        let role = match &pieces[at].token {
            Token::Ident(_) if is_name => Role::Operand,
            Token::Ident("is") | Token::Dot | Token::Pipe | Token::Pow => Role::Tight,
            Token::Ident("not") if after_is => Role::Tight,
            Token::Ident("not" | "in") => Role::Loose,
            Token::Ident(_) if after_operand => Role::Loose,
            Token::Ident(_) | Token::Str(_) | Token::String(_) => Role::Operand,
            Token::Int(_) | Token::Int128(_) | Token::Float(_) => Role::Operand,
            Token::Minus if !after_operand => Role::Tight,
            Token::Plus if !after_operand => {
                pieces[at].text.clear();
                Role::Tight
            }
            Token::Mul | Token::Div | Token::FloorDiv | Token::Mod if after_operand => Role::Product,
            Token::ParenOpen => Role::Open { literal: false },
            Token::BracketOpen | Token::BraceOpen => Role::Open { literal: !after_operand },
            Token::ParenClose | Token::BracketClose | Token::BraceClose => Role::Close,
            _ => Role::Loose,
        };
        if matches!(role, Role::Loose | Role::Product | Role::Close) && std::mem::take(&mut level.percent) {
            pieces[at - 1].text.push(')');
        }
        match role {
            Role::Operand | Role::Tight => level.product = level.product.or(Some(at)),
            Role::Loose => level.product = None,
            Role::Product => {
                if let (Token::Mod, Some(start)) = (&pieces[at].token, level.product) {
                    pieces[start].prepend("(");
                    pieces[at].text = ")|_percent(".into();
                    level.percent = true;
                }
            }
            Role::Open { literal } => {
                level.product = level.product.or(Some(at));
                outer.push(std::mem::replace(&mut level, Level { literal, ..Level::default() }));
                pieces[at].prepend(if literal { "(" } else { "" });
            }
            Role::Close => {
                pieces[at].text += if level.literal { "|_literal)" } else { "" };
                level = outer.pop().unwrap_or_default();
            }
        }
        after_operand = matches!(role, Role::Operand | Role::Close);
    }
    if let (true, Some(last)) = (level.percent, pieces.last_mut()) {
        last.text.push(')');
    }
}

#[derive(Clone, Copy)]
enum Role {
    Operand,
    /// Binds more tightly than `%`.
    Tight,
    /// Binds as `%` does.
    Product,
    /// Binds less tightly than `%`.
    Loose,
    Open {
        literal: bool,
    },
    Close,
}

/// `tag` is what stands between `{%` and `%}`.
fn statement(tag: &mut [Piece]) {
    let last = tag.len() - 1;
    let keyword = tag[0].word().to_owned();
    match keyword.as_str() {
        "do" => tag[0].text = "set _ = ".into(),
        "set" => {
            let assign = tag.iter().position(|piece| matches!(piece.token, Token::Assign | Token::Pipe));
            if let Some(at) = assign.filter(|at| matches!(tag[*at].token, Token::Assign) && *at < last) {
                tag[at].text.push('(');
                tag[last].text += ")|_own";
            }
        }
        "load_yaml" | "load_json" | "load_text" if last == 2 && tag[1].word() == "as" => {
            tag[0].text = "set".into();
            tag[1].text.clear();
            tag[2].text += &format!(" | {keyword}");
        }
        "endload" => tag[0].text = "endset".into(),
        "include" => {
            tag[0].prepend("with %}{% ");
            tag[last].text += " %}{% endwith";
        }
        "from" | "import" | "import_yaml" | "import_json" | "import_text" => import(tag, &keyword),
        _ => {}
    }
}

fn import(tag: &mut [Piece], keyword: &str) {
    let last = tag.len() - 1;
    let (verb, end_of_path) = if keyword == "from" { ("from", "import") } else { ("import", "as") };
    let Some(at) =
        tag.iter().rposition(|piece| piece.word() == end_of_path).filter(|at| (2..last).contains(at))
    else {
        return;
    };
    let with_context = tag[last - 1].word() == "with" && tag[last].word() == "context";
    let location = LOCATION.join(", ");
    tag[0].text = "set _path = (".into();
    tag[at - 1].text += ")|_resolve";
    if !with_context {
        tag[at - 1].text +=
            &format!(" %}}{{% set _location = ({location}) %}}{{% set {location} = _path|_locate");
    }
    tag[at - 1].text += &format!(" %}}{{% {verb} _path ");
    if let Some(format) = keyword.strip_prefix("import_") {
        let name = tag[at + 1].word().to_owned();
        tag[last].text += &format!(" %}}{{% set {name} = {name}|load_{format}(_path)");
    }
    if !with_context {
        tag[last].text += &format!(" %}}{{% set {location} = _location");
    }
}

/// `pieces` begins with the word `macro`, and its tag ends at `end`.
fn variadic(pieces: &mut [Piece], end: usize) {
    let mut open = 0;
    let closing = (end..pieces.len() - 1).find(|&at| {
        let word = if matches!(pieces[at].token, Token::BlockStart) { pieces[at + 1].word() } else { "" };
        open += i32::from(word == "macro") - i32::from(word == "endmacro");
        open < 0
    });
    let (Some(closing), true) = (closing, end > 3) else { return };
    let mentions = |pieces: &[Piece], name: &str| pieces.iter().any(|piece| piece.word() == name);
    let extra: Vec<_> = ["varargs", "kwargs"]
        .into_iter()
        .filter(|name| mentions(&pieces[end..closing], name) && !mentions(&pieces[..end], name))
        .collect();
    if extra.is_empty() {
        return;
    }
    let comma = if matches!(pieces[end - 2].token, Token::ParenOpen | Token::Comma) { "" } else { ", " };
    pieces[end - 1].prepend(&format!("{comma}{}=none", extra.join("=none, ")));
    let name = pieces[1].word().to_owned();
    pieces[closing + 1].text += &format!(" %}}{{% set {name} = {name}|_variadic({extra:?})");
}

/// `tag` is `macro name(parameters)`.
fn dependent_defaults(tag: &mut [Piece]) {
    let [_, _, _, parameters @ .., last] = tag else { return };
    let (mut earlier, mut settings, mut depth) = (Vec::new(), String::new(), 0);
    let is_between = |piece: &Piece| {
        depth += i32::from(matches!(piece.token, Token::ParenOpen | Token::BracketOpen | Token::BraceOpen));
        depth -=
            i32::from(matches!(piece.token, Token::ParenClose | Token::BracketClose | Token::BraceClose));
        depth == 0 && matches!(piece.token, Token::Comma)
    };
    for parameter in parameters.split_mut(is_between) {
        let [name, rest @ ..] = parameter else { continue };
        if let [_, default @ ..] = rest
            && default.iter().any(|piece| earlier.iter().any(|name| name == piece.word()))
        {
            // Its line breaks stay where they are.
            let text: String =
                default.iter_mut().map(|piece| std::mem::take(&mut piece.text) + " ").collect();
            default[0].text = "_not_given".into();
            settings += &format!(" %}}{{% set {0} = {0} if {0} is defined else ({text})", name.word());
        }
        earlier.push(name.word().to_owned());
    }
    last.text += &settings;
}
