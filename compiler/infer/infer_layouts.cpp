// Gives every fragment and parallel loop a layout. Annotations and tensor-core products are the seeds.
// A layout spreads, in both directions, between a loop and the fragments that span it; only when that has
// settled is it projected onto smaller fragments. What no seed reaches is laid out for wide, coalesced
// memory accesses, largest loop first, or for few registers if those run out. Disagreements are left to
// `resolve_conflicts`.
//
//   %s = tl.alloc, %m = tl.alloc                    %s = tl.alloc {layout = #accumulator}
//   tl.gemm %q, %k, %s by wgmma              ->     %m = tl.alloc {layout = #rows_of_accumulator}
//   tl.parallel { s(i, j) -= m(i) }                 tl.parallel {layout = #accumulator}
#include <bit>
#include <deque>

#include "compiler/analysis/folding.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/traffic.h"
#include "compiler/analysis/vectors.h"
#include "compiler/budget/registers.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

using tile::ParallelOp;

// The dimension along which a loop's threads should take runs, and how long those should be.
struct Preference {
  int64_t strength = 0;
  int64_t vector = 1;
  int dim = 0;
};

// Whether several iterations take each element, which then matters little beside the loop's other accesses.
bool is_broadcast(const Access& access, ParallelOp loop) {
  return llvm::any_of(llvm::zip_equal(loop.getBody()->getArguments(), loop.getExtents()), [&](auto entry) {
    const auto [index, extent] = entry;
    return extent > 1 &&
           llvm::none_of(indices_of(access.op), [&](Value at) { return depends_on(at, index); });
  });
}

Preference preference_of(ParallelOp loop) {
  constexpr int64_t kGlobalWeight = 16;
  constexpr int64_t kRegisterOnlyVector = 4;
  const SmallVector<Access> all = accesses(loop);
  // To ask for a longer run than a thread gets would tie the code to an alignment that it does not need.
  const uint64_t share = mlir::ShapedType::getNumElements(loop.getExtents()) / threads_at(loop);
  const auto longest = static_cast<int64_t>(std::bit_floor(std::clamp<uint64_t>(share, 1, kVectorBytes)));
  Preference best;
  for (auto [dim, index] : llvm::enumerate(loop.getBody()->getArguments())) {
    if (loop.getExtents()[dim] == 1) continue;
    Preference here{.dim = static_cast<int>(dim)};
    int64_t widest_global = 1;
    bool stores = false;
    for (const Access& access : all) {
      const std::optional<int64_t> interleaving = interleaved_width(access, index, longest);
      if (!interleaving && !is_contiguous_along(access, index)) continue;
      // L1 gathers the pieces of scattered loads, but not of stores.
      const int64_t weight = kGlobalWeight + (access.writes ? 1 : 0);
      here.strength += is_global(access.root) && !is_broadcast(access, loop) ? weight : 1;
      const int64_t width = interleaving ? *interleaving : vector_width(access, index, longest);
      here.vector = std::max(here.vector, width);
      if (is_global(access.root)) widest_global = std::max(widest_global, width);
      stores |= is_global(access.root) && access.writes;
    }
    // A longer run, for a shared tile's sake, would leave gaps in what each instruction stores.
    if (stores) here.vector = widest_global;
    // A strided access to a tensor is still best served by neighbouring lanes.
    for (const Access& access : all)
      if (here.vector > 1 && is_global(access.root) && is_contiguous_along(access, index) &&
          vector_width(access, index, 2) == 1)
        here.vector = 1;
    if (here.strength == 0) here.vector = kRegisterOnlyVector;
    if (here.strength >= best.strength) best = here;
  }
  return best;
}

// If some access runs along another dimension than the loop's threads would, each takes a block and turns it.
std::optional<Layout> layout_for_turning(ParallelOp loop, const Preference& preference) {
  const int64_t largest_block = register_plan(kernel_of(loop)).producer == kTurningRegisters ? 128 : 64;
  const ArrayRef<int64_t> extents = loop.getExtents();
  const auto share = std::min<int64_t>(static_cast<int64_t>(std::bit_floor<uint64_t>(
                                           mlir::ShapedType::getNumElements(extents) / threads_at(loop))),
                                       largest_block);
  Digit first{std::gcd(preference.vector, extents[preference.dim]), preference.dim, 1};
  Digit second;
  for (const Access& access : accesses(loop)) {
    for (const auto [dim, index] : llvm::enumerate(loop.getBody()->getArguments())) {
      if (std::cmp_equal(dim, preference.dim) || share < 4 || !is_contiguous_along(access, index) ||
          is_broadcast(access, loop))
        continue;
      const int64_t side = vector_width(access, index, std::gcd<int64_t>(extents[dim], kVectorBytes));
      if (side > second.extent) second = {side, static_cast<int>(dim), 1};
    }
  }
  if (second.is_replica() || first.extent == 1) return std::nullopt;
  while (first.extent * second.extent > share) (first.extent > second.extent ? first : second).extent /= 2;
  const std::vector<Layout> layouts = layouts_of_blocks(extents, threads_at(loop), first, second);
  return std::ranges::min(layouts, {}, [&](const Layout& layout) {
    return std::pair(layout.size(Axis::Register), traffic(loop, layout));
  });
}

bool touches_tensors(ParallelOp loop) {
  return llvm::any_of(accesses(loop), [](const Access& access) { return is_global(access.root); });
}

class Inference {
 public:
  Inference(tile::KernelOp kernel, bool saves_registers)
      : kernel_(kernel), saves_registers_(saves_registers), loops_(all_in<ParallelOp>(kernel)) {
    for (const ParallelOp loop : loops_) {
      uses_[loop] = fragment_uses(loop);
      for (const FragmentUse& use : uses_[loop])
        if (use.spans_loop) spanned_[use.fragment].emplace_back(loop, use);
    }
    kernel.walk([&](tile::PartialReduceOp reduce) {
      reductions_[reduce.getSource()].push_back(reduce);
      reduced_.insert(reduce.getDestination());
    });
  }

  void run() {
    seed();
    propagate();
    choose_freely();
    for (tile::AllocOp alloc : kernel_.getOps<tile::AllocOp>()) {
      if (!is_fragment(alloc) || reduced_.contains(alloc)) continue;
      assign(alloc, blocked_layout(shape_of(alloc), point_threads(kernel_), alloc.getType().rank() - 1, 1),
             "nothing constrains it");
      propagate();
    }
  }

 private:
  void seed() {
    for (tile::AllocOp alloc : kernel_.getOps<tile::AllocOp>())
      if (is_fragment(alloc) && has_layout(alloc)) settled_.push_back(alloc);
    SmallVector<tile::GemmOp> products = all_in<tile::GemmOp>(kernel_);
    for (tile::GemmOp gemm : products)
      assign(gemm.getC(), gemm.getLayoutAttr().getValue(), "accumulator of a product");
    for (tile::GemmOp gemm : products)
      if (is_fragment(gemm.getA()))
        assign(gemm.getA(), register_operand_layout(gemm), "first operand of a product");
  }

  void assign(Value fragment, const Layout& layout, const llvm::Twine& reason) {
    if (has_layout(fragment)) return;
    set_layout(fragment, layout, reason);
    settled_.push_back(fragment);
  }

  void assign(ParallelOp loop, const Layout& layout, const std::string& reason) {
    if (loop.getLayout()) return;
    loop.setLayoutAttr(tile::LayoutAttr::get(loop.getContext(), layout));
    for (const FragmentUse& use : uses_[loop]) {
      if (reduced_.contains(use.fragment)) continue;
      const std::optional<Layout> suited = use.fragment_layout(layout);
      if (suited && use.spans_loop && use.is_whole())
        assign(use.fragment, *suited, reason);
      else if (suited)
        projections_.emplace_back(use.fragment, *suited);
    }
  }

  void propagate() {
    while (!settled_.empty() || !projections_.empty()) {
      if (settled_.empty()) {
        assign(projections_.front().first, projections_.front().second, "broadcast in a larger loop");
        projections_.pop_front();
        continue;
      }
      const Value fragment = settled_.front();
      settled_.pop_front();
      for (auto& [loop, use] : spanned_.lookup(fragment)) {
        const std::optional<Layout> layout = loop.getLayout() ? std::nullopt : use.loop_layout();
        // Replicas that a part leaves would sit idle while the others reach memory.
        if (layout && !scatters(loop, *layout) &&
            (layout->replicas() == layout_of(fragment).replicas() || !touches_tensors(loop)))
          assign(loop, *layout, "follows '" + tile::name_of(fragment) + "'");
      }
      for (tile::PartialReduceOp reduce : reductions_.lookup(fragment)) {
        assign(reduce.getDestination(), layout_of(fragment).project(kept_dims(reduce)),
               "reduction of '" + tile::name_of(fragment) + "'");
      }
    }
  }

  // The smallest of the equal parts, such as halves, that loops take of fragments of this loop's shape.
  [[nodiscard]] Coordinates part_of(ParallelOp loop) const {
    Coordinates part = loop.getExtents().vec();
    for (const auto& [fragment, uses] : spanned_) {
      for (const auto& [other, use] : uses) {
        if (shape_of(fragment) != loop.getExtents() || has_layout(fragment) || use.is_whole()) continue;
        for (const Digits& moves : use.subscripts.as_moves().value_or(Moves()))
          if (moves.size() == 1 && moves[0].stride == 1 &&
              loop.getExtents()[moves[0].dim] % moves[0].extent == 0)
            part[moves[0].dim] = std::gcd(part[moves[0].dim], moves[0].extent);
      }
    }
    return part;
  }

  [[nodiscard]] Layout wide_layout(ParallelOp loop, const Preference& preference) const {
    if (std::optional<Layout> layout = layout_for_turning(loop, preference)) return *layout;
    const auto blocked = [&](Shape shape) {
      return blocked_layout(shape, threads_at(loop), preference.dim, preference.vector);
    };
    const Layout whole = blocked(loop.getExtents());
    // It is better if registers alone tell the parts apart.
    const Layout by_parts = completed(blocked(part_of(loop)), loop.getExtents()).value_or(whole);
    return by_parts.size(Axis::Register) <= whole.size(Axis::Register) ? by_parts : whole;
  }

  void choose_freely() {
    std::vector<std::pair<ParallelOp, Preference>> open;
    for (ParallelOp loop : loops_)
      if (!loop.getLayout()) open.emplace_back(loop, preference_of(loop));
    auto rank = [](std::pair<ParallelOp, Preference> entry) {
      return std::tuple(mlir::ShapedType::getNumElements(entry.first.getExtents()), entry.second.strength,
                        entry.second.vector);
    };
    std::ranges::stable_sort(open, std::greater(), rank);
    for (auto& [loop, preference] : open) {
      if (loop.getLayout()) continue;
      if (saves_registers_)
        assign(loop, layout_of_fewest_registers(loop.getExtents(), threads_at(loop), preference.dim),
               "to fit the registers");
      else
        assign(loop, wide_layout(loop, preference), "for wide, coalesced accesses");
      propagate();
    }
  }

  tile::KernelOp kernel_;
  bool saves_registers_;
  SmallVector<ParallelOp> loops_;
  DenseMap<Operation*, SmallVector<FragmentUse>> uses_;
  DenseMap<Value, std::vector<std::pair<ParallelOp, FragmentUse>>> spanned_;
  DenseMap<Value, SmallVector<tile::PartialReduceOp>> reductions_;
  DenseSet<Value> reduced_;  // these take their layout from their source alone
  std::deque<Value> settled_;
  std::deque<std::pair<Value, Layout>> projections_;
};

// A fragment that the user has not asked for, such as a level of a scan, must not be the cause of a refusal.
bool move_to_shared(SmallVector<tile::AllocOp>& fragments, const Pressure& peak, int64_t limit) {
  SmallVector<Value> movable = peak.fragments;
  llvm::erase_if(movable, [&](Value fragment) {
    return !llvm::is_contained(fragments, alloc_of(fragment)) || !alloc_of(fragment).getOrigin() ||
           !llvm::all_of(fragment.getUsers(), llvm::IsaPred<tile::LoadOp, tile::StoreOp>);
  });
  const auto registers = [](Value fragment) { return register_count(fragment, 1); };
  if (peak.weight - llvm::sum_of(llvm::map_range(movable, registers), int64_t{0}) > limit) return false;
  Value largest = std::ranges::max(movable, {}, registers);
  llvm::erase(fragments, alloc_of(largest));
  alloc_of(largest).removeLayoutAttr();
  largest.setType(tile::BufferType::get(shape_of(largest), element_of(largest), tile::Space::Shared));
  return true;
}

}  // namespace

LogicalResult infer_layouts(tile::KernelOp kernel) {
  SmallVector<tile::AllocOp> fragments = all_in<tile::AllocOp>(kernel);
  llvm::erase_if(fragments, [](tile::AllocOp alloc) { return !is_fragment(alloc) || has_layout(alloc); });
  SmallVector<ParallelOp> loops = all_in<ParallelOp>(kernel);
  llvm::erase_if(loops, [](ParallelOp loop) { return loop.getLayout().has_value(); });
  for (bool saves_registers = false; true; saves_registers = true) {
    Inference(kernel, saves_registers).run();
    const Pressure peak = least_registers(kernel);
    if (peak.weight <= register_plan(kernel).consumer) break;
    if (saves_registers && !move_to_shared(fragments, peak, register_plan(kernel).consumer)) break;
    for (tile::AllocOp alloc : fragments) alloc.removeLayoutAttr();
    for (ParallelOp loop : loops) loop.removeLayoutAttr();
    if (failed(choose_shared_layouts(kernel))) return failure();
  }
  return success();
}

}  // namespace tlc
