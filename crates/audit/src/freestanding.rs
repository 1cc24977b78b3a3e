//! The entry points that the loader looks for in the module, and its panic handler.

/// Unlike `la_version`, a constructor is told where the arguments are.
#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: unsafe extern "C" fn(i32, *mut *mut u8) = crate::restart::start;

/// Reached only if the constructor did nothing. Zero would have the module dropped, but crashes glibc before 2.30.
#[unsafe(no_mangle)]
extern "C" fn la_version(_: u32) -> u32 {
    1
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    crate::system::abort()
}
