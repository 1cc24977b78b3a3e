//! One optimized file of a set, and the original that it stands in for.

use crate::files::linking::LinkInfo;
use crate::files::{self, Input, named};
use anyhow::{Result, bail, ensure};
use hotcold_profile::Fingerprint;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// The fields are in the order in which the list has them.
#[derive(Clone, Deserialize, Serialize)]
pub struct Member {
    /// A hash of the original's bytes.
    fingerprint: String,
    /// The name of the optimized file in the set's folder.
    #[serde(rename = "optimized")]
    pub name: String,
    #[serde(serialize_with = "write_path", deserialize_with = "read_path")]
    pub original: PathBuf,
    /// The original's device, inode, size and ctime. While these stay the same, its bytes need not be hashed.
    stamp: String,
}

/// JSON has no string for a path that is not UTF-8, so such a path is a list of bytes.
#[derive(Deserialize, Serialize)]
#[serde(untagged)]
enum ListedPath {
    Text(String),
    Bytes(Vec<u8>),
}

fn write_path<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    let bytes = || ListedPath::Bytes(path.as_os_str().as_bytes().into());
    path.to_str().map_or_else(bytes, |text| ListedPath::Text(text.into())).serialize(serializer)
}

fn read_path<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    Ok(match ListedPath::deserialize(deserializer)? {
        ListedPath::Text(text) => text.into(),
        ListedPath::Bytes(bytes) => OsString::from_vec(bytes).into(),
    })
}

fn stamp(input: &Input) -> String {
    let file = &input.metadata;
    format!("{} {} {} {}.{:09}", file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec())
}

fn fingerprint(input: &Input) -> String {
    format!("{:032x}", u128::from_le_bytes(Fingerprint::of(&input.bytes).to_bytes()))
}

impl Member {
    pub fn new(original: &Input, name: String) -> Self {
        Self { original: original.path.clone(), name, fingerprint: fingerprint(original), stamp: stamp(original) }
    }

    pub fn profile_name(&self) -> String {
        format!("{}.profile", self.name)
    }

    pub fn names(&self) -> [String; 2] {
        [self.name.clone(), self.profile_name()]
    }

    /// Takes the first of `name(1)`, `name(2)`… under which both the file and its profile are free.
    pub fn rename(&mut self, name: impl Fn(u32) -> String, is_free: impl Fn(&String) -> bool) {
        for number in 1.. {
            self.name = name(number);
            if self.names().iter().all(&is_free) {
                return;
            }
        }
    }

    /// Fails, with the reason, if the optimized file can no longer stand in for the original.
    pub fn ensure_current(&self, folder: &Path) -> Result<()> {
        let (original, optimized) = (Input::open(&self.original)?, folder.join(&self.name));
        // An enclosing `hotcold run` of this set has mounted it there.
        if files::is_same_file(&self.original, &optimized) {
            return Ok(());
        }
        let name = named(&self.original);
        if stamp(&original) != self.stamp && fingerprint(&original) != self.fingerprint {
            ensure!(files::is_output(&self.original), "{name} has changed since it was optimized");
            bail!("{name} is an output of hotcold's now, as it is under `hotcold run` with another set");
        }
        if let Some(rights) = original.lost_rights(0) {
            bail!("{name} has gained {rights}");
        }
        ensure!(optimized.is_file(), "{} is missing", named(&optimized));
        // The section headers come last, so this finds a copy that was cut short.
        ensure!(LinkInfo::of(&Input::open(&optimized)?.bytes).is_some(), "{} is damaged", named(&optimized));
        Ok(())
    }
}
