//! Parses, translates and prints regular expressions, one of them malformed.

use regex_syntax::hir::literal::Extractor;

const PATTERNS: [&str; 5] = [
    r"(?i)\b(?<user>[a-z0-9._]+)@(?:[a-z]+\.)+[a-z]{2,6}\b",
    r"^(GET|POST|PUT) /[^\s?]*(\?[^#]*)?$",
    r"[[:alpha:]&&[^aeiou]]+?\x{1F600}|colou?r",
    r"(?x) [0-9]{4} - [0-9]{2}  # a month",
    r"(unclosed[a-",
];

fn main() {
    for pattern in PATTERNS {
        match regex_syntax::parse(pattern) {
            Ok(tree) => println!(
                "{} {:?}",
                tree.to_string().len(),
                Extractor::new().extract(&tree).len()
            ),
            Err(error) => println!("{error}"),
        }
    }
}
