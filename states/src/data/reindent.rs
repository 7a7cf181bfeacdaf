//! Salt's parser lets the later lines of `[...]`, `{...}` and quoted text start in any column, and
//! formulas rely on it; the YAML standard does not. Leading spaces mean nothing there, so such
//! lines can be moved right.

const MAX_ADDED_BYTES: usize = 16 << 20;

/// The text with every such line further right than the line on which its value began.
pub fn reindent(text: &str) -> String {
    let mut indented = String::with_capacity(text.len());
    let (mut open, mut margin, mut block_parent) = (Open::default(), 0, None);
    for line in text.split_inclusive('\n') {
        if open.is_open() {
            if indented.len() + margin > text.len() + MAX_ADDED_BYTES {
                return text.into();
            }
            indented += &" ".repeat(margin);
            open.scan(line);
        } else if !block_parent
            .is_some_and(|parent| line.trim().is_empty() || column(line, line.trim_start()) > parent)
        {
            let (parent, value) = value_of(line);
            block_parent = value.starts_with(['|', '>']).then_some(parent);
            if value.starts_with(['[', '{', '"', '\'']) {
                margin = parent + 2;
                open.scan(value);
            }
        }
        indented += line;
    }
    indented
}

fn column(line: &str, rest: &str) -> usize {
    line.len() - rest.len()
}

/// The column of a line's last dash or key, and what follows it, less any anchor or tag.
fn value_of(line: &str) -> (usize, &str) {
    let mut rest = line.trim_start();
    let mut parent = column(line, rest);
    while let Some(after) = rest.strip_prefix("- ") {
        parent = column(line, rest);
        rest = after.trim_start();
    }
    let key_end = match rest.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            rest[1..].find(quote).map(|end| end + 2).filter(|end| rest[*end..].starts_with(": "))
        }
        Some('[' | '{' | '#') => None,
        _ => rest.find(": ").filter(|end| !rest[..*end].contains(" #")),
    };
    if let Some(end) = key_end {
        parent = column(line, rest);
        rest = rest[end + 1..].trim_start();
    }
    while rest.starts_with(['&', '!']) {
        rest = rest.trim_start_matches(|found: char| !found.is_whitespace()).trim_start();
    }
    (parent, rest)
}

/// The brackets and the quote that have not been closed yet.
#[derive(Default)]
struct Open {
    brackets: usize,
    quote: Option<char>,
}

impl Open {
    fn is_open(&self) -> bool {
        self.brackets > 0 || self.quote.is_some()
    }

    fn scan(&mut self, line: &str) {
        let (mut characters, mut before) = (line.chars().peekable(), ' ');
        // Inside a word, a quote is only a character.
        let mut in_word = false;
        while let Some(character) = characters.next() {
            match (self.quote, character) {
                (Some('"'), '\\') => drop(characters.next()),
                (Some('\''), '\'') if characters.next_if_eq(&'\'').is_some() => {}
                (Some(quote), _) => self.quote = Some(quote).filter(|quote| *quote != character),
                (None, '#') if before.is_whitespace() => return,
                (None, '"' | '\'') if !in_word => self.quote = Some(character),
                (None, '[' | '{') => self.brackets += 1,
                (None, ']' | '}') => self.brackets = self.brackets.saturating_sub(1),
                _ => {}
            }
            if !self.is_open() {
                return;
            }
            if !character.is_whitespace() {
                in_word = !"[{,:".contains(character);
            }
            before = character;
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::parse_argument;

    #[test]
    fn brackets_and_quotes_may_go_on_in_any_column() {
        let text = "a:\n  - text: |\n      [ \"\n      kept\n  - b: [  # ]\n    it's, ']',\n  ]\n  \
            - 'c': &c {\nx: \"\\\"}\"\n}\n  - \"one\n  two\"\nd: 1\n";
        let items = json!([{"text": "[ \"\nkept\n"}, {"b": ["it's", "]"]}, {"c": {"x": "\"}"}}, "one two"]);
        assert_eq!(parse_argument(text).unwrap(), json!({"a": items, "d": 1}));
    }
}
