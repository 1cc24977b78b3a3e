//! The functions of the C++ files in `shim/`.

use std::ffi::{c_char, c_void};

use llvm_sys::prelude::{LLVMBasicBlockRef as BlockRef, LLVMModuleRef, LLVMTypeRef, LLVMValueRef as ValueRef};

use super::Function;

unsafe extern "C" {
    #[link_name = "hotcold_register"]
    pub fn register(pass_builder: *mut c_void);
    fn hotcold_clean_up(host: *mut c_void, function: ValueRef);
    fn hotcold_target_can_inline(host: *mut c_void, caller: ValueRef, callee: ValueRef) -> bool;
    fn hotcold_attributes_can_inline(caller: ValueRef, callee: ValueRef) -> bool;
    pub fn hotcold_is_interposable(function: ValueRef) -> bool;
    pub fn hotcold_is_dso_local(function: ValueRef) -> bool;
    pub fn hotcold_is_swift_error(value: ValueRef) -> bool;
    pub fn hotcold_is_address_taken(block: BlockRef) -> bool;
    pub fn hotcold_remove_dead_blocks(function: ValueRef) -> bool;
    pub fn hotcold_rename_incoming(block: BlockRef, from: BlockRef, to: BlockRef);
    pub fn hotcold_inline(call: ValueRef) -> bool;
    pub fn hotcold_same_body(first: ValueRef, second: ValueRef) -> bool;
    pub fn hotcold_declare(module: LLVMModuleRef, name: *const c_char, signature: LLVMTypeRef) -> ValueRef;
    pub fn hotcold_take_identity(to: ValueRef, from: ValueRef);
    pub fn hotcold_copy_call_attributes(to: ValueRef, from: ValueRef);
    pub fn hotcold_cold_count(module: LLVMModuleRef) -> u64;
    pub fn hotcold_total_count(module: LLVMModuleRef) -> u64;
    pub fn hotcold_error(module: LLVMModuleRef, text: *const c_char);
    pub fn hotcold_wants_remarks(module: LLVMModuleRef, pass: *const c_char) -> bool;
    pub fn hotcold_remark(pass: *const c_char, name: *const c_char, done: bool, at: ValueRef, text: *const c_char);
    pub fn hotcold_adopt_debug_info(part: ValueRef, parent: ValueRef);
    pub fn hotcold_map_debug_values(
        function: ValueRef,
        map: extern "C" fn(*mut c_void, ValueRef) -> ValueRef,
        state: *mut c_void,
    );
}

/// The pass manager of the running pass.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Host(*mut c_void);

impl Host {
    /// Folds what inlining left behind. Any block or instruction of `function` may be erased.
    pub fn clean_up(self, function: Function) {
        llvm!(hotcold_clean_up(self.0, function.raw()));
    }

    /// Whether target features and attributes let code of `callee` run inside `caller`.
    pub fn can_inline(self, caller: Function, callee: Function) -> bool {
        llvm!(hotcold_attributes_can_inline(caller.raw(), callee.raw()))
            && llvm!(hotcold_target_can_inline(self.0, caller.raw(), callee.raw()))
    }
}
