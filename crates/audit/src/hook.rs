//! Hooks the loader's `open`, so that it gets a stand-in's descriptor where it opened an original. The
//! loader opens every library through one small function. `arch` patches that to jump to a trampoline,
//! which makes the system call itself and then runs `after_open`.

use crate::arch::{self, Call, PAGE, call};
use crate::system::{self, EXECUTE, FIXED, File, PRIVATE, READ, WRITE};
use crate::table;
use crate::variable::AuditVariable;
use core::ffi::CStr;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::Relaxed;

/// A copy of the list of stand-ins, since a program may write over its environment.
static TABLE: AtomicPtr<u8> = AtomicPtr::new(null_mut());
/// `LD_AUDIT`'s entry, while it is hidden.
static HIDDEN: AtomicPtr<[u8; 2]> = AtomicPtr::new(null_mut());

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
    let jump = arch::jump_to_trampoline(site, after_open)?;
    TABLE.store(system::leak(table)?.as_mut_ptr(), Relaxed);

    let (start, end) = (site & !(PAGE - 1), (site + jump.len()).next_multiple_of(PAGE));
    // SAFETY: the pages hold the loader's code, of which only the site changes.
    unsafe {
        if call(Call::Mprotect, [start, end - start, READ | WRITE | EXECUTE]).is_some() {
            (site as *mut arch::Patch).write(jump);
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
