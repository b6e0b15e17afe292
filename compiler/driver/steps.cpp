#include "compiler/driver/steps.h"

#include "compiler/timeline/clocks.h"
#include "mlir/Transforms/Passes.h"

namespace tlc {
namespace {

std::unique_ptr<mlir::Pass> cse() { return mlir::createCSEPass(); }

std::unique_ptr<mlir::Pass> canonicalize() {
  // These skip a rounding on the way from an integer to a narrow float.
  return mlir::createCanonicalizerPass(
      mlir::GreedyRewriteConfig().setUseTopDownTraversal().setRegionSimplificationLevel(
          mlir::GreedySimplifyRegionLevel::Normal),
      {"(anonymous namespace)::TruncFSIToFPToSIToFP", "(anonymous namespace)::TruncFUIToFPToUIToFP"});
}

}  // namespace

ArrayRef<Step> steps() {
  using enum tile::Phase;
  static const std::vector<Step> kSteps = {
      {"tl-read-schedules", "Write each explicit schedule onto its statements", Written, Written,
       read_schedules},
      {"tl-fold-control", "Remove the loops and branches that constants decide", Written, Written,
       fold_control},
      {"tl-normalize", "Fold slices and apply annotations", Written, Normal, normalize},
      {"tl-check-parallel-loops", "Refuse parallel loops whose iterations collide", Normal, Normal,
       check_parallel_loops},
      {.name = "cse", .needs = Normal, .gives = Normal, .run = cse},
      {"tl-drop-bounds-checks", "Remove branches that only keep stores in their tensors", Normal, Normal,
       drop_bounds_checks},
      {"tl-fuse-products", "Fuse products into sums where no use sees two roundings", Normal, Normal,
       fuse_products},
      {"tl-stop-at-checks", "After a failed check, skip what could do harm", Normal, Normal, stop_at_checks},
      {"tl-wrap-in-points", "Put allocations first and the rest in a tl.points", Normal, Points,
       wrap_in_points},
      {"tl-fit-target", "Lower stages and blocks to what a target without a producer has room for", Points,
       Points, fit_target},
      {"tl-choose-threads", "Choose the number of consumer threads", Points, Threads, choose_threads},
      {"tl-split-factors", "Multiply f32 on the tensor cores, in parts of bf16", Threads, Threads,
       split_factors},
      {"tl-partition-products", "Divide each product among the warps", Threads, Products, partition_products},
      {"tl-hold-operands", "Keep in registers an operand that a loop never changes", Products, Products,
       hold_operands},
      {"tl-split-products", "Share a long product among the blocks of a cluster", Products, Products,
       split_products},
      {"tl-reorder-depths", "Let 8-bit factors take their depth in the order of an accumulator", Products,
       Products, reorder_depths},
      {"tl-align-halos", "Widen a tile that starts or ends within a vector of its tensor", Products, Products,
       align_halos},
      {"tl-find-gathers", "Make copies of the loops that only fill a shared tile", Products, Products,
       find_gathers},
      {"tl-split-stores", "Store what a loop makes of an accumulator by a copy", Products, Products,
       split_stores},
      {"tl-stage-loads", "Send reads of tensors through shared tiles", Products, Products, stage_loads},
      {"tl-choose-shared-layouts", "Lay out shared tiles for their copies and products", Products,
       SharedLayouts, choose_shared_layouts},
      {"tl-turn-factors", "Copy the factors whose lines wgmma cannot read", SharedLayouts, SharedLayouts,
       turn_factors},
      {"tl-confirm-products", "Keep each product on a unit that can read its operands", SharedLayouts,
       Selected, confirm_products},
      {"tl-open-channels", "Give loads to the producer", Selected, Selected, open_channels},
      {"tl-choose-copy-units", "Give copies to TMA and cp.async", Selected, Copies, choose_copy_units},
      {"tl-check-schedules", "Check each explicit schedule", Copies, Checked, check_schedules},
      {"tl-overlap-products", "Run the last product of a loop one stage late", Checked, Checked,
       overlap_products},
      {"tl-plan-stages", "Run loads ahead, and place every statement of a pipelined loop", Checked, Planned,
       plan_stages},
      {"tl-expand-pipelines", "Turn staged loops into prologue, steady state and epilogue", Planned, Expanded,
       expand_pipelines},
      {"tl-plan-grid", "Choose persistence, order and clusters", Expanded, Expanded, plan_grid},
      {"tl-order-points", "Start the longest points first", Expanded, Expanded, order_points},
      {"tl-specialize-warps", "Split the kernel into producer and consumers", Expanded, Roles,
       specialize_warps},
      {"tl-shortcut-gathers", "Load by TMA a gather that turns out to be a whole box", Roles, Roles,
       shortcut_gathers},
      {"tl-decompose", "Rewrite tile operations as parallel loops over whole fragments", Roles, Decomposed,
       decompose},
      {"tl-simplify-updates", "Give the updates of a fragment one form", Decomposed, Decomposed,
       simplify_updates},
      {"tl-guard-masks", "Apply masks only to the tiles that they cut", Decomposed, Decomposed, guard_masks},
      {"tl-fold-exponents", "Fold scales and offsets into an exponential's one multiply-add", Decomposed,
       Decomposed, fold_exponents},
      {"tl-infer-layouts", "Infer fragment layouts and insert conversions", Decomposed, Inferred,
       infer_layouts},
      {"tl-defer-sums", "Combine running sums across lanes after their loop", Inferred, Inferred, defer_sums},
      {"tl-skip-by-vote", "Skip loops that do nothing for a warp's rows", Inferred, Inferred, skip_by_vote},
      {"tl-check-budget", "Refuse a kernel that does not fit", Inferred, Fitted, check_budget},
      {"tl-hold-loads", "Load once what a loop would read again and again", Fitted, Fitted, hold_loads},
      {"tl-prefetch-loads", "Ask L2 for what the next iteration loads into registers", Fitted, Fitted,
       prefetch_loads},
      {"tl-avoid-bank-conflicts", "Rearrange the shared tiles that only threads touch", Fitted, Fitted,
       avoid_bank_conflicts},
      {"tl-allocate-shared", "Size rings and place tiles in shared memory", Fitted, Allocated,
       allocate_shared},
      {"tl-pack-points", "Give a block several points that need one warp each", Allocated, Allocated,
       pack_points},
      {"tl-defer-stores", "Store one point's result during the next point's products", Allocated, Allocated,
       defer_stores},
      {"tl-split-operand-loops", "Compute an operand while the last one is still read", Allocated, Allocated,
       split_operand_loops},
      {"tl-await-products", "Wait for each wgmma as late as possible", Allocated, Awaited, await_products},
      {"tl-wait-for-nothing", "Tell ptxas that no product runs before a loop", Awaited, Awaited,
       wait_for_nothing},
      {"tl-settle-accumulators", "Write an accumulator between two loops of products", Awaited, Awaited,
       settle_accumulators},
      {"tl-cover-waits", "Put work between a running product and the wait for it", Awaited, Awaited,
       cover_waits},
      {"tl-anchor-operands", "Keep ptxas from reusing an unchanging register operand", Awaited, Awaited,
       anchor_operands},
      {"tl-insert-barriers", "Insert barriers, fences and waits for copies", Awaited, Synchronized,
       insert_barriers},
      {"tl-take-turns", "Make warpgroups issue their products in turn", Synchronized, Synchronized,
       take_turns},
      {"tl-wait-ahead", "Wait for the next tiles while the last product runs", Synchronized, Synchronized,
       wait_ahead},
      {"tl-place-clocks", "Read the clock between statements and around waits", Synchronized, Synchronized,
       timeline::place_clocks},
      {"tl-lower", "Lower to thread IR", Synchronized, Lowered, lower_kernel},
      {"tl-hide-constant-factors", "Keep ptxas from folding 8-bit factors", Lowered, Lowered,
       hide_constant_factors},
      {.name = "cse", .needs = Lowered, .gives = Lowered, .run = cse},
      {"tl-narrow-integers", "Compute in 32 bits what provably fits", Lowered, Lowered, narrow_integers},
      {"tl-select-arithmetic", "Choose instructions for float arithmetic", Lowered, Lowered,
       select_arithmetic},
      {.name = "canonicalize", .needs = Lowered, .gives = Lowered, .run = canonicalize},
      {.name = "cse", .needs = Lowered, .gives = Lowered, .run = cse},
      {"tl-rejoin-warps", "Bring lanes that have spun together before a branch that needs all", Lowered,
       Lowered, rejoin_warps},
      {"tl-hide-steps", "Keep NVRTC from making running sums", Lowered, Lowered, hide_steps},
  };
  return kSteps;
}

}  // namespace tlc
