//! x86-64 under the System V ABI. What each function answers is documented on [`crate::Arch`].

mod abi;
mod decode;
mod delay;
mod effects;
mod encode;
mod idioms;
mod lookahead;
mod registers;
mod runtime;
mod scratch;
mod signature;
mod tables;

pub use abi::{abi, dynamic_relocation, static_relocation};
pub use decode::{Decoder, Instruction};
pub use delay::sampling_weight;
pub use effects::Effects;
pub use encode::{encode, encode_jump, encode_padding, encode_short_branch, long_branch_field};
pub use idioms::{
    address_loads, enters_v8, last_call, may_end_with_call, peculiarity, setjmp_signs, skips_prefix, stub_slot,
};
pub use lookahead::look_ahead;
pub use registers::register_name;
pub use runtime::{routine_offset, routines};
pub use scratch::free_register;
pub use signature::signature;
pub use tables::{table_bound, table_changes, table_jump, target_source};
