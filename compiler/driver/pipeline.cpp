#include "compiler/driver/pipeline.h"

#include "compiler/passes.h"
#include "compiler/timeline/clocks.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Transforms/Passes.h"

namespace tlc {
namespace {

// Runs a function on each kernel of a module, or on each program.
template <typename Kernel, LogicalResult (*Run)(Kernel)>
class KernelPass : public mlir::PassWrapper<KernelPass<Kernel, Run>, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  KernelPass(StringRef argument, StringRef description) : argument_(argument), description_(description) {}

  [[nodiscard]] StringRef getName() const override { return argument_; }
  [[nodiscard]] StringRef getArgument() const override { return argument_; }
  [[nodiscard]] StringRef getDescription() const override { return description_; }
  void getDependentDialects(mlir::DialectRegistry& registry) const override { dialects().appendTo(registry); }

  void runOnOperation() override {
    for (auto program : this->getOperation().template getOps<tile::ProgramOp>()) {
      if constexpr (std::is_same_v<Kernel, tile::ProgramOp>) {
        if (failed(Run(program))) return this->signalPassFailure();
      } else {
        for (Kernel kernel : llvm::make_early_inc_range(program.template getOps<Kernel>()))
          if (failed(Run(kernel))) return this->signalPassFailure();
      }
    }
  }

 private:
  StringRef argument_;
  StringRef description_;
};

using MakePass = std::function<std::unique_ptr<mlir::Pass>()>;

template <auto Run>
MakePass pass(StringRef argument, StringRef description) {
  using Kernel = typename llvm::function_traits<decltype(Run)>::template arg_t<0>;
  return [=] { return std::make_unique<KernelPass<Kernel, Run>>(argument, description); };
}

std::vector<MakePass> sequence() {
  const MakePass cse = [] { return mlir::createCSEPass(); };
  const MakePass canonicalize = [] {
    // These skip a rounding on the way from an integer to a narrow float.
    return mlir::createCanonicalizerPass(
        mlir::GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
            mlir::GreedySimplifyRegionLevel::Normal),
        {"(anonymous namespace)::TruncFSIToFPToSIToFP", "(anonymous namespace)::TruncFUIToFPToUIToFP"});
  };
  return {
      pass<read_schedules>("tl-read-schedules", "Write each explicit schedule onto its statements"),
      pass<fold_control>("tl-fold-control", "Remove the loops and branches that constants decide"),
      pass<normalize>("tl-normalize", "Fold slices and apply annotations"),
      pass<check_parallel_loops>("tl-check-parallel-loops", "Refuse parallel loops whose iterations collide"),
      cse,
      pass<drop_bounds_checks>("tl-drop-bounds-checks",
                               "Remove branches that only keep stores in their tensors"),
      pass<fuse_products>("tl-fuse-products", "Fuse products into sums where no use sees two roundings"),
      pass<stop_at_checks>("tl-stop-at-checks", "After a failed check, skip what could do harm"),
      pass<wrap_in_points>("tl-wrap-in-points", "Put allocations first and the rest in a tl.points"),
      pass<choose_threads>("tl-choose-threads", "Choose the number of consumer threads"),
      pass<partition_products>("tl-partition-products", "Divide each product among the warps"),
      pass<hold_operands>("tl-hold-operands", "Keep in registers an operand that a loop never changes"),
      pass<split_products>("tl-split-products", "Share a long product among the blocks of a cluster"),
      pass<find_gathers>("tl-find-gathers", "Make copies of the loops that only fill a shared tile"),
      pass<split_stores>("tl-split-stores", "Store what a loop makes of an accumulator by a copy"),
      pass<stage_loads>("tl-stage-loads", "Send reads of tensors through shared tiles"),
      pass<choose_shared_layouts>("tl-choose-shared-layouts",
                                  "Lay out shared tiles for their copies and products"),
      pass<confirm_products>("tl-confirm-products", "Keep each product on a unit that can read its operands"),
      pass<open_channels>("tl-open-channels", "Give loads to the producer"),
      pass<choose_copy_units>("tl-choose-copy-units", "Give copies to TMA and cp.async"),
      pass<plan_stages>("tl-plan-stages", "Plan the stages of pipelined loops and check every schedule"),
      pass<expand_pipelines>("tl-expand-pipelines",
                             "Turn staged loops into prologue, steady state and epilogue"),
      pass<plan_grid>("tl-plan-grid", "Choose persistence, order and clusters"),
      pass<specialize_warps>("tl-specialize-warps", "Split the kernel into producer and consumers"),
      pass<shortcut_gathers>("tl-shortcut-gathers", "Load by TMA a gather that turns out to be a whole box"),
      pass<decompose>("tl-decompose", "Rewrite tile operations as parallel loops over whole fragments"),
      pass<guard_masks>("tl-guard-masks", "Apply masks only to the tiles that they cut"),
      pass<infer_layouts>("tl-infer-layouts", "Infer fragment layouts and insert conversions"),
      pass<defer_sums>("tl-defer-sums", "Combine running sums across lanes after their loop"),
      pass<skip_by_vote>("tl-skip-by-vote", "Skip loops that do nothing for a warp's rows"),
      pass<check_registers>("tl-check-registers", "Refuse fragments that cannot fit the registers"),
      pass<fuse_terms>("tl-fuse-terms", "Fuse products into the reduction that adds them up"),
      pass<allocate_shared>("tl-allocate-shared", "Size rings and place tiles in shared memory"),
      pass<defer_stores>("tl-defer-stores", "Store one point's result during the next point's products"),
      pass<split_operand_loops>("tl-split-operand-loops",
                                "Compute an operand while the last one is still read"),
      pass<await_products>("tl-await-products", "Wait for each wgmma as late as possible"),
      pass<cover_waits>("tl-cover-waits", "Put work between a running product and the wait for it"),
      pass<anchor_operands>("tl-anchor-operands", "Keep ptxas from reusing an unchanging register operand"),
      pass<insert_barriers>("tl-insert-barriers", "Insert barriers, fences and waits for copies"),
      pass<take_turns>("tl-take-turns", "Make warpgroups issue their products in turn"),
      pass<wait_ahead>("tl-wait-ahead", "Wait for the next tiles while the last product runs"),
      pass<lower_kernel>("tl-lower", "Lower to thread IR"),
      cse,
      pass<narrow_integers>("tl-narrow-integers", "Compute in 32 bits what provably fits"),
      pass<select_arithmetic>("tl-select-arithmetic", "Choose instructions for float arithmetic"),
      canonicalize,
      cse,
      pass<rejoin_warps>("tl-rejoin-warps",
                         "Bring lanes that have spun together before a branch that needs all"),
  };
}

std::unique_ptr<mlir::Pass> make_clocks_pass() {
  return pass<timeline::place_clocks>("tl-place-clocks",
                                      "Read the clock between statements and around waits")();
}

// These spend registers and shared memory on speed, before it is known how much the later passes need. A
// program that then does not fit is compiled again without them.
bool is_lavish(StringRef pass) {
  return pass == "tl-hold-operands" || pass == "tl-split-stores" || pass == "tl-stage-loads";
}

// Whether one of the passes is `last`, after which no more are added.
bool add_passes(mlir::OpPassManager& manager, StringRef last = "", bool with_clocks = false,
                bool is_thrifty = false) {
  for (const MakePass& make : sequence()) {
    std::unique_ptr<mlir::Pass> next = make();
    if (is_thrifty && is_lavish(next->getArgument())) continue;
    if (with_clocks && next->getArgument() == "tl-lower") manager.addPass(make_clocks_pass());
    manager.addPass(std::move(next));
    if (std::prev(manager.end())->getArgument() == last) return true;
  }
  return false;
}

LogicalResult parse_pipeline(mlir::OpPassManager& manager, StringRef options,
                             llvm::function_ref<LogicalResult(const llvm::Twine&)> refuse) {
  StringRef last = options;
  const bool stops = last.consume_front("until=") && add_passes(manager, last);
  if (options.empty()) add_passes(manager);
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
  for (const MakePass& make : sequence()) mlir::registerPass(make);
  mlir::registerPass(make_clocks_pass);
  mlir::registerPassPipeline("tl-compile", "Run every pass, from tile IR to thread IR or until=PASS",
                             parse_pipeline, [](auto) {});
}

LogicalResult lower_to_threads(mlir::ModuleOp module, bool with_clocks) {
  const auto run = [&](bool is_thrifty) {
    mlir::PassManager manager(module.getContext());
    add_passes(manager, "", with_clocks, is_thrifty);
    return manager.run(module);
  };
  mlir::OwningOpRef<mlir::ModuleOp> original = module.clone();
  std::vector<mlir::Diagnostic> diagnostics;
  std::optional<mlir::ScopedDiagnosticHandler> handler;
  handler.emplace(module.getContext(),
                  [&](mlir::Diagnostic& diagnostic) { diagnostics.push_back(std::move(diagnostic)); });
  const LogicalResult first = run(/*is_thrifty=*/false);
  handler.reset();
  if (failed(first)) {
    module.getBodyRegion().takeBody(original->getBodyRegion());
    return run(/*is_thrifty=*/true);
  }
  for (mlir::Diagnostic& diagnostic : diagnostics)
    module.getContext()->getDiagEngine().emit(std::move(diagnostic));
  return success();
}

}  // namespace tlc
