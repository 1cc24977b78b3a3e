//! The root from which build.rs compiles the runtime into an object of its own.

#![no_std]
#![allow(dead_code, reason = "the shared files serve the compiler too")]

mod protocol;
mod runtime;
mod sys;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    runtime::failure::give_up(b"hotcold-jit: internal error\n")
}
