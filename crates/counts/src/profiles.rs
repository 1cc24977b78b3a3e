//! Questions about a whole profile, and the sum of several.

use hotcold_binary::analysis::RegionId;
use hotcold_binary::{Binary, Error, Result};
use hotcold_ids::InputAddr;
use hotcold_profile::{Fingerprint, Profile};

/// Refuses a program that patched its own code. A copy would not see the change, and in other runs the program may
/// change other functions.
pub fn ensure_code_is_constant(profile: &Profile) -> Result<()> {
    if profile.changed_own_code { Err(Error::Refused("it changed its own code during the training")) } else { Ok(()) }
}

/// Adds up the exact counts of the parts. Their samples are left out.
pub fn sum(input: Fingerprint, parts: Vec<Profile>) -> Profile {
    let mut sum = Profile::new(input);
    for part in parts {
        sum.arrivals.extend(part.arrivals);
        sum.edges.extend(part.edges);
        sum.indirect.extend(part.indirect);
    }
    sum.normalize();
    sum
}

/// The functions in which any of the addresses lie, sorted.
pub fn functions_at(binary: &Binary, addresses: impl Iterator<Item = InputAddr>) -> Vec<RegionId> {
    let mut functions: Vec<RegionId> = addresses.filter_map(|address| binary.function_at(address)).collect();
    functions.sort();
    functions.dedup();
    functions
}

/// The functions for which a profile has exact counts, sorted.
pub fn functions_with_counts(binary: &Binary, profile: &Profile) -> Vec<RegionId> {
    let arrivals = profile.arrivals.iter().map(|arrival| arrival.at);
    functions_at(binary, arrivals.chain(profile.edges.iter().map(|edge| edge.from)))
}
