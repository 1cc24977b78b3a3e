//! The x86-64 code between a call and a body that may not exist yet.
//!
//! ```text
//! stub:   jmp *slot          the function's one address, for all time
//! thunk:  sub $1, counter    where the slot points until the final body is in use
//!         js  slow
//!         jmp *body
//! slow:   push $function
//!         jmp  gate          saves every register and asks the engine where to go
//! ```

use std::sync::atomic::{AtomicU64, Ordering};

use hotcold_flow::Node;

use super::memory::{Region, bytes_at};
use crate::error::Result;

const THUNK_SIZE: u64 = 32;

/// Functions that compiled code calls, each with `engine` as its first argument.
#[derive(Clone, Copy)]
pub struct Hooks {
    pub engine: u64,
    /// Gives the body to run, on a first call and whenever a function's counter runs out.
    pub enter: extern "C" fn(engine: u64, function: Node, stack: u64) -> u64,
    /// Gives the optimized continuation of a long-running loop, or zero.
    pub poll: extern "C" fn(engine: u64, function: Node, header: Node) -> u64,
}

#[repr(C)]
struct Gate {
    engine: u64,
    enter: u64,
    saved_size: u64,
    has_xsave: u64,
}

#[repr(C)]
struct Counted {
    body: AtomicU64,
    counter: AtomicU64,
}

/// Reached with the gate's address, the function's number and the return address on the stack.
/// All registers are kept, as calling conventions differ in which ones carry arguments.
#[unsafe(naked)]
extern "C" fn gate() {
    std::arch::naked_asm!(
        "push rbp", "mov rbp, rsp",
        "push rax", "push rcx", "push rdx", "push rsi", "push rdi",
        "push r8", "push r9", "push r10", "push r11", "push rbx",
        "mov rbx, [rbp + 8]",
        "sub rsp, [rbx + 16]",
        "and rsp, -64",
        "cmp qword ptr [rbx + 24], 0", "jne 2f",
        "fxsave64 [rsp]", "jmp 3f",
        // XRSTOR faults unless the parts of the header that XSAVE leaves alone are zero.
        "2:", "xor edx, edx",
        ".irp at, 512, 520, 528, 536, 544, 552, 560, 568", "mov [rsp + \\at], rdx", ".endr",
        "mov eax, {state}", "xsave64 [rsp]",
        "3:", "mov rdi, [rbx]", "mov esi, [rbp + 16]", "mov rdx, rbp",
        "call [rbx + 8]",
        "mov [rbp + 16], rax",
        "cmp qword ptr [rbx + 24], 0", "jne 4f",
        "fxrstor64 [rsp]", "jmp 5f",
        "4:", "xor edx, edx", "mov eax, {state}", "xrstor64 [rsp]",
        "5:", "lea rsp, [rbp - 80]",
        "pop rbx", "pop r11", "pop r10", "pop r9", "pop r8",
        "pop rdi", "pop rsi", "pop rdx", "pop rcx", "pop rax", "pop rbp",
        // The target is left in the red zone, which signals respect.
        "add rsp, 16", "jmp [rsp - 8]",
        state = const SAVED_STATE,
    )
}

/// The x87, SSE, AVX and AVX-512 parts of the processor's state.
const SAVED_STATE: u32 = 0b1110_0111;

/// The bytes that XSAVE needs for [`SAVED_STATE`], if the processor has it.
fn xsave_size() -> Option<u64> {
    const LEGACY_AND_HEADER: u32 = 576;
    is_x86_feature_detected!("xsave").then(|| {
        let parts = (2..8).filter(|part| SAVED_STATE >> part & 1 == 1);
        let ends = parts.map(|part| std::arch::x86_64::__cpuid_count(0xd, part));
        ends.fold(LEGACY_AND_HEADER, |size, part| size.max(part.ebx + part.eax)).into()
    })
}

/// Writes instructions into fresh memory.
struct Assembler<'a> {
    at: u64,
    rest: &'a mut [u8],
}

impl Assembler<'_> {
    fn new(region: &Region, size: u64, alignment: u64) -> Result<Self> {
        let at = region.allocate(size, alignment)?;
        // SAFETY: the range has just been allocated.
        let rest = unsafe { bytes_at(at, size) };
        Ok(Self { at, rest })
    }

    fn put(&mut self, bytes: &[u8]) -> &mut Self {
        let (written, rest) = std::mem::take(&mut self.rest).split_at_mut(bytes.len());
        written.copy_from_slice(bytes);
        (self.at, self.rest) = (self.at + bytes.len() as u64, rest);
        self
    }

    /// An instruction with a 32-bit distance to `target` between `before` and `after`.
    fn relative(&mut self, before: &[u8], target: u64, after: &[u8]) -> &mut Self {
        let end = self.at + (before.len() + 4 + after.len()) as u64;
        let distance = target.wrapping_sub(end) as u32;
        self.put(before).put(&distance.to_le_bytes()).put(after)
    }

    fn jump_through(&mut self, cell: u64) -> &mut Self {
        self.relative(&[0xff, 0x25], cell, &[])
    }

    fn jump_far(&mut self, target: u64) -> &mut Self {
        self.jump_through(self.at + 6).put(&target.to_le_bytes())
    }
}

/// The slots and thunks of all functions.
pub struct Stubs {
    slots: &'static [AtomicU64],
    counted: &'static [Counted],
}

impl Stubs {
    /// `code` and `data` must lie within 2 GiB of each other.
    pub fn new(count: usize, hooks: Hooks, code: &Region, data: &Region) -> Result<Self> {
        let slots = data.allocate(8 * count as u64, 64)?;
        // Counters get lines of their own, as they are written often.
        let counted = data.allocate((16 * count as u64).next_multiple_of(64), 64)?;
        // SAFETY: both ranges are fresh, aligned and zeroed, which is valid for atomics.
        let stubs = unsafe {
            Self {
                slots: std::slice::from_raw_parts(slots as *const AtomicU64, count),
                counted: std::slice::from_raw_parts(counted as *const Counted, count),
            }
        };
        let saved = xsave_size();
        let settings: &Gate = Box::leak(Box::new(Gate {
            engine: hooks.engine,
            enter: hooks.enter as usize as u64,
            saved_size: saved.unwrap_or(512),
            has_xsave: saved.is_some().into(),
        }));

        let mut out = Assembler::new(code, THUNK_SIZE * (count as u64 + 1), THUNK_SIZE)?;
        let shared = out.at;
        out.relative(&[0xff, 0x35], shared + 24, &[]).jump_far(gate as *const () as u64);
        out.put(&[0xcc; 4]).put(&(std::ptr::from_ref(settings) as u64).to_le_bytes());
        for ((function, slot), counted) in (0u32..).zip(stubs.slots).zip(stubs.counted) {
            slot.store(out.at, Ordering::Relaxed);
            out.relative(&[0x83, 0x2d], counted.counter.as_ptr() as u64, &[1]);
            out.put(&[0x78, 6]).jump_through(counted.body.as_ptr() as u64);
            out.put(&[0x68]).put(&function.to_le_bytes());
            out.relative(&[0xe9], shared, &[]).put(&[0xcc; 7]);
        }
        Ok(stubs)
    }

    /// The address of the cell that holds where calls of a function go.
    pub fn slot(&self, function: Node) -> u64 {
        self.slots[function as usize].as_ptr() as u64
    }

    /// Makes the function's address.
    pub fn add(&self, function: Node, code: &Region, alignment: u64) -> Result<u64> {
        let mut out = Assembler::new(code, 8, alignment.max(8))?;
        let address = out.at;
        out.jump_through(self.slot(function)).put(&[0xcc; 2]);
        Ok(address)
    }

    /// Lets the next `calls` calls through to `body`.
    pub fn allow(&self, function: Node, body: u64, calls: u32) {
        let counted = &self.counted[function as usize];
        counted.body.store(body, Ordering::Release);
        counted.counter.store(calls.into(), Ordering::Release);
    }

    /// Sends all calls straight to `body`.
    pub fn bind(&self, function: Node, body: u64) {
        self.slots[function as usize].store(body, Ordering::Release);
    }
}

/// Makes a function of one argument that calls `target(argument, 0, third)`.
pub fn with_third_argument(code: &Region, target: u64, third: u64) -> Result<u64> {
    let mut out = Assembler::new(code, 32, 16)?;
    let address = out.at;
    out.put(&[0x31, 0xf6, 0x48, 0xba]).put(&third.to_le_bytes()).jump_far(target);
    Ok(address)
}
