//! Pre-aggregated text, as collectors other than `perf` write it: a letter, addresses and a count.

use super::error::Error;
use super::text::{Fields, hexadecimal, lines};
use hotcold_binary::elf::Elf;
use hotcold_ids::InputAddr;
use hotcold_profile::{OUTSIDE, Profile, Sample, Transfer};

const BUILD_ID_OFFSET: usize = 16;

/// Whether the first line begins with a letter, as no line of `.fdata` does.
pub fn is_aggregated(text: &[u8]) -> bool {
    let first = lines(text).next().and_then(|(line, rest)| Fields { line, rest }.next());
    matches!(first, Some([letter]) if letter.is_ascii_alphabetic())
}

pub fn read(text: &[u8], elf: &Elf, profile: &mut Profile) -> Result<(), Error> {
    let note = elf.section(".note.gnu.build-id").and_then(|note| note.bytes.get(BUILD_ID_OFFSET..));
    let build_id: String = note.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
    for (line, rest) in lines(text) {
        let mut fields = Fields { line, rest };
        let known = |field: &[u8]| matches!(field, [letter] if b"BEFRST".contains(&letter.to_ascii_uppercase()));
        let kind =
            fields.expect("B, E, F, R, S, T, f or r", |field| known(field).then(|| field[0].to_ascii_uppercase()))?;
        let addresses = match kind {
            b'E' => continue,
            b'S' => 1,
            b'B' | b'F' => 2,
            // A small `r` is a run that begins at a return from another file.
            _ if rest[0] == b'r' => 2,
            _ => 3,
        };
        let mut at = [OUTSIDE; 3];
        for address in &mut at[..addresses] {
            *address = fields.expect("a hexadecimal address", |field| locate(field, elf, build_id.as_bytes()))?;
        }
        let count = fields.decimal()?;
        if kind == b'B' {
            fields.decimal()?;
        }
        fields.end()?;

        let transfer = |index: usize| Transfer { from: at[index], to: at[index + 1], count };
        let (branch, run) = match (kind, addresses) {
            (b'S', _) => (None, None),
            (b'B', _) => (Some(transfer(0)), None),
            (_, 2) => (None, Some(transfer(0))),
            _ => (Some(transfer(0)), Some(transfer(1))),
        };
        profile.samples.extend((kind == b'S' && at[0] != OUTSIDE).then_some(Sample { at: at[0], count }));
        profile.branches.extend(branch.filter(|branch| branch.from != OUTSIDE || branch.to != OUTSIDE));
        profile.runs.extend(run.filter(|run| run.from != OUTSIDE && run.to != OUTSIDE));
    }
    Ok(())
}

/// An address, perhaps after a colon and the build id of its file or the start of that. `X` is some other file.
fn locate(field: &[u8], elf: &Elf, build_id: &[u8]) -> Option<InputAddr> {
    let mut parts = field.rsplitn(2, |&byte| byte == b':');
    let (digits, file) = (parts.next()?, parts.next());
    let address = if digits == b"-1" { None } else { InputAddr::checked(hexadecimal(digits)?) };
    let is_here = file.is_none_or(|file| {
        !file.eq_ignore_ascii_case(b"X") && file.iter().zip(build_id).all(|(a, b)| a.eq_ignore_ascii_case(b))
    });
    Some(address.filter(|address| is_here && elf.code.contains(address)).unwrap_or(OUTSIDE))
}
