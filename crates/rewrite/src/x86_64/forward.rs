//! Chooses where old code can be overwritten with a jump into the copy.

use super::Flow;
use super::encode::JUMP_BYTES;
use super::listing::Listing;
use crate::Address;
use iced_x86::Code;

/// How many instructions after an unfit entrance are tried in its place.
const SEARCH_LIMIT: usize = 32;

/// Returns the address of each jump, and the line whose copy it leads to.
///
/// A jump that lies within one instruction is always safe. `may_cover` tells, for an entrance and a
/// line soon after it, whether every way of reaching that line is known.
pub fn choose(listing: &mut Listing, may_cover: impl Fn(usize, usize) -> bool) -> Vec<(Address, usize)> {
    let mut taken = vec![false; listing.lines.len()];
    let mut chosen = Vec::new();
    let entrances = (0..listing.lines.len()).filter(|&line| listing.lines[line].entrance && line != listing.entry);
    for entrance in [listing.entry].into_iter().chain(entrances).collect::<Vec<_>>() {
        let mut pending = vec![entrance];
        for _ in 0..SEARCH_LIMIT {
            let Some(line) = pending.pop() else { break };
            let here = listing.lines[line];
            if taken[line] {
                continue;
            }
            if let Some((first, last)) = room(listing, line, &taken, |covered| may_cover(entrance, covered)) {
                taken[line..=last].fill(true);
                listing.mark_entrance(line);
                chosen.push((listing.lines[first].address, line));
            } else {
                pending.extend(
                    here.target
                        .map(|target| target as usize)
                        .filter(|&target| target > line || here.flow == Flow::Jump),
                );
                pending.extend(listing.next(line).filter(|_| here.runs_on()));
            }
        }
    }
    chosen
}

/// The first and the last line that a jump for `line` would overwrite.
fn room(listing: &Listing, line: usize, taken: &[bool], may_cover: impl Fn(usize) -> bool) -> Option<(usize, usize)> {
    let first = match listing.instructions[line].code() {
        Code::Endbr64 => listing.next(line).filter(|&next| !listing.lines[next].targeted && !taken[next])?,
        _ => line,
    };
    let here = listing.lines[line];
    if here.glued
        || here.inherits_proof
        || listing.lines[first].probe
        || listing.is_filler(line) && line != listing.entry
    {
        return None;
    }
    let mut last = first;
    while listing.instructions[last].next_ip32() < listing.lines[first].address + JUMP_BYTES {
        last = listing.next(last).filter(|&next| {
            let covered = listing.lines[next];
            !covered.targeted && !covered.probe && !taken[next] && !listing.follows_barrier(next) && may_cover(next)
        })?;
    }
    Some((first, last))
}
