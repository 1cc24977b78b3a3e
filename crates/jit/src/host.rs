//! A program as a shared library in a host program.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fs::File;
use std::mem::offset_of;
use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::sync::{Mutex, Once, PoisonError};

use crate::channel::{Channel, Request};
use crate::error::{Error, Result, cannot};
use crate::image::Image;
use crate::input::Input;
use crate::options::Options;
use crate::program::{Place, Program};
use crate::protocol::{Control, IS_EXPECTED, Layout};
use crate::report::Report;
use crate::{files, launch, server};

/// `main`, and also the runtime's function that runs the constructors.
type Entry = unsafe extern "C-unwind" fn(c_int, *const *mut c_char, *const *mut c_char) -> c_int;

unsafe extern "C" {
    fn __cxa_finalize(owner: *mut c_void);
}

/// A loaded program. Its functions may be called from any thread.
///
/// Dropping it runs the program's destructors and lets its compiler end. Its code and data stay in
/// memory until the process ends.
pub struct Jit {
    name: String,
    program: Program,
    image: Loaded,
    control: Control,
    channel: Mutex<Channel>,
    initialized: Once,
    /// The program's symbols by name.
    places: rustc_hash::FxHashMap<String, Place>,
}

/// What the runtime calls when a function cannot be compiled. `handler` is [`Options::on_failure`].
unsafe extern "C" fn on_failure(handler: *const (), value: *const u8, size: usize) -> ! {
    // SAFETY: the runtime passes the context that `Jit::new` stored, and bytes of the session.
    let (handler, value) = unsafe {
        (std::mem::transmute::<*const (), fn(&Error) -> !>(handler), std::slice::from_raw_parts(value, size))
    };
    handler(&postcard::from_bytes(value).unwrap_or_else(|_| Error::System("a function cannot be compiled".into())))
}

impl Jit {
    /// Links the modules and lays out their data. None of their code runs yet, unless the
    /// constructor of one of the libraries calls it.
    ///
    /// # Safety
    /// The program and its libraries run in this process, with no protection from them.
    pub unsafe fn new(modules: Vec<Input>, options: Options) -> Result<Self> {
        let name = modules.first().map(|module| module.name.clone()).unwrap_or_default();
        let (order, session) = (launch::order(modules, &options, false)?, launch::new_session()?);
        let (mut channel, _) = server::start(order, &session)?;
        let mut image = launch::fetch_image(&mut channel)?;
        let (program, ..) = Image::parse(&image).ok_or_else(server::ended)?;

        for (field, value) in [
            (offset_of!(Layout, descriptor), session.as_raw_fd() as u64),
            (offset_of!(Layout, on_failure), on_failure as *const () as u64),
            (offset_of!(Layout, failure_context), options.on_failure as *const () as u64),
        ] {
            image[program.layout_in_file as usize + field..][..8].copy_from_slice(&value.to_le_bytes());
        }
        // SAFETY: the caller's promise.
        let image = unsafe { Loaded::new(&image) }?;
        // SAFETY: loading the image has mapped its session, for good.
        let control = unsafe { Control::at(image.map.base + program.session.control.start, program.functions.len()) };
        let symbols = program.other_symbols.iter().chain(&program.symbols);
        let places = symbols.map(|symbol| (symbol.assembler_name().to_owned(), symbol.place)).collect();
        Ok(Self { name, program, image, control, channel: Mutex::new(channel), initialized: Once::new(), places })
    }

    /// The address of a function or a variable. A function is compiled when it is first called.
    ///
    /// The first use of this or of [`Jit::run_main`] runs the program's constructors.
    pub fn address(&self, name: &str) -> Result<*const c_void> {
        Ok(self.prepare(name, &[std::ptr::null_mut()])? as *const c_void)
    }

    /// Calls `main` and returns its result. The first argument is the program's name.
    pub fn run_main(&self, arguments: Vec<CString>) -> Result<i32> {
        if !matches!(self.places.get("main"), Some(Place::Function(..))) {
            return Err(self.not_defined("main"));
        }
        // The program may keep them, and may change them.
        let pointers = arguments.into_iter().map(CString::into_raw).chain([std::ptr::null_mut()]);
        let arguments = &*pointers.collect::<Vec<_>>().leak();
        let main = self.prepare("main", arguments)?;
        // SAFETY: the promise made for `new`; the list ends with a null pointer.
        Ok(unsafe { call(main, arguments) })
    }

    /// It is empty if the compiler's process has been killed.
    pub fn report(&self) -> Report {
        let mut channel = self.channel.lock().unwrap_or_else(PoisonError::into_inner);
        channel.send(&Request::Report).and_then(|()| channel.receive()).unwrap_or_default()
    }

    fn not_defined(&self, name: &str) -> Error {
        Error::NotDefined { module: self.name.clone(), name: name.to_owned() }
    }

    fn find(&self, name: &str) -> Result<u64> {
        let address = self.places.get(name).and_then(|place| place.address());
        address.map(|address| self.image.map.base + address).ok_or_else(|| self.not_defined(name))
    }

    /// Tells the predictor that a function is about to be called.
    fn expect(&self, id: u32) {
        let entry = &self.control.entries[id as usize];
        if entry.code.load(SeqCst) == 0 {
            entry.wishes.fetch_or(IS_EXPECTED, SeqCst);
            self.control.notify(id, false);
        }
    }

    fn prepare(&self, name: &str, arguments: &'static [*mut c_char]) -> Result<u64> {
        let (address, initialize) = (self.find(name)?, self.find("hotcold.initialize")?);
        if let Place::Function(id, _) = self.places[name] {
            self.expect(id);
        }
        self.initialized.call_once(|| {
            let constructors = self.program.first_functions.iter().filter(|&&id| self.program.name(id) != "main");
            constructors.for_each(|&id| self.expect(id));
            // SAFETY: the promise made for `new`; the list ends with a null pointer.
            unsafe { call(initialize, arguments) };
        });
        Ok(address)
    }
}

impl Drop for Jit {
    fn drop(&mut self) {
        let handle = self.program.other_symbols.iter().find(|symbol| symbol.name == "__dso_handle");
        if let Some(handle) = handle.and_then(|symbol| symbol.place.address()) {
            // SAFETY: the promise made for `new`.
            unsafe { __cxa_finalize((self.image.map.base + handle) as *mut c_void) };
        }
        self.channel.get_mut().unwrap_or_else(PoisonError::into_inner).send(&Request::Retire);
    }
}

/// The start of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    base: u64,
    name: AtomicPtr<c_char>,
}

/// An image that is loaded for good. Debuggers can read its file as long as this lives.
struct Loaded {
    map: &'static LinkMap,
    _file: File,
}

impl Loaded {
    /// # Safety
    /// The constructors of its libraries run.
    unsafe fn new(image: &[u8]) -> Result<Self> {
        static LOADED: AtomicU64 = AtomicU64::new(0);
        let file = files::in_memory(image).map_err(cannot("make the program's image"))?;
        let folder = std::fs::canonicalize("/proc/self/fd").map_err(cannot("read /proc/self"))?;
        // The loader takes a name that it knows for the same library, and descriptors are reused. So
        // each path spells a new number, with steps that lead nowhere.
        let steps = format!("{:b}", LOADED.fetch_add(1, SeqCst)).replace('0', "/").replace('1', "./");
        let path = CString::new(format!("{}/{steps}{}", folder.display(), file.as_raw_fd())).unwrap_or_default();
        // SAFETY: the caller's promise. After a failure `dlerror` gives a C string, and else the handle
        // has a `link_map`, which is never closed.
        unsafe {
            let (handle, mut map) = (libc::dlopen(path.as_ptr(), libc::RTLD_LAZY), std::ptr::null::<LinkMap>());
            if handle.is_null() || libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
                return Err(Error::Library(CStr::from_ptr(libc::dlerror()).to_string_lossy().into()));
            }
            Ok(Self { map: &*map, _file: file })
        }
    }
}

impl Drop for Loaded {
    /// A debugger would open whatever gets the descriptor next, and hang on a pipe.
    fn drop(&mut self) {
        self.map.name.store(CString::default().into_raw(), SeqCst);
    }
}

/// # Safety
/// This runs the program's code. `arguments` must end with a null pointer.
unsafe fn call(entry: u64, arguments: &'static [*mut c_char]) -> c_int {
    // SAFETY: the caller's promise. A function ignores arguments that it does not declare.
    unsafe { std::mem::transmute::<u64, Entry>(entry)(arguments.len() as c_int - 1, arguments.as_ptr(), libc::environ) }
}
