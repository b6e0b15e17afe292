// A gather that only cuts a box short is that whole box most of the time, and TMA can load it then. One that
// goes by pages is a box for each.
//
//   %rows = tl.gather %V {                     scf.if %n + 127 < %end {
//     tl.element [n + j, d] if n + j < end       tl.copy %V[%n, 0], %v by tma
//   }                                     ->   } else {
//   tl.copy %rows, %v by cp_async                tl.copy %rows, %v by cp_async
//                                              }
#include "compiler/analysis/channels.h"
#include "compiler/analysis/prover.h"
#include "compiler/passes.h"
#include "compiler/select/boxes.h"
#include "compiler/select/stacked_boxes.h"
#include "compiler/tile/schedule_ops.h"

namespace tlc {
namespace {

using tile::CopyOp;

void shortcut(CopyOp load, tile::GatherOp gather) {
  auto element = cast<tile::ElementOp>(gather.getBody()->getTerminator());
  const ArrayRef<int64_t> extents = shape_of(gather);
  OpBuilder builder(load);
  const Value box =
      box_at(builder, load.getLoc(), gather.getTensor(), element.getIndices(), gather.getBody(), extents);
  auto whole = CopyOp::create(builder, load.getLoc(), box ? box : gather, load.getDestination());
  const std::optional<Boxes> boxes = box ? plan_tma(whole).boxes : plan_stacked_tma(whole);
  const Value is_whole =
      boxes ? Prover(whole, gather.getBody(), extents).always(element.getWanted(), true) : Value();
  if (!boxes || !is_whole) {
    whole.erase();
    if (box) box.getDefiningOp()->erase();
    return;
  }
  assign_unit(whole, tile::CopyUnit::Tma, *boxes);
  auto branch = scf::IfOp::create(builder, load.getLoc(), is_whole, true);
  whole->moveBefore(branch.thenYield());
  load->moveBefore(branch.elseYield());
}

}  // namespace

LogicalResult shortcut_gathers(tile::KernelOp kernel) {
  for (CopyOp load : all_in<CopyOp>(kernel)) {
    const tile::GatherOp gather = View(load.getSource()).gather;
    if (gather && is_channel_load(load) && load.getUnit() == tile::CopyUnit::CpAsync) shortcut(load, gather);
  }
  return success();
}

}  // namespace tlc
