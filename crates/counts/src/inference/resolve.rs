//! Adds the counts that a profile's samples suggest to those that it has.

use super::{branches, clock};
use crate::profiles::sum;
use hotcold_binary::{Binary, Error, Result};
use hotcold_profile::{Fingerprint, Profile};
use std::borrow::Cow;

/// A profile of `input` with its samples turned into counts, as if they had been counted.
pub fn infer_counts<'p>(input: &[u8], profile: &'p Profile) -> Result<Cow<'p, Profile>> {
    if profile.input != Fingerprint::of(input) {
        return Err(Error::ForeignProfile);
    }
    Ok(if profile.is_sampled() { resolve(&Binary::parse(input)?, profile) } else { Cow::Borrowed(profile) })
}

/// Like [`infer_counts`], for a file that has been parsed already.
pub fn resolve<'p>(binary: &Binary, profile: &'p Profile) -> Cow<'p, Profile> {
    if !profile.is_sampled() {
        return Cow::Borrowed(profile);
    }
    let (arrivals, edges, indirect) = (profile.arrivals.clone(), profile.edges.clone(), profile.indirect.clone());
    let exact = Profile { arrivals, edges, indirect, ..Profile::new(profile.input) };
    Cow::Owned(sum(profile.input, vec![exact, clock::infer(binary, profile), branches::infer(binary, profile)]))
}
