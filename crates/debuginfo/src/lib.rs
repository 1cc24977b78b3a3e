//! Extends DWARF to copies of the functions that it describes.
//!
//! The old code stays and may run, so its units stay too, at their offsets. For each unit that has
//! a copied function, a new unit is appended that describes the copies (`write`). Only those units
//! are read (`read`, `plan`), each on some thread. What they say of old code changes only where a
//! jump was written over it (`lines::old`, `patches`).

mod arch;
mod bytes;
mod code;
mod error;
mod file;
mod frames;
mod index;
mod lines;
pub mod locate;
pub mod mini;
mod new_section;
mod patches;
mod plan;
mod read;
mod sections;
pub mod separate;
mod write;
mod x86_64;

pub use code::{Function, Kind, Run, Span};
pub use file::File;
pub use new_section::NewSection;
pub use x86_64::JUMP_BYTES;

use code::Code;
use error::{Damage, Result};
use gimli::SectionId;
use index::Indexed;
use plan::Plan;
use rayon::prelude::*;
use read::Input;
use sections::Sections;
use std::path::Path;

const GDB_INDEX: &str = ".gdb_index";

pub struct Job<'j> {
    /// From the start of the old code to its end.
    pub old_code: Span,
    pub functions: &'j [Function<'j>],
    /// The program's `.dwp` file, which packs the split units of all its `.dwo` files.
    pub package: Option<&'j [u8]>,
    /// The program's folder. Without it, no `.dwo` file is read.
    pub folder: Option<&'j Path>,
}

#[derive(Default)]
pub struct Extended<'a> {
    pub sections: Vec<NewSection<'a>>,
    /// How many of the copies are described.
    pub functions: usize,
    /// Says what was left out, and why.
    pub notes: Vec<String>,
}

/// Whatever the file holds, this does not fail: what cannot be read is left as it is, with a note.
pub fn extend<'a>(file: &File<'a>, job: &Job) -> Extended<'a> {
    let units = if file.has_dwarf() { try_to_extend(file, job) } else { Ok(Extended::default()) };
    let mut extended = units.unwrap_or_else(|damage| Extended {
        notes: vec![format!("the debug information covers only the old code: {damage}")],
        ..Extended::default()
    });
    match frames::extend(file, job.functions) {
        Ok(section) => extended.sections.extend(section),
        Err(damage) => extended.notes.push(format!("{} covers only the old code: {damage}", frames::SECTION)),
    }
    extended
}

fn try_to_extend<'a>(file: &File<'a>, job: &Job) -> Result<Extended<'a>> {
    if file.section(".debug_info").is_none_or(|section| section.is_loaded()) {
        return Err(Damage::Other("its sections are in the obsolete .zdebug form, or are loaded"));
    }
    let arch = match file.header.e_machine.get(file::LE) {
        object::elf::EM_X86_64 => &x86_64::ARCH,
        _ => return Err(Damage::Other("it is for an unknown architecture")),
    };
    let contents = file.contents(false)?;
    let package = job.package.and_then(|package| File::parse(package)?.contents(true).ok());
    let mut input = Input::new(&contents, package.as_ref(), job.folder)?;
    input.has_type_units |= file.section(SectionId::DebugTypes.name()).is_some();
    let code = Code::new(arch, job.functions, job.old_code.clone());
    let mut plan = Plan::new(&input, &code);

    let touched = plan.units.par_iter().with_max_len(1).enumerate();
    let written = touched.filter_map(|(index, touched)| {
        let (described, damage) = touched.as_ref().map(|touched| (&touched.described, touched.damage))?;
        let write =
            |entries| (!described.is_empty()).then(|| write::unit(&plan, index, described, entries)).transpose();
        Some(match damage.map_or_else(|| write(true), Err) {
            Ok(unit) => (index, unit, None),
            Err(damage) => (index, write(false).ok().flatten(), Some(damage)),
        })
    });
    let written: Vec<_> = written.collect();

    let (mut sections, mut extended, mut losses) = (Sections::new(&contents), Extended::default(), Losses::default());
    let mut placed = Vec::new();
    for (index, new, damage) in written {
        let (Some(touched), old) = (plan.units[index].take(), input.unit(index)) else { continue };
        let name = || old.map_or_else(|_| format!("unit {index}"), |old| old.name());
        match damage {
            Some(damage) => losses.add(if new.is_some() { Loss::AllButLines } else { Loss::Everything }, || {
                format!("{}: {damage}", name())
            }),
            None if old.is_ok_and(|old| old.lacks_split_part()) => losses.add(Loss::SplitUnit, name),
            None if touched.traps > 0 => losses.add(Loss::SafeBreakpoints, name),
            None => {}
        }
        if let Some((table, old)) = touched.lines.replacement.zip(old.ok()) {
            let field = patches::line_table_field(&old.main)?;
            sections.patch([field.set(sections.size(SectionId::DebugLine) as u64).ok_or(Damage::TooLarge)?]);
            sections.append(SectionId::DebugLine, table);
        }
        sections.patch(touched.patches);
        if let Some(mut new) = new {
            let start = sections.size(SectionId::DebugInfo) as u64;
            sections.append_unit(std::mem::take(&mut new.shares));
            extended.functions +=
                touched.described.iter().filter(|&&function| plan.home_of(function) == Some(index)).count();
            placed.push((start..sections.size(SectionId::DebugInfo) as u64, new));
        }
    }
    extended.notes = losses.notes();

    let indexed = placed.iter().map(|(place, new)| {
        let names = new.names.iter().filter_map(|&(unit, name)| Some((input.start_of(unit)? as u64, name)));
        Indexed { place: place.clone(), code: &new.code, names: names.collect() }
    });
    let indexed: Vec<_> = indexed.collect();
    if sections.size(SectionId::DebugAranges) > 0 {
        sections.append(SectionId::DebugAranges, index::address_ranges(&indexed));
    }
    extended.sections = sections.finish(file)?;
    if !indexed.is_empty() {
        renew_name_indexes(file, &indexed, &mut extended);
    }
    Ok(extended)
}

fn renew_name_indexes(file: &File, units: &[Indexed], extended: &mut Extended) {
    for name in [GDB_INDEX, SectionId::DebugNames.name()] {
        let Some(old) = file.section(name) else { continue };
        let new = (name == GDB_INDEX).then(|| index::gdb_index(&old.contents().ok()?, units)).flatten();
        if new.is_none() {
            extended.notes.push(format!("the index {name} is left out, so a debugger builds its own when it starts"));
        }
        extended.sections.push(NewSection::plain(name, new));
    }
}

/// What keeps a unit's new code from being described in full. Each has its note in `Losses::KINDS`.
#[derive(Clone, Copy)]
enum Loss {
    Everything,
    AllButLines,
    SplitUnit,
    SafeBreakpoints,
}

/// For each kind of loss, how many units suffer it, and the name of the first.
#[derive(Default)]
struct Losses([(usize, String); 4]);

impl Losses {
    const KINDS: [&str; 4] = [
        "the debug information of {} cannot be read, and covers only old code",
        "the debug information of {} cannot be read in full, and gives only lines for new code",
        "the .dwo file of {} is missing, damaged or of another build, so new code has no variables there",
        "in {} an inlined call or label begins inside a forwarding jump; set no breakpoint on it in the old code",
    ];

    fn add(&mut self, kind: Loss, example: impl FnOnce() -> String) {
        let (count, first) = &mut self.0[kind as usize];
        if std::mem::replace(count, *count + 1) == 0 {
            *first = example();
        }
    }

    fn notes(self) -> Vec<String> {
        let note = |((count, first), kind): ((usize, String), &str)| {
            let (units, such) = if count == 1 { ("unit", "") } else { ("units", "such as ") };
            let first: String = first.chars().filter(|letter| !letter.is_control()).collect();
            (count > 0).then(|| format!("{} ({such}{first})", kind.replace("{}", &format!("{count} {units}"))))
        };
        self.0.into_iter().zip(Self::KINDS).filter_map(note).collect()
    }
}
