//! Swaps descriptors behind the loader's back.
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
//! In this process's memory, the last two instructions become a jump to `hook`, which runs them itself.

use crate::system::{self, Call, EXECUTE, FIXED, File, PAGE, PRIVATE, READ, WRITE, call};
use crate::table;
use crate::variable::AuditVariable;
use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicPtr, AtomicUsize};

const REPLACED: [u8; 8] = [0x0f, 0x05, 0x48, 0x3d, 0x00, 0xf0, 0xff, 0xff];
const SET_UP: [[u8; 5]; 2] = [[0xb8, 0x01, 0x01, 0x00, 0x00], [0xbf, 0x9c, 0xff, 0xff, 0xff]];
const SET_UP_BYTES: usize = 24;
const JUMP: u8 = 0xe9;
const NOP: u8 = 0x90;

/// Where the loader goes on.
static RESUME: AtomicUsize = AtomicUsize::new(0);
/// A copy, as a program may write over its environment.
static TABLE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
/// `LD_AUDIT`'s entry, while it is hidden.
static HIDDEN: AtomicPtr<[u8; 2]> = AtomicPtr::new(null_mut());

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

/// Opens the stand-in of the file that `descriptor` is, if it has one and neither has changed.
pub fn stand_in(table: &[u8], descriptor: usize) -> Option<File> {
    let stamp = system::stamp(descriptor)?;
    let entry = table::entries(table).find(|entry| entry.original == stamp)?;
    File::open_joined(&[entry.path]).filter(|file| system::stamp(file.0) == Some(entry.stand_in))
}

/// Sends the loader's `open` at `site` through the hook, or changes nothing.
///
/// # Safety
/// `site` must be what `find_open` found in the loader's mapped code, and no other thread may exist.
pub unsafe fn install(site: usize, table: &[u8]) -> Option<()> {
    let distance = i32::try_from((hook as *const () as isize).wrapping_sub(site as isize + 5)).ok()?;
    let mut jump = [JUMP, 0, 0, 0, 0, NOP, NOP, NOP];
    jump[1..5].copy_from_slice(&distance.to_le_bytes());
    TABLE.store(system::leak(table)?.as_mut_ptr(), Relaxed);
    RESUME.store(site + jump.len(), Relaxed);

    let (start, end) = (site & !(PAGE - 1), (site + jump.len()).next_multiple_of(PAGE));
    // SAFETY: the pages hold the loader's code, of which only the site changes.
    unsafe {
        if call(Call::Mprotect, [start, end - start, READ | WRITE | EXECUTE]).is_some() {
            (site as *mut [u8; 8]).write(jump);
            call(Call::Mprotect, [start, end - start, READ | EXECUTE]);
            return Some(());
        }
        // A hardened service may not write to code, but may map it from a file.
        let bytes = |from: usize, to: usize| core::slice::from_raw_parts(from as *const u8, to - from);
        let file = File::in_memory()?;
        [bytes(start, site), &jump, bytes(site + jump.len(), end)].iter().try_for_each(|part| file.write(part))?;
        call(Call::Mmap, [start, end - start, READ | EXECUTE, PRIVATE | FIXED, file.0]).map(drop)
    }
}

/// Shows the variable again when the loader has read its variables and opens a file.
///
/// # Safety
/// It must be writable for as long as the process lasts.
pub unsafe fn show_at_first_open(variable: AuditVariable) {
    HIDDEN.store(variable.0, Relaxed);
}

extern "C" fn after_open(result: isize, flags: usize) {
    const ACCESS_MODE: usize = 3;
    // SAFETY: both pointers stay valid, and `install` set the table, which ends in a zero.
    let table = unsafe {
        if let Some(entry) = HIDDEN.swap(null_mut(), Relaxed).as_mut() {
            AuditVariable(entry).show();
        }
        CStr::from_ptr(TABLE.load(Relaxed).cast()).to_bytes()
    };
    if let (Ok(descriptor), 0) = (usize::try_from(result), flags & ACCESS_MODE)
        && let Some(file) = stand_in(table, descriptor)
    {
        file.replace(descriptor);
    }
}

/// Keeps the red zone, and every register that `syscall` keeps.
#[unsafe(naked)]
unsafe extern "C" fn hook() {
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
         call {after_open}
         fxrstor [rsp]
         mov rsp, rbp
         .irp register, rbp, r10, r9, r8, rdx, rsi, rdi, rax
         pop \\register
         .endr
         lea rsp, [rsp + 128]
         cmp rax, -4096
         jmp [rip + {resume}]",
        after_open = sym after_open,
        resume = sym RESUME,
    )
}

#[test]
fn only_an_open_in_the_current_folder_is_found() {
    let code = |set_up: &[u8]| [&[NOP; 32][..], set_up, &REPLACED, &[NOP; 8]].concat();
    assert_eq!(find_open(&code(&[&SET_UP[0][..], &[0x48, 0x89, 0xfe], &SET_UP[1]].concat())), Some(45));
    assert_eq!(SET_UP.map(|one| find_open(&code(&one))), [None; 2]);
}
