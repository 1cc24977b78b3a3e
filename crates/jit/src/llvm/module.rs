//! What owns LLVM's memory: contexts, modules, buffers and builders.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_void};
use std::iter::successors;
use std::ptr::null_mut;
use std::rc::Rc;

use llvm_sys::LLVMDiagnosticSeverity;
use llvm_sys::analysis::{LLVMVerifierFailureAction, LLVMVerifyModule};
use llvm_sys::bit_reader::LLVMGetBitcodeModuleInContext2;
use llvm_sys::bit_writer::LLVMWriteBitcodeToMemoryBuffer;
use llvm_sys::core::*;
use llvm_sys::debuginfo::LLVMStripModuleDebugInfo;
use llvm_sys::ir_reader::LLVMParseIRInContext2;
use llvm_sys::linker::LLVMLinkModules2;
use llvm_sys::prelude::*;
use llvm_sys::target::*;

use super::{Block, Opcode, Predicate, Type, Value};
use super::{copy_text, counted, handle, methods, take_message};

const UNNAMED: *const std::ffi::c_char = c"".as_ptr();

/// Owns types and constants, and collects the errors that LLVM reports about them.
pub struct Context(LLVMContextRef, RefCell<Vec<String>>);

extern "C" fn collect_error(info: LLVMDiagnosticInfoRef, context: *mut c_void) {
    // SAFETY: `Context::new` registered its own address, which the `Rc` keeps stable.
    unsafe {
        if LLVMGetDiagInfoSeverity(info) == LLVMDiagnosticSeverity::LLVMDSError {
            let message = take_message(LLVMGetDiagInfoDescription(info));
            (*context.cast::<Context>()).1.borrow_mut().push(message);
        }
    }
}

impl Context {
    pub fn new() -> Rc<Self> {
        // SAFETY: the handler's argument lives as long as LLVM's context.
        unsafe {
            let context = Rc::new(Self(LLVMContextCreate(), RefCell::default()));
            let argument = Rc::as_ptr(&context).cast_mut().cast();
            LLVMContextSetDiagnosticHandler(context.0, Some(collect_error), argument);
            context
        }
    }

    methods! {
        integer(bits: u32) -> Type = LLVMIntTypeInContext;
        pointer() -> Type = LLVMPointerTypeInContext[0];
        discard_local_names() = LLVMContextSetDiscardValueNames[1];
        append_block(function: Value) -> Block = LLVMAppendBasicBlockInContext[UNNAMED];
    }

    /// A pointer constant.
    pub fn address(&self, address: u64) -> Value {
        self.integer(64).number(address).as_pointer(self.pointer())
    }

    /// Fails with the errors reported since the last call, if there are any or if `failed`.
    pub(super) fn outcome(&self, failed: bool) -> Result<(), String> {
        let errors = self.1.take();
        if failed || !errors.is_empty() {
            return Err(errors.join("\n"));
        }
        Ok(())
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: modules hold the context alive, so none is left.
        unsafe { LLVMContextDispose(self.0) }
    }
}

pub struct Buffer(pub(super) LLVMMemoryBufferRef);

impl Buffer {
    fn copy(bytes: &[u8], name: &CStr) -> Self {
        let start = bytes.as_ptr().cast();
        // SAFETY: LLVM copies the slice and the name.
        Self(unsafe { LLVMCreateMemoryBufferWithMemoryRangeCopy(start, bytes.len(), name.as_ptr()) })
    }

    pub fn bytes(&self) -> &[u8] {
        // SAFETY: the start and the size are those of the buffer, which never changes.
        unsafe {
            counted(|size| {
                *size = LLVMGetBufferSize(self.0);
                LLVMGetBufferStart(self.0)
            })
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is ours.
        unsafe { LLVMDisposeMemoryBuffer(self.0) }
    }
}

pub struct Module(pub(super) LLVMModuleRef, Rc<Context>);

impl Module {
    /// An empty module for the same target as `self`.
    pub fn sibling(&self) -> Self {
        // SAFETY: LLVM copies the strings.
        unsafe {
            let module = LLVMModuleCreateWithNameInContext(UNNAMED, self.1.0);
            LLVMSetModuleDataLayout(module, self.layout().0);
            LLVMSetTarget(module, LLVMGetTarget(self.0));
            Self(module, self.1.clone())
        }
    }

    /// Reads text or bitcode, bodies included.
    pub fn parse(context: &Rc<Context>, bytes: &[u8], name: &str) -> Result<Self, String> {
        let buffer = Buffer::copy(bytes, &CString::new(name).unwrap_or_default());
        let (mut module, mut message) = (null_mut(), null_mut());
        // SAFETY: this form of the call only borrows the buffer.
        unsafe {
            if LLVMParseIRInContext2(context.0, buffer.0, &mut module, &mut message) != 0 {
                return Err(take_message(message));
            }
        }
        Ok(Self(module, context.clone()))
    }

    /// Reads bitcode, but leaves each body until [`Module::materialize`].
    pub fn lazy(context: &Rc<Context>, bitcode: &'static [u8]) -> Result<Self, String> {
        let mut module = null_mut();
        // SAFETY: the bytes outlive the module, which takes over the buffer around them.
        let failed = unsafe {
            let start = bitcode.as_ptr().cast();
            let buffer = LLVMCreateMemoryBufferWithMemoryRange(start, bitcode.len(), UNNAMED, 0);
            LLVMGetBitcodeModuleInContext2(context.0, buffer, &mut module)
        };
        context.outcome(failed != 0)?;
        Ok(Self(module, context.clone()))
    }

    methods! {
        layout() -> Layout = LLVMGetModuleDataLayout;
        strip_debug_info() -> bool = LLVMStripModuleDebugInfo;
        first_function() -> Option<Value> = LLVMGetFirstFunction;
        first_variable() -> Option<Value> = LLVMGetFirstGlobal;
        first_alias() -> Option<Value> = LLVMGetFirstGlobalAlias;
        first_ifunc() -> Option<Value> = LLVMGetFirstGlobalIFunc;
    }

    pub fn context(&self) -> &Context {
        &self.1
    }

    pub fn globals(&self) -> impl Iterator<Item = Value> {
        successors(self.first_function(), Value::next_function)
            .chain(successors(self.first_variable(), Value::next_variable))
            .chain(successors(self.first_ifunc(), Value::next_ifunc))
            .chain(successors(self.first_alias(), Value::next_alias))
    }

    /// Reads a function's body. Damaged bitcode is a fatal error.
    pub fn materialize(&self, function: Value) {
        // SAFETY: the pass manager lives only here. Running it, even empty, reads the body; the C
        // API has no other way.
        unsafe {
            let passes = LLVMCreateFunctionPassManagerForModule(self.0);
            LLVMRunFunctionPassManager(passes, function.0);
            LLVMDisposePassManager(passes);
        }
    }

    /// Checks all but the bodies that have not been read.
    pub fn verify(&self) -> Result<(), String> {
        let (action, mut message) = (LLVMVerifierFailureAction::LLVMReturnStatusAction, null_mut());
        // SAFETY: the message is ours to free, also on success.
        let (failed, message) = unsafe {
            let failed = LLVMVerifyModule(self.0, action, &mut message);
            (failed != 0, take_message(message))
        };
        if failed { Err(message) } else { Ok(()) }
    }

    pub fn absorb(&self, mut other: Module) -> Result<(), String> {
        let source = std::mem::replace(&mut other.0, null_mut());
        // SAFETY: the call destroys the source, which `other` has given up.
        self.1.outcome(unsafe { LLVMLinkModules2(self.0, source) } != 0)
    }

    pub fn bitcode(&self) -> Buffer {
        // SAFETY: the new buffer is ours.
        Buffer(unsafe { LLVMWriteBitcodeToMemoryBuffer(self.0) })
    }

    pub fn triple(&self) -> String {
        // SAFETY: the result is a C string.
        unsafe { copy_text(LLVMGetTarget(self.0)) }
    }

    pub fn assembly(&self) -> &[u8] {
        // SAFETY: only fresh modules get their assembly set.
        unsafe { counted(|length| LLVMGetModuleInlineAsm(self.0, length)) }
    }

    pub fn set_assembly(&self, text: &[u8]) {
        // SAFETY: LLVM copies the slice.
        unsafe { LLVMSetModuleInlineAsm2(self.0, text.as_ptr().cast(), text.len()) }
    }

    /// The function or the variable of this name.
    pub fn find(&self, name: &[u8]) -> Option<Value> {
        let (start, length) = (name.as_ptr().cast(), name.len());
        // SAFETY: the pointer and the length are those of one string.
        let found = unsafe {
            [LLVMGetNamedGlobalWithLength(self.0, start, length), LLVMGetNamedFunctionWithLength(self.0, start, length)]
        };
        found.into_iter().find(|found| !found.is_null()).map(Value)
    }

    pub fn has_debug_info(&self) -> bool {
        // SAFETY: the name is a C string.
        unsafe { LLVMGetNamedMetadataNumOperands(self.0, c"llvm.dbg.cu".as_ptr()) > 0 }
    }

    pub fn add_function(&self, name: &CStr, ty: Type) -> Value {
        // SAFETY: LLVM copies the name.
        Value(unsafe { LLVMAddFunction(self.0, name.as_ptr(), ty.0) })
    }

    pub fn add_variable(&self, name: &CStr, ty: Type) -> Value {
        // SAFETY: LLVM copies the name.
        Value(unsafe { LLVMAddGlobal(self.0, ty.0, name.as_ptr()) })
    }

    pub fn builder(&self) -> Builder {
        // SAFETY: the new builder is ours.
        Builder(unsafe { LLVMCreateBuilderInContext(self.1.0) })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: the module is ours, or null after `absorb`, which LLVM accepts.
        unsafe { LLVMDisposeModule(self.0) }
    }
}

handle!(Layout, LLVMTargetDataRef);

impl Layout {
    methods! {
        size(ty: Type) -> u64 = LLVMABISizeOfType;
        bits(ty: Type) -> u64 = LLVMSizeOfTypeInBits;
        field_offset(ty: Type, index: u32) -> u64 = LLVMOffsetOfElement;
        alignment(variable: Value) -> u32 = LLVMPreferredAlignmentOfGlobal;
    }
}

/// Makes instructions. Given only constants, it folds them and needs no position.
pub struct Builder(LLVMBuilderRef);

impl Builder {
    methods! {
        at_end(block: Block) = LLVMPositionBuilderAtEnd;
        before(instruction: Value) = LLVMPositionBuilderBefore;
        insert(detached: Value) = LLVMInsertIntoBuilder;
        alloca(ty: Type) -> Value = LLVMBuildAlloca[UNNAMED];
        phi(ty: Type) -> Value = LLVMBuildPhi[UNNAMED];
        load(ty: Type, from: Value) -> Value = LLVMBuildLoad2[UNNAMED];
        store(value: Value, to: Value) -> Value = LLVMBuildStore;
        binary(operation: Opcode, left: Value, right: Value) -> Value = LLVMBuildBinOp[UNNAMED];
        cast(operation: Opcode, value: Value, to: Type) -> Value = LLVMBuildCast[UNNAMED];
        compare(how: Predicate, left: Value, right: Value) -> Value = LLVMBuildICmp[UNNAMED];
        jump(to: Block) -> Value = LLVMBuildBr;
        branch(condition: Value, then: Block, otherwise: Block) -> Value = LLVMBuildCondBr;
        return_value(value: Option<Value>) -> Value = LLVMBuildRet;
    }

    /// The address of element `index` in an array of `element` at `base`.
    pub fn index(&self, element: Type, base: Value, mut index: Value) -> Value {
        // SAFETY: one index is passed, and its count.
        Value(unsafe { LLVMBuildGEP2(self.0, element.0, base.0, &mut index.0, 1, UNNAMED) })
    }

    pub fn call(&self, result: Type, callee: Value, arguments: &[Value]) -> Value {
        let ty = result.function(&arguments.iter().map(Value::ty).collect::<Vec<_>>());
        let (start, count) = (arguments.as_ptr().cast_mut().cast(), arguments.len() as u32);
        // SAFETY: LLVM only reads the slice.
        Value(unsafe { LLVMBuildCall2(self.0, ty.0, callee.0, start, count, UNNAMED) })
    }
}

impl Drop for Builder {
    fn drop(&mut self) {
        // SAFETY: the builder is ours.
        unsafe { LLVMDisposeBuilder(self.0) }
    }
}
