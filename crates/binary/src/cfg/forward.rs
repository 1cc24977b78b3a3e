//! Chooses where old code can be overwritten with a jump into the copy.

use super::disassembly::Disassembly;
use hotcold_ids::InputAddr;
use hotcold_isa::{Abi, Flow};

/// How many instructions after an unfit entrance are tried in its place.
const SEARCH_LIMIT: usize = 32;

/// Returns the address of each jump, and the line whose copy it leads to.
///
/// A jump that lies within one instruction is always safe. `may_cover` tells, for an entrance and a
/// line soon after it, whether every way of reaching that line is known.
pub fn choose(abi: &Abi, code: &mut Disassembly, may_cover: impl Fn(usize, usize) -> bool) -> Vec<(InputAddr, usize)> {
    let mut taken = vec![false; code.lines.len()];
    let mut chosen = Vec::new();
    let entrances = (0..code.lines.len()).filter(|&line| code.lines[line].entrance && line != code.entry);
    for entrance in [code.entry].into_iter().chain(entrances).collect::<Vec<_>>() {
        let mut pending = vec![entrance];
        for _ in 0..SEARCH_LIMIT {
            let Some(line) = pending.pop() else { break };
            let here = code.lines[line];
            if taken[line] {
                continue;
            }
            if let Some((first, last)) = room(abi, code, line, &taken, |covered| may_cover(entrance, covered)) {
                taken[line..=last].fill(true);
                code.mark_entrance(line);
                chosen.push((code.lines[first].address, line));
            } else {
                pending.extend(
                    here.target
                        .map(|target| target as usize)
                        .filter(|&target| target > line || here.flow == Flow::Jump),
                );
                pending.extend(code.next(line).filter(|_| here.runs_on()));
            }
        }
    }
    chosen
}

/// The first and the last line that a jump for `line` would overwrite.
fn room(
    abi: &Abi,
    code: &Disassembly,
    line: usize,
    taken: &[bool],
    may_cover: impl Fn(usize) -> bool,
) -> Option<(usize, usize)> {
    // Indirect branches must still find their marker.
    let first = match code.instructions[line].is_landing_marker() {
        true => code.next(line).filter(|&next| !code.lines[next].targeted && !taken[next])?,
        false => line,
    };
    let here = code.lines[line];
    if here.glued || here.inherits_proof || code.lines[first].probe || code.is_filler(line) && line != code.entry {
        return None;
    }
    let mut last = first;
    while code.instructions[last].end() < code.lines[first].address + abi.forwarding_bytes() {
        last = code.next(last).filter(|&next| {
            let covered = code.lines[next];
            !covered.targeted && !covered.probe && !taken[next] && !code.follows_barrier(next) && may_cover(next)
        })?;
    }
    Some((first, last))
}
