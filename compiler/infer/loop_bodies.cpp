#include "compiler/infer/loop_bodies.h"

#include "compiler/analysis/linear.h"

namespace tlc {

llvm::SetVector<Operation*> slice_of(Value value, Operation* scope) {
  llvm::SetVector<Operation*> slice;
  const std::function<void(Value)> add = [&](Value part) {
    Operation* op = part.getDefiningOp();
    if (op == nullptr || !scope->isProperAncestor(op) || slice.contains(op)) return;
    llvm::for_each(op->getOperands(), add);
    slice.insert(op);
  };
  add(value);
  return slice;
}

bool can_repeat(Value value, Operation* scope) {
  return llvm::all_of(slice_of(value, scope), [&](Operation* op) {
    auto load = dyn_cast<tile::LoadOp>(op);
    return load ? !writes(scope, tile::root_of(load.getBuffer())) : mlir::isPure(op);
  });
}

Value repeat(OpBuilder& builder, Value value, Operation* scope, mlir::IRMapping& mapping) {
  for (Operation* op : slice_of(value, scope))
    if (!mapping.contains(op->getResult(0))) builder.clone(*op, mapping);
  return mapping.lookupOrDefault(value);
}

bool is_row_value(Value value, tile::ParallelOp loop) {
  return !depends_on(value, loop.getBody()->getArguments().back()) && can_repeat(value, loop);
}

void tidy(tile::ParallelOp loop) {
  for (Operation& op : llvm::make_early_inc_range(llvm::reverse(*loop.getBody())))
    if (mlir::isOpTriviallyDead(&op)) op.erase();
  const SmallVector<Access> all = accesses(loop);
  const bool is_identity = llvm::hasNItems(*loop.getBody(), 2) && all.size() == 2 &&
                           all[0].buffer == all[1].buffer && isa<tile::LoadOp>(all[0].op) &&
                           isa<tile::StoreOp>(all[1].op) &&
                           all[1].op->getOperand(0) == all[0].op->getResult(0) &&
                           llvm::equal(indices_of(all[0].op), indices_of(all[1].op));
  if (is_identity || loop.getBody()->empty()) loop.erase();
}

bool is_accumulator(Value fragment) {
  return llvm::any_of(accesses_to(fragment),
                      [](const Access& access) { return access.writes && isa<tile::GemmOp>(access.op); });
}

}  // namespace tlc
