//! Writes random exception tables, and reads them back as if they were an input's.

use super::eh_frame::FragmentStates;
use super::lsda::encode_lsdas;
use crate::emit::chunk::{Chunk, Symbol};
use hotcold_binary::elf::Elf;
use hotcold_binary::elf::relocations::DynamicRelocations;
use hotcold_binary::unwind::{FrameState, Handler, Lsda, Pointer, Row, Source, starts_without_base};
use hotcold_ids::InputAddr;
use hotcold_isa::Arch;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use std::cell::RefCell;

const TYPES: usize = 70;
const ACTIONS: u32 = 4;
const HANDLERS: u32 = 6;
/// Two exception specifications: the types 1 and 3, and none. Their filters are -1 and -4.
const SPECIFICATIONS: &[u8] = &[1, 3, 0, 0];

fn table() -> impl Strategy<Value = Lsda<'static>> {
    let filter = prop_oneof![0..=TYPES as i64, Just(-1), Just(-4)];
    let handler = option::of((1..300u32, option::of(0..ACTIONS))).prop_map(|found| Handler {
        pad: found.map(|found| InputAddr::new(found.0)),
        action: found.and_then(|found| found.1),
    });
    let types = (vec(prop_oneof![Just(0), 0x1000..0x2000u32], TYPES), any::<bool>());
    let encoding = prop_oneof![Just(gimli::DW_EH_PE_uleb128), Just(gimli::DW_EH_PE_udata4)];
    (vec(handler, HANDLERS as usize), vec(vec(filter, 1..4), ACTIONS as usize), types, encoding).prop_map(
        |(handlers, actions, (types, indirect), site_encoding)| Lsda {
            handlers,
            actions,
            types: types
                .into_iter()
                .map(|address| Some(Pointer { address: InputAddr::new(address), indirect }))
                .collect(),
            specifications: SPECIFICATIONS,
            site_encoding,
            has_absolute_types: false,
        },
    )
}

fn fragment() -> impl Strategy<Value = Vec<(Option<u32>, u32)>> {
    vec((option::of(0..HANDLERS), prop_oneof![1..4u32, 120..140u32]), 1..30)
}

type Meaning = (Option<u32>, Vec<(i64, Vec<Pointer>)>);

/// A handler's pad, counted from `base`, and for each filter what it catches or allows.
fn meaning(table: &Lsda, handler: Option<u32>, base: InputAddr) -> Option<Meaning> {
    let Handler { pad, action } = table.handlers[handler? as usize];
    let types = |filter: i64| {
        let allowed = || table.specifications[!filter as usize..].iter().map(|&n| i64::from(n)).take_while(|&n| n != 0);
        let numbers: Vec<i64> =
            if filter < 0 { allowed().collect() } else { (filter > 0).then_some(filter).into_iter().collect() };
        (filter, numbers.iter().map(|&number| table.types[number as usize - 1].unwrap()).collect())
    };
    let filters = action.iter().flat_map(|&action| &table.actions[action as usize]);
    Some((pad.map(|pad| pad - base), filters.copied().map(types).collect()))
}

fn place(chunk: &Chunk, address: InputAddr, out: &mut [u8]) {
    out[..chunk.contents.bytes.len()].copy_from_slice(&chunk.contents.bytes);
    for fixup in &chunk.contents.fixups {
        let Symbol::Fixed(target) = fixup.target else { panic!("{:?}", fixup.target) };
        fixup.field.patch(out, address.get(), target.get()).unwrap();
    }
}

#[test]
fn each_byte_has_the_handler_that_was_written() {
    // This test's own file lends its headers, and room in its constants.
    let file = RefCell::new(std::fs::read(std::env::current_exe().unwrap()).unwrap());
    let (address, offset) = {
        let bytes = file.borrow();
        let elf = Elf::parse(&bytes).unwrap();
        let address = elf.section(".rodata").unwrap().address.align_up(4);
        (address, elf.offset_of(address).unwrap())
    };
    let mut runner =
        TestRunner::new(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() });
    let strategy = (table(), vec(fragment(), 1..4));
    let outcome = runner.run(&strategy, |(table, fragments)| {
        let lay_out = |spans: &Vec<(Option<u32>, u32)>| {
            spans.iter().fold(FragmentStates { size: 0, states: Vec::new() }, |mut fragment, &(handler, length)| {
                fragment
                    .states
                    .push((fragment.size, FrameState { row: Row::at_entry(&Arch::X86_64.abi().unwinding), handler }));
                FragmentStates { size: fragment.size + length, ..fragment }
            })
        };
        let fragments: Vec<_> = fragments.iter().map(lay_out).collect();
        let (chunk, starts) = encode_lsdas(&table, &fragments, |_, pad| pad.get());
        place(&chunk, address, &mut file.borrow_mut()[offset..]);

        let bytes = file.borrow();
        let (elf, relocations) = (Elf::parse(&bytes).unwrap(), DynamicRelocations::default());
        for (fragment, start) in fragments.iter().zip(starts) {
            let (mut read, mut spans, base) = (Lsda::default(), Vec::new(), elf.code.start);
            let source = Source { elf: &elf, relocations: &relocations };
            read.read(source, address + start, base..base + fragment.size, &mut spans).unwrap();
            prop_assert!(starts_without_base(&elf, address + start) && read.site_encoding == table.site_encoding);
            for at in 0..fragment.size {
                let written = fragment.states.iter().rfind(|state| state.0 <= at).unwrap().1.handler;
                let found = spans.iter().rfind(|span| span.0 <= base + at).unwrap().1;
                prop_assert_eq!(meaning(&read, found, base), meaning(&table, written, InputAddr::ZERO));
            }
        }
        Ok(())
    });
    outcome.unwrap();
}
