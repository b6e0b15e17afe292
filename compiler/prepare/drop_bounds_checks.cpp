// A store outside a tensor is dropped anyway. A branch that only keeps stores inside their tensors, as other
// languages need, would cost them their vectors and TMA.
//
//   tl.parallel { scf.if i < N { Y(i) = X(i) } }     ->     tl.parallel { Y(i) = X(i) }
#include "compiler/analysis/linear.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

bool are_equal(const Linear& first, Value second) {
  Linear difference = first;
  difference.add(Linear::of(second), -1);
  return difference.constant == 0 &&
         llvm::all_of(difference.terms, [](const auto& term) { return term.second == 0; });
}

// Whether the condition holds wherever the store lands in its tensor.
bool is_implied(Value condition, tile::StoreOp store) {
  if (auto both = condition.getDefiningOp<arith::AndIOp>())
    return is_implied(both.getLhs(), store) && is_implied(both.getRhs(), store);
  auto compare = condition.getDefiningOp<arith::CmpIOp>();
  if (!compare || !compare.getLhs().getType().isInteger(64)) return false;
  auto tensor = store.getBuffer().getDefiningOp<tile::TensorOp>();
  auto dynamic = tensor.getExtents().begin();
  for (const auto [index, size] : llvm::zip_equal(store.getIndices(), shape_of(tensor))) {
    const Linear extent =
        mlir::ShapedType::isDynamic(size) ? Linear::of(*dynamic++) : Linear{.constant = size};
    if (!are_equal(Linear::of(index), compare.getLhs())) continue;
    if (compare.getPredicate() == arith::CmpIPredicate::slt && are_equal(extent, compare.getRhs()))
      return true;
    if (compare.getPredicate() == arith::CmpIPredicate::sge && mlir::isZeroInteger(compare.getRhs()))
      return true;
  }
  return false;
}

// Whether an index is defined in every iteration: no tile, variable or divisor can make it otherwise.
bool is_always_defined(ValueRange indices) {
  llvm::SetVector<Value> parts(indices.begin(), indices.end());
  // NOLINTNEXTLINE(modernize-loop-convert): the set grows meanwhile.
  for (size_t next = 0; next < parts.size(); ++next) {
    Operation* op = parts[next].getDefiningOp();
    if (op == nullptr || !kernel_of(op)) continue;
    const bool divides = isa<arith::FloorDivSIOp, arith::CeilDivSIOp, arith::CeilDivUIOp, arith::DivSIOp,
                             arith::DivUIOp, arith::RemSIOp, arith::RemUIOp>(op);
    if (divides && Ranges().of(op->getOperand(1)).low <= 0) return false;
    if (auto load = dyn_cast<tile::LoadOp>(op); load && !is_global(load.getBuffer())) return false;
    parts.insert_range(op->getOperands());
  }
  return true;
}

// Whether the load is harmless in the iterations that the branch would skip.
bool is_always_safe(tile::LoadOp load) {
  const Value buffer = load.getBuffer();
  if (is_in(buffer, tile::Space::Variable)) return true;
  if (!is_always_defined(load.getIndices())) return false;
  if (is_global(buffer)) return !writes(kernel_of(load), buffer);
  return !writes(load->getParentOfType<tile::ParallelOp>(), buffer) &&
         llvm::all_of(llvm::zip_equal(load.getIndices(), shape_of(buffer)), [](auto subscript) {
           return Ranges().of(std::get<0>(subscript)).within(0, std::get<1>(subscript) - 1);
         });
}

bool is_needless(scf::IfOp branch) {
  return branch.getElseRegion().empty() &&
         llvm::all_of(branch.thenBlock()->without_terminator(), [&](Operation& op) {
           if (auto store = dyn_cast<tile::StoreOp>(op))
             return is_global(store.getBuffer()) && is_always_defined(store.getIndices()) &&
                    is_implied(branch.getCondition(), store);
           auto load = dyn_cast<tile::LoadOp>(op);
           return load ? is_always_safe(load) : isa<arith::ArithDialect, math::MathDialect>(op.getDialect());
         });
}

}  // namespace

LogicalResult drop_bounds_checks(tile::KernelOp kernel) {
  for (scf::IfOp branch : all_in<scf::IfOp>(kernel)) {
    if (!branch->getParentOfType<tile::ParallelOp>() || !is_needless(branch)) continue;
    branch.thenYield().erase();
    branch->getBlock()->getOperations().splice(branch->getIterator(), branch.thenBlock()->getOperations());
    branch.erase();
  }
  return success();
}

}  // namespace tlc
