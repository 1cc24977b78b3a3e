//! Keeps the compile threads out of the way of `fork`, `exit` and the end of the main thread.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use crate::engine::{Engine, Locked};
use crate::runtime::host::Undisturbed;

static ENGINES: Mutex<Vec<&'static Engine>> = Mutex::new(Vec::new());

/// All engines, stopped. The signal mask comes last, so that it is restored last.
struct Paused {
    states: Vec<Locked>,
    _engines: MutexGuard<'static, Vec<&'static Engine>>,
    _undisturbed: Undisturbed,
}

thread_local! {
    /// Never dropped by the thread, so that an exit handler can still fork.
    static FORKING: std::mem::ManuallyDrop<RefCell<Option<Paused>>> =
        const { std::mem::ManuallyDrop::new(RefCell::new(None)) };
}

fn engines() -> MutexGuard<'static, Vec<&'static Engine>> {
    ENGINES.lock().unwrap_or_else(PoisonError::into_inner)
}

fn pause_all() -> Paused {
    let (_undisturbed, _engines) = (Undisturbed::new(), engines());
    Paused { states: _engines.iter().map(|engine| engine.pause()).collect(), _engines, _undisturbed }
}

/// The child must not inherit a lock that a compile thread holds.
extern "C" fn before_fork() {
    FORKING.with(|paused| paused.replace(Some(pause_all())));
}

extern "C" fn in_parent() {
    FORKING.with(|paused| paused.take());
}

extern "C" fn in_child() {
    let mut paused = FORKING.with(|paused| paused.take());
    for state in paused.iter_mut().flat_map(|paused| &mut paused.states) {
        state.is_alive.fill(false);
        state.pauses = 0;
    }
}

/// LLVM's static destructors must not run under a compile thread. The command links so that
/// neither they nor this handler are registered, and exits without waiting.
extern "C" fn at_exit() {
    pause_all().states.iter_mut().for_each(|state| state.pauses += 1);
}

pub fn register(engine: &'static Engine) {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers are plain functions that live as long as the process.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before_fork), Some(in_parent), Some(in_child));
        libc::atexit(at_exit);
    });
    engines().push(engine);
}

/// A process lives until its last thread ends. So when the main thread calls `pthread_exit`,
/// idle compile threads must end too.
pub fn retire_if_main_thread_ends(engine: &'static Engine) {
    unsafe extern "C" fn retire(engine: *mut c_void) {
        // SAFETY: the key's only value is a static engine.
        unsafe { &*engine.cast::<Engine>() }.retire();
    }
    let mut key = 0;
    // SAFETY: the key is used only if it was made.
    unsafe {
        if libc::gettid() == libc::getpid() && libc::pthread_key_create(&mut key, Some(retire)) == 0 {
            libc::pthread_setspecific(key, std::ptr::from_ref(engine).cast());
        }
    }
}
