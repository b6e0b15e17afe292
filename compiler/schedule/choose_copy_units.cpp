// Gives each copy to or from a tensor the fastest engine that may run it: TMA for the producer's loads
// and for stores, cp.async for other loads into shared memory. The producer splices 16-bit rows that are too
// misaligned for those. The rest are left to ordinary accesses.
//
//   tl.copy %A[...], %a   ->   tl.copy %A[...], %a by tma
#include "compiler/analysis/channels.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/copies.h"
#include "compiler/select/gathered_boxes.h"
#include "compiler/select/merged_boxes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using tile::CopyOp;
using tile::CopyUnit;

TmaPlan plan_load(CopyOp load, CopyUnit unit) {
  if (unit == CopyUnit::Tma) return plan_tma(load);
  return {unit == CopyUnit::CpAsync ? plan_cp_async(load) : plan_splice(load)};
}

// The loads of one channel share its mbarriers, and so their engine.
void choose_for_channel(Value channel) {
  const SmallVector<CopyOp> loads = copies_into(channel);
  if (CopyOp only = loads.front(); loads.size() == 1)
    if (const Value box = box_of_gather(only)) only.getSourceMutable().assign(box);
  for (const CopyUnit unit : {CopyUnit::Tma, CopyUnit::CpAsync, CopyUnit::Splice}) {
    SmallVector<Boxes> plans;
    for (const CopyOp load : loads) {
      const TmaPlan plan = plan_load(load, unit);
      if (plan.boxes)
        plans.push_back(*plan.boxes);
      else if (unit == CopyUnit::Tma)
        remark(load->getLoc(), "tma") << "this load does not use TMA: " << plan.obstacle;
    }
    if (plans.size() < loads.size()) continue;
    for (auto [load, boxes] : llvm::zip_equal(loads, plans)) assign_unit(load, unit, boxes);
    return;
  }
}

// Whether the two stand on different sides of a branch.
bool are_alternatives(Operation* first, Operation* second) {
  for (auto branch = first->getParentOfType<scf::IfOp>(); branch;
       branch = branch->getParentOfType<scf::IfOp>()) {
    if (!branch->isAncestor(second)) continue;
    mlir::Region& then = branch.getThenRegion();
    return then.isAncestor(first->getParentRegion()) != then.isAncestor(second->getParentRegion());
  }
  return false;
}

// Whether two slices of a tensor lie a constant distance apart, with no element in common.
bool are_apart(const View& first, const View& second) {
  if (first.is_whole() || second.is_whole() || first.gather || second.gather) return false;
  const auto extent = [](const View& view, size_t dim) {
    const auto* found = llvm::find(view.dims, dim);
    return found == view.dims.end() ? 1 : view.shape[found - view.dims.begin()];
  };
  return llvm::any_of(llvm::seq(first.offsets.size()), [&](size_t dim) {
    Linear distance = Linear::of(second.offsets[dim]);
    distance.add(Linear::of(first.offsets[dim]), -1);
    return llvm::all_of(distance.terms, [](const auto& term) { return term.second == 0; }) &&
           (distance.constant >= extent(first, dim) || distance.constant <= -extent(second, dim));
  });
}

// Nothing waits for a TMA store to land, so nothing else that the point runs may touch what it writes,
// unless both add. The access that the store would replace does not count.
bool is_sole_access(CopyOp store, Operation* replaced) {
  const Value tensor = tile::root_of(store.getDestination());
  const bool runs_once = !store->getParentOfType<scf::ForOp>();
  return llvm::all_of(accesses_to(tensor), [&](const Access& access) {
    if (store.getAdd() && commutes(access.op) && isa<CopyOp>(access.op)) return true;
    if (access.op == store) return iterations_are_disjoint(access);
    if (access.op == replaced || kernel_of(access.op) != kernel_of(store)) return true;
    // Every warp has waited for such a load before it stores.
    if (runs_once && is_channel_load(access.op) && cast<CopyOp>(access.op).getEarly()) return true;
    return runs_once &&
           (are_alternatives(store, access.op) ||
            (isa<CopyOp>(access.op) && are_apart(View(store.getDestination()), View(access.buffer))));
  });
}

void choose_for_store(CopyOp store, Operation* replaced = nullptr) {
  if (!target_of(store).has(kTma) || !is_sole_access(store, replaced)) return;
  if (store.getAdd() && !isa<mlir::FloatType>(element_of(store.getDestination()))) return;
  if (is_shared(store.getSource())) {
    const TmaPlan plan = plan_tma(store);
    if (plan.boxes)
      assign_unit(store, CopyUnit::Tma, *plan.boxes);
    else
      remark(store.getLoc(), "tma") << "this store does not use TMA: " << plan.obstacle;
    return;
  }
  // An accumulator gives each thread runs of only two elements. Whether the fragment has such a layout,
  // and whether there is room to stage it, is known when shared memory is allocated.
  const View fragment(store.getSource());
  if (!fragment.is_whole() || fragment.shape.size() != 2 || !uses_tensor_cores(kernel_of(store))) return;
  const int inner_dim = tile::buffer_type(store.getDestination()).rank() - 1;
  if (const std::optional<std::string> obstacle =
          tensor_obstacle(store, store.getDestination(), inner_dim, true))
    remark(store.getLoc(), "tma") << "this store does not use TMA: " << *obstacle;
  else
    store.setUnit(CopyUnit::Tma);
}

// So does a loop that only reshapes a fragment into a box.
void merge_store(tile::ParallelOp loop) {
  const SmallVector<Access> all = accesses(loop);
  if (all.size() != 2 || !llvm::all_of(llvm::drop_end(*loop.getBody()), [&](Operation& op) {
        return &op == all[0].op || (op.getNumRegions() == 0 && mlir::isMemoryEffectFree(&op));
      }))
    return;
  auto load = dyn_cast<tile::LoadOp>(all[0].op);
  auto store = dyn_cast<tile::StoreOp>(loop.getBody()->back());
  if (!load || !store || !is_fragment(load.getBuffer()) || !is_global(store.getBuffer()) ||
      shape_of(load.getBuffer()) != loop.getExtents() ||
      !llvm::equal(load.getIndices(), loop.getBody()->getArguments()))
    return;
  auto rounding = store.getValue().getDefiningOp<arith::TruncFOp>();
  if (rounding ? rounding.getIn() != load
               : store.getValue() != load || element_of(load.getBuffer()) != element_of(store.getBuffer()))
    return;
  OpBuilder builder(loop);
  const Value box = merged_box(builder, loop.getLoc(), store.getBuffer(), store.getIndices(), loop.getBody(),
                               loop.getExtents());
  if (!box || !sides_of_rows(box, kMmaRows)) return;
  auto copy = CopyOp::create(builder, loop.getLoc(), load.getBuffer(), box);
  place_like(copy, loop);
  choose_for_store(copy, store);
  (copy.getUnit() ? loop.getOperation() : copy.getOperation())->erase();
}

}  // namespace

LogicalResult choose_copy_units(tile::KernelOp kernel) {
  if (blocks_per_point(kernel) > 1) return success();
  for (const Value channel : channels_of(kernel)) choose_for_channel(channel);
  for (CopyOp copy : all_in<CopyOp>(kernel)) {
    const bool from_tensor = is_global(copy.getSource());
    if (!from_tensor && is_global(copy.getDestination())) choose_for_store(copy);
    if (!from_tensor || !is_shared(copy.getDestination()) || is_channel_load(copy)) continue;
    if (const std::optional<Boxes> run = plan_cp_async(copy)) assign_unit(copy, CopyUnit::CpAsync, *run);
  }
  for (const tile::ParallelOp loop : all_in<tile::ParallelOp>(kernel)) merge_store(loop);
  return success();
}

}  // namespace tlc
