//! The code generator.

use std::cell::Cell;
use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::{LazyLock, Once};

use llvm_sys::core::LLVMSetTarget;
use llvm_sys::error_handling::LLVMInstallFatalErrorHandler;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;

use super::{Buffer, Module, check, copy_text, take_message};

const TRIPLE: &CStr = c"x86_64-unknown-linux-gnu";

type LastWords = Box<dyn FnOnce(String)>;

thread_local! {
    static LAST_WORDS: Cell<Option<LastWords>> = const { Cell::new(None) };
}

/// LLVM cannot go on after a fatal error, and ends the process if its handler returns. On this
/// thread, such an error now calls `report` and then puts the thread to sleep for good.
pub fn on_fatal_error(report: impl FnOnce(String) + 'static) {
    initialize();
    LAST_WORDS.set(Some(Box::new(report)));
}

/// Calls what [`on_fatal_error`] was given, and never returns. If that hangs, on a lock that this
/// thread was holding, an alarm ends the process, which the program notices.
pub fn report_fatal_error(reason: impl FnOnce() -> String) -> ! {
    const SECONDS: u32 = 10;
    // SAFETY: these calls have no precondition.
    unsafe {
        let Some(report) = LAST_WORDS.take() else { libc::_exit(1) };
        libc::alarm(SECONDS);
        report(reason());
        libc::alarm(0);
        loop {
            libc::pause();
        }
    }
}

extern "C" fn fatal_error(reason: *const c_char) {
    // SAFETY: LLVM passes a C string.
    report_fatal_error(|| unsafe { copy_text(reason) })
}

fn initialize() {
    static DONE: Once = Once::new();
    // SAFETY: these only fill LLVM's registries, once.
    DONE.call_once(|| unsafe {
        LLVMInitializeX86TargetInfo();
        LLVMInitializeX86Target();
        LLVMInitializeX86TargetMC();
        LLVMInitializeX86AsmPrinter();
        LLVMInitializeX86AsmParser();
        LLVMInstallFatalErrorHandler(Some(fatal_error));
    });
}

/// The name and the features of this machine's processor.
pub fn host_processor() -> &'static [CString; 2] {
    static HOST: LazyLock<[CString; 2]> = LazyLock::new(|| {
        // SAFETY: both messages are ours to free.
        let texts = unsafe { [LLVMGetHostCPUName(), LLVMGetHostCPUFeatures()].map(|m| take_message(m)) };
        texts.map(|text| CString::new(text).unwrap_or_default())
    });
    &HOST
}

/// Generates position-independent x86-64 code at one optimization level.
pub struct Machine(LLVMTargetMachineRef);

impl Machine {
    pub fn new(level: u8) -> Self {
        initialize();
        let level = match level {
            0 => LLVMCodeGenOptLevel::LLVMCodeGenLevelNone,
            1 => LLVMCodeGenOptLevel::LLVMCodeGenLevelLess,
            2 => LLVMCodeGenOptLevel::LLVMCodeGenLevelDefault,
            _ => LLVMCodeGenOptLevel::LLVMCodeGenLevelAggressive,
        };
        // SAFETY: the target has just been registered, and LLVM copies the strings.
        Self(unsafe {
            LLVMCreateTargetMachine(
                LLVMGetTargetFromName(c"x86-64".as_ptr()),
                TRIPLE.as_ptr(),
                c"x86-64".as_ptr(),
                c"".as_ptr(),
                level,
                LLVMRelocMode::LLVMRelocPIC,
                LLVMCodeModel::LLVMCodeModelSmall,
            )
        })
    }

    /// Gives a module this machine's triple and data layout.
    pub fn adopt(&self, module: &Module) {
        // SAFETY: the module copies the layout, which is then ours to free.
        unsafe {
            let layout = LLVMCreateTargetDataLayout(self.0);
            LLVMSetModuleDataLayout(module.0, layout);
            LLVMDisposeTargetData(layout);
            LLVMSetTarget(module.0, TRIPLE.as_ptr());
        }
    }

    pub fn run_passes(&self, module: &Module, pipeline: &CStr) -> Result<(), String> {
        // SAFETY: the options live only here, and the error is consumed once.
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            let error = LLVMRunPasses(module.0, pipeline.as_ptr(), self.0, options);
            LLVMDisposePassBuilderOptions(options);
            check(error)
        }
    }

    pub fn emit(&self, module: &Module) -> Result<Buffer, String> {
        let (mut message, mut object) = (null_mut(), null_mut());
        let kind = LLVMCodeGenFileType::LLVMObjectFile;
        // SAFETY: on failure the message is ours, and on success the buffer.
        let object = unsafe {
            if LLVMTargetMachineEmitToMemoryBuffer(self.0, module.0, kind, &mut message, &mut object) != 0 {
                return Err(take_message(message));
            }
            Buffer(object)
        };
        module.context().outcome(false).map(|()| object)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: the machine is ours.
        unsafe { LLVMDisposeTargetMachine(self.0) }
    }
}
