//! A profile of each format version must open, whole, in every later release.

use hotcold_profile::{Arrival, Blank, Error, Fingerprint, Probe, Profile, RESERVED_WORDS, Transfer};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Of a program whose `main` calls `odd(n)` through a pointer for `n` from 0 to 6.
const VERSION_1: &[u8] = include_bytes!("version1.profile");

#[test]
fn version_1_opens() {
    let profile = Profile::parse(VERSION_1).unwrap();
    let entry = |at, count, rank| Arrival { at, count, first_run: Some(rank) };
    let transfers = |list: &[Transfer]| list.iter().map(|edge| (edge.from, edge.to, edge.count)).collect::<Vec<_>>();
    assert_eq!(profile.arrivals, [entry(0x1040, 1, 1), entry(0x1129, 7, 4), entry(0x1133, 1, 3)]);
    assert_eq!(
        transfers(&profile.edges),
        [(0x112e, 0x1130, 4), (0x112e, 0x1131, 3), (0x1164, 0x1166, 1), (0x1164, 0x1151, 6)]
    );
    assert_eq!(transfers(&profile.indirect), [(0x115a, 0x1129, 7)]);
}

#[test]
fn any_change_to_the_description_is_noticed() {
    let probes = u64::from_le_bytes(VERSION_1[32..40].try_into().unwrap()) as usize;
    for at in 0..64 + 8 * probes {
        let mut damaged = VERSION_1.to_vec();
        damaged[at] ^= 4;
        assert!(Profile::parse(&damaged).is_err(), "byte {at}");
    }
    assert_eq!(Profile::parse(&VERSION_1[..4100]), Err(Error::Damaged("it is cut short")));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn counts_come_back_with_their_edges(edges in prop::collection::btree_map(2u32..1 << 31, (2u32..1 << 31, 0u64..1 << 40), 0..700)) {
        let blank = Blank::new(Fingerprint::of(b"input"), edges.iter().map(|(&from, &(to, _))| Probe::Edge { from, to }));
        let mut file = blank.description;
        file.resize(blank.words_offset as usize + 8 * RESERVED_WORDS as usize, 0);
        file.extend(edges.values().flat_map(|(_, count)| count.to_le_bytes()));
        file.resize(blank.file_bytes as usize, 0);
        let counted = edges.iter().map(|(&from, &(to, count))| Transfer { from, to, count }).filter(|edge| edge.count > 0);
        let profile = Profile::parse(&file).unwrap();
        prop_assert_eq!((profile.input, profile.edges), (Fingerprint::of(b"input"), counted.collect()));
    }
}
