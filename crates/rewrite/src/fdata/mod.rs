//! BOLT's profiles: `.fdata`, which names places by symbol and offset, and pre-aggregated text, which
//! gives addresses.

mod aggregated;
mod directory;
mod export;
mod import;
mod merge;
mod symbols;
mod text;

pub(crate) use directory::write as directory;
pub(crate) use export::direct_transfers;
pub use export::{export, export_carried};
pub use import::{Imported, import};
pub use merge::Merger;
pub use text::lines;

use crate::Address;
use crate::survey::Survey;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The program is at fault, not the profile.
    #[error(transparent)]
    Program(#[from] crate::Error),
    #[error(transparent)]
    Profile(#[from] hotcold_profile::Error),
    #[error("line {0}: {1}")]
    Line(usize, String),
    #[error("BOLT's YAML profiles are not read; give the .fdata or perf.data that it was made from")]
    Yaml,
    #[error("it cannot be merged with the files before it, as only some are no_lbr")]
    Mixed,
    #[error("it does not name its functions; `hotcold convert` makes .fdata of it")]
    Nameless,
    #[error("none of its counts fit the program; it was made for another file or another build")]
    Foreign,
}

/// Whether a file is meant to be one of the text profiles, even if it has faults.
pub fn is_text(file: &[u8]) -> bool {
    let start = &file[..file.len().min(1024)];
    !start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) && lines(file).next().is_some()
}

/// Whether a file begins with a line of `.fdata`.
pub fn is_fdata(file: &[u8]) -> bool {
    lines(file).next().is_some_and(|(_, line)| text::read(line, |_| {}).is_ok())
}

/// Whether a profile ends in the names of its functions, as those of [`crate::instrument_carrying`] do.
pub fn carries_names(file: &[u8]) -> bool {
    file.ends_with(directory::MAGIC)
}

/// The functions that have a wanted name, in any of BOLT's spellings.
pub fn functions_named(input: &[u8], is_wanted: impl Fn(&[u8]) -> bool) -> Result<Vec<Address>, crate::Error> {
    let survey = Survey::new(input)?;
    let symbols = symbols::Symbols::new(&survey.elf);
    let wanted = symbols.functions().filter(|named| {
        is_wanted(named.symbol) || is_wanted(&named.numbered) || named.with_file.as_deref().is_some_and(&is_wanted)
    });
    let nameless = survey.regions.iter().filter(|region| region.symbol.is_none()).map(|region| region.range.start);
    let nameless = nameless.filter(|address| is_wanted(format!("{}{address:x}", symbols::NAMELESS).as_bytes()));
    Ok(wanted.map(|named| named.address).chain(nameless).filter(|&at| survey.regions.at(at).is_some()).collect())
}
