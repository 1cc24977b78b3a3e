//! A lazy JIT for LLVM IR that compiles what is about to be called on other threads.
//!
//! ```
//! use hotcold_jit::{Input, Jit, Options};
//!
//! let text = "define i32 @twice(i32 %n) { %r = add i32 %n, %n  ret i32 %r }";
//! let input = Input { name: "twice.ll".into(), bytes: text.into() };
//! // SAFETY: the module is harmless, and the signature is that of `twice`.
//! let (jit, twice): (_, extern "C" fn(i32) -> i32) = unsafe {
//!     let jit = Jit::new(vec![input], Options::default())?;
//!     let twice = std::mem::transmute(jit.address("twice")?);
//!     (jit, twice)
//! };
//! assert_eq!(twice(21), 42);
//! assert_eq!(jit.report().stats.run, 1);
//! # Ok::<(), hotcold_jit::Error>(())
//! ```

#[cfg(not(all(target_arch = "x86_64", target_os = "linux", target_env = "gnu")))]
compile_error!("hotcold-jit needs x86-64 Linux with glibc");

mod compiler;
mod engine;
mod error;
mod guesses;
mod input;
mod ir;
mod llvm;
mod options;
mod process;
mod program;
mod report;
mod runtime;
mod schedule;
mod startup;
mod worker;

use std::ffi::{CString, c_char, c_void};
use std::io::Write;
use std::sync::Once;

use engine::Engine;
pub use error::{Error, Result};
pub use input::Input;
pub use options::{Options, Speculation};
pub use report::{Report, Stats};
use runtime::host::{self, Undisturbed};

/// A loaded program. Its functions may be called from any thread.
///
/// Dropping it runs the program's destructors and ends its compile threads. Its code and data stay
/// in memory until the process ends.
pub struct Jit {
    engine: &'static Engine,
    initialized: Once,
}

impl Jit {
    /// Links the modules and lays out their data. No function is compiled or run yet.
    ///
    /// # Safety
    /// The program and its libraries run in this process, with no protection from them.
    pub unsafe fn new(modules: Vec<Input>, options: Options) -> Result<Self> {
        for library in options.libraries.iter().map(AsRef::as_ref).chain(["libm.so.6".as_ref()]) {
            // SAFETY: the caller's promise.
            unsafe { host::load_library(library)? };
        }
        llvm::initialize();
        let engine = Engine::new(modules, options);
        process::register(engine);
        engine.load().inspect_err(|_| engine.retire())?;
        Ok(Self { engine, initialized: Once::new() })
    }

    /// The address of a function or a variable. A function is compiled when it is first called.
    ///
    /// The first use of this or of [`Jit::run_main`] runs the program's constructors.
    pub fn address(&self, name: &str) -> Result<*const c_void> {
        Ok(self.prepare(name, &[std::ptr::null_mut()])? as *const c_void)
    }

    /// Calls `main` and returns its result. The first argument is the program's name.
    pub fn run_main(&self, arguments: Vec<CString>) -> Result<i32> {
        // The program may keep them, and may change them.
        let pointers = arguments.into_iter().map(CString::into_raw).chain([std::ptr::null_mut()]);
        let arguments = &*pointers.collect::<Vec<_>>().leak();
        let main = self.prepare("main", arguments)?;
        if self.engine.program().function_at(main).is_none() {
            return Err(self.not_defined("main"));
        }
        process::retire_if_main_thread_ends(self.engine);
        // SAFETY: the promise made for `new`; the list ends with a null pointer.
        Ok(unsafe { startup::call(main, arguments) })
    }

    pub fn report(&self) -> Report {
        let _undisturbed = Undisturbed::new();
        Report::new(self.engine)
    }

    fn not_defined(&self, name: &str) -> Error {
        Error::NotDefined { module: self.engine.module_name().to_owned(), name: name.to_owned() }
    }

    fn prepare(&self, name: &str, arguments: &'static [*mut c_char]) -> Result<u64> {
        let program = self.engine.program();
        let address = CString::new(name).ok().and_then(|name| program.space.address(&name));
        let address = address.ok_or_else(|| self.not_defined(name))?;
        self.engine.expect(&[address]);
        self.initialized.call_once(|| {
            self.engine.expect(&program.startup.constructors);
            // SAFETY: the promise made for `new`; the list ends with a null pointer.
            unsafe { startup::initialize(program, arguments) }
        });
        Ok(address)
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        // SAFETY: the promise made for `new`.
        unsafe { host::run_exit_handlers(self.engine.program().startup.exit_owner) };
        self.engine.retire();
    }
}

/// Ends the process without the program's exit handlers, which could fail in the same way.
fn exit_with(error: &Error) -> ! {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
    writeln!(std::io::stderr(), "hotcold-jit: {error}").ok();
    // SAFETY: the call has no precondition.
    unsafe { libc::_exit(1) }
}
