#include "compiler/infer/staging.h"

#include "compiler/analysis/liveness.h"
#include "compiler/rewrite/builders.h"

namespace tlc {

SmallVector<tile::ParallelOp, 2> stage_through_shared(Operation* statement, Value fragment) {
  const Value staged = tile::allocate_like(statement, fragment, tile::Space::Shared, "_staged");
  OpBuilder builder(statement);
  SmallVector<tile::ParallelOp, 2> loops;
  if (Liveness(fragment).fate(statement) != Fate::Overwritten)
    loops.push_back(tile::build_copy_loop(builder, statement->getLoc(), fragment, staged));
  builder.setInsertionPointAfter(statement);
  if (writes(statement, fragment))
    loops.push_back(tile::build_copy_loop(builder, statement->getLoc(), staged, fragment));
  tile::redirect(statement, fragment, staged);
  for (tile::ParallelOp loop : loops) loop.setLayoutAttr(alloc_of(fragment).getLayoutAttr());
  return loops;
}

}  // namespace tlc
