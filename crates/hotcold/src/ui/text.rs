//! Makes names and paths safe to show in a terminal.

use std::path::Path;

/// Keeps a name or a path from breaking the line or steering the terminal.
pub fn one_line(text: &str) -> String {
    text.chars()
        .map(|letter| if letter.is_control() { letter.escape_default().to_string() } else { letter.to_string() })
        .collect()
}

/// A path as a shell reads it back.
pub fn quoted(path: &Path) -> String {
    let text = one_line(&path.to_string_lossy());
    let plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+".contains(letter));
    if plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}
