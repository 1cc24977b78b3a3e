//! A function's source lines, without the rest of its debug information.
//!
//! An object that kept the program's own compile unit would repeat all of its types and variables.
//! So each gets a fresh unit with line tables only.

use std::ptr::{null, null_mut};

use llvm_sys::LLVMModuleFlagBehavior;
use llvm_sys::core::*;
use llvm_sys::debuginfo::*;
use llvm_sys::prelude::*;
use rustc_hash::FxHashMap;

use crate::ffi::counted;
use crate::handles::{Function, Instruction, Metadata, Module};

/// The operands of a scope, as DebugInfoMetadata.h has them.
const PARENT: u32 = 1;
const NAME: u32 = 2;
const LINKAGE_NAME: u32 = 3;
/// The last version whose line tables hold their file names themselves, and need no relocation for them.
const DWARF_VERSION: u64 = 4;

/// Metadata stays valid when the function that it came from is stripped.
pub struct Lines {
    subprogram: Metadata,
    locations: Vec<(Instruction, Metadata)>,
}

impl Lines {
    pub fn of(function: Function) -> Option<Self> {
        let subprogram = function.subprogram()?;
        let locations = function.instructions().filter_map(|instruction| Some((instruction, instruction.location()?)));
        Some(Self { subprogram, locations: locations.collect() })
    }

    /// Gives the lines back to their instructions, which are now those of `function`.
    pub fn attach(self, module: Module, function: Function) {
        // SAFETY: all metadata is of the module's context, and the builder lives only here.
        unsafe {
            let mut copier = Copier::new(module, LLVMDIScopeGetFile(self.subprogram.0));
            function.set_subprogram(Some(Metadata(copier.subprogram(self.subprogram.0))));
            for (instruction, location) in self.locations {
                instruction.set_location(Some(Metadata(copier.location(location.0))));
            }
            LLVMDIBuilderFinalize(copier.builder);
            LLVMDisposeDIBuilder(copier.builder);
        }
    }
}

struct Copier {
    context: LLVMContextRef,
    builder: LLVMDIBuilderRef,
    /// For what has no file.
    file: LLVMMetadataRef,
    copies: FxHashMap<LLVMMetadataRef, LLVMMetadataRef>,
}

/// # Safety
/// Each method needs metadata of the kind that it is named after, from the copier's context.
impl Copier {
    unsafe fn new(module: Module, file: LLVMMetadataRef) -> Self {
        // SAFETY: each string is passed with its length.
        unsafe {
            let (context, builder) = (LLVMGetModuleContext(module.0), LLVMCreateDIBuilder(module.0));
            let file =
                if file.is_null() { LLVMDIBuilderCreateFile(builder, c"?".as_ptr(), 1, null(), 0) } else { file };
            for (key, value) in
                [("Dwarf Version", DWARF_VERSION), ("Debug Info Version", LLVMDebugMetadataVersion().into())]
            {
                let value = module.context().integer(32).constant(value).as_metadata().0;
                let behavior = LLVMModuleFlagBehavior::LLVMModuleFlagBehaviorWarning;
                LLVMAddModuleFlag(module.0, behavior, key.as_ptr().cast(), key.len(), value);
            }
            let language = LLVMDWARFSourceLanguage::LLVMDWARFSourceLanguageC_plus_plus;
            let (kind, none) = (LLVMDWARFEmissionKind::LLVMDWARFEmissionKindLineTablesOnly, null());
            // The last flag that is set, "for profiling", keeps the entries and names of functions.
            LLVMDIBuilderCreateCompileUnit(
                builder, language, file, none, 0, 1, none, 0, 0, none, 0, kind, 0, 0, 1, none, 0, none, 0,
            );
            Self { context, builder, file, copies: FxHashMap::default() }
        }
    }

    unsafe fn location(&mut self, old: LLVMMetadataRef) -> LLVMMetadataRef {
        if old.is_null() {
            return old;
        }
        if let Some(&known) = self.copies.get(&old) {
            return known;
        }
        // SAFETY: a location has a scope, and may have the location of the call that was inlined.
        let new = unsafe {
            let (scope, call) =
                (self.scope(LLVMDILocationGetScope(old)), self.location(LLVMDILocationGetInlinedAt(old)));
            let (line, column) = (LLVMDILocationGetLine(old), LLVMDILocationGetColumn(old));
            LLVMDIBuilderCreateDebugLocation(self.context, line, column, scope, call)
        };
        *self.copies.entry(old).or_insert(new)
    }

    /// Of a lexical block only the file is kept.
    unsafe fn scope(&mut self, old: LLVMMetadataRef) -> LLVMMetadataRef {
        // SAFETY: the parents of a block lead to a subprogram.
        unsafe {
            let mut function = old;
            while !matches!(LLVMGetMetadataKind(function), LLVMMetadataKind::LLVMDISubprogramMetadataKind) {
                function = LLVMValueAsMetadata(self.operand(function, PARENT));
            }
            let (new, file) = (self.subprogram(function), LLVMDIScopeGetFile(old));
            if file.is_null() || file == LLVMDIScopeGetFile(new) {
                return new;
            }
            LLVMDIBuilderCreateLexicalBlockFile(self.builder, new, file, 0)
        }
    }

    unsafe fn subprogram(&mut self, old: LLVMMetadataRef) -> LLVMMetadataRef {
        if let Some(&known) = self.copies.get(&old) {
            return known;
        }
        // SAFETY: the names are strings or absent, and LLVM copies them.
        let new = unsafe {
            let [name, linkage_name] = [NAME, LINKAGE_NAME].map(|index| match self.operand(old, index) {
                absent if absent.is_null() => &[][..],
                text => counted(|length| LLVMGetMDString(text, length)),
            });
            let file = Some(LLVMDIScopeGetFile(old)).filter(|file| !file.is_null()).unwrap_or(self.file);
            let ty = LLVMDIBuilderCreateSubroutineType(self.builder, file, null_mut(), 0, 0);
            let (builder, line) = (self.builder, LLVMDISubprogramGetLine(old));
            let (short, long) = (name.as_ptr().cast(), linkage_name.as_ptr().cast());
            LLVMDIBuilderCreateFunction(
                builder,
                file,
                short,
                name.len(),
                long,
                linkage_name.len(),
                file,
                line,
                ty,
                0,
                1,
                line,
                0,
                1,
            )
        };
        *self.copies.entry(old).or_insert(new)
    }

    unsafe fn operand(&self, node: LLVMMetadataRef, index: u32) -> LLVMValueRef {
        // SAFETY: the callers ask only for operands that the node has.
        unsafe { LLVMGetOperand(LLVMMetadataAsValue(self.context, node), index) }
    }
}
