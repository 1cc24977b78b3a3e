//! What the name of a function, or a message given to it, says about when it is called.

const FAILURES: [&str; 10] =
    ["abort", "assert", "bad_", "error", "fail", "fatal", "panic", "raise", "terminate", "throw"];
const ERRORS: [&str; 22] = [
    "abort",
    "bug",
    "corrupt",
    "corruption",
    "die",
    "err",
    "errmsg",
    "errorf",
    "errx",
    "fail",
    "failed",
    "failure",
    "fatal",
    "fault",
    "malformed",
    "misuse",
    "nomem",
    "oom",
    "panic",
    "warn",
    "warning",
    "warnx",
];
/// Words of functions that ask about errors or prepare for them, and so run when all is well.
const INQUIRIES: [&str; 19] = [
    "check", "clear", "dlerror", "ferror", "free", "get", "handler", "has", "if", "init", "is", "last", "may", "maybe",
    "no", "on", "or", "reset", "unless",
];

const COMPLAINTS: [&str; 28] = [
    "attempt to ",
    "bad ",
    "can't",
    "cannot",
    "corrupt",
    "could not",
    "error",
    "expected",
    "failed",
    "failure",
    "fatal",
    "illegal",
    "invalid",
    "malformed",
    "misuse",
    "must be",
    "no such",
    "not allowed",
    "not supported",
    "out of memory",
    "out of range",
    "too big",
    "too large",
    "too many",
    "unable to",
    "unexpected",
    "unknown ",
    "unsupported",
];

/// For a function that never returns: whether that is because something went wrong.
pub fn means_failure(symbol: &[u8]) -> bool {
    let name = String::from_utf8_lossy(symbol).to_ascii_lowercase();
    FAILURES.iter().any(|word| name.contains(word))
}

pub fn reports_error(symbol: &[u8]) -> bool {
    words(symbol).iter().any(|word| word.ends_with("error") || ERRORS.contains(&word.as_str())) && !inquires(symbol)
}

pub fn inquires(symbol: &[u8]) -> bool {
    words(symbol).iter().any(|word| {
        INQUIRIES.contains(&word.as_str()) || word.starts_with("check") || word == "assert" || word == "expect"
    })
}

/// Whether a string reads like an error message, or the part of one that names the error.
pub fn is_complaint(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text).to_ascii_lowercase();
    let starts_word =
        |(at, _): (usize, &str)| !text[..at].ends_with(|letter: char| letter.is_alphanumeric() || letter == '_');
    COMPLAINTS.iter().any(|phrase| text.match_indices(phrase).any(starts_word))
}

pub fn allocates(symbol: &[u8]) -> bool {
    words(symbol).iter().any(|word| word.ends_with("alloc"))
}

/// The lower-case words of a function's own name, without its namespaces.
fn words(symbol: &[u8]) -> Vec<String> {
    let mut words = vec![String::new()];
    let mut previous = b'_';
    for &letter in identifier(symbol).unwrap_or_default() {
        if !previous.is_ascii_alphabetic() || (previous.is_ascii_lowercase() && letter.is_ascii_uppercase()) {
            words.push(String::new());
        }
        if let Some(word) = words.last_mut().filter(|_| letter.is_ascii_alphabetic()) {
            word.push(letter.to_ascii_lowercase().into());
        }
        previous = letter;
    }
    words
}

/// Reads C names and plain Itanium names, which Rust's legacy names are too. Gives up on the rest.
fn identifier(symbol: &[u8]) -> Option<&[u8]> {
    let Some(mangled) = symbol.strip_prefix(b"_Z") else {
        return (!symbol.starts_with(b"_R")).then_some(symbol);
    };
    let Some(nested) = mangled.strip_prefix(b"N") else {
        return Some(component(mangled)?.0);
    };
    let (mut last, mut rest) = component(nested.strip_prefix(b"K").unwrap_or(nested))?;
    while let Some((name, after)) = component(rest) {
        let is_rust_hash = name.len() == 17 && name[0] == b'h' && name[1..].iter().all(u8::is_ascii_hexdigit);
        last = if is_rust_hash { last } else { name };
        rest = after;
    }
    // Anything else, such as template arguments, may stand between a class and the name.
    rest.starts_with(b"E").then_some(last)
}

/// Splits off a name that is written after its length.
fn component(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"L").unwrap_or(text);
    let (digits, rest) = text.split_at(text.iter().position(|letter| !letter.is_ascii_digit())?);
    rest.split_at_checked(std::str::from_utf8(digits).ok()?.parse().ok()?)
}
