// Gives each copy to or from a tensor the fastest engine that may run it: TMA for the producer's loads
// and for stores, cp.async for other loads into shared memory. The rest are left to ordinary accesses.
//
//   tl.copy %A[...], %a   ->   tl.copy %A[...], %a by tma
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/select/copies.h"

namespace tlc {
namespace {

using tile::CopyOp;
using tile::CopyUnit;

// The loads of one channel share its mbarriers, and so their engine.
void choose_for_channel(Value channel) {
  SmallVector<CopyOp> loads = copies_into(channel);
  bool tma = true;
  for (const CopyOp load : loads) {
    const TmaPlan plan = plan_tma(load);
    if (!plan.boxes) mlir::emitRemark(load->getLoc()) << "this load does not use TMA: " << plan.obstacle;
    tma &= plan.boxes.has_value();
  }
  if (!tma && !llvm::all_of(loads, [](CopyOp load) { return plan_cp_async(load).has_value(); })) return;
  for (CopyOp load : loads) load.setUnit(tma ? CopyUnit::Tma : CopyUnit::CpAsync);
}

// Nothing waits for a TMA store to land, so nothing else in the kernel may touch what it writes.
bool is_sole_access(CopyOp store) {
  const Value tensor = tile::root_of(store.getDestination());
  return llvm::all_of(accesses_to(tensor), [&](const Access& access) {
    return kernel_of(access.op) != kernel_of(store) ||
           (access.op == store && iterations_are_disjoint(access));
  });
}

void choose_for_store(CopyOp store) {
  if (!is_sole_access(store)) return;
  if (is_shared(store.getSource())) {
    const TmaPlan plan = plan_tma(store);
    if (plan.boxes)
      store.setUnit(CopyUnit::Tma);
    else
      mlir::emitRemark(store.getLoc()) << "this store does not use TMA: " << plan.obstacle;
    return;
  }
  // An accumulator gives each thread runs of only two elements. Whether the fragment has such a layout,
  // and whether there is room to stage it, is known when shared memory is allocated.
  const View fragment(store.getSource());
  if (fragment.is_whole() && fragment.shape.size() == 2 && uses_tensor_cores(kernel_of(store)) &&
      !tensor_obstacle(store, store.getDestination(), 1, true))
    store.setUnit(CopyUnit::Tma);
}

}  // namespace

LogicalResult choose_copy_units(tile::KernelOp kernel) {
  for (const Value channel : channels_of(kernel)) choose_for_channel(channel);
  for (CopyOp copy : all_in<CopyOp>(kernel)) {
    const bool from_tensor = is_global(copy.getSource());
    if (!from_tensor && is_global(copy.getDestination())) choose_for_store(copy);
    if (from_tensor && is_shared(copy.getDestination()) && !is_channel_load(copy) && plan_cp_async(copy))
      copy.setUnit(CopyUnit::CpAsync);
  }
  return success();
}

}  // namespace tlc
