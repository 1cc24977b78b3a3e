//! What LLVM's C API cannot do. The C++ files in `shim/` define these functions.
//!
//! Those that take only handles are as safe as the methods of [`hotcold_ir`], under the same rules.

use std::ffi::{CStr, c_char, c_void};

use hotcold_ir::{Block, Call, Function, Instruction, Module, Type, Value};

/// The pass manager of the running pass.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Host(*mut c_void);

macro_rules! from_shim {
    ($($(#[$doc:meta])* $visibility:vis fn $name:ident($($argument:ident: $kind:ty),*) $(-> $result:ty)?;)*) => {
        unsafe extern "C" {$(
            $(#[$doc])*
            #[link_name = concat!("hotcold_", stringify!($name))]
            $visibility safe fn $name($($argument: $kind),*) $(-> $result)?;
        )*}
    };
}

from_shim! {
    /// Folds what inlining left behind. Any block or instruction of `function` may be erased.
    pub fn clean_up(host: Host, function: Function);
    fn target_can_inline(host: Host, caller: Function, callee: Function) -> bool;
    fn attributes_can_inline(caller: Function, callee: Function) -> bool;
    fn is_interposable(function: Function) -> bool;
    fn is_dso_local(function: Function) -> bool;
    pub fn is_swift_error(value: Value) -> bool;
    /// Whether a `blockaddress` names this block. Such constants do not show among its users.
    pub fn is_address_taken(block: Block) -> bool;
    pub fn remove_dead_blocks(function: Function) -> bool;
    /// Makes the phis of `block` name `to` where they name `from`.
    pub fn rename_incoming(block: Block, from: Block, to: Block);
    /// Replaces the call by the callee's code. If that succeeds, the call is erased.
    pub fn inline(call: Call) -> bool;
    /// LLVM's comparison of two bodies. It overlooks personalities and some metadata.
    pub fn same_body(first: Function, second: Function) -> bool;
    /// Moves the name, and copies the attributes and the metadata.
    pub fn take_identity(to: Function, from: Function);
    /// Between two `call` instructions, the permission for a tail call included.
    pub fn copy_call_attributes(to: Call, from: Call);
    /// The greatest count that the summary of the module's profile calls cold.
    pub fn cold_count(module: Module) -> u64;
    /// The sum of the counts in the whole program's profile, or zero.
    pub fn total_count(module: Module) -> u64;
    /// Makes the debug information of code that came from `parent` valid in `part`.
    pub fn adopt_debug_info(part: Function, parent: Function);
}

unsafe extern "C" {
    #[link_name = "hotcold_register"]
    pub fn register(pass_builder: *mut c_void);
    fn hotcold_declare(module: Module, name: *const c_char, signature: Type) -> Value;
    fn hotcold_error(module: Module, text: *const c_char);
    fn hotcold_wants_remarks(module: Module, pass: *const c_char) -> bool;
    fn hotcold_remark(pass: *const c_char, name: *const c_char, done: bool, at: Instruction, text: *const c_char);
    fn hotcold_map_debug_values(
        function: Function,
        map: extern "C" fn(*mut c_void, &mut Value) -> bool,
        state: *mut c_void,
    );
}

/// Whether target features and attributes let code of `callee` run inside `caller`.
pub fn can_inline(host: Host, caller: Function, callee: Function) -> bool {
    attributes_can_inline(caller, callee) && target_can_inline(host, caller, callee)
}

/// Whether the linker or the loader may put different code in the function's place.
pub fn is_replaceable(function: Function) -> bool {
    let may_be_shared_library = || function.module().has_flag("PIC Level") && !function.module().has_flag("PIE Level");
    is_interposable(function)
        || function.setting(c"loader-replaceable").is_some()
        || (!is_dso_local(function) && !function.has_copies() && may_be_shared_library())
}

/// The global of this name, which is declared as a function if the module has none.
pub fn declare(module: Module, name: &CStr, signature: Type) -> Value {
    // SAFETY: LLVM copies the C string.
    unsafe { hotcold_declare(module, name.as_ptr(), signature) }
}

/// Has the host report an error, and fail.
pub fn error(module: Module, message: &CStr) {
    // SAFETY: LLVM only reads the C string.
    unsafe { hotcold_error(module, message.as_ptr()) }
}

pub fn wants_remarks(module: Module, pass: &CStr) -> bool {
    // SAFETY: LLVM only reads the C string.
    unsafe { hotcold_wants_remarks(module, pass.as_ptr()) }
}

/// Hands the host an optimization remark about an instruction.
pub fn remark(pass: &'static CStr, name: &CStr, done: bool, at: Instruction, message: &CStr) {
    // SAFETY: of the C strings, LLVM may keep only the name of the pass.
    unsafe { hotcold_remark(pass.as_ptr(), name.as_ptr(), done, at, message.as_ptr()) }
}

/// Where a source variable is described by a value of another function, uses its `stand_in`, or
/// else marks the variable as optimized out.
pub fn rebind_debug_values(function: Function, stand_in: impl Fn(Value) -> Option<Value>) {
    type Map<'a> = &'a dyn Fn(Value) -> Option<Value>;
    extern "C" fn apply(state: *mut c_void, value: &mut Value) -> bool {
        // SAFETY: the shim passes back the pointer to `map` below, while that is in scope.
        let map = unsafe { *state.cast::<Map>() };
        map(*value).map(|mapped| *value = mapped).is_some()
    }
    let at_home = |value: &Value| value.owner().is_none_or(|owner| owner == function);
    let mut map: Map = &|value| Some(value).filter(at_home).or_else(|| stand_in(value).filter(at_home));
    // SAFETY: `apply` expects this state.
    unsafe { hotcold_map_debug_values(function, apply, (&raw mut map).cast()) }
}
