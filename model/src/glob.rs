//! Shell patterns as Python's `fnmatch` has them: `*` crosses slashes, and no pattern is invalid.

pub fn is_pattern(text: &str) -> bool {
    text.contains(['*', '?', '['])
}

pub fn matches(pattern: &str, text: &str) -> bool {
    let (mut pattern, mut text) = (pattern, text.chars());
    // Only the last star need ever take more text, which keeps this quadratic at worst.
    let mut star = None;
    loop {
        if let Some(rest) = pattern.strip_prefix('*') {
            pattern = rest;
            star = Some((rest, text.clone()));
            continue;
        }
        let Some(character) = text.next() else { return pattern.is_empty() };
        match (step(pattern, character), &mut star) {
            (Some(rest), _) => pattern = rest,
            (None, Some((after_star, resume))) => {
                resume.next();
                (pattern, text) = (*after_star, resume.clone());
            }
            (None, None) => return false,
        }
    }
}

/// The rest of the pattern, if its first item accepts the character.
fn step(pattern: &str, character: char) -> Option<&str> {
    if let Some(class) = pattern.strip_prefix('[') {
        let (negated, class) = class.strip_prefix('!').map_or((false, class), |class| (true, class));
        if let Some((end, _)) = class.char_indices().skip(1).find(|(_, found)| *found == ']') {
            return (class_holds(&class[..end], character) != negated).then(|| &class[end + 1..]);
        }
    }
    pattern.strip_prefix(['?', character])
}

fn class_holds(class: &str, character: char) -> bool {
    let members: Vec<char> = class.chars().collect();
    let mut rest = members.as_slice();
    loop {
        rest = match rest {
            [low, '-', high, ..] if (*low..=*high).contains(&character) => return true,
            [_, '-', _, rest @ ..] => rest,
            [member, ..] if *member == character => return true,
            [_, rest @ ..] => rest,
            [] => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::matches;

    #[test]
    fn patterns_match_as_in_python() {
        for (pattern, text) in [("*", ""), ("a*c", "a/bcc"), ("w[0-9]?", "w1é"), ("[!a]", "b"), ("[", "[")] {
            assert!(matches(pattern, text), "{pattern} {text}");
        }
        for (pattern, text) in [("a*c", "acb"), ("[!a]", "a"), ("?", ""), ("[a-c]", "-"), ("A", "a")] {
            assert!(!matches(pattern, text), "{pattern} {text}");
        }
    }
}
