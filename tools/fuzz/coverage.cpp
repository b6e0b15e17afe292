// Recognises each technique by the operations that a pass adds or leaves.
#include "tools/fuzz/coverage.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/driver/pipeline.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/plan/extract.h"
#include "compiler/thread/ops.h"
#include "compiler/tile/placement.h"
#include "runtime/cpu/sim/simulator.h"
#include "runtime/jit/compile/variant.h"

namespace tlc::fuzz {
namespace {

using Matcher = std::function<bool(Operation*)>;

enum class Sign : uint8_t {
  kAdds,    // the pass makes more operations match
  kLeaves,  // some operation matches after it
};

struct Technique {
  std::string_view name;
  StringRef pass;
  Sign sign;
  Matcher matches;
};

template <class Op>
Matcher any() {
  return [](Operation* op) { return isa<Op>(op); };
}

template <class Test>
Matcher where(Test test) {
  using Op = typename llvm::function_traits<Test>::template arg_t<0>;
  return [test](Operation* op) { return isa<Op>(op) && static_cast<bool>(test(cast<Op>(op))); };
}

Matcher tile_named(StringRef suffix) {
  return where([suffix](tile::AllocOp alloc) { return alloc.getName().ends_with(suffix); });
}

Matcher wgmma_in_warpgroups(int warpgroups) {
  return where([=](tile::GemmOp gemm) {
    return tile::is_asynchronous_product(gemm) && gemm->getParentOfType<tile::RoleOp>() &&
           threads_at(gemm) == warpgroups * kWarpgroupSize;
  });
}

// Persistence shows only once a block takes a second point.
bool outnumbers_blocks(tile::KernelOp kernel) {
  int64_t points = 1;
  for (const Value extent : kernel.getGrid()) points *= Ranges::typical(extent).value_or(0);
  return points > sim::kMultiprocessors;
}

Matcher persistent(tile::Persistence kind) {
  return where(
      [=](tile::KernelOp kernel) { return kernel.getPersistence() == kind && outnumbers_blocks(kernel); });
}

// Whether a later statement of the same loop, which `is_kind` accepts, is at a later stage.
bool runs_ahead(Operation* op, llvm::function_ref<bool(Operation*)> is_kind) {
  const std::optional<Placement> own = placement_of(op);
  for (Operation* next = op; own && next != nullptr; next = next->getNextNode())
    if (is_kind(next) && placement_of(next).value_or(Placement()).stage > own->stage) return true;
  return false;
}

const std::vector<Technique>& techniques() {
  using enum Sign;
  static const std::vector<Technique> kAll = {
      {"wgmma, A in shared memory", "tl-lower", kAdds,
       where([](thread::WgmmaOp op) { return op.getALow(); })},
      {"wgmma, A in registers", "tl-lower", kAdds,
       where([](thread::WgmmaOp op) { return op.getARegisters(); })},
      {"mma.sync", "tl-lower", kAdds, any<thread::MmaSyncOp>()},
      {"products of 8 or 32 bits by wgmma", "tl-lower", kAdds,
       where([](thread::WgmmaOp op) { return op.getElement().getIntOrFloatBitWidth() != 16; })},
      {"products of 8 or 32 bits by mma.sync", "tl-lower", kAdds,
       where([](thread::MmaSyncOp op) { return op.getElement().getIntOrFloatBitWidth() != 16; })},
      {"sums by TMA", "tl-lower", kAdds, where([](thread::TmaStoreOp op) { return op.getAdd(); })},
      {"atomics on vectors", "tl-lower", kAdds, where([](thread::AtomicGlobalOp op) {
         return op.getKind() == thread::Atomic::Add && op.getValues().size() > 1;
       })},
      {"a product one stage late", "tl-overlap-products", kAdds, where([](tile::GemmOp gemm) {
         return tile::is_asynchronous_product(gemm) && runs_ahead(gemm, tile::is_asynchronous_product);
       })},
      {"a token carried over a back edge", "tl-await-products", kAdds, any<scf::IfOp>()},
      {"ping-pong turns", "tl-take-turns", kAdds, any<tile::TakeTurnOp>()},
      {"waits ahead", "tl-wait-ahead", kAdds, any<tile::ReceiveAheadOp>()},
      {"3 consumer warpgroups", "tl-take-turns", kLeaves, wgmma_in_warpgroups(3)},
      {"4 consumer warpgroups", "tl-take-turns", kLeaves, wgmma_in_warpgroups(4)},
      {"round-robin persistence", "tl-take-turns", kLeaves, persistent(tile::Persistence::RoundRobin)},
      {"queue persistence", "tl-take-turns", kLeaves, persistent(tile::Persistence::Queue)},
      {"persistence by choice", "tl-plan-grid", kAdds,
       where([](tile::KernelOp kernel) { return is_persistent(kernel) && outnumbers_blocks(kernel); })},
      {"multicast", "tl-lower", kAdds, where([](thread::TmaLoadOp load) { return load.getMulticast(); })},
      {"multicast by choice", "tl-plan-grid", kAdds,
       where([](tile::KernelOp kernel) { return cluster_size(kernel) > 1; })},
      {"split products", "tl-split-products", kAdds, any<tile::ClusterBarrierOp>()},
      {"split products by choice", "tl-split-products", kAdds,
       where([](tile::KernelOp kernel) { return split_parts(kernel) > 1; })},
      {"held operands", "tl-hold-operands", kAdds, any<tile::AllocOp>()},
      {"split stores", "tl-split-stores", kAdds, any<tile::CopyOp>()},
      {"staged loads", "tl-stage-loads", kAdds, any<tile::CopyOp>()},
      {"parts of fragments in registers", "tl-infer-layouts", kLeaves, where([](tile::ParallelOp loop) {
         return !llvm::all_of(fragment_uses(loop), std::mem_fn(&FragmentUse::is_whole));
       })},
      {"compacted loops", "tl-expose-products", kAdds, any<tile::RepeatIfOp>()},
      {"mask guards", "tl-guard-masks", kAdds, any<scf::IfOp>()},
      {"folded exponents", "tl-fold-exponents", kAdds, tile_named("_slope")},
      {"longest points first", "tl-order-points", kAdds,
       where([](tile::KernelOp kernel) { return kernel.getUnevenAxis().has_value(); })},
      {"vote skips", "tl-skip-by-vote", kAdds, any<tile::WarpAnyOp>()},
      {"deferred maxima", "tl-defer-maxima", kAdds, any<tile::AllocOp>()},
      {"swapped products", "tl-confirm-products", kLeaves,
       where([](tile::GemmOp gemm) { return gemm.getSwapped(); })},
      {"deferred sums", "tl-defer-sums", kAdds, any<tile::AllocOp>()},
      {"deferred stores", "tl-defer-stores", kAdds,
       where([](tile::StagedStoreOp store) { return outnumbers_blocks(kernel_of(store)); })},
      {"staged stores", "tl-take-turns", kLeaves, any<tile::StagedStoreOp>()},
      {"stmatrix", "tl-lower", kAdds, any<thread::StoreMatrixOp>()},
      {"TMA stores from shared tiles", "tl-take-turns", kLeaves, where([](tile::CopyOp copy) {
         return copy.getUnit() == tile::CopyUnit::Tma && is_shared(copy.getSource());
       })},
      {"reshaped boxes by TMA", "tl-choose-copy-units", kAdds, where([](tile::CopyOp copy) {
         return shape_of(copy.getSource()) != shape_of(copy.getDestination());
       })},
      {"a producer that uses TMA", "tl-lower", kAdds, any<thread::TmaLoadOp>()},
      {"a producer that uses cp.async", "tl-lower", kAdds, any<thread::CpAsyncArriveOp>()},
      {"a producer that uses plain loads", "tl-choose-copy-units", kLeaves,
       where([](tile::CopyOp copy) { return is_channel_load(copy) && !copy.getUnit(); })},
      {"a producer that splices words", "tl-lower", kAdds, any<thread::MisalignmentOp>()},
      {"cp.async running ahead", "tl-plan-stages", kAdds, where([](tile::CopyOp copy) {
         return copy.getUnit() == tile::CopyUnit::CpAsync && !is_channel_load(copy) &&
                runs_ahead(copy, is_statement);
       })},
      {"gathers by cp.async", "tl-choose-copy-units", kLeaves,
       where([](tile::CopyOp copy) { return View(copy.getSource()).gather && copy.getUnit(); })},
      {"gathers on the producer", "tl-choose-copy-units", kLeaves,
       where([](tile::CopyOp copy) { return View(copy.getSource()).gather && is_channel_load(copy); })},
      {"gathers by TMA", "tl-shortcut-gathers", kAdds, any<scf::IfOp>()},
      {"versioned shared tiles", "tl-expand-pipelines", kAdds, any<tile::RotateOp>()},
      {"versioned fragments", "tl-expand-pipelines", kAdds,
       where([](tile::AllocOp alloc) { return is_fragment(alloc); })},
      {"split operand loops", "tl-split-operand-loops", kAdds, any<tile::AllocOp>()},
      {"boundaries", "tl-cover-waits", kAdds, any<tile::BoundaryOp>()},
      {"paired arithmetic", "tl-select-arithmetic", kAdds, any<thread::PairOp>()},
      {"reductions across warps", "tl-resolve-conflicts", kAdds, tile_named("_partial")},
      {"layout conversions", "tl-resolve-conflicts", kAdds, tile_named("_staged")},
      {"conversions by shuffles", "tl-resolve-conflicts", kAdds, any<tile::ConvertOp>()},
      {"batched products", "tl-partition-products", kLeaves,
       where([](tile::GemmOp gemm) { return gemm.batches() > 1 && gemm.getUnit(); })},
      {"f32 products in parts of bf16", "tl-split-factors", kAdds, any<tile::GemmOp>()},
      {"turned factors", "tl-turn-factors", kAdds, any<tile::CopyOp>()},
      {"reordered depths", "tl-reorder-depths", kAdds, any<tile::AllocOp>()},
      {"aligned halos", "tl-align-halos", kAdds, any<tile::SliceOp>()},
      {"held loads", "tl-hold-loads", kAdds, any<tile::AllocOp>()},
      {"points spread over a cluster", "tl-choose-threads", kLeaves,
       where([](tile::KernelOp kernel) { return blocks_per_point(kernel) > 1; })},
      {"posts in a cluster", "tl-lower", kAdds, any<thread::PostOp>()},
      {"prefetches", "tl-lower", kAdds, any<thread::PrefetchOp>()},
      {"sorts", "tl-choose-threads", kLeaves, tile_named("_ranks")},
      {"triangular inverses", "tl-choose-threads", kLeaves, tile_named("_inverse")},
      {"several launches", "tl-lower", kLeaves,
       where([](tile::TensorOp tensor) { return tensor.getUse() == tile::TensorUse::Workspace; })},
  };
  return kAll;
}

int64_t count(mlir::ModuleOp module, const Technique& technique) {
  int64_t found = 0;
  module.walk([&](Operation* op) { found += technique.matches(op) ? 1 : 0; });
  return found;
}

}  // namespace

std::vector<std::string_view> technique_names() {
  std::vector<std::string_view> names;
  for (const Technique& technique : techniques()) names.push_back(technique.name);
  return names;
}

Techniques survey(const tl::Program& program, tl::Arguments arguments, std::string_view arch) {
  ParsedModule parsed(program);
  const mlir::ModuleOp module = parsed.module();
  const plan::Signature signature = parsed.take(plan::extract_signature(parsed.program()));
  specialize(parsed.program(), Specialization(arch.empty() ? "sm_90a" : arch, bind(signature, arguments)));
  Techniques seen;
  module->getContext()->registerActionHandler(
      [&](llvm::function_ref<void()> run, const mlir::tracing::Action& action) {
        const auto* execution = dyn_cast<mlir::PassExecutionAction>(&action);
        std::map<size_t, int64_t> before;
        for (const auto& [index, technique] : llvm::enumerate(techniques()))
          if (execution != nullptr && technique.pass == execution->getPass().getArgument())
            before[index] = technique.sign == Sign::kAdds ? count(module, technique) : 0;
        run();
        for (const auto& [index, old] : before) seen[index] = count(module, techniques()[index]) > old;
      });
  parsed.check(lower_to_threads(module, {}));
  return seen;
}

}  // namespace tlc::fuzz
