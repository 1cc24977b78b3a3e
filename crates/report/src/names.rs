//! Readable names that fit a line.

/// Longer names lose their template arguments, behind which the function's own name would be cut off.
const SHORT_ENOUGH: usize = 80;

/// `None` if the name is best left as it is.
pub fn shortened(name: &str) -> Option<String> {
    if name.len() <= SHORT_ENOUGH {
        return None;
    }
    let (mut short, mut depth, mut previous) = (String::new(), 0, ' ');
    for letter in name.chars() {
        let follows_name = (previous.is_alphanumeric() || previous == '_') && !short.ends_with("operator");
        match letter {
            '<' if depth > 0 => depth += 1,
            '<' if follows_name => {
                depth = 1;
                short.push_str("<…>");
            }
            '>' if depth > 0 && previous != '-' => depth -= 1,
            _ => short.extend((depth == 0).then_some(letter)),
        }
        previous = letter;
    }
    (depth == 0 && short.len() < name.len()).then_some(short)
}

#[test]
fn only_the_arguments_of_long_names_go() {
    let long = "T".repeat(SHORT_ENOUGH);
    for (name, expected) in [
        ("Map<int>::find(int)".to_owned(), None),
        (format!("Map<Pair<{long}, int> >::operator<<(Key<int>)"), Some("Map<…>::operator<<(Key<…>)")),
        (format!("<Map<fn() -> {long}> as Drop>::drop"), Some("<Map<…> as Drop>::drop")),
        (format!("unbalanced<{long}"), None),
    ] {
        assert_eq!(shortened(&name).as_deref(), expected);
    }
}
