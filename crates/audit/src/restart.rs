//! Puts the process back as `exec` left it, with the stand-ins in place, and enters the loader again.
//!
//! At `exec`, the stack holds the number of arguments, their pointers, those of the environment, and
//! the auxiliary vector, in which the kernel tells the loader where it and the program lie. Both
//! lists of pointers end in a null. So far, only the loader and this module have run.

use crate::arch::{self, Call, call};
use crate::image::{Mapped, StandIn};
use crate::system::{self, File, OWN_PROGRAM, PATH_MAX};
use crate::variable::AuditVariable;
use crate::{debugger, hook, table};
use core::ffi::CStr;
use core::slice;

const AT_PHDR: usize = 3;
const AT_PHNUM: usize = 5;
const AT_BASE: usize = 7;
const AT_ENTRY: usize = 9;

/// The module's constructor. It returns only if it cannot start the loader again.
///
/// # Safety
/// Only glibc's loader may call it, as it loads the module for `LD_AUDIT`.
pub unsafe extern "C" fn start(count: i32, arguments: *mut *mut u8) {
    // SAFETY: the loader passes the kernel's own list of arguments.
    unsafe { restart(Stack::new(count as usize, arguments)) };
}

struct Stack {
    top: *mut usize,
    environment: &'static mut [*mut u8],
    auxiliary: &'static mut [[usize; 2]],
}

impl Stack {
    unsafe fn new(count: usize, arguments: *mut *mut u8) -> Self {
        // SAFETY: the stack has the layout that the top of this file describes.
        unsafe {
            let environment = arguments.add(count + 1);
            let variables = (0..).take_while(|&index| !environment.add(index).read().is_null()).count();
            let auxiliary = environment.add(variables + 1).cast::<[usize; 2]>();
            let pairs = (0..).take_while(|&index| auxiliary.add(index).read()[0] != 0).count();
            Self {
                top: arguments.sub(1).cast(),
                environment: slice::from_raw_parts_mut(environment, variables),
                auxiliary: slice::from_raw_parts_mut(auxiliary, pairs),
            }
        }
    }

    /// The entry and the value of a variable that is set exactly once.
    fn variable(&self, name: &str) -> Option<(*mut u8, &'static [u8])> {
        let mut found = self.environment.iter().filter_map(|&entry| {
            // SAFETY: each entry ends in a zero, and stays.
            let text = unsafe { CStr::from_ptr(entry.cast()) }.to_bytes();
            let value = text.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
            Some((entry, value))
        });
        found.next().filter(|_| found.next().is_none())
    }

    fn auxiliary(&mut self, key: usize) -> Option<&mut usize> {
        self.auxiliary.iter_mut().find(|pair| pair[0] == key).map(|pair| &mut pair[1])
    }

    /// Before glibc 2.39, the loader moves `GLIBC_TUNABLES` into its own data, which is about to be reset.
    fn rescue_variables(&mut self) -> Option<()> {
        for entry in self.environment.iter_mut().filter(|entry| entry.addr() < self.top.addr()) {
            // SAFETY: each entry ends in a zero.
            *entry = system::leak(unsafe { CStr::from_ptr(entry.cast()) }.to_bytes())?.as_mut_ptr();
        }
        Some(())
    }
}

unsafe fn restart(mut stack: Stack) -> Option<()> {
    // Give up if `LD_AUDIT` names another module too: that one has either run already, or would be hidden
    // along with this one.
    let (audit, _) = stack.variable("LD_AUDIT").filter(|(_, path)| !path.contains(&b':'))?;
    let audit = AuditVariable(audit.cast());
    let value = |name| stack.variable(name).map_or(&[][..], |(_, value)| value);
    let table = if debugger::is_attached(value("LD_PRELOAD")) { &[] } else { value(table::VARIABLE) };
    // SAFETY: only the loader and this module have run, so nothing but the loader has state to lose.
    unsafe {
        let (loader, entry) = match *stack.auxiliary(AT_BASE)? {
            0 => return execute_loader_again(&stack, audit),
            base => Mapped::loader(base),
        };
        let program = Mapped::program(*stack.auxiliary(AT_PHDR)?, *stack.auxiliary(AT_PHNUM)?);
        system::can_discard_writes().then_some(())?;
        stack.rescue_variables()?;
        let site = loader.code().and_then(|code| Some(code.as_ptr().addr() + arch::find_open(code)?));
        let is_hooked = site.and_then(|site| hook::install(site, table)).is_some();

        // From here on there is no way back.
        unregister_rseq(&loader);
        if place_program(program, if is_hooked { table } else { &[] }, &mut stack).and(loader.reset()).is_none() {
            system::abort();
        }
        audit.hide();
        if is_hooked {
            hook::show_at_first_open(audit);
        }
        arch::enter(entry, stack.top)
    }
}

unsafe fn place_program(program: Mapped, table: &[u8], stack: &mut Stack) -> Option<()> {
    let file = File::open(OWN_PROGRAM).and_then(|original| hook::stand_in(table, original.0));
    // SAFETY: none of the program has run.
    let values = unsafe {
        let Some(stand_in) = file.and_then(|file| StandIn::new(file, &program)) else { return program.reset() };
        stand_in.take_place()?
    };
    for (key, value) in [AT_PHDR, AT_PHNUM, AT_ENTRY].into_iter().zip(values) {
        *stack.auxiliary(key)? = value;
    }
    Some(())
}

/// Since glibc 2.35, the loader has registered restartable sequences by now, and could not do so again.
unsafe fn unregister_rseq(loader: &Mapped) {
    const LEAST_BYTES: usize = 32;
    const UNREGISTER: usize = 1;
    let Some((size, offset)) = loader.symbol(c"__rseq_size").zip(loader.symbol(c"__rseq_offset")) else { return };
    // SAFETY: glibc's manual gives the variables' types. The area is at an offset from the thread pointer.
    unsafe {
        let area = arch::thread_pointer().wrapping_add_signed((offset as *const isize).read());
        call(
            Call::Rseq,
            [area, LEAST_BYTES.max((size as *const u32).read() as usize), UNREGISTER, arch::RSEQ_SIGNATURE],
        );
    }
}

/// For `ld.so PROGRAM`, where the loader has mapped the program and taken its own options off the stack.
/// Only the kernel can undo that, and `LD_AUDIT` has to stay hidden then. Returns only on failure.
unsafe fn execute_loader_again(stack: &Stack, audit: AuditVariable) -> Option<()> {
    /// The kernel's limit on the words and their pointers together.
    const MOST_BYTES: usize = 6 << 20;
    let words = File::open(c"/proc/self/cmdline")?.read_start(system::allocate(MOST_BYTES)?)?;
    let mut path = [0u8; PATH_MAX];
    // SAFETY: the buffers are as long as the calls are told, and zeros follow the path and both lists.
    unsafe {
        let pointers = system::allocate(MOST_BYTES)?.align_to_mut::<usize>().1;
        for (pointer, word) in pointers.iter_mut().zip(words.split_inclusive(|&byte| byte == 0)) {
            *pointer = word.as_ptr() as usize;
        }
        call(Call::Readlink, [OWN_PROGRAM.as_ptr() as usize, path.as_mut_ptr() as usize, PATH_MAX - 1])?;
        audit.hide();
        call(Call::Execve, [path.as_ptr() as usize, pointers.as_ptr() as usize, stack.environment.as_ptr() as usize]);
        audit.show();
    }
    None
}
