//! Runs the checker on every output. A function that fails it is left out, and the rest of the file is made again.

use crate::files::{Input, named};
use crate::ui::progress::{during, note};
use anyhow::{Result, bail};
use hotcold_binary::Selection;
use hotcold_check::Fault;
use hotcold_ids::InputAddr;

/// Leaving a function out changes its callers, so another may fail in the next round.
const ROUNDS: usize = 4;
/// At most this many faults of a round are printed; the others are counted.
const SHOWN: usize = 5;

/// Calls `make` until its image passes, each time without the functions that failed before.
///
/// `meanwhile` runs beside each check, so it must do nothing that outlasts its result.
pub fn make_checked<T, R: Send>(
    input: &Input,
    selection: &Selection,
    make: impl FnMut(&Selection) -> Result<T>,
    image: impl Fn(&T) -> &[u8],
    meanwhile: impl Fn(&[u8]) -> R + Sync,
) -> Result<(T, R)> {
    let examine = |made: &T| {
        let (original, image) = (&input.bytes, image(made));
        let both = || rayon::join(|| hotcold_check::examine(original, image), || meanwhile(image));
        let (checked, result) = during("checking", both);
        checked.map(|_| result)
    };
    repeat(&named(&input.path), selection.clone(), make, examine, note)
}

fn repeat<T, R>(
    file: &str,
    mut selection: Selection,
    mut make: impl FnMut(&Selection) -> Result<T>,
    examine: impl Fn(&T) -> Result<R, Vec<Fault>>,
    mut warn: impl FnMut(&str),
) -> Result<(T, R)> {
    let mut round = 0;
    loop {
        let made = make(&selection)?;
        let faults = match examine(&made) {
            Ok(result) => return Ok((made, result)),
            Err(faults) => faults,
        };
        round += 1;
        for fault in &faults {
            match fault {
                Fault::Code { function, .. } if round < ROUNDS => {
                    selection.unproven.push(InputAddr::new(*function as u32))
                }
                _ => bail!("{file}: nothing was written, as the result failed its check: {fault}. Please report this"),
            }
        }
        for fault in faults.iter().take(SHOWN) {
            warn(&format!(
                "warning: {file}: a function failed its check and is left alone; please report this: {fault}"
            ));
        }
        if faults.len() > SHOWN {
            warn(&format!("warning: {file}: so are {} more", faults.len() - SHOWN));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use hotcold_check::Mismatch;

    fn outcome(faults: impl Fn(&[InputAddr]) -> Vec<Fault>) -> (Result<Vec<InputAddr>>, Vec<String>) {
        let mut warnings = Vec::new();
        let examine =
            |left_out: &Vec<InputAddr>| Some(faults(left_out)).filter(|faults| !faults.is_empty()).map_or(Ok(()), Err);
        let make = |selection: &Selection| Ok(selection.unproven.clone());
        let made = repeat("prog", Selection::default(), make, examine, |text| warnings.push(text.to_owned()));
        (made.map(|(made, ())| made), warnings)
    }

    fn fault_in(function: u64) -> Fault {
        Fault::Code { function, old: function, new: 0x9000, mismatch: Mismatch::Register }
    }

    #[test]
    fn functions_that_fail_are_left_out_loudly() {
        let (made, warnings) =
            outcome(|left_out| [0x10, 0x20].get(left_out.len()).map(|&at| fault_in(at)).into_iter().collect());
        assert_eq!(made.unwrap(), [0x10, 0x20].map(InputAddr::new));
        assert!(
            warnings.len() == 2 && warnings[1].contains("failed its check") && warnings[1].contains("0x20"),
            "{warnings:?}"
        );
    }

    #[test]
    fn a_fault_of_the_file_or_one_that_stays_is_an_error() {
        for fault in [|| Fault::Changed(0x10), || fault_in(0x10)] {
            assert!(outcome(|_| vec![fault()]).0.unwrap_err().to_string().contains("nothing was written"));
        }
    }
}
