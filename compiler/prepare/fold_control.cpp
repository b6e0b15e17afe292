// Removes the control flow that constants decide. The later passes assume that a loop may run any number of
// times and a branch either way, and would find registers, shared memory and barriers for code that is dead.
//
//   scf.for %i = 0 to 1 { A(%i) }               A(0)
//   scf.for %i = 1 to 1 { B }          ->
//   scf.if %false { C } else { D }              D
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

bool is_constant(Value value) { return mlir::matchPattern(value, mlir::m_Constant()); }

class Folder {
 public:
  // Whether anything changed.
  bool run(tile::KernelOp kernel) {
    for (tile::AllocOp variable : all_in<tile::AllocOp>(kernel))
      if (is_in(variable, tile::Space::Variable)) fold_variable(variable);
    fold(*kernel.getBody());
    return changed_;
  }

 private:
  // One that only ever gets one integer.
  void fold_variable(Value variable) {
    std::optional<int64_t> only;
    const SmallVector<Access> all = accesses_to(variable);
    for (const Access& access : all) {
      if (isa<tile::LoadOp>(access.op)) continue;
      auto store = dyn_cast<tile::StoreOp>(access.op);
      const std::optional<int64_t> stored =
          store ? mlir::getConstantIntValue(store.getValue()) : std::nullopt;
      if (!stored || stored != only.value_or(*stored)) return;
      only = stored;
    }
    for (const Access& access : all) {
      if (!only || access.writes) continue;
      OpBuilder builder(access.op);
      const Type type = access.op->getResult(0).getType();
      access.op->replaceAllUsesWith(
          arith::ConstantOp::create(builder, access.op->getLoc(), builder.getIntegerAttr(type, *only)));
      erase(access.op);
    }
  }

  void fold(Block& block) {
    for (Operation& op : llvm::make_early_inc_range(block)) {
      if (isa<arith::ArithDialect>(op.getDialect())) fold_arithmetic(&op);
      // A statement of an explicit schedule keeps its place in it.
      else if (op.getNumRegions() > 0 && (placement_of(&op) || !fold_control(&op)))
        for (mlir::Region& region : op.getRegions())
          for (Block& inner : region) fold(inner);
    }
  }

  void fold_arithmetic(Operation* op) {
    if (op->getNumOperands() == 0 || !llvm::all_of(op->getOperands(), is_constant) ||
        !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<mlir::IntegerType>))
      return;
    SmallVector<Value> results;
    if (failed(OpBuilder(op).tryFold(op, results)) || results.empty()) return;
    op->replaceAllUsesWith(results);
    erase(op);
  }

  bool fold_control(Operation* op) {
    if (auto branch = dyn_cast<scf::IfOp>(op); branch && is_constant(branch.getCondition())) {
      replace(op, mlir::isZeroInteger(branch.getCondition()) ? branch.elseBlock() : branch.thenBlock());
      return true;
    }
    auto loop = dyn_cast<scf::ForOp>(op);
    const std::optional<llvm::APInt> trips = loop ? loop.getStaticTripCount() : std::nullopt;
    const bool is_plain = loop && !pipeline_of(loop) && !tile::repeat_condition(loop);
    if (!trips || trips->ugt(is_plain ? 1 : 0)) return false;
    loop.getInductionVar().replaceAllUsesWith(loop.getLowerBound());
    replace(op, trips->isZero() ? nullptr : loop.getBody());
    return true;
  }

  void replace(Operation* op, Block* statements) {
    if (statements != nullptr) {
      fold(*statements);
      statements->getTerminator()->erase();
      op->getBlock()->getOperations().splice(op->getIterator(), statements->getOperations());
    }
    erase(op);
  }

  void erase(Operation* op) {
    op->erase();
    changed_ = true;
  }

  bool changed_ = false;
};

}  // namespace

LogicalResult fold_control(tile::KernelOp kernel) {
  // A variable shows to be constant once dead stores are gone, and then decides further branches.
  constexpr int kMostRounds = 4;
  for (int round = 0; round < kMostRounds; ++round)
    if (!Folder().run(kernel)) break;
  return success();
}

}  // namespace tlc
