//! ORC, as the linker of finished objects.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_uint, c_void};
use std::ptr::null_mut;
use std::sync::mpsc::{Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use llvm_sys::error::LLVMErrorRef;
use llvm_sys::orc2::ee::LLVMOrcCreateRTDyldObjectLinkingLayerWithMCJITMemoryManagerLikeCallbacks as create_layer;
use llvm_sys::orc2::lljit::*;
use llvm_sys::orc2::*;

use super::{Buffer, check};

/// Where linked objects go, and what their undefined symbols mean.
pub trait Environment: Sync + 'static {
    fn allocate_code(&self, section: &CStr, size: u64, alignment: u64) -> Option<u64>;
    fn allocate_data(&self, size: u64, alignment: u64) -> Option<u64>;
    fn resolve(&self, name: &CStr) -> Option<u64>;
}

/// A session that lasts as long as the process, like the code that it links.
pub struct Linker {
    jit: LLVMOrcLLJITRef,
    library: LLVMOrcJITDylibRef,
}

// SAFETY: an ORC session does its own locking.
unsafe impl Send for Linker {}
// SAFETY: as above.
unsafe impl Sync for Linker {}

thread_local! {
    /// ORC links on the thread that looks a symbol up, and reports the cause of a failure apart.
    static CAUSE: RefCell<Option<String>> = const { RefCell::new(None) };
    /// Kept here, and not on the stack, so that a fatal error can give it up.
    static TURN: RefCell<Option<MutexGuard<'static, ()>>> = const { RefCell::new(None) };
}

/// One thread links at a time. Two lookups at once may both ask the generator for the same symbol,
/// and the second would fail.
fn in_turn<T>(work: impl FnOnce() -> T) -> T {
    static LINKING: Mutex<()> = Mutex::new(());
    TURN.set(Some(LINKING.lock().unwrap_or_else(PoisonError::into_inner)));
    let result = work();
    end_turn();
    result
}

pub(super) fn end_turn() {
    TURN.set(None);
}

extern "C" fn remember_cause(_: *mut c_void, error: LLVMErrorRef) {
    // SAFETY: a reporter must consume its error.
    CAUSE.set(unsafe { check(error) }.err());
}

extern "C" fn code<E: Environment>(
    environment: *mut c_void,
    size: usize,
    alignment: c_uint,
    _: c_uint,
    section: *const c_char,
) -> *mut u8 {
    // SAFETY: `Linker::new` registered a static `E`, and the name is a C string.
    let (environment, section) = unsafe { (&*environment.cast::<E>(), CStr::from_ptr(section)) };
    let address = environment.allocate_code(section, size as u64, alignment.into());
    address.unwrap_or(0) as *mut u8
}

extern "C" fn data<E: Environment>(
    environment: *mut c_void,
    size: usize,
    alignment: c_uint,
    _: c_uint,
    _: *const c_char,
    _: i32,
) -> *mut u8 {
    // SAFETY: `Linker::new` registered a static `E`.
    let environment = unsafe { &*environment.cast::<E>() };
    let address = environment.allocate_data(size as u64, alignment.into());
    address.unwrap_or(0) as *mut u8
}

extern "C" fn layer<E: Environment>(
    environment: *mut c_void,
    session: LLVMOrcExecutionSessionRef,
    _: *const c_char,
) -> LLVMOrcObjectLayerRef {
    extern "C" fn same(environment: *mut c_void) -> *mut c_void {
        environment
    }
    extern "C" fn finalize(_: *mut c_void, _: *mut *mut c_char) -> i32 {
        0
    }
    // SAFETY: the callbacks expect an `E`, which is what `Linker::new` registered.
    unsafe { create_layer(session, environment, same, ignore, code::<E>, data::<E>, finalize, Some(ignore)) }
}

extern "C" fn ignore(_: *mut c_void) {}

extern "C" fn generate<E: Environment>(
    _: LLVMOrcDefinitionGeneratorRef,
    environment: *mut c_void,
    _: *mut LLVMOrcLookupStateRef,
    _: LLVMOrcLookupKind,
    library: LLVMOrcJITDylibRef,
    _: LLVMOrcJITDylibLookupFlags,
    wanted: LLVMOrcCLookupSet,
    count: usize,
) -> LLVMErrorRef {
    // SAFETY: `Linker::new` registered a static `E`, and ORC passes `count` live names. Each name
    // is retained once for the definition, which takes it over.
    unsafe {
        let mut found = Vec::with_capacity(count);
        for element in std::slice::from_raw_parts(wanted, count) {
            let name = CStr::from_ptr(LLVMOrcSymbolStringPoolEntryStr(element.Name));
            if let Some(address) = (*environment.cast::<E>()).resolve(name) {
                LLVMOrcRetainSymbolStringPoolEntry(element.Name);
                let flags = LLVMJITSymbolFlags {
                    GenericFlags: LLVMJITSymbolGenericFlags::LLVMJITSymbolGenericFlagsExported as u8,
                    TargetFlags: 0,
                };
                let symbol = LLVMJITEvaluatedSymbol { Address: address, Flags: flags };
                found.push(LLVMOrcCSymbolMapPair { Name: element.Name, Sym: symbol });
            }
        }
        if found.is_empty() {
            return null_mut();
        }
        LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(found.as_mut_ptr(), found.len()))
    }
}

type Answer = Sender<Result<u64, String>>;

extern "C" fn answer(error: LLVMErrorRef, pairs: LLVMOrcCSymbolMapPairs, _: usize, to: *mut c_void) {
    // SAFETY: `Linker::lookup` passed a boxed sender, and asked for exactly one required symbol.
    let (to, result) = unsafe {
        let result = check(error).map(|()| (*pairs).Sym.Address);
        (Box::from_raw(to.cast::<Answer>()), result)
    };
    to.send(result).ok();
}

impl Linker {
    pub fn new<E: Environment>(environment: &'static E) -> Result<Self, String> {
        super::initialize();
        let environment = std::ptr::from_ref(environment).cast_mut().cast();
        let mut jit = null_mut();
        // SAFETY: the environment is static and only read. The JIT takes over the builder, and the
        // library the generator.
        unsafe {
            let builder = LLVMOrcCreateLLJITBuilder();
            LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, layer::<E>, environment);
            check(LLVMOrcCreateLLJIT(&mut jit, builder))?;
            let session = LLVMOrcLLJITGetExecutionSession(jit);
            LLVMOrcExecutionSessionSetErrorReporter(session, remember_cause, null_mut());
            let library = LLVMOrcExecutionSessionCreateBareJITDylib(session, c"program".as_ptr());
            let generator = LLVMOrcCreateCustomCAPIDefinitionGenerator(generate::<E>, environment, ignore);
            LLVMOrcJITDylibAddGenerator(library, generator);
            Ok(Self { jit, library })
        }
    }

    /// Adds an object. It is linked when one of its symbols is first looked up.
    pub fn add(&self, object: Buffer) -> Result<(), String> {
        // SAFETY: ORC takes over the buffer.
        in_turn(|| unsafe { check(LLVMOrcLLJITAddObjectFile(self.jit, self.library, object.release())) })
    }

    pub fn lookup(&self, name: &CStr) -> Result<u64, String> {
        let (to, result): (Answer, _) = channel();
        // SAFETY: ORC copies both one-element lists, and calls `answer` exactly once.
        in_turn(|| unsafe {
            let session = LLVMOrcLLJITGetExecutionSession(self.jit);
            let mut order = LLVMOrcCJITDylibSearchOrderElement {
                JD: self.library,
                JDLookupFlags: LLVMOrcJITDylibLookupFlags::LLVMOrcJITDylibLookupFlagsMatchAllSymbols,
            };
            let mut wanted = LLVMOrcCLookupSetElement {
                Name: LLVMOrcExecutionSessionIntern(session, name.as_ptr()),
                LookupFlags: LLVMOrcSymbolLookupFlags::LLVMOrcSymbolLookupFlagsRequiredSymbol,
            };
            let (kind, to) = (LLVMOrcLookupKind::LLVMOrcLookupKindStatic, Box::into_raw(Box::new(to)));
            LLVMOrcExecutionSessionLookup(session, kind, &mut order, 1, &mut wanted, 1, answer, to.cast());
        });
        let result = result.recv().map_err(|error| error.to_string())?;
        result.map_err(|error| CAUSE.take().unwrap_or(error))
    }
}
