//! What clang, opt and lld call.

use std::ffi::{CStr, c_char, c_void};

use hotcold_ir::Module;

use crate::options::{Options, Pass};
use crate::report::{Report, c_string};
use crate::shim::{self, Host};
use crate::{partial, split};

const LLVM_VERSION: u32 = 22;
const PLUGIN_INTERFACE: u32 = 2;
const VERSION: &CStr = match CStr::from_bytes_with_nul(concat!(env!("CARGO_PKG_VERSION"), "\0").as_bytes()) {
    Ok(version) => version,
    Err(_) => unreachable!(),
};

/// `llvm::PassPluginLibraryInfo`.
#[repr(C)]
struct PluginInfo {
    interface: u32,
    name: *const c_char,
    version: *const c_char,
    register: unsafe extern "C" fn(*mut c_void),
    before_code_generation: *const c_void,
}

#[unsafe(export_name = "llvmGetPassPluginInfo")]
extern "C" fn plugin_info() -> PluginInfo {
    let (major, minor) = hotcold_ir::version();
    if major != LLVM_VERSION {
        eprintln!(
            "hotcold: this plugin needs LLVM {LLVM_VERSION}, but was loaded into LLVM {major}.{minor}; \
             use clang-{LLVM_VERSION}, opt-{LLVM_VERSION} or ld.lld-{LLVM_VERSION}"
        );
        // Returning is not safe: the structure has another size in other versions.
        std::process::exit(1);
    }
    PluginInfo {
        interface: PLUGIN_INTERFACE,
        name: c"hotcold".as_ptr(),
        version: VERSION.as_ptr(),
        register: shim::register,
        before_code_generation: std::ptr::null(),
    }
}

/// Returns whether the module may have changed.
#[unsafe(no_mangle)]
unsafe extern "C" fn hotcold_run(pass: Pass, module: Module, host: Host, parameters: *const u8, length: usize) -> bool {
    // SAFETY: the shim passes the data and the size of a string that outlives this call.
    let parameters = unsafe { std::slice::from_raw_parts(parameters, length) };
    let options = match Options::read(&String::from_utf8_lossy(parameters)) {
        Ok(options) => options,
        Err(error) => {
            shim::error(module, &c_string(format!("{}: {error}", pass.name().to_string_lossy())));
            return false;
        }
    };
    let mut report = Report::new(pass, module);
    match pass {
        Pass::Split if options.split => split::run(module, &options, &mut report),
        Pass::PartialInline if options.partial_inline => partial::run(module, host, &options, &mut report),
        _ => return false,
    }
    if options.stats {
        report.print_statistics();
    }
    true
}
