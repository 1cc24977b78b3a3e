//! What a native program gets from its start files and from the static part of libc.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::SeqCst;

use super::image::{addresses, control, layout};
use super::{calls, leave};
use crate::sys;

type Strings = *const *const c_char;

const PR_SET_NAME: u64 = 15;

unsafe extern "C" {
    #[link_name = "hotcold.libc.__cxa_atexit"]
    fn cxa_atexit(handler: u64, argument: u64, owner: u64) -> c_int;
    #[link_name = "hotcold.libc.__cxa_at_quick_exit"]
    fn cxa_at_quick_exit(handler: u64, owner: u64) -> c_int;
    #[link_name = "hotcold.libc.__register_atfork"]
    fn register_atfork(before: u64, in_parent: u64, in_child: u64, owner: u64) -> c_int;
    static __dso_handle: u64;
}

fn owner() -> u64 {
    &raw const __dso_handle as u64
}

/// Runs before all constructors, even those of libraries. So its exit handler is the very last.
#[unsafe(export_name = "hotcold.preinitialize")]
extern "C" fn preinitialize() {
    if control().header.keeper.load(SeqCst) != 0 {
        // SAFETY: glibc calls the handler with its argument and the exit status.
        unsafe { cxa_atexit(leave::reap_compiler as *const () as u64, 0, 0) };
    }
}

pub unsafe extern "C" fn prepare_process(count: c_int, arguments: Strings, environment: Strings) {
    // SAFETY: libc passes the arguments of `main`. This exit handler runs after the program's.
    unsafe {
        if count > 0 {
            call_process_after(*arguments);
        }
        cxa_atexit(leave::take_leave as *const () as u64, 0, 0);
        initialize(count, arguments, environment);
    }
}

/// Makes `ps` show the program, and not the image's file.
unsafe fn call_process_after(path: *const c_char) {
    let (mut name, mut next) = (path, path);
    // SAFETY: the path is a C string. A plain read would become a call of `strlen`.
    unsafe {
        while next.read_volatile() != 0 {
            next = next.add(1);
            if *next.sub(1) == b'/' as c_char {
                name = next;
            }
        }
        sys::call(sys::PRCTL, [PR_SET_NAME, name as u64]);
    }
}

/// Resolves indirect functions, registers the destructors and runs the constructors.
#[unsafe(export_name = "hotcold.initialize")]
unsafe extern "C" fn initialize(count: c_int, arguments: Strings, environment: Strings) {
    let layout = layout();
    for index in 0..layout.resolvers.size / 8 {
        calls::resolve_indirect((layout.functions + index) as u32);
    }
    // SAFETY: the arrays hold the program's functions, which ignore arguments they do not declare.
    unsafe {
        cxa_atexit(finalize as *const () as u64, 0, owner());
        for constructor in addresses(layout.constructors) {
            core::mem::transmute::<u64, extern "C" fn(c_int, Strings, Strings)>(constructor)(
                count,
                arguments,
                environment,
            );
        }
    }
}

/// The destructors are one exit handler, as they are natively. So a handler that one of them adds runs after them all.
extern "C" fn finalize() {
    for destructor in addresses(layout().destructors).rev() {
        // SAFETY: the array holds the program's functions, which take nothing.
        unsafe { core::mem::transmute::<u64, extern "C" fn()>(destructor)() };
    }
}

#[unsafe(export_name = "hotcold.static.atexit")]
unsafe extern "C" fn atexit(handler: u64) -> c_int {
    // SAFETY: the caller passes a handler.
    unsafe { cxa_atexit(handler, 0, owner()) }
}

#[unsafe(export_name = "hotcold.static.at_quick_exit")]
unsafe extern "C" fn at_quick_exit(handler: u64) -> c_int {
    // SAFETY: the caller passes a handler.
    unsafe { cxa_at_quick_exit(handler, owner()) }
}

#[unsafe(export_name = "hotcold.static.pthread_atfork")]
unsafe extern "C" fn pthread_atfork(before: u64, in_parent: u64, in_child: u64) -> c_int {
    // SAFETY: the caller passes handlers or null pointers.
    unsafe { register_atfork(before, in_parent, in_child, owner()) }
}
