//! The comment at the top of a case, which says how to build it and what hotcold must do with it.

use std::path::Path;

const KEYS: [&str; 9] = ["why", "needs", "build", "target", "train", "run", "copied", "skipped", "refusal"];

pub enum Refusal {
    Forbidden,
    Allowed,
    /// With these words in the message.
    Required(String),
}

pub struct Header {
    pub needs: Vec<String>,
    pub build: String,
    pub target: String,
    pub train: String,
    pub run: String,
    pub copied: Vec<String>,
    /// Each function, and words of the reason.
    pub skipped: Vec<(String, String)>,
    pub refusal: Refusal,
}

impl Header {
    pub fn read(source: &Path) -> Self {
        let contents = std::fs::read_to_string(source).unwrap();
        let comments = contents.lines().map_while(|line| line.strip_prefix("// ").or(line.strip_prefix("# ")));
        let fields: Vec<(&str, &str)> = comments
            .map(|comment| {
                let field = comment.split_once(": ").filter(|(key, _)| KEYS.contains(key));
                field.unwrap_or_else(|| panic!("`{comment}` begins with none of {KEYS:?}"))
            })
            .collect();
        let values = |wanted: &'static str| fields.iter().filter(move |(key, _)| *key == wanted).map(|field| field.1);
        let line = |key| values(key).map(str::to_owned).reduce(|first, next| format!("{first} && {next}"));
        let words = |key| values(key).flat_map(str::split_whitespace).map(str::to_owned).collect();
        let skipped = values("skipped").map(|value| value.split_once(": ").expect("write `skipped: NAME: words`"));
        let run = line("run").unwrap_or("./prog".into());
        let header = Self {
            needs: words("needs"),
            build: line("build").expect("a case needs a `build` line"),
            target: line("target").unwrap_or("prog".into()),
            train: line("train").unwrap_or(run.clone()),
            run,
            copied: words("copied"),
            skipped: skipped.map(|(name, reason)| (name.into(), reason.into())).collect(),
            refusal: match values("refusal").next() {
                None => Refusal::Forbidden,
                Some("allowed") => Refusal::Allowed,
                Some(words) => Refusal::Required(words.into()),
            },
        };
        // Leaving everything alone gives the right output too.
        let can_fail =
            !header.copied.is_empty() || !header.skipped.is_empty() || matches!(header.refusal, Refusal::Required(_));
        assert!(can_fail, "a case names what is `copied` or `skipped`, or the words of its `refusal`");
        header
    }
}
