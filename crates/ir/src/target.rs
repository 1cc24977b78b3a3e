//! The code generator, and what concerns LLVM as a whole.

use std::ffi::{CStr, CString, c_char};
use std::ptr::null_mut;
use std::sync::{LazyLock, Once, OnceLock};

use llvm_sys::core::{LLVMGetVersion, LLVMSetTarget};
use llvm_sys::error::{LLVMDisposeErrorMessage, LLVMGetErrorMessage};
use llvm_sys::error_handling::LLVMInstallFatalErrorHandler;
use llvm_sys::target::*;
use llvm_sys::target_machine::*;
use llvm_sys::transforms::pass_builder::*;

use crate::ffi::{copy_text, llvm, take_message};
use crate::owned::{Buffer, OwnedModule};

const TRIPLE: &CStr = c"x86_64-unknown-linux-gnu";

/// The major and minor version of the LLVM in this process.
pub fn version() -> (u32, u32) {
    let (mut major, mut minor, mut patch) = (0, 0, 0);
    llvm!(LLVMGetVersion(&mut major, &mut minor, &mut patch));
    (major, minor)
}

/// Has LLVM pass the reason of a fatal error to `handler`. Only the first call counts.
pub fn set_fatal_error_handler(handler: fn(String) -> !) {
    static HANDLER: OnceLock<fn(String) -> !> = OnceLock::new();
    extern "C" fn forward(reason: *const c_char) {
        // SAFETY: LLVM passes a C string.
        HANDLER.wait()(unsafe { copy_text(reason) })
    }
    HANDLER.get_or_init(|| {
        llvm!(LLVMInstallFatalErrorHandler(Some(forward)));
        handler
    });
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
    pub fn adopt(&self, module: &OwnedModule) {
        // SAFETY: the module copies the layout, which is then ours to free.
        unsafe {
            let layout = LLVMCreateTargetDataLayout(self.0);
            LLVMSetModuleDataLayout(module.raw(), layout);
            LLVMDisposeTargetData(layout);
            LLVMSetTarget(module.raw(), TRIPLE.as_ptr());
        }
    }

    pub fn run_passes(&self, module: &OwnedModule, pipeline: &CStr) -> Result<(), String> {
        // SAFETY: the options live only here, and the error is consumed once.
        unsafe {
            let options = LLVMCreatePassBuilderOptions();
            let error = LLVMRunPasses(module.raw(), pipeline.as_ptr(), self.0, options);
            LLVMDisposePassBuilderOptions(options);
            if error.is_null() {
                return Ok(());
            }
            let message = LLVMGetErrorMessage(error);
            let text = copy_text(message);
            LLVMDisposeErrorMessage(message);
            Err(text)
        }
    }

    pub fn emit(&self, module: &OwnedModule) -> Result<Buffer, String> {
        let (mut message, mut object) = (null_mut(), null_mut());
        let kind = LLVMCodeGenFileType::LLVMObjectFile;
        // SAFETY: on failure the message is ours, and on success the buffer.
        let object = unsafe {
            if LLVMTargetMachineEmitToMemoryBuffer(self.0, module.raw(), kind, &mut message, &mut object) != 0 {
                return Err(take_message(message));
            }
            Buffer(object)
        };
        module.owner.outcome(false).map(|()| object)
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        // SAFETY: the machine is ours.
        unsafe { LLVMDisposeTargetMachine(self.0) }
    }
}
