//! A thin layer over LLVM 22's C API, for the plugin and the JIT. It links no LLVM itself.
//!
//! Handles such as [`Value`] and [`Block`] are plain pointers without lifetimes, and their methods
//! are not marked `unsafe`. That rests on two rules, which callers must keep:
//!
//! 1. A handle is used only while its object exists, by the thread that owns its context.
//! 2. A method of [`Value`] or [`Type`] is called only on the kind that its documentation names.
//!
//! `handles` declares the handle types, and the other modules add their methods by topic.

mod attributes;
mod block;
mod builder;
mod cfg;
mod constant;
mod ffi;
mod function;
mod global;
mod handles;
mod instruction;
mod lines;
mod metadata;
mod module;
mod owned;
mod target;
mod types;
mod value;

pub use attributes::Place;
pub use builder::Builder;
pub use cfg::Cfg;
pub use handles::{Attribute, Block, Call, Context, Function, Instruction, Layout, Module, Phi, Type, Value};
pub use lines::Lines;
pub use llvm_sys::{
    LLVMIntPredicate as Predicate, LLVMLinkage as Linkage, LLVMOpcode as Opcode,
    LLVMThreadLocalMode as ThreadLocalMode, LLVMTypeKind as TypeKind, LLVMValueKind as Kind,
    LLVMVisibility as Visibility,
};
pub use metadata::Attachment;
pub use owned::{Buffer, OwnedContext, OwnedModule};
pub use target::{Machine, host_processor, set_fatal_error_handler, version};
