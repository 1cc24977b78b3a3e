//! Finds the loader's `open`, and diverts it to a trampoline.
//!
//! The loader opens every library through one small function, which compilers shape like this:
//!
//! ```text
//! mov $257, %eax          # openat
//! mov $-100, %edi         # AT_FDCWD
//! syscall
//! cmp $-4096, %rax
//! ```
//!
//! In this process's memory, the last two instructions become a jump to `trampoline`, which runs them itself.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// The bytes that are written over the loader's code.
pub type Patch = [u8; 8];

const REPLACED: [u8; 8] = [0x0f, 0x05, 0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];
const SET_UP: [[u8; 5]; 2] = [[0xb8, 0x01, 0x01, 0x00, 0x00], [0xbf, 0x9c, 0xff, 0xff, 0xff]];
const SET_UP_BYTES: usize = 24;
const JUMP: u8 = 0xe9;
const NOP: u8 = 0x90;

/// The address in the loader at which the trampoline resumes.
static RESUME: AtomicUsize = AtomicUsize::new(0);
/// The function that the trampoline calls.
static HANDLER: AtomicUsize = AtomicUsize::new(0);

/// The offset of the instructions to replace in a loader's code, if they have the known shape.
pub fn find_open(code: &[u8]) -> Option<usize> {
    // What the loader takes from the C library is linked last.
    code.array_windows::<{ SET_UP_BYTES + REPLACED.len() }>()
        .rposition(|window| {
            let (before, last) = window.split_at(SET_UP_BYTES);
            last == REPLACED && SET_UP.iter().all(|wanted| before.array_windows().any(|found| found == wanted))
        })
        .map(|start| start + SET_UP_BYTES)
}

/// The patch for `site`, unless the trampoline is out of its reach. Once it is applied, `handler` gets the
/// result and the flags of every `open`.
pub fn jump_to_trampoline(site: usize, handler: extern "C" fn(isize, usize)) -> Option<Patch> {
    let distance = i32::try_from((trampoline as *const () as isize).wrapping_sub(site as isize + 5)).ok()?;
    let mut jump = [JUMP, 0, 0, 0, 0, NOP, NOP, NOP];
    jump[1..5].copy_from_slice(&distance.to_le_bytes());
    HANDLER.store(handler as usize, Relaxed);
    RESUME.store(site + jump.len(), Relaxed);
    Some(jump)
}

/// Makes the loader's system call, runs the handler, and resumes. It preserves the red zone, and every
/// register that `syscall` preserves.
#[unsafe(naked)]
unsafe extern "C" fn trampoline() {
    core::arch::naked_asm!(
        "syscall
         lea rsp, [rsp - 128]
         .irp register, rax, rdi, rsi, rdx, r8, r9, r10, rbp
         push \\register
         .endr
         mov rbp, rsp
         sub rsp, 512
         and rsp, -16
         fxsave [rsp]
         mov rdi, rax
         mov rsi, rdx
         call [rip + {handler}]
         fxrstor [rsp]
         mov rsp, rbp
         .irp register, rbp, r10, r9, r8, rdx, rsi, rdi, rax
         pop \\register
         .endr
         lea rsp, [rsp + 128]
         cmp rax, -4096
         jmp [rip + {resume}]",
        handler = sym HANDLER,
        resume = sym RESUME,
    )
}

#[test]
fn only_an_open_in_the_current_folder_is_found() {
    let code = |set_up: &[u8]| [&[NOP; 32][..], set_up, &REPLACED, &[NOP; 8]].concat();
    assert_eq!(find_open(&code(&[&SET_UP[0][..], &[0x48, 0x89, 0xfe], &SET_UP[1]].concat())), Some(45));
    assert_eq!(SET_UP.map(|one| find_open(&code(&one))), [None; 2]);
}
