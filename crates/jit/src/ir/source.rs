//! One thread's own view of the program, in which bodies are read on demand.

use hotcold_ir::{Function, Kind, Lines, Machine, OwnedContext, OwnedModule, Value};
use rustc_hash::FxHashMap;

use crate::error::Result;
use crate::input::{Bitcode, check_target, invalid};

#[derive(Clone, Copy, PartialEq)]
enum Body {
    Unread,
    Verified,
    Taken,
}

pub struct Source {
    pub module: OwnedModule,
    /// Every thread finds them in the same order, so an index names a symbol.
    pub globals: Vec<Value>,
    pub indices: FxHashMap<Value, usize>,
    bodies: Vec<Body>,
    /// Set when labels have left with a body: those not yet read may refer to them.
    is_spent: bool,
    /// The source lines of the bodies that have been read, which are stripped of all else.
    lines: FxHashMap<usize, Lines>,
    bitcode: Bitcode,
}

impl Source {
    pub fn new(bitcode: &Bitcode) -> Result<Self> {
        let context = OwnedContext::new();
        context.discard_local_names();
        let module = OwnedModule::lazy(&context, bitcode.bytes).map_err(invalid(&bitcode.name))?;
        check_target(*module, &bitcode.name)?;
        Machine::new(0).adopt(&module);
        let globals: Vec<Value> = module.globals().filter(|global| !global.is_intrinsic()).collect();
        Ok(Self {
            indices: globals.iter().copied().zip(0..).collect(),
            bodies: vec![Body::Unread; globals.len()],
            is_spent: false,
            lines: FxHashMap::default(),
            bitcode: bitcode.clone(),
            globals,
            module,
        })
    }

    /// Checks all that has been read. Faulty debug information is no fault.
    pub fn verify(&mut self) -> Result<()> {
        if self.module.verify().is_ok() {
            return Ok(());
        }
        self.is_spent = true;
        self.module.strip_debug_info();
        self.module.verify().map_err(invalid(&self.bitcode.name))
    }

    /// The function with its body, which is read and verified if need be.
    pub fn read(&mut self, symbol: usize) -> Result<Function> {
        if self.is_spent || self.bodies[symbol] == Body::Taken {
            *self = Self::new(&self.bitcode)?;
        }
        let function = self.globals[symbol].as_function().expect("only functions are compiled");
        if self.bodies[symbol] == Body::Unread {
            self.module.materialize(function);
            if self.module.has_debug_info() {
                self.lines.extend(Lines::of(function).map(|lines| (symbol, lines)));
                self.strip(function);
            }
            if function.is_invalid() {
                // Only the check of a whole module gives the reason.
                self.is_spent = true;
                self.verify()?;
            }
            self.bodies[symbol] = Body::Verified;
        }
        Ok(function)
    }

    /// LLVM strips only whole modules, so the body visits one of its own.
    fn strip(&self, function: Function) {
        let module = self.module.sibling();
        let host = module.add_function(c"", function.value_type());
        host.take_blocks(function);
        module.strip_debug_info();
        function.take_blocks(host);
        function.set_subprogram(None);
    }

    /// Like [`Source::read`], for a caller that will move the body away.
    pub fn take(&mut self, symbol: usize) -> Result<(Function, Option<Lines>)> {
        let function = self.read(symbol)?;
        self.bodies[symbol] = Body::Taken;
        let mut users = function.blocks().flat_map(|block| block.value().users());
        self.is_spent = users.any(|user| user.kind() == Kind::LLVMBlockAddressValueKind);
        Ok((function, self.lines.remove(&symbol)))
    }
}
