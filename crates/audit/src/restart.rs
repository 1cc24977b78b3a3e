//! Puts the process back as `exec` left it, with the stand-ins in place, and enters the loader again.
//!
//! At `exec`, the stack holds the number of arguments, their pointers, those of the environment, and
//! the auxiliary vector, in which the kernel tells the loader where it and the program lie. Both
//! lists of pointers end in a null. So far, only the loader and this module have run.

use crate::image::{DYNAMIC, INTERPRETER, Image, LOAD, PROGRAM_HEADERS, Segment};
use crate::system::{self, Call, EXECUTE, File, PAGE, call};
use crate::{debugger, hook, table};
use core::arch::asm;
use core::ffi::CStr;
use core::slice;

const AT_PHDR: usize = 3;
const AT_PHNUM: usize = 5;
const AT_BASE: usize = 7;
const AT_ENTRY: usize = 9;

/// The module's constructor. It returns only if it leaves the process to the originals.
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
        // SAFETY: the stack has the layout that this file opens with.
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

    /// The value of a variable that is set exactly once.
    fn variable(&self, name: &str) -> Option<(*mut u8, &'static [u8])> {
        let mut found = self.environment.iter().filter_map(|&entry| {
            // SAFETY: each entry ends in a zero, and stays.
            let text = unsafe { CStr::from_ptr(entry.cast()) }.to_bytes();
            let value = text.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?;
            Some((entry.wrapping_add(name.len() + 1), value))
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

/// A file that the kernel has mapped.
struct Mapped {
    image: Image,
    base: usize,
}

impl Mapped {
    unsafe fn program(stack: &mut Stack) -> Option<Self> {
        let image = Image::read(File::open(c"/proc/self/exe")?)?;
        let (headers, count) = (*stack.auxiliary(AT_PHDR)?, *stack.auxiliary(AT_PHNUM)?);
        // SAFETY: the auxiliary vector says that the headers are there.
        let is_same = unsafe { slice::from_raw_parts(headers as *const Segment, count) } == image.segments();
        let base = headers.wrapping_sub(image.of_kind(PROGRAM_HEADERS).next()?.address);
        is_same.then_some(Self { image, base })
    }

    unsafe fn loader(stack: &mut Stack, program: &Self) -> Option<Self> {
        let base = Some(*stack.auxiliary(AT_BASE)?).filter(|&base| base != 0)?;
        // SAFETY: the loader has read its own path from there too.
        let path = unsafe { program.bytes(program.image.of_kind(INTERPRETER).next()?) };
        let file = File::open(CStr::from_bytes_until_nul(path).ok()?)?;
        // An upgrade may have replaced it just now. The first page has the headers and the build id.
        // SAFETY: a loader's first segment begins with its file.
        let is_same = file.read_start(&mut [0; PAGE])? == unsafe { slice::from_raw_parts(base as *const u8, PAGE) };
        is_same.then_some(Self { image: Image::read(file)?, base })
    }

    unsafe fn bytes(&self, segment: &Segment) -> &[u8] {
        // SAFETY: the caller names a segment that is mapped and readable.
        unsafe { slice::from_raw_parts((self.base + segment.address) as *const u8, segment.file_bytes) }
    }

    /// The address of a symbol that the loader exports. Linkers put the names right after the symbols.
    unsafe fn symbol(&self, name: &CStr) -> Option<usize> {
        const DT_STRTAB: usize = 5;
        const DT_SYMTAB: usize = 6;
        // SAFETY: the dynamic section and the tables that it names are mapped.
        unsafe {
            let entries = self.bytes(self.image.of_kind(DYNAMIC).next()?).align_to::<[usize; 2]>().1;
            // The loader may have added its base to these already.
            let table = |tag| {
                let value = entries.iter().find(|entry| entry[0] == tag)?[1];
                Some(if value < self.base { self.base + value } else { value })
            };
            let (symbols, names) = (table(DT_SYMTAB)?, table(DT_STRTAB)?);
            let symbols = slice::from_raw_parts(symbols as *const [usize; 3], names.checked_sub(symbols)? / 24);
            let is_wanted = |symbol: &&[usize; 3]| CStr::from_ptr((names + symbol[0] as u32 as usize) as _) == name;
            symbols.iter().find(is_wanted).map(|symbol| self.base + symbol[1])
        }
    }

    /// Since glibc 2.35, the loader has registered restartable sequences by now, and could not do so again.
    unsafe fn unregister_rseq(&self) {
        const LEAST_BYTES: usize = 32;
        const UNREGISTER: usize = 1;
        const SIGNATURE: usize = 0x5305_3053;
        // SAFETY: glibc's manual gives the variables' types. The area is at an offset from the thread pointer.
        unsafe {
            let Some((size, offset)) = self.symbol(c"__rseq_size").zip(self.symbol(c"__rseq_offset")) else { return };
            let thread: usize;
            asm!("mov {}, fs:0", out(reg) thread, options(nostack, readonly));
            let area = thread.wrapping_add_signed((offset as *const isize).read());
            call(Call::Rseq, [area, LEAST_BYTES.max((size as *const u32).read() as usize), UNREGISTER, SIGNATURE]);
        }
    }
}

unsafe fn restart(mut stack: Stack) -> Option<()> {
    // Another auditor has either run already or would be hidden with this one.
    let (audit, _) = stack.variable("LD_AUDIT").filter(|(_, path)| path.starts_with(b"/") && !path.contains(&b':'))?;
    let value = |name| stack.variable(name).map_or(&[][..], |(_, value)| value);
    let table = if debugger::is_attached(value("LD_PRELOAD")) { &[] } else { value(table::VARIABLE) };
    // SAFETY: the process is as this file opens with, so nothing but the loader has state to lose.
    unsafe {
        let program = Mapped::program(&mut stack)?;
        let loader = Mapped::loader(&mut stack, &program)?;
        let code = loader.bytes(loader.image.of_kind(LOAD).find(|segment| segment.protection() & EXECUTE != 0)?);
        stack.rescue_variables()?;
        hook::install(code.as_ptr().addr() + hook::find_open(code)?, table)?;

        // From here on there is no way back, as the loader would drop the module with the hook.
        let stand_in = hook::stand_in(table, program.image.file.0).and_then(Image::read).filter(|stand_in| {
            stand_in.of_kind(PROGRAM_HEADERS).count() == 1 && stand_in.make_room(&program.image, program.base).is_some()
        });
        loader.unregister_rseq();
        let placed = match &stand_in {
            Some(stand_in) => take_place(stand_in, &program, &mut stack),
            None => program.image.reset(program.base),
        };
        if placed.and(loader.image.reset(loader.base)).is_none() {
            system::abort();
        }
        hook::hide_until_first_open(audit);
        let entry = loader.base + loader.image.entry();
        drop((stand_in, program, loader));
        asm!("mov rsp, rdi", "xor ebp, ebp", "jmp rax", in("rdi") stack.top, in("rax") entry, in("rdx") 0, options(noreturn))
    }
}

unsafe fn take_place(stand_in: &Image, program: &Mapped, stack: &mut Stack) -> Option<()> {
    *stack.auxiliary(AT_PHDR)? = program.base + stand_in.of_kind(PROGRAM_HEADERS).next()?.address;
    *stack.auxiliary(AT_PHNUM)? = stand_in.segments().len();
    *stack.auxiliary(AT_ENTRY)? = program.base + stand_in.entry();
    // SAFETY: none of the program has run.
    unsafe { stand_in.replace(&program.image, program.base) }
}
