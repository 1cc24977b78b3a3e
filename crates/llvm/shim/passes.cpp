// Registers the passes, and lends Rust the pass manager while one of them runs.
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/Module.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Plugins/PassPlugin.h"

using namespace llvm;

static_assert(LLVM_PLUGIN_API_VERSION == 2 && sizeof(PassPluginLibraryInfo) == 5 * sizeof(void *),
              "host.rs describes this structure");

struct Host {
  FunctionAnalysisManager &analyses;
  FunctionPassManager &cleanup;
};

// The numbers of `Pass` in options.rs.
enum Kind { Split, PartialInline };

extern "C" bool hotcold_run(Kind, Module *, Host *, const char *parameters, size_t length);

namespace {

template <Kind kind> struct HotColdPass : PassInfoMixin<HotColdPass<kind>> {
  std::string parameters;
  FunctionPassManager cleanup;

  HotColdPass(PassBuilder &builder, StringRef parameters = "") : parameters(parameters) {
    cantFail(builder.parsePassPipeline(cleanup, "instsimplify,early-cse,simplifycfg"));
  }

  static StringRef name() { return kind == Split ? "hotcold-split" : "hotcold-partial-inline"; }

  PreservedAnalyses run(Module &module, ModuleAnalysisManager &analyses) {
    Host host{analyses.getResult<FunctionAnalysisManagerModuleProxy>(module).getManager(), cleanup};
    // Rust moves and deletes what cached results point to.
    host.analyses.clear();
    bool changed = hotcold_run(kind, &module, &host, parameters.data(), parameters.size());
    return changed ? PreservedAnalyses::none() : PreservedAnalyses::all();
  }
};

template <Kind kind> bool addIfNamed(PassBuilder &builder, ModulePassManager &passes, StringRef text) {
  if (!text.consume_front(HotColdPass<kind>::name())) return false;
  if (!text.empty() && !(text.consume_front("<") && text.consume_back(">"))) return false;
  passes.addPass(HotColdPass<kind>(builder, text));
  return true;
}

void addBoth(PassBuilder &builder, ModulePassManager &passes, OptimizationLevel level) {
  if (level.getSpeedupLevel() == 0) return;
  passes.addPass(HotColdPass<PartialInline>(builder));
  passes.addPass(HotColdPass<Split>(builder));
}

} // namespace

extern "C" {

void hotcold_register(PassBuilder &builder) {
  builder.registerPipelineParsingCallback(
      [&](StringRef text, ModulePassManager &passes, ArrayRef<PassBuilder::PipelineElement>) {
        return addIfNamed<Split>(builder, passes, text) ||
               addIfNamed<PartialInline>(builder, passes, text);
      });
  builder.registerOptimizerLastEPCallback(
      [&](ModulePassManager &passes, OptimizationLevel level, ThinOrFullLTOPhase phase) {
        // Splitting before the link would hide code from the link's optimizer.
        if (phase != ThinOrFullLTOPhase::ThinLTOPreLink && phase != ThinOrFullLTOPhase::FullLTOPreLink)
          addBoth(builder, passes, level);
      });
  builder.registerFullLinkTimeOptimizationLastEPCallback(
      [&](ModulePassManager &passes, OptimizationLevel level) { addBoth(builder, passes, level); });
}

void hotcold_clean_up(Host *host, Function *function) {
  host->cleanup.run(*function, host->analyses);
  host->analyses.clear();
}

bool hotcold_target_can_inline(Host *host, Function *caller, Function *callee) {
  bool can = host->analyses.getResult<TargetIRAnalysis>(*caller).areInlineCompatible(caller, callee);
  host->analyses.clear();
  return can;
}
}
