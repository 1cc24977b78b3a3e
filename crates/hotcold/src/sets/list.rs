//! Reads and writes `hotcold.json`, the list of a set's members.

use super::member::Member;
use crate::files::Pending;
use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::path::Path;

pub const LIST: &str = "hotcold.json";
const VERSION: u64 = 1;

#[derive(Deserialize, Serialize)]
struct List {
    files: Vec<Member>,
    version: u64,
}

/// A listed file is removed when its set is replaced, so its name must not lead out of the folder.
pub fn is_plain_name(name: &str) -> bool {
    Path::new(name).file_name() == Some(name.as_ref())
}

pub fn parse_list(bytes: &[u8]) -> Result<Vec<Member>> {
    // The version is read first, since a later one may have entries of another shape.
    let list: Value = serde_json::from_slice(bytes).context("not a list of optimized files")?;
    let version = list["version"].as_u64().context("it has no whole number as its version")?;
    ensure!(version == VERSION, "its version {version} is unknown to this hotcold");
    let members = List::deserialize(list).ok().map(|list| list.files);
    members.filter(|members| members.iter().all(|member| is_plain_name(&member.name))).context("an entry is damaged")
}

fn render(members: &[Member]) -> Result<String> {
    Ok(serde_json::to_string_pretty(&List { files: members.into(), version: VERSION })? + "\n")
}

pub fn write_list(folder: &Path, members: &[Member]) -> Result<()> {
    Pending::data(&folder.join(LIST), 0o666, render(members)?.as_bytes())?.finish()
}

#[test]
fn a_list_of_version_1_is_read_and_written_back_byte_for_byte() {
    let stored = r#"{
  "files": [
    {
      "fingerprint": "0123456789abcdef0123456789abcdef",
      "optimized": "cc1",
      "original": "/usr/lib/cc1",
      "stamp": "1 2 3 4.000000005"
    },
    {
      "fingerprint": "00000000000000000000000000000001",
      "optimized": "2-cc1",
      "original": [
        47,
        255
      ],
      "stamp": "1 6 7 8.000000009"
    }
  ],
  "version": 1
}
"#;
    let members = parse_list(stored.as_bytes()).unwrap();
    assert_eq!(members[1].original.as_os_str().as_encoded_bytes(), b"/\xff");
    assert_eq!(render(&members).unwrap(), stored);
}
