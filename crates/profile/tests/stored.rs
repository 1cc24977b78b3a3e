//! A profile of each format version must open, whole, in every later release.

use hotcold_ids::InputAddr;
use hotcold_profile::{
    Arrival, Blank, COUNT_CAP, Error, Fingerprint, OUTSIDE, Probe, Profile, RESERVED_WORDS, Sample, Sum, Transfer,
};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

/// Of a program whose `main` calls `odd(n)` through a pointer for `n` from 0 to 6.
const VERSION_1: &[u8] = include_bytes!("version1.profile");
const VERSION_2: &[u8] = include_bytes!("version2.profile");
/// Of a program that calls a function three times, and patches it in between.
const VERSION_3: &[u8] = include_bytes!("version3.profile");

#[test]
fn version_1_opens() {
    let profile = Profile::parse(VERSION_1).unwrap();
    let entry = |at, count, rank| Arrival { at: InputAddr::new(at), count, first_run: Some(rank) };
    let transfers =
        |list: &[Transfer]| list.iter().map(|edge| (edge.from.get(), edge.to.get(), edge.count)).collect::<Vec<_>>();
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

#[test]
fn version_2_opens_and_is_written_the_same() {
    let transfer = |from, to, count| Transfer { from: InputAddr::new(from), to: InputAddr::new(to), count };
    let profile = Profile {
        input: Fingerprint::of(b"input"),
        arrivals: vec![
            Arrival { at: InputAddr::new(0x1040), count: 1, first_run: Some(3) },
            Arrival { at: InputAddr::new(0x1129), count: COUNT_CAP, first_run: None },
        ],
        edges: vec![transfer(0x1164, 0x1151, 6), transfer(0x1164, 0x1166, 1)],
        indirect: vec![transfer(0x115a, 0x1129, 7)],
        samples: vec![
            Sample { at: InputAddr::new(0x1130), count: 300 },
            Sample { at: InputAddr::new(0x7fff_ffff), count: 2 },
        ],
        branches: vec![transfer(OUTSIDE.get(), 0x1133, 5), transfer(0x1170, OUTSIDE.get(), 4)],
        outcomes: vec![transfer(0x1164, 0x1151, 2)],
        runs: vec![transfer(0x1133, 0x115a, 9)],
        changed_own_code: false,
    };
    assert_eq!(Profile::parse(VERSION_2).as_ref(), Ok(&profile));
    assert_eq!(profile.into_bytes(), VERSION_2);
}

#[test]
fn any_damage_to_version_2_is_noticed() {
    for at in 0..VERSION_2.len() {
        let mut damaged = VERSION_2.to_vec();
        damaged[at] ^= 4;
        assert!(Profile::parse(&damaged).is_err() && Profile::parse(&VERSION_2[..at]).is_err(), "byte {at}");
    }
}

fn any_profile() -> impl Strategy<Value = Profile> {
    let count = || prop_oneof![0u64..9, 0..2 * COUNT_CAP];
    let address = || prop_oneof![0u32..6, any::<u32>()].prop_map(InputAddr::new);
    let transfer = move || (address(), address(), count()).prop_map(|(from, to, count)| Transfer { from, to, count });
    let transfers = move || prop::collection::vec(transfer(), 0..12);
    let arrival = (address(), count(), prop::option::of(0u64..4));
    let arrivals =
        prop::collection::vec(arrival.prop_map(|(at, count, first_run)| Arrival { at, count, first_run }), 0..12);
    let samples = prop::collection::vec((address(), count()).prop_map(|(at, count)| Sample { at, count }), 0..12);
    (arrivals, samples, std::array::from_fn::<_, 5, _>(|_| transfers())).prop_map(
        |(arrivals, samples, [edges, indirect, branches, runs, outcomes])| Profile {
            changed_own_code: false,
            input: Fingerprint::of(b"input"),
            arrivals,
            edges,
            indirect,
            samples,
            branches,
            runs,
            outcomes,
        },
    )
}

fn probed_address() -> impl Strategy<Value = InputAddr> {
    (2u32..1 << 31).prop_map(InputAddr::new)
}

fn merged(parts: &[(&Profile, u64)]) -> Profile {
    let mut sum = Sum::default();
    parts.iter().for_each(|&(part, weight)| sum.add(part, weight).unwrap());
    Profile::parse(&sum.finish().unwrap().into_bytes()).unwrap()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
    #[test]
    fn any_profile_comes_back(mut profile in any_profile()) {
        let file = profile.clone().into_bytes();
        profile.normalize();
        prop_assert_eq!(Profile::parse(&file), Ok(profile));
    }

    #[test]
    fn merging_depends_on_neither_order_nor_grouping([a, b, c] in [any_profile(), any_profile(), any_profile()]) {
        let flat = merged(&[(&a, 6), (&b, 2), (&c, 1)]);
        prop_assert_eq!(&merged(&[(&c, 1), (&merged(&[(&b, 1), (&a, 3)]), 2)]), &flat);
        prop_assert_eq!(&merged(&[(&merged(&[(&c, 1), (&b, 1), (&a, 1)]), 1), (&a, 5), (&b, 1)]), &flat);
    }

    #[test]
    fn counts_come_back_with_their_edges(edges in prop::collection::btree_map(probed_address(), (probed_address(), 0u64..1 << 40), 0..700)) {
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

#[test]
fn version_3_opens_and_tells_of_changed_code() {
    let (first, third) = (Profile::parse(VERSION_1).unwrap(), Profile::parse(VERSION_3).unwrap());
    assert!(!first.changed_own_code && third.changed_own_code);
    assert!(third.arrivals.iter().any(|arrival| arrival.count == 3), "{third:?}");
    assert_eq!(Sum::default().add(&third, 1), Err(Error::ChangedOwnCode));
}
