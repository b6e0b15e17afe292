#include "compiler/infer/staging.h"

#include "compiler/analysis/liveness.h"
#include "compiler/rewrite/builders.h"

namespace tlc {

namespace {

Type staged_type(Operation* statement, Value fragment) {
  Type rounded;
  for (const Access& access : accesses(statement)) {
    if (access.root != fragment) continue;
    if (access.writes) return element_of(fragment);
    for (Operation* user : access.op->getUsers()) {
      if (!isa<arith::TruncFOp>(user) || (rounded && rounded != user->getResult(0).getType()))
        return element_of(fragment);
      rounded = user->getResult(0).getType();
    }
  }
  return rounded ? rounded : element_of(fragment);
}

}  // namespace

int64_t bits_staged(Operation* statement, Value fragment) {
  return std::max<int64_t>(staged_type(statement, fragment).getIntOrFloatBitWidth(), 8);
}

void stage_through_shared(Operation* statement, Value fragment) {
  const Type element = staged_type(statement, fragment);
  const Value staged =
      tile::allocate_for(statement, tile::BufferType::get(shape_of(fragment), element, tile::Space::Shared),
                         fragment, "_staged");
  OpBuilder builder(statement);
  SmallVector<tile::ParallelOp, 2> loops;
  if (Liveness(fragment).fate(statement) != Fate::Overwritten)
    loops.push_back(tile::build_copy_loop(builder, statement->getLoc(), fragment, staged));
  builder.setInsertionPointAfter(statement);
  if (writes(statement, fragment))
    loops.push_back(tile::build_copy_loop(builder, statement->getLoc(), staged, fragment));
  tile::redirect(statement, fragment, staged);
  for (tile::ParallelOp loop : loops) loop.setLayoutAttr(alloc_of(fragment).getLayoutAttr());
  if (element == element_of(fragment)) return;
  for (tile::LoadOp load : all_in<tile::LoadOp>(statement)) {
    if (load.getBuffer() != staged) continue;
    load.getResult().setType(element);
    for (Operation* rounding : llvm::to_vector(load->getUsers())) {
      rounding->replaceAllUsesWith(load);
      rounding->erase();
    }
  }
}

}  // namespace tlc
