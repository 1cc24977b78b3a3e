//! The process around the program: its libraries, signals and `errno`.

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::{Error, Result};

unsafe extern "C" {
    fn at_quick_exit(handler: extern "C" fn()) -> c_int;
    fn __cxa_finalize(owner: *mut c_void);
}

/// Makes a shared library's symbols available, for good.
///
/// # Safety
/// The library's constructors run.
pub unsafe fn load_library(path: &Path) -> Result<()> {
    let name = CString::new(path.as_os_str().as_bytes());
    let name = name.map_err(|_| Error::Library(format!("{}: not a file name", path.display())))?;
    // SAFETY: the caller's promise. After a failure, `dlerror` gives a C string.
    unsafe {
        if libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_GLOBAL).is_null() {
            return Err(Error::Library(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()));
        }
    }
    Ok(())
}

/// Finds a symbol in the loaded libraries. For a thread-local, it is this thread's copy.
pub fn find(name: &CStr) -> Option<u64> {
    // SAFETY: the names are C strings.
    let address = unsafe {
        match name.to_bytes() {
            // A native program gets these from static libraries.
            b"at_quick_exit" => at_quick_exit as *mut c_void,
            b"pthread_atfork" => libc::pthread_atfork as *mut c_void,
            b"__cpu_model" | b"__cpu_indicator_init" => {
                libc::dlvsym(libc::RTLD_DEFAULT, name.as_ptr(), c"GCC_4.8.0".as_ptr())
            }
            _ => libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()),
        }
    };
    (!address.is_null()).then_some(address as u64)
}

/// The address of libc's `__cxa_atexit`. It is looked up, as the command diverts linked calls.
pub fn exit_registry() -> u64 {
    find(c"__cxa_atexit").expect("glibc defines __cxa_atexit")
}

/// Registers an exit handler under a `__dso_handle`.
///
/// # Safety
/// `handler` must be a function that is sound to call at exit.
pub unsafe fn at_exit(handler: u64, owner: u64) {
    type Register = extern "C" fn(handler: u64, argument: u64, owner: u64) -> c_int;
    // SAFETY: that is the function's signature, with addresses as numbers.
    let register = unsafe { std::mem::transmute::<u64, Register>(exit_registry()) };
    register(handler, 0, owner);
}

/// Runs the exit handlers that were registered with this `__dso_handle`.
///
/// # Safety
/// They are the program's code.
pub unsafe fn run_exit_handlers(owner: u64) {
    // SAFETY: the caller's promise.
    unsafe { __cxa_finalize(owner as *mut c_void) }
}

/// While it lives, this thread takes no signal, so no handler can enter the engine a second time.
/// It also keeps `errno`. New threads inherit the mask, so signals go to the program's own threads.
pub struct Undisturbed {
    mask: libc::sigset_t,
    errno: c_int,
}

impl Undisturbed {
    pub fn new() -> Self {
        // SAFETY: signal sets are plain data, and `errno` is this thread's.
        unsafe {
            let errno = *libc::__errno_location();
            let (mut all, mut mask) = (std::mem::zeroed(), std::mem::zeroed());
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_BLOCK, &all, &mut mask);
            Self { mask, errno }
        }
    }
}

impl Drop for Undisturbed {
    fn drop(&mut self) {
        // SAFETY: as in `new`.
        unsafe {
            libc::pthread_sigmask(libc::SIG_SETMASK, &self.mask, std::ptr::null_mut());
            *libc::__errno_location() = self.errno;
        }
    }
}

/// Starts a detached thread. Unlike one of `std`'s, it frees nothing that its creator allocated.
pub fn spawn<F: Fn() + Sync + 'static>(name: &CStr, stack_size: usize, work: F) -> Result<()> {
    extern "C" fn start<F: Fn()>(work: *mut c_void) -> *mut c_void {
        // SAFETY: `spawn` passed a leaked `F`.
        unsafe { (*work.cast::<F>())() };
        std::ptr::null_mut()
    }
    let work = Box::into_raw(Box::new(work)).cast();
    // SAFETY: the attributes are initialized before use, and the thread stays joinable until named.
    let status = unsafe {
        let (mut attributes, mut thread) = (std::mem::zeroed(), 0);
        libc::pthread_attr_init(&mut attributes);
        libc::pthread_attr_setstacksize(&mut attributes, stack_size);
        let status = libc::pthread_create(&mut thread, &attributes, start::<F>, work);
        libc::pthread_attr_destroy(&mut attributes);
        if status == 0 {
            libc::pthread_setname_np(thread, name.as_ptr());
            libc::pthread_detach(thread);
            return Ok(());
        }
        status
    };
    let cause = std::io::Error::from_raw_os_error(status);
    Err(Error::System(format!("cannot start a compile thread: {cause}")))
}

/// Identifies the calling thread among those alive.
pub fn thread_id() -> u64 {
    // SAFETY: the call has no precondition.
    unsafe { libc::pthread_self() }
}
