//! Contexts, modules and buffers that are ours to free. A plugin only borrows its host's.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::ops::Deref;
use std::ptr::null_mut;
use std::rc::Rc;

use llvm_sys::LLVMDiagnosticSeverity;
use llvm_sys::bit_reader::LLVMGetBitcodeModuleInContext2;
use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::core::*;
use llvm_sys::ir_reader::LLVMParseIRInContext2;
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::*;
use llvm_sys::target::LLVMSetModuleDataLayout;

use crate::ffi::{UNNAMED, counted, llvm, take_message};
use crate::handles::Module;

/// Owns types and constants, and collects the errors that LLVM reports about them.
pub struct OwnedContext {
    raw: LLVMContextRef,
    errors: RefCell<Vec<String>>,
}

extern "C" fn collect_error(info: LLVMDiagnosticInfoRef, context: *mut c_void) {
    // SAFETY: `OwnedContext::new` registered its own address, which the `Rc` keeps stable.
    unsafe {
        if LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = take_message(LLVMGetDiagInfoDescription(info));
            (*context.cast::<OwnedContext>()).errors.borrow_mut().push(message);
        }
    }
}

impl OwnedContext {
    pub fn new() -> Rc<Self> {
        // SAFETY: the handler's argument lives as long as LLVM's context.
        unsafe {
            let context = Rc::new(Self { raw: LLVMContextCreate(), errors: RefCell::default() });
            let argument = Rc::as_ptr(&context).cast_mut().cast();
            LLVMContextSetDiagnosticHandler(context.raw, Some(collect_error), argument);
            context
        }
    }

    pub fn discard_local_names(&self) {
        llvm!(LLVMContextSetDiscardValueNames(self.raw, 1));
    }

    /// Fails with the errors reported since the last call, if there are any or if `failed`.
    pub(crate) fn outcome(&self, failed: bool) -> Result<(), String> {
        let errors = self.errors.take();
        if failed || !errors.is_empty() {
            return Err(errors.join("\n"));
        }
        Ok(())
    }
}

impl Drop for OwnedContext {
    fn drop(&mut self) {
        // SAFETY: modules hold the context alive, so none is left.
        unsafe { LLVMContextDispose(self.raw) }
    }
}

pub struct Buffer(pub(crate) LLVMMemoryBufferRef);

impl Buffer {
    fn copy(bytes: &[u8], name: &CStr) -> Self {
        Self(llvm!(LLVMCreateMemoryBufferWithMemoryRangeCopy(bytes.as_ptr().cast(), bytes.len(), name.as_ptr())))
    }

    pub fn bytes(&self) -> &[u8] {
        counted(|size| {
            *size = llvm!(LLVMGetBufferSize(self.0));
            llvm!(LLVMGetBufferStart(self.0))
        })
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours.
        unsafe { LLVMDisposeMemoryBuffer(self.0) }
    }
}

pub struct OwnedModule {
    module: Module,
    pub(crate) owner: Rc<OwnedContext>,
}

impl OwnedModule {
    /// Reads text or bitcode, bodies included.
    pub fn parse(context: &Rc<OwnedContext>, bytes: &[u8], name: &str) -> Result<Self, String> {
        let buffer = Buffer::copy(bytes, &CString::new(name).unwrap_or_default());
        let (mut module, mut message) = (null_mut(), null_mut());
        // SAFETY: this form of the call only borrows the buffer.
        unsafe {
            if LLVMParseIRInContext2(context.raw, buffer.0, &mut module, &mut message) != 0 {
                return Err(take_message(message));
            }
        }
        Ok(Self { module: Module(module), owner: context.clone() })
    }

    /// Reads bitcode, but leaves each body until [`Module::materialize`].
    pub fn lazy(context: &Rc<OwnedContext>, bitcode: &'static [u8]) -> Result<Self, String> {
        let mut module = null_mut();
        // SAFETY: the bytes outlive the module, which takes over the buffer around them.
        let failed = unsafe {
            let buffer = LLVMCreateMemoryBufferWithMemoryRange(bitcode.as_ptr().cast(), bitcode.len(), UNNAMED, 0);
            LLVMGetBitcodeModuleInContext2(context.raw, buffer, &mut module)
        };
        context.outcome(failed != 0)?;
        Ok(Self { module: Module(module), owner: context.clone() })
    }

    /// An empty module in the same context and for the same target.
    pub fn sibling(&self) -> Self {
        let module = llvm!(LLVMModuleCreateWithNameInContext(UNNAMED, self.owner.raw));
        llvm!(LLVMSetModuleDataLayout(module, self.layout().0));
        llvm!(LLVMSetTarget(module, LLVMGetTarget(self.raw())));
        Self { module: Module(module), owner: self.owner.clone() }
    }

    /// Links `other` into this module.
    pub fn absorb(&self, mut other: Self) -> Result<(), String> {
        let source = std::mem::replace(&mut other.module.0, null_mut());
        // SAFETY: the call destroys the source, which `other` has given up.
        self.owner.outcome(unsafe { LLVMLinkModules2(self.raw(), source) } != 0)
    }

    pub fn bitcode(&self) -> Buffer {
        // SAFETY: the new buffer is ours.
        Buffer(unsafe { LLVMWriteBitcodeToMemoryBuffer(self.raw()) })
    }
}

impl Deref for OwnedModule {
    type Target = Module;
    fn deref(&self) -> &Module {
        &self.module
    }
}

impl Drop for OwnedModule {
    fn drop(&mut self) {
        // SAFETY: the module is ours, or null after `absorb`, which LLVM accepts.
        unsafe { LLVMDisposeModule(self.raw()) }
    }
}
