//! Writes random rows as call frame information (CFI), and has gimli's own evaluator read them back.

use super::eh_frame::{CIE_POINTER_OFFSET, FragmentStates, encode_cie, encode_fdes};
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameOffset, EndianSlice, LittleEndian, Register, RegisterRule, UnwindContext,
    UnwindExpression, UnwindSection, UnwindTableRow,
};
use hotcold_binary::unwind::{Cfa, FrameState, Pointer, Row, Rows, Rule, Rules, Unwind};
use hotcold_ids::InputAddr;
use hotcold_isa::{Arch, Unwinding};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

type Section<'a> = EhFrame<EndianSlice<'a, LittleEndian>>;

/// The last is so long that its length takes two bytes.
const EXPRESSIONS: [&[u8]; 3] = [&[0x77, 8], &[0x76, 0x78, 0x06], &[gimli::DW_OP_nop.0; 200]];
const COLUMNS: u8 = (size_of::<Rules>() / size_of::<Rule>()) as u8;
const RULE_SETS: u32 = 4;

fn abi() -> &'static Unwinding {
    &Arch::X86_64.abi().unwinding
}

fn expression() -> impl Strategy<Value = u16> {
    0..EXPRESSIONS.len() as u16
}

fn rules() -> impl Strategy<Value = Rules> {
    let slot = || prop_oneof![-2i16..4, any::<i16>()];
    let rule = prop_oneof![
        Just(Rule::Undefined),
        Just(Rule::Same),
        slot().prop_map(Rule::Slot),
        slot().prop_map(Rule::SlotAddress),
        (0..COLUMNS).prop_map(Rule::Register),
        expression().prop_map(Rule::Expression),
        expression().prop_map(Rule::ValueExpression),
    ];
    vec((prop_oneof![4 => 0..COLUMNS, 1 => Just(abi().return_address)], rule), 0..12).prop_map(|changes| {
        let mut rules = Rows::default().rules[0];
        changes.into_iter().for_each(|(column, rule)| rules[usize::from(column)] = rule);
        rules
    })
}

fn row() -> impl Strategy<Value = Row> {
    // The reader of the input turns down a negative offset that is no whole number of slots.
    let offset =
        prop_oneof![0..24, 0..=i32::MAX, (1..1 << 20).prop_map(|slots: i32| slots * abi().data_alignment as i32)];
    let cfa = prop_oneof![
        4 => (prop_oneof![6u8..8, 0u8..16], offset).prop_map(|(register, offset)| Cfa::Offset { register, offset }),
        1 => expression().prop_map(Cfa::Expression),
    ];
    let any_row = (cfa, 0..=RULE_SETS, prop_oneof![Just(0), 0u32..1000]);
    prop_oneof![
        1 => Just(Row::at_entry(abi())),
        5 => any_row.prop_map(|(cfa, rules, args_size)| Row { cfa, rules, args_size }),
    ]
}

/// Rows, each with the bytes of code that it covers. The lengths lie around those at which an advance grows.
fn fragment() -> impl Strategy<Value = Vec<(Row, u32)>> {
    vec((row(), prop_oneof![1u32..4, 0x3eu32..0x42, 0xfeu32..0x102, 0xfffeu32..0x1_0002]), 1..10)
}

fn lay_out(spans: &[(Row, u32)]) -> FragmentStates {
    let mut fragment = FragmentStates { size: 0, states: Vec::new() };
    for &(row, length) in spans {
        fragment.states.push((fragment.size, FrameState { row, handler: None }));
        fragment.size += length;
    }
    fragment
}

/// Says in our terms what gimli has read: the CFA, each register's rule, and the size of the arguments.
fn read_back(section: &Section, read: &UnwindTableRow<usize>) -> (Cfa, Vec<Option<Rule>>, u64) {
    let index = |expression: UnwindExpression<usize>| {
        let bytes = expression.get(section).unwrap().0.slice();
        EXPRESSIONS.iter().position(|known| *known == bytes).unwrap() as u16
    };
    let slot = |offset: i64| {
        assert_eq!(offset % abi().data_alignment, 0);
        i16::try_from(offset / abi().data_alignment).unwrap()
    };
    let cfa = match *read.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            Cfa::Offset { register: register.0.try_into().unwrap(), offset: offset.try_into().unwrap() }
        }
        CfaRule::Expression(expression) => Cfa::Expression(index(expression)),
    };
    let rule = |rule| match rule {
        RegisterRule::Undefined => Rule::Undefined,
        RegisterRule::SameValue => Rule::Same,
        RegisterRule::Offset(offset) => Rule::Slot(slot(offset)),
        RegisterRule::ValOffset(offset) => Rule::SlotAddress(slot(offset)),
        RegisterRule::Register(other) => Rule::Register(other.0.try_into().unwrap()),
        RegisterRule::Expression(expression) => Rule::Expression(index(expression)),
        RegisterRule::ValExpression(expression) => Rule::ValueExpression(index(expression)),
        other => panic!("{other:?} is never written"),
    };
    let rules = (0..COLUMNS).map(|column| read.register(Register(column.into())).map(rule));
    (cfa, rules.collect(), read.saved_args_size())
}

/// The same for a row that was written. At a call, only the return address has a rule.
fn spell_out(rows: &Rows, row: Row) -> (Cfa, Vec<Option<Rule>>, u64) {
    let rules = (0..).zip(rows.rules[row.rules as usize]).map(|(column, rule)| match rule {
        Rule::Initial => (column == abi().return_address).then_some(Rule::Slot(abi().return_address_slot)),
        rule => Some(rule),
    });
    (row.cfa, rules.collect(), row.args_size.into())
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn gimli_reads_the_rows_that_were_written(
        rule_sets in vec(rules(), RULE_SETS as usize),
        fragments in vec(fragment(), 1..4),
        personality in proptest::option::of(any::<bool>()),
    ) {
        let personality = personality.map(|indirect| Pointer { address: InputAddr::new(0x1000), indirect });
        let mut unwind = Unwind::empty(abi());
        unwind.personality = personality;
        unwind.rows.rules.extend(rule_sets);
        unwind.rows.expressions.extend(EXPRESSIONS);
        let fragments: Vec<_> = fragments.iter().map(|spans| lay_out(spans)).collect();

        // Of the linker's work, only each FDE's distance to the CIE matters here.
        let mut bytes = encode_cie(abi(), personality).contents.bytes;
        let (chunk, offsets) = encode_fdes(&unwind, &fragments, None);
        let offsets: Vec<_> = offsets.iter().map(|&offset| bytes.len() + offset as usize).collect();
        bytes.extend(chunk.contents.bytes);
        for field in offsets.iter().map(|offset| offset + CIE_POINTER_OFFSET as usize) {
            bytes[field..field + 4].copy_from_slice(&(field as u32).to_le_bytes());
        }

        let (section, bases) = (EhFrame::new(&bytes, LittleEndian), BaseAddresses::default().set_eh_frame(0));
        let mut context = UnwindContext::new();
        for (fragment, offset) in fragments.iter().zip(offsets) {
            let fde = section.fde_from_offset(&bases, EhFrameOffset(offset), EhFrame::cie_from_offset).unwrap();
            prop_assert_eq!(fde.len(), u64::from(fragment.size));
            let is_indirect = fde.personality().map(|pointer| matches!(pointer, gimli::Pointer::Indirect(_)));
            prop_assert_eq!(is_indirect, personality.map(|pointer| pointer.indirect));
            let ends = fragment.states.iter().skip(1).map(|state| state.0).chain([fragment.size]);
            for (&(start, state), end) in fragment.states.iter().zip(ends) {
                for at in [start, end - 1] {
                    let address = fde.initial_address() + u64::from(at);
                    let read = fde.unwind_info_for_address(&section, &bases, &mut context, address).unwrap();
                    prop_assert_eq!(read_back(&section, read), spell_out(&unwind.rows, state.row), "at {}", at);
                }
            }
        }
    }
}
