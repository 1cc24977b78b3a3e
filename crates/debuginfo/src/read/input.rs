//! The input's units. Each is opened when it is first needed, and a split one through its skeleton.

use super::source::{Die, Source, Value};
use crate::code::{Code, Span};
use crate::error::{Damage, Result};
use crate::file::{Contents, File, Reader, reader};
use crate::locate;
use gimli::{AbbreviationsCacheStrategy, Dwarf, DwarfPackage, DwoId, UnitHeader, UnitType};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::{Arc, OnceLock};

const BAD_REFERENCE: Damage = Damage::Other("a reference leads nowhere");

/// A unit of the main file, with what was split off it.
pub struct Unit<'a> {
    pub main: Source<'a>,
    /// The unit that a skeleton stands for, and then the others of its `.dwo` file.
    split: Vec<Source<'a>>,
}

impl<'a> Unit<'a> {
    /// Where its functions are described.
    pub fn source(&self) -> &Source<'a> {
        self.split.first().unwrap_or(&self.main)
    }

    pub fn lacks_split_part(&self) -> bool {
        self.main.unit.dwo_id.is_some() && self.split.is_empty()
    }

    pub fn name(&self) -> String {
        let name = self.source().unit.name.or_else(|| self.dwo_name());
        name.map_or_else(|| format!("the unit at {:#x}", self.main.start()), |name| name.to_string_lossy().into())
    }

    fn dwo_name(&self) -> Option<Reader<'a>> {
        self.main.string(self.main.unit.dwo_name().ok()??)
    }
}

struct Slot<'a> {
    header: UnitHeader<Reader<'a>>,
    dwo: OnceLock<Option<Contents<'static>>>,
    unit: OnceLock<Result<Box<Unit<'a>>>>,
}

pub struct Input<'a> {
    dwarf: Arc<Dwarf<Reader<'a>>>,
    slots: Vec<Slot<'a>>,
    package: Option<DwarfPackage<Reader<'a>>>,
    package_types: Vec<OnceLock<Result<Box<Source<'a>>>>>,
    pub has_type_units: bool,
    /// The program's folder. Without it, no other file is read.
    folder: Option<&'a Path>,
}

impl<'a> Input<'a> {
    pub fn new(
        contents: &'a Contents<'a>,
        package: Option<&'a Contents<'a>>,
        folder: Option<&'a Path>,
    ) -> Result<Self> {
        let mut dwarf = Dwarf::load(|id| contents.reader(id))?;
        dwarf.populate_abbreviations_cache(AbbreviationsCacheStrategy::Duplicates);
        let slot = |header| Slot { header, dwo: OnceLock::new(), unit: OnceLock::new() };
        let slots: Vec<Slot> = dwarf.units().map(|header| header.map(slot)).collect::<gimli::Result<_>>()?;
        let package = package.and_then(|package| DwarfPackage::load(|id| package.reader(id), reader(&[])).ok());
        let types = package.as_ref().map_or(0, |package| package.tu_index.unit_count());
        let package_types = (0..types).map(|_| OnceLock::new()).collect();
        let has_type_units = slots.iter().any(|slot| matches!(slot.header.type_(), UnitType::Type { .. }));
        Ok(Self { dwarf: Arc::new(dwarf), has_type_units, slots, package, package_types, folder })
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    /// Whether a new unit may refer to this one's entries. gdb 13 fails on such a reference in a file with type units.
    pub fn is_in_reach(&self, source: &Source) -> bool {
        !source.is_split() && !self.has_type_units
    }

    /// A unit's offset in its section.
    pub fn start_of(&self, index: usize) -> Option<usize> {
        self.slots.get(index).map(|slot| slot.header.offset().0)
    }

    /// The copied functions among a unit's code. It keeps nothing of a unit in memory.
    pub fn copied_in(&self, index: usize, code: &Code) -> Result<Vec<usize>> {
        let header = self.slots[index].header;
        if !matches!(header.type_(), UnitType::Compilation | UnitType::Skeleton(_)) {
            return Ok(Vec::new());
        }
        let source = Source::new(self.dwarf.clone(), header, (index, 0), Some(index))?;
        let spans: Vec<Span> = source.spans(&source.root().read()?)?;
        let mut copied: Vec<_> = spans.iter().flat_map(|span| code.parts_in(span)).map(|part| part.1).collect();
        copied.sort_unstable();
        copied.dedup();
        Ok(copied)
    }

    pub fn unit(&'a self, index: usize) -> Result<&'a Unit<'a>> {
        let slot = &self.slots[index];
        let open = || {
            let main = Source::new(self.dwarf.clone(), slot.header, (index, 0), Some(index))?;
            let mut unit = Unit { main, split: Vec::new() };
            if let Some(id) = unit.main.unit.dwo_id {
                unit.split = self.split_part(&unit, id, slot).unwrap_or_default();
            }
            Ok(Box::new(unit))
        };
        slot.unit.get_or_init(open).as_deref().map_err(|damage| *damage)
    }

    fn split_part(&self, skeleton: &Unit<'a>, id: DwoId, slot: &'a Slot<'a>) -> Option<Vec<Source<'a>>> {
        let packed = self.package.as_ref().and_then(|package| package.find_cu(id, &self.dwarf).ok()?);
        let mut dwarf = packed.or_else(|| {
            let contents = slot.dwo.get_or_init(|| self.read_dwo(skeleton)).as_ref()?;
            let mut dwarf = Dwarf::load(|id| contents.reader(id)).ok()?;
            dwarf.make_dwo(&self.dwarf);
            Some(dwarf)
        })?;
        dwarf.abbreviations_cache.set::<Reader>(
            gimli::DebugAbbrevOffset(0),
            Arc::new(dwarf.debug_abbrev.abbreviations(gimli::DebugAbbrevOffset(0)).ok()?),
        );
        let (dwarf, home) = (Arc::new(dwarf), skeleton.main.id.0);
        let mut sources = Vec::new();
        for (number, header) in (1..).zip(dwarf.units().chain(dwarf.type_units())) {
            let header = header.ok()?;
            let is_type = matches!(header.type_(), UnitType::Type { .. } | UnitType::SplitType { .. });
            let mut source = Source::new(dwarf.clone(), header, (home, number), (!is_type).then_some(home)).ok()?;
            source.unit.copy_relocated_attributes(&skeleton.main.unit);
            sources.push(source);
        }
        let own = sources.iter().position(|source| source.unit.dwo_id == Some(id))?;
        sources.swap(0, own);
        Some(sources)
    }

    fn read_dwo(&self, skeleton: &Unit) -> Option<Contents<'static>> {
        let path = |bytes| Path::new(OsStr::from_bytes(bytes));
        let (folder, name) = (self.folder?, path(skeleton.dwo_name()?.slice()));
        let built = path(skeleton.main.unit.comp_dir.map_or(&[], |dir| dir.slice())).join(name);
        let places = [folder.join(&built), built, folder.join(name), folder.join(name.file_name()?)];
        let map = places.iter().find_map(|place| locate::map(place))?;
        Some(File::parse(&map)?.contents(true).ok()?.into_owned())
    }

    /// The entry at an offset in the section that holds `from`.
    pub fn die_at(&'a self, from: &'a Source<'a>, offset: usize) -> Result<Die<'a>> {
        let source = match from.is_split() {
            _ if from.holds(offset) => from,
            true => {
                let mut others = self.unit(from.home.ok_or(BAD_REFERENCE)?)?.split.iter();
                others.find(|other| other.home.is_some() && other.holds(offset)).ok_or(BAD_REFERENCE)?
            }
            false => {
                let after = self.slots.partition_point(|slot| slot.header.offset().0 <= offset);
                &self.unit(after.checked_sub(1).ok_or(BAD_REFERENCE)?)?.main
            }
        };
        Ok(Die { source, offset: offset - source.start() })
    }

    /// What an attribute refers to. `None` if it is no reference, or one that is the same from every unit.
    pub fn target(&'a self, from: &'a Source<'a>, value: Value<'a>) -> Result<Option<Die<'a>>> {
        match value {
            Value::UnitRef(offset) => Ok(Some(Die { source: from, offset: offset.0 })),
            Value::DebugInfoRef(offset) => self.die_at(from, offset.0).map(Some),
            Value::DebugTypesRef(signature) if from.is_split() => {
                let of = |source: &'a Source<'a>| source.type_of(signature);
                if let Some(package) = &self.package
                    && let Some(row) = package.tu_index.find(signature.0)
                    && let Some(slot) = self.package_types.get((row as usize).wrapping_sub(1))
                {
                    let open = || {
                        let dwarf = Arc::new(package.tu_sections(row, &self.dwarf)?);
                        let header = dwarf.units().chain(dwarf.type_units()).next().ok_or(BAD_REFERENCE)??;
                        Source::new(dwarf, header, (usize::MAX, row as usize), None).map(Box::new)
                    };
                    return Ok(Some(of(slot.get_or_init(open).as_deref().map_err(|e| *e)?).ok_or(BAD_REFERENCE)?));
                }
                let home = self.slots.get(from.id.0).map(|_| from.id.0).ok_or(BAD_REFERENCE)?;
                self.unit(home)?.split.iter().find_map(of).ok_or(BAD_REFERENCE).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// An attribute of an entry, or else of its abstract origin or its declaration.
    pub fn inherited(&'a self, mut die: Die<'a>, name: gimli::DwAt) -> Option<(&'a Source<'a>, Value<'a>)> {
        for _ in 0..8 {
            let entry = die.read().ok()?;
            if let Some(value) = entry.attr_value(name) {
                return Some((die.source, value));
            }
            let links = [gimli::DW_AT_abstract_origin, gimli::DW_AT_specification, gimli::DW_AT_signature];
            die = self.target(die.source, links.iter().find_map(|&link| entry.attr_value(link))?).ok()??;
        }
        None
    }

    pub fn text(&'a self, die: Die<'a>, name: gimli::DwAt) -> Option<&'a [u8]> {
        let (source, value) = self.inherited(die, name)?;
        source.string(value).map(|text| text.slice())
    }

    pub fn linkage_name(&'a self, die: Die<'a>) -> Option<&'a [u8]> {
        self.text(die, gimli::DW_AT_linkage_name).or_else(|| self.text(die, gimli::DW_AT_MIPS_linkage_name))
    }
}
