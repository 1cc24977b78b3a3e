// What LLVM's C API cannot do. Nothing is decided here; src/shim.rs declares these functions.
#include "llvm/Analysis/ProfileSummaryInfo.h"
#include "llvm/IR/DIBuilder.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"
#include "llvm/Transforms/Utils/Cloning.h"
#include "llvm/Transforms/Utils/FunctionComparator.h"

using namespace llvm;

extern "C" {

bool hotcold_is_interposable(Function *function) { return function->isInterposable(); }

bool hotcold_is_dso_local(Function *function) { return function->isDSOLocal(); }

bool hotcold_is_swift_error(Value *value) { return value->isSwiftError(); }

bool hotcold_is_address_taken(BasicBlock *block) { return block->hasAddressTaken(); }

bool hotcold_remove_dead_blocks(Function *function) { return EliminateUnreachableBlocks(*function); }

void hotcold_rename_incoming(BasicBlock *block, BasicBlock *from, BasicBlock *to) {
  block->replacePhiUsesWith(from, to);
}

bool hotcold_attributes_can_inline(Function *caller, Function *callee) {
  return AttributeFuncs::areInlineCompatible(*caller, *callee);
}

bool hotcold_inline(CallBase *call) {
  InlineFunctionInfo info;
  return InlineFunction(*call, info, /*MergeAttributes=*/true).isSuccess();
}

bool hotcold_same_body(Function *first, Function *second) {
  GlobalNumberState numbers;
  return FunctionComparator(first, second, &numbers).compare() == 0;
}

Value *hotcold_declare(Module *module, const char *name, FunctionType *signature) {
  return module->getOrInsertFunction(name, signature).getCallee();
}

void hotcold_take_identity(Function *to, Function *from) {
  to->takeName(from);
  to->copyAttributesFrom(from);
  to->copyMetadata(from, 0);
}

void hotcold_copy_call_attributes(CallInst *to, CallInst *from) {
  to->setAttributes(from->getAttributes());
  to->setTailCallKind(from->getTailCallKind());
}

uint64_t hotcold_cold_count(Module *module) {
  return ProfileSummaryInfo(*module).getColdCountThreshold();
}

uint64_t hotcold_total_count(Module *module) {
  std::unique_ptr<ProfileSummary> summary(ProfileSummary::getFromMD(module->getProfileSummary(/*IsCS=*/false)));
  return summary ? summary->getTotalCount() : 0;
}

void hotcold_error(Module *module, const char *text) { module->getContext().emitError(text); }

bool hotcold_wants_remarks(Module *module, const char *pass) {
  LLVMContext &context = module->getContext();
  return context.getLLVMRemarkStreamer() || context.getDiagHandlerPtr()->isAnyRemarkEnabled(pass);
}

void hotcold_remark(const char *pass, const char *name, bool done, Instruction *at, const char *text) {
  if (done)
    at->getContext().diagnose(OptimizationRemark(pass, name, at) << text);
  else
    at->getContext().diagnose(OptimizationRemarkMissed(pass, name, at) << text);
}

// Gives `part` an artificial subprogram, into which the code from `parent` counts as inlined. So
// its scopes, labels and variables stay what they were.
void hotcold_adopt_debug_info(Function *part, Function *parent) {
  DISubprogram *original = parent->getSubprogram();
  // Even a parent without one may hold inlined code whose records must not span two functions.
  if (!original) return (void)stripDebugInfo(*part);
  LLVMContext &context = part->getContext();
  DIBuilder builder(*part->getParent(), /*AllowUnresolved=*/false, original->getUnit());
  DISubprogram *own = builder.createFunction(
      original->getFile(), part->getName(), part->getName(), original->getFile(), original->getLine(),
      builder.createSubroutineType(builder.getOrCreateTypeArray({})), original->getScopeLine(),
      DINode::FlagArtificial, DISubprogram::toSPFlags(true, true, true));
  builder.finalizeSubprogram(own);
  part->setSubprogram(own);

  DILocation *site = DILocation::getDistinct(context, original->getLine(), 0, own);
  DenseMap<const MDNode *, MDNode *> sites;
  DenseMap<DIAssignID *, DIAssignID *> assignments;
  auto inlined = [&](DILocation *at) -> DILocation * {
    if (!at) return nullptr;
    return DILocation::get(context, at->getLine(), at->getColumn(), at->getScope(),
                           DebugLoc::appendInlinedAt(at, site, context, sites), at->isImplicitCode());
  };
  for (BasicBlock &block : *part)
    for (Instruction &instruction : block) {
      instruction.setDebugLoc(inlined(instruction.getDebugLoc()));
      for (DbgRecord &record : instruction.getDbgRecordRange())
        record.setDebugLoc(inlined(record.getDebugLoc()));
      updateLoopMetadataDebugLocations(instruction, [&](Metadata *item) -> Metadata * {
        auto *at = dyn_cast_or_null<DILocation>(item);
        return at ? inlined(at) : item;
      });
      at::remapAssignID(assignments, instruction);
    }
}

// Passes every value in the variable records of `function` through `map`, which says if it is available.
void hotcold_map_debug_values(Function *function, bool (*map)(void *, Value **), void *state) {
  for (BasicBlock &block : *function)
    for (Instruction &instruction : block)
      for (DbgVariableRecord &record : filterDbgVars(instruction.getDbgRecordRange())) {
        if (Value *address = record.isDbgAssign() ? record.getAddress() : nullptr)
          map(state, &address) ? record.setAddress(address) : record.setKillAddress();
        for (unsigned index = 0; index < record.getNumVariableLocationOps(); index++)
          if (Value *value = record.getVariableLocationOp(index)) {
            Value *mapped = value;
            if (!map(state, &mapped)) mapped = PoisonValue::get(value->getType());
            if (mapped != value) record.replaceVariableLocationOp(index, mapped);
          }
      }
}
}
