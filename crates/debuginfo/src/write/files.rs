//! The source files of a new unit: those of its old unit that it needs, and those of inlined callees.

use crate::bytes::Put;
use crate::read::{Input, Source};
use gimli::constants as dw;
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// The number of a folder, and a name in it.
type Path<'a> = (usize, &'a [u8]);

pub struct Files<'a> {
    input: &'a Input<'a>,
    home: &'a Source<'a>,
    /// The first of each is the unit's own, which DWARF 4 does not list.
    folders: Vec<Cow<'a, [u8]>>,
    paths: Vec<Path<'a>>,
    folder_numbers: FxHashMap<Cow<'a, [u8]>, usize>,
    path_numbers: FxHashMap<Path<'a>, u32>,
    /// By old unit and old number.
    numbers: FxHashMap<(usize, u64), Option<u32>>,
}

fn build_folder<'a>(source: &Source<'a>) -> &'a [u8] {
    source.unit.comp_dir.map_or(&[], |folder| folder.slice())
}

impl<'a> Files<'a> {
    pub fn new(input: &'a Input<'a>, home: &'a Source<'a>) -> Self {
        let header = home.unit.line_program.as_ref().map(|program| program.header());
        let folder = header.and_then(|header| home.string(header.directory(0)?));
        let mut files = Self {
            input,
            home,
            folders: vec![folder.map_or(build_folder(home), |folder| folder.slice()).into()],
            paths: Vec::new(),
            folder_numbers: FxHashMap::default(),
            path_numbers: FxHashMap::default(),
            numbers: FxHashMap::default(),
        };
        let own = header.filter(|header| header.version() >= 5).and_then(|_| files.path(home, 0));
        files.paths.push(own.unwrap_or((0, b"<unknown>")));
        files
    }

    /// Gives every file of the old unit its old number, by which macros know it.
    pub fn keep_all(&mut self) {
        while let Some(path) = self.path(self.home, self.paths.len() as u64) {
            let number = self.paths.len() as u32;
            self.numbers.insert((self.home.id.0, number.into()), Some(number));
            self.path_numbers.entry(path).or_insert(number);
            self.paths.push(path);
        }
    }

    fn path(&mut self, source: &Source<'a>, number: u64) -> Option<Path<'a>> {
        let header = source.unit.line_program.as_ref()?.header();
        let file = header.file(number).filter(|_| number > 0 || header.version() >= 5)?;
        let name = source.string(file.path_name()).filter(|name| !name.is_empty())?.slice();
        let base = build_folder(source);
        let is_here = base == build_folder(self.home);
        let folder =
            file.directory(header).and_then(|folder| source.string(folder)).map_or(&[][..], |folder| folder.slice());
        let folder: Cow<[u8]> = match file.directory_index() {
            0 if is_here => return Some((0, name)),
            1.. if !is_here && !base.is_empty() && !folder.starts_with(b"/") => [base, b"/", folder].concat().into(),
            _ => folder.into(),
        };
        if folder.is_empty() {
            return Some((0, name));
        }
        let folder = self.folder_numbers.entry(folder).or_insert_with_key(|folder| {
            self.folders.push(folder.clone());
            self.folders.len() - 1
        });
        Some((*folder, name))
    }

    fn joined(&self, (folder, name): Path) -> Vec<u8> {
        if name.starts_with(b"/") { name.into() } else { [&self.folders[folder][..], b"/", name].concat() }
    }

    /// The new number for a file of an old unit.
    pub fn number(&mut self, unit: usize, old: u64) -> Option<u32> {
        if let Some(&known) = self.numbers.get(&(unit, old)) {
            return known;
        }
        let path = self.input.unit(unit).ok().and_then(|unit| self.path(&unit.main, old));
        let number = path.map(|path| {
            // Clang may list the unit's own file a second time, in another spelling.
            let own = self.paths[0];
            let is_own = if path == own { old == 0 } else { self.joined(path) == self.joined(own) };
            if is_own {
                return 0;
            }
            *self.path_numbers.entry(path).or_insert_with(|| {
                self.paths.push(path);
                self.paths.len() as u32 - 1
            })
        });
        self.numbers.insert((unit, old), number);
        number
    }

    pub(super) fn write(&self, out: &mut Vec<u8>, version: u16, mut put_path: impl FnMut(&mut Vec<u8>, &[u8])) {
        let [path, folder] = [dw::DW_LNCT_path.0 as u8, dw::DW_LNCT_directory_index.0 as u8];
        let [string, number] = [dw::DW_FORM_line_strp.0 as u8, dw::DW_FORM_udata.0 as u8];
        let is_old = version < 5;
        if !is_old {
            out.extend([1, path, string]);
            out.unsigned(self.folders.len() as u64);
        }
        self.folders[usize::from(is_old)..].iter().for_each(|folder| put_path(out, folder));
        if is_old {
            out.push(0);
        } else {
            out.extend([2, path, string, folder, number]);
            out.unsigned(self.paths.len() as u64);
        }
        for &(folder, name) in &self.paths[usize::from(is_old)..] {
            put_path(out, name);
            out.unsigned(folder as u64);
            // No time and no size.
            out.extend(if is_old { &[0, 0][..] } else { &[] });
        }
        out.extend(is_old.then_some(0));
    }
}
