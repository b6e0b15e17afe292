#include "compiler/driver/pipeline.h"

#include "compiler/budget/advice.h"
#include "compiler/driver/steps.h"
#include "compiler/tile/phases.h"
#include "compiler/timeline/clocks.h"
#include "mlir/Pass/PassRegistry.h"

namespace tlc {
namespace {

using tile::KernelOp;
using tile::Phase;

// What the passes of one compilation share.
struct Compilation {
  PipelineOptions options;
  // The program before the compiler made any choice, on which advice is tried.
  mlir::OwningOpRef<tile::ProgramOp> written;
};

KernelOp as_written(KernelOp kernel, tile::ProgramOp written) {
  const auto kernels = kernel.getParentOp().getOps<KernelOp>();
  return *std::next(written.getOps<KernelOp>().begin(),
                    std::count_if(kernels.begin(), std::next(llvm::find(kernels, kernel)),
                                  std::not_fn(&KernelOp::getDerived)) -
                        1);
}

const Step* first_that_needs(Phase phase) {
  return std::ranges::find(steps().begin(), steps().end(), phase, &Step::needs);
}

LogicalResult run_on_kernel(const Step& step, KernelOp kernel, std::optional<Reserve> closed,
                            tile::ProgramOp written);

// The steps from `first` on that precede the check of the budget.
Budget::Passes passes_from(const Step* first) {
  return [first](KernelOp kernel, std::optional<Reserve> closed) {
    for (const Step* step = first; step->gives < Phase::Fitted; ++step)
      if (failed(run_on_kernel(*step, kernel, closed, nullptr))) return failure();
    return success();
  };
}

LogicalResult run_on_kernel(const Step& step, KernelOp kernel, std::optional<Reserve> closed,
                            tile::ProgramOp written) {
  kernel.setPhase(step.gives);
  if (const auto* run = std::get_if<Step::OnKernel>(&step.run)) return (*run)(kernel);
  const auto advice = [&]() -> std::string {
    return written ? advise(as_written(kernel, written), passes_from(first_that_needs(Phase::Points))) : "";
  };
  return std::get<Step::WithBudget>(step.run)(kernel, Budget(kernel, passes_from(&step + 1), closed, advice));
}

class StepPass : public mlir::PassWrapper<StepPass, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(StepPass)

  StepPass(const Step& step, std::shared_ptr<Compilation> compilation)
      : step_(step), compilation_(std::move(compilation)) {}

  [[nodiscard]] StringRef getName() const override { return step_.name; }
  [[nodiscard]] StringRef getArgument() const override { return step_.name; }
  [[nodiscard]] StringRef getDescription() const override { return step_.description; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override { dialects().appendTo(registry); }

  void runOnOperation() override {
    for (const tile::ProgramOp program : getOperation().getOps<tile::ProgramOp>())
      if (failed(check_phase(program)) || failed(run_on(program))) return signalPassFailure();
  }

 private:
  [[nodiscard]] LogicalResult check_phase(tile::ProgramOp program) const {
    for (Operation& op : *program.getBody()) {
      if (!isa<KernelOp, thread::KernelOp>(op)) continue;
      const Phase phase = isa<KernelOp>(op) ? tile::phase_of(cast<KernelOp>(op)) : Phase::Lowered;
      if (phase == step_.needs) continue;
      return mlir::emitError(op.getLoc())
             << step_.name << " needs a kernel in phase " << stringifyPhase(step_.needs)
             << ", and this one is in phase " << stringifyPhase(phase);
    }
    return success();
  }

  [[nodiscard]] LogicalResult run_on(tile::ProgramOp program) const {
    if (const auto* run = std::get_if<Step::OnProgram>(&step_.run)) return (*run)(program);
    if (const auto* run = std::get_if<Step::OnThreads>(&step_.run)) {
      return success(llvm::all_of(program.getOps<thread::KernelOp>(),
                                  [&](thread::KernelOp kernel) { return succeeded((*run)(kernel)); }));
    }
    if (&step_ == first_that_needs(Phase::Points)) compilation_->written = program.clone();
    const auto& observe = compilation_->options.at_end_of_phase;
    const SmallVector<KernelOp> kernels(program.getOps<KernelOp>());
    for (const KernelOp kernel : kernels)
      if (observe && step_.gives != step_.needs) observe(step_.needs, kernel);
    for (const KernelOp kernel : kernels)
      if (failed(run_on_kernel(step_, kernel, std::nullopt, *compilation_->written))) return failure();
    return success();
  }

  const Step& step_;
  std::shared_ptr<Compilation> compilation_;
};

std::unique_ptr<mlir::Pass> make_pass(const Step& step, std::shared_ptr<Compilation> compilation) {
  if (const auto* make = std::get_if<Step::Upstream>(&step.run)) return (*make)();
  return std::make_unique<StepPass>(step, std::move(compilation));
}

// Whether one of the passes is the options' last.
bool add_passes(mlir::OpPassManager& manager, const PipelineOptions& options) {
  const StringRef last = options.last_pass;
  const auto compilation = std::make_shared<Compilation>(Compilation{options});
  for (const Step& step : steps()) {
    const bool reads_clocks = step.run == decltype(step.run)(timeline::place_clocks);
    if (!options.workarounds.allows_pass(step.name) ||
        (reads_clocks && !options.with_clocks && step.name != last))
      continue;
    manager.addPass(make_pass(step, compilation));
    if (step.name == last) return true;
  }
  return false;
}

LogicalResult parse_pipeline(mlir::OpPassManager& manager, StringRef options,
                             llvm::function_ref<LogicalResult(const llvm::Twine&)> refuse) {
  StringRef last = options;
  const bool stops = last.consume_front("until=") && add_passes(manager, {.last_pass = last.str()});
  if (options.empty()) add_passes(manager, {});
  return stops || options.empty() ? success() : refuse("tl-compile takes until=PASS, not " + options + "\n");
}

}  // namespace

mlir::DialectRegistry dialects() {
  mlir::DialectRegistry registry;
  registry.insert<tile::TileDialect, thread::ThreadDialect, arith::ArithDialect, math::MathDialect,
                  scf::SCFDialect>();
  return registry;
}

void register_passes() {
  for (const Step& step : steps())
    mlir::registerPass([&step] { return make_pass(step, std::make_shared<Compilation>()); });
  mlir::registerPassPipeline("tl-compile", "Run every pass, from tile IR to thread IR or until=PASS",
                             parse_pipeline, [](auto) {});
}

LogicalResult lower_to_threads(mlir::ModuleOp module, const PipelineOptions& options) {
  mlir::PassManager manager(module.getContext());
  add_passes(manager, options);
  return manager.run(module);
}

}  // namespace tlc
