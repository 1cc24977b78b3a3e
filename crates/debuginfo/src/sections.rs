//! Joins the old sections, their patches and the new units.

use crate::bytes::add_at;
use crate::error::{Damage, Result};
use crate::file::{self, Contents, File};
use crate::new_section::NewSection;
use crate::patches::Patch;
use crate::write::Share;
use gimli::SectionId;
use rayon::prelude::*;
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Default)]
struct Growth {
    size: usize,
    added: Vec<Vec<u8>>,
    patches: Vec<Patch>,
}

pub struct Sections<'s> {
    contents: &'s Contents<'s>,
    changed: BTreeMap<SectionId, Growth>,
}

impl<'s> Sections<'s> {
    pub fn new(contents: &'s Contents<'s>) -> Self {
        Self { contents, changed: BTreeMap::new() }
    }

    fn growth(&mut self, id: SectionId) -> &mut Growth {
        self.changed.entry(id).or_insert_with(|| Growth { size: self.contents.bytes(id).len(), ..Growth::default() })
    }

    pub fn size(&self, id: SectionId) -> usize {
        self.changed.get(&id).map_or_else(|| self.contents.bytes(id).len(), |growth| growth.size)
    }

    pub fn append(&mut self, id: SectionId, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            let growth = self.growth(id);
            growth.size += bytes.len();
            growth.added.push(bytes);
        }
    }

    pub fn append_unit(&mut self, mut shares: Vec<Share>) {
        for share in &mut shares {
            share.relocations.iter().for_each(|&(at, of)| add_at(&mut share.bytes, at, self.size(of)));
        }
        shares.into_iter().for_each(|share| self.append(share.section, share.bytes));
    }

    pub fn patch(&mut self, patches: impl IntoIterator<Item = Patch>) {
        patches.into_iter().for_each(|patch| self.growth(patch.section).patches.push(patch));
    }

    /// What was not compressed is borrowed from the file.
    pub fn finish<'a>(self, file: &File<'a>) -> Result<Vec<NewSection<'a>>> {
        let finish = |(id, Growth { size, added, patches }): (SectionId, Growth)| {
            u32::try_from(size).or(Err(Damage::TooLarge))?;
            let (name, old) = (id.name(), self.contents.bytes(id));
            let stored = file.section(name);
            let is_compressed = stored.or(file.section(".debug_info")).is_some_and(|section| section.is_compressed());
            let parts = match stored.map_or(&[][..], |section| section.bytes) {
                _ if is_compressed => file::compress(&patched(old, patches, added).concat())?,
                stored if stored.len() == old.len() => patched(stored, patches, added),
                _ => return Err(Damage::Other("two sections have one name")),
            };
            Ok(NewSection { name, parts, is_compressed })
        };
        self.changed.into_par_iter().map(finish).collect()
    }
}

fn patched(old: &[u8], mut patches: Vec<Patch>, added: Vec<Vec<u8>>) -> Vec<Cow<'_, [u8]>> {
    patches.sort_unstable();
    let (mut parts, mut done) = (Vec::new(), 0);
    for Patch { at, bytes, .. } in patches {
        // Scopes may share a list of ranges, and each asks for the same change.
        if done <= at && at + bytes.len() <= old.len() {
            parts.push(old[done..at].into());
            done = at + bytes.len();
            parts.push(bytes.into());
        }
    }
    parts.push(old[done..].into());
    parts.extend(added.into_iter().map(Cow::Owned));
    parts
}
