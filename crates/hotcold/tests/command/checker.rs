//! The checker must be able to fail: each test damages an output in one way.

use crate::mutants::image::{CHECKSUM, ENTRANCE, Image, ROUTINE};
use crate::mutants::unwinding::{Description, Site, descriptions};
use crate::support::Scratch;
use hotcold_check::{Fault, Mismatch, check};
use iced_x86::{Code, ConstantOffsets, Decoder, Instruction, Mnemonic, Register};
use object::{Object, ObjectSection, ObjectSymbol};

const EXCEPTIONS: &str = "g++ -O2 $CASES/exception_nested_rethrow.cpp";
const CALLS: &str = "g++ -O2 -fPIE -pie -fcf-protection -DALONE $PROGRAMS/calls.cpp";
const SWITCH: &str = "gcc -O2 -fPIE -pie -fcf-protection $CASES/branch_protection_markers.c";

struct Files {
    original: Vec<u8>,
    output: Vec<u8>,
}

impl Files {
    fn new(build: &str, output: &str) -> Self {
        Self::trained(build, "5", output)
    }

    fn trained(build: &str, arguments: &str, output: &str) -> Self {
        let scratch = Scratch::trained(build, arguments);
        scratch
            .must("hotcold rewrite prog --profile p -o out && hotcold check prog out && hotcold check prog counting");
        Self { original: scratch.read("prog"), output: scratch.read(output) }
    }

    /// Address, offset and bytes.
    fn section(&self, name: &str) -> (u64, usize, &[u8]) {
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*self.output).unwrap();
        let section = file.section_by_name(name).unwrap();
        (section.address(), section.file_range().unwrap().0 as usize, section.data().unwrap())
    }

    /// The hot instructions that `wanted` accepts, each with its offset in the file.
    fn instructions(&self, wanted: impl Fn(&Instruction) -> bool) -> Vec<(usize, Instruction, ConstantOffsets)> {
        let (address, offset, bytes) = self.section(".hotcold.text");
        let mut decoder = Decoder::with_ip(64, bytes, address, 0);
        let all = std::iter::from_fn(|| {
            let (at, instruction) = (offset + decoder.position(), decoder.can_decode().then(|| decoder.decode())?);
            Some((at, instruction, decoder.get_constant_offsets(&instruction)))
        });
        all.filter(|found| wanted(&found.1)).collect()
    }

    /// The faults that flipping `bits` at each of the offsets causes. None may go unnoticed.
    #[track_caller]
    fn faults(&self, offsets: impl IntoIterator<Item = usize>, bits: u8) -> Vec<Fault> {
        let damage = |offset: usize| {
            let mut output = self.output.clone();
            output[offset] ^= bits;
            check(&self.original, &output).expect_err(&format!("a change at offset {offset:#x} passed"))
        };
        let faults: Vec<_> = offsets.into_iter().map(damage).collect();
        assert!(!faults.is_empty());
        faults
    }

    fn image(&self) -> Image<'_> {
        Image::new(&self.output)
    }

    /// The faults that writing `bytes` at each of the addresses causes.
    #[track_caller]
    fn replacing(&self, addresses: impl IntoIterator<Item = u64>, bytes: &[u8]) -> Vec<Fault> {
        let damage = |address: u64| {
            let mut output = self.output.clone();
            output[self.image().offset_of(address)..][..bytes.len()].copy_from_slice(bytes);
            check(&self.original, &output).expect_err(&format!("a change at {address:#x} passed"))
        };
        let faults: Vec<_> = addresses.into_iter().map(damage).collect();
        assert!(!faults.is_empty());
        faults
    }

    /// The fault of an output that was made as if the original had other bytes. They change at `old` in both
    /// files, unless a forwarding jump covers them, and at `copies`.
    #[track_caller]
    fn changing_both(&self, old: u64, copies: &[u64], change: impl Fn(&mut [u8])) -> Fault {
        let (mut original, mut output, at) = (self.original.clone(), self.output.clone(), self.image().offset_of(old));
        if original[at] == output[at] {
            change(&mut output[at..]);
        }
        change(&mut original[at..]);
        copies.iter().for_each(|&copy| change(&mut output[self.image().offset_of(copy)..]));
        check(&original, &output).unwrap_err()
    }

    fn symbol(&self, name: &str) -> std::ops::Range<u64> {
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*self.original).unwrap();
        let symbol = file.symbol_by_name(name).unwrap();
        symbol.address()..symbol.address() + symbol.size()
    }

    /// The first instruction of a function of the original that `wanted` accepts, and its copies.
    fn with_copies(&self, function: &str, wanted: impl Fn(&Instruction) -> bool) -> (Instruction, Vec<u64>) {
        let start = self.symbol(function).start;
        let bytes = &self.original[self.image().offset_of(start)..];
        let old = Decoder::with_ip(64, bytes, start, 0).into_iter().find(wanted).unwrap();
        (old, self.instructions(|copy| *copy == old).iter().map(|copy| copy.1.ip()).collect())
    }

    fn call_sites(&self) -> Vec<Site> {
        descriptions(&self.image()).unwrap().into_iter().flat_map(|description| description.sites).collect()
    }
}

#[track_caller]
fn assert_all(faults: &[Fault], expected: Mismatch) {
    assert!(
        faults.iter().all(|fault| matches!(fault, Fault::Code { mismatch, .. } if *mismatch == expected)),
        "{faults:?}"
    );
}

#[test]
fn another_instruction() {
    let files = Files::new(EXCEPTIONS, "out");
    let moves = files.instructions(|instruction| instruction.code() == Code::Mov_r32_imm32);
    assert_all(
        &files.faults(moves.iter().map(|(at, instruction, _)| at + instruction.len() - 4), 1),
        Mismatch::Instruction,
    );
}

#[test]
fn another_operand_address() {
    let files = Files::new(EXCEPTIONS, "out");
    let accesses = files
        .instructions(|instruction| instruction.is_ip_rel_memory_operand() && instruction.mnemonic() == Mnemonic::Mov);
    assert_all(
        &files.faults(accesses.iter().map(|(at, _, offsets)| at + offsets.displacement_offset()), 4),
        Mismatch::Instruction,
    );
}

#[test]
fn another_successor() {
    let files = Files::new(EXCEPTIONS, "out");
    let branches = files.instructions(Instruction::is_jcc_short_or_near);
    files.faults(branches.iter().map(|(at, instruction, _)| at + usize::from(instruction.is_jcc_near())), 1);
    let transfers = files.instructions(|instruction| instruction.is_jcc_near() || instruction.is_call_near());
    files.faults(transfers.iter().map(|(at, instruction, _)| at + instruction.len() - 2), 0x40);
}

#[test]
fn another_table_entry() {
    let files = Files::new("gcc -O2 $CASES/switch_without_bound_check.c", "out");
    let (_, offset, bytes) = files.section(".hotcold.rodata");
    files.faults((offset..offset + bytes.len()).step_by(4), 0x10);
}

#[test]
fn another_unwind_row() {
    let files = Files::new(EXCEPTIONS, "out");
    let image = files.image();
    let set_offset_to_16 = |description: &Description| {
        let range = image.offset_of(description.entry.start)..image.offset_of(description.entry.end);
        range.skip(17).find(|&at| files.output[at - 1..=at] == [gimli::DW_CFA_def_cfa_offset.0, 16])
    };
    assert_all(
        &files.faults(descriptions(&image).unwrap().iter().filter_map(set_offset_to_16), 8),
        Mismatch::UnwindRow,
    );
}

#[test]
fn another_landing_pad_action_or_type() {
    let files = Files::new(EXCEPTIONS, "out");
    let (image, mut sites) = (files.image(), files.call_sites());
    sites.retain(|site| site.pad.is_some());
    let offset = |address| image.offset_of(address);
    files.faults(sites.iter().map(|site| offset(site.fields.0)), 0x40);
    let typed = sites.iter().filter(|site| !site.fields.2.is_empty());
    assert_all(&files.replacing(typed.map(|site| site.fields.1), &[0]), Mismatch::Handler);
    assert_all(&files.faults(sites.iter().flat_map(|site| &site.fields.2).map(|&at| offset(at)), 8), Mismatch::Handler);
}

#[test]
fn a_call_site_that_ends_within_its_call() {
    let files = Files::new(EXCEPTIONS, "out");
    let ends: Vec<_> = files.instructions(Instruction::is_call_near).iter().map(|call| call.1.next_ip()).collect();
    let is_fit = |site: &&Site| ends.contains(&site.code.end) && site.code.end - site.code.start == 5;
    // Its length is the byte before its pad.
    assert_all(
        &files.replacing(files.call_sites().iter().filter(is_fit).map(|site| site.fields.0 - 1), &[4]),
        Mismatch::Handler,
    );
}

#[test]
fn an_exception_table_in_a_form_that_some_run_times_misread() {
    let files = Files::new(EXCEPTIONS, "out");
    let tables = descriptions(&files.image()).unwrap().into_iter().filter_map(|description| description.lsda);
    // The types' encoding now counts from a base that the checker does not know.
    let with_types = tables.filter(|&at| files.image().at(at)[1] != 0xff);
    files.faults(with_types.map(|at| files.image().offset_of(at + 1)), 0x20);
}

#[test]
fn a_counter_outside_the_counters() {
    let files = Files::new(EXCEPTIONS, "counting");
    let counts = files
        .instructions(|instruction| instruction.code() == Code::Inc_rm64 && instruction.is_ip_rel_memory_operand());
    files.faults(counts.iter().take(5).map(|(at, ..)| at + 6), 0x40);
}

#[test]
fn changed_old_code_or_data() {
    let files = Files::new(EXCEPTIONS, "out");
    for name in [".rodata", ".gcc_except_table", ".plt"] {
        let (address, offset, _) = files.section(name);
        assert_eq!(files.faults([offset + 2], 1), [Fault::Changed(address + 2)]);
    }
    assert_eq!(check(&files.original, &files.original).unwrap_err(), Fault::NoManifest);
}

#[test]
fn a_call_in_old_code_that_was_redirected_elsewhere() {
    let scratch = Scratch::trained("gcc -O2 $PROGRAMS/arranged.c", "3000000");
    scratch.must("hotcold rewrite prog --profile p -o out");
    let files = Files { original: scratch.read("prog"), output: scratch.read("out") };
    let (address, offset, bytes) = files.section(".text");
    let calls = Decoder::with_ip(64, bytes, address, 0).into_iter().filter(|instruction| {
        instruction.is_call_near() && instruction.near_branch_target() >= files.section(".hotcold.text").0
    });
    let faults = files.faults(calls.map(|call| offset + (call.ip() - address) as usize + 1), 4);
    assert!(faults.iter().all(|fault| matches!(fault, Fault::Changed(_))), "{faults:?}");
}

#[test]
fn a_register_that_is_not_repaired_at_a_table_target() {
    let files = Files::trained("gcc -O2 -fno-pie -no-pie $CASES/goto_label_outlives_jump.c", "0101", "out");
    let image = files.image();
    let targets = image.tables().into_iter().flat_map(|table| table.targets(&image));
    let repairs: Vec<_> = targets.filter(|&at| image.decode(at).is_ip_rel_memory_operand()).collect();
    let nop = b"\x0f\x1f\x80\0\0\0\0";
    assert_all(&files.replacing(repairs.clone(), nop), Mismatch::Register);
    files.faults(repairs.iter().map(|&at| image.offset_of(at) + 3), 1);
}

#[test]
fn a_table_whose_base_or_bound_is_not_as_claimed() {
    let files = Files::new(SWITCH, "out");
    let (base, copies) = files.with_copies("pick", Instruction::is_ip_rel_memory_operand);
    let fields: Vec<_> = copies.iter().map(|copy| copy + 3).collect();
    let add_four = |field: &mut [u8]| {
        let field = field.first_chunk_mut().unwrap();
        *field = (i32::from_le_bytes(*field) + 4).to_le_bytes();
    };
    assert_all(&[files.changing_both(base.ip() + 3, &fields, add_four)], Mismatch::TablePremise);

    let (bound, copies) = files.with_copies("pick", |it| it.code() == Code::Cmp_rm32_imm8 && it.immediate8() == 5);
    let fields: Vec<_> = copies.iter().map(|copy| copy + 2).collect();
    assert_all(&[files.changing_both(bound.ip() + 2, &fields, |field| field[0] += 1)], Mismatch::TablePremise);
}

#[test]
fn an_added_index_check_that_admits_too_much() {
    let files = Files::new("gcc -O2 $CASES/switch_without_bound_check.c", "counting");
    let image = files.image();
    let is_routine = |at| image.records(CHECKSUM).iter().any(|record| (record[1]..record[1] + record[2]).contains(&at));
    let checks = files.instructions(|it| {
        it.code() == Code::Cmp_rm64_imm8
            && !is_routine(it.ip())
            && it.op0_register().is_gpr()
            && [Mnemonic::Jae, Mnemonic::Jb].contains(&image.decode(it.next_ip()).mnemonic())
    });
    assert_all(&files.faults(checks.iter().map(|(at, ..)| at + 3), 0x40), Mismatch::TablePremise);
}

#[test]
fn a_promoted_call_that_loses_the_register_that_it_borrows() {
    let files = Files::trained(CALLS, "50000", "out");
    let image = files.image();
    let comparisons = files.instructions(|it| {
        it.code() == Code::Cmp_rm64_r64
            && image.decode(it.next_ip()).op0_register() == it.op1_register()
            && image.decode(it.next_ip()).code() == Code::Pop_r64
    });
    let opcodes = comparisons.iter().map(|found| image.decode(found.1.next_ip()).next_ip() - 1);
    files.faults(opcodes.clone().map(|at| image.offset_of(at)), 2);
    files.replacing(opcodes, &[0x90]);
}

#[test]
fn a_landing_pad_or_table_target_without_endbr64() {
    let nop = b"\x0f\x1f\x40\0";
    let files = Files::new("clang++-22 -O2 -fcf-protection $CASES/goto_index_live_in_landing_pad.cpp", "out");
    let image = files.image();
    assert_all(&files.replacing(files.call_sites().iter().filter_map(|site| site.pad), nop), Mismatch::Marker);
    let targets = image.tables().into_iter().flat_map(|table| table.targets(&image));
    assert_all(&files.replacing(targets.filter(|&at| image.is_new_code(at)), nop), Mismatch::Marker);
}

#[test]
fn a_table_jump_without_notrack() {
    let files = Files::new(SWITCH, "out");
    let jumps = files.instructions(|it| it.is_jmp_near_indirect() && it.segment_prefix() == Register::DS);
    // The prefix becomes that of `cs`, which means nothing.
    assert_all(&files.faults(jumps.iter().map(|jump| jump.0), 0x10), Mismatch::Instruction);
}

#[test]
fn a_damaged_counting_routine() {
    let files = Files::new(SWITCH, "counting");
    let image = files.image();
    let faults = files.faults(image.records(ROUTINE).iter().map(|record| image.offset_of(record[1] + 4)), 8);
    assert!(faults.iter().all(|fault| matches!(fault, Fault::Structure(_))), "{faults:?}");
}

#[test]
fn a_name_that_misses_a_return_address() {
    let files = Files::new(&format!("{EXCEPTIONS} -rdynamic"), "counting");
    let (image, calls) = (files.image(), files.instructions(Instruction::is_call_near));
    let is_own =
        |call: &Instruction| !image.records(ROUTINE).iter().any(|record| record[1] == call.near_branch_target());
    let covers_call = |&symbol: &u64| {
        let [start, size] = [8, 16].map(|field| image.signed(symbol + field) as u64);
        calls.iter().any(|call| is_own(&call.1) && (start..start + size).contains(&call.1.next_ip()))
    };
    let sizes = image.extent(".hotcold.dynsym").step_by(24).filter(covers_call).map(|symbol| symbol + 16);
    assert_all(&files.replacing(sizes, &1u64.to_le_bytes()), Mismatch::Name);
}

/// `caller` is not copied, and has room for an instruction at `spare`.
fn with_an_uncopied_caller() -> Files {
    with_a_caller_of("callee")
}

fn with_a_caller_of(entrance: &str) -> Files {
    let scratch = Scratch::new();
    let source = ".globl main; .type main, @function; .type caller, @function; .type callee, @function
        main: .cfi_startproc; call caller; xor %eax, %eax; ret; .cfi_endproc; .size main, .-main
        caller: .cfi_startproc; call ENTRANCE; spare: mov $1, %eax; ret; .cfi_endproc; .size caller, .-caller
        callee: .cfi_startproc; cmp $3, %edi; mov %esi, %ecx; .Lsecond: cmp $4, %edi; jb 1f; mov %edi, %ecx; 1: ret; .cfi_endproc
        .size callee, .-callee; .section .note.GNU-stack, \"\", @progbits\n";
    scratch.write("main.s", source.replace("ENTRANCE", entrance));
    scratch.must("gcc main.s -o prog && hotcold instrument prog --skip caller --profile p -o out");
    Files { original: scratch.read("prog"), output: scratch.read("out") }
}

#[test]
fn spoiled_flags_that_an_old_caller_reads() {
    for files in ["callee", ".Lsecond"].map(with_a_caller_of) {
        // `sete`, at once or after a jump.
        for reader in [b"\x0f\x94\xc0\x66\x90", b"\xeb\0\x0f\x94\xc0"] {
            let fault =
                files.changing_both(files.symbol("spare").start, &[], |field| field[..5].copy_from_slice(reader));
            assert_all(&[fault], Mismatch::Flags);
        }
    }
}

#[test]
fn an_old_jump_into_a_forwarding_jump() {
    let files = with_an_uncopied_caller();
    let (spare, second) = (files.symbol("spare").start, files.symbol("callee").start + 3);
    let distance = (second - spare) as u8;
    for jump in [[0xe9, distance - 5, 0, 0, 0], [0x74, distance - 2, 0x90, 0x90, 0x90]] {
        let fault = files.changing_both(spare, &[], |field| field[..5].copy_from_slice(&jump));
        assert_all(&[fault], Mismatch::InsideForward);
    }
}

#[test]
fn landing_pads_that_begin_alike_are_told_apart() {
    let scratch = Scratch::trained("g++ $PROGRAMS/alike_pads.s", "");
    scratch.must("hotcold rewrite prog --all-functions --split-strategy all -o out && ./out");
    let files = Files { original: scratch.read("prog"), output: scratch.read("counting") };
    // Trying another pad excuses no damage to the right one.
    let (_, copies) = files.with_copies("main", |it| it.code() == Code::Mov_r32_imm32 && it.immediate32() == 2);
    files.replacing(copies.iter().map(|copy| copy + 1), &[3]);
}

#[test]
fn an_old_jump_into_an_instruction_under_a_forwarding_jump() {
    let files = with_an_uncopied_caller();
    let spare = files.symbol("spare").start;
    for inside in [1, 2, 4].map(|offset| files.symbol("callee").start + offset) {
        let distance = (inside - spare) as u8;
        for jump in [[0xe9, distance - 5, 0, 0, 0], [0xeb, distance - 2, 0x90, 0x90, 0x90]] {
            let fault = files.changing_both(spare, &[], |field| field[..5].copy_from_slice(&jump));
            assert_all(&[fault], Mismatch::InsideForward);
        }
    }
}

#[test]
fn an_old_jump_into_a_forwarding_jump_after_bytes_that_are_no_instruction() {
    let files = with_an_uncopied_caller();
    let (spare, second) = (files.symbol("spare").start, files.symbol("callee").start + 3);
    let bytes = [0x06, 0x90, 0x90, 0xeb, (second - spare - 5) as u8];
    let fault = files.changing_both(spare, &[], |field| field[..5].copy_from_slice(&bytes));
    assert_all(&[fault], Mismatch::InsideForward);
}

#[test]
fn a_return_address_that_is_named_by_an_outer_symbol() {
    let scratch = Scratch::new();
    let source = ".globl main, inner; .type main, @function; .type inner, @function
        main: .cfi_startproc; push %rbx; .cfi_def_cfa_offset 16; mov $1, %ebx; inner: call getpid; xor %eax, %eax
        pop %rbx; .cfi_def_cfa_offset 8; ret; .cfi_endproc; .size main, .-main
        .section .note.GNU-stack, \"\", @progbits\n";
    scratch.write("main.s", source);
    scratch.must("gcc -rdynamic main.s -o prog && hotcold rewrite prog --all-functions -o out");
    let files = Files { original: scratch.read("prog"), output: scratch.read("out") };
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*files.original).unwrap();
    let inner = file.dynamic_symbols().find(|symbol| symbol.name() == Ok("inner")).unwrap();
    let size = 24 * inner.index().0 as u64 + 16;
    let (old, new) = (file.section_by_name(".dynsym").unwrap().address(), files.section(".dynsym").0);
    // With a size, `inner` is what `dladdr` gives for the return address.
    assert_all(&[files.changing_both(old + size, &[new + size], |field| field[0] = 7)], Mismatch::Name);
    scratch.write("main.s", format!("{source}.size inner, 7\n"));
    scratch.must("gcc -rdynamic main.s -o prog && hotcold rewrite prog --all-functions -o out");
}

#[test]
fn added_jumps_that_never_get_on() {
    let files = Files::new(SWITCH, "counting");
    let (image, entrance) = (files.image(), files.image().records(ENTRANCE)[0]);
    let jump = |to: u64| [&[0xe9], &(to.wrapping_sub(entrance[2] + 5) as u32).to_le_bytes()[..]].concat();
    assert!(image.is_new_code(entrance[2]));
    // To itself, and to the old entry, whose forwarding jump leads back.
    for to in [entrance[2], entrance[1]] {
        assert_all(&files.replacing([entrance[2]], &jump(to)), Mismatch::Loop);
    }
}

#[test]
fn endless_loops_of_the_original_are_no_fault() {
    let scratch = Scratch::new();
    let source = "__attribute__((noipa)) void nothing(void) {}
        __attribute__((noipa)) void wait(void) { for (;;); }
        __attribute__((noipa)) void poll(void) { for (;;) nothing(); }
        void exit(int), ualarm(int, int), signal(int, void (*)(int));
        void leave(int number) { exit(0); }
        int main(int count) { signal(14, leave); ualarm(20000, 0); count > 1 ? wait() : poll(); }";
    scratch.write("main.c", source);
    scratch
        .must("gcc -O2 -w -std=gnu89 main.c -o prog && hotcold instrument prog --profile p -o out && ./out && ./out 1");
    scratch.must("hotcold rewrite prog --profile p -o out && ./out && ./out 1");
}
