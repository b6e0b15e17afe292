#include "compiler/analysis/signs.h"

namespace tlc {
namespace {

// Whether `op` replaces the element of `tile` that a later operation of its block reads.
bool replaces(Operation* op, Value tile) {
  const auto in_block = [&](Block* block) {
    return block != nullptr && llvm::any_of(*block, [&](Operation& inner) { return replaces(&inner, tile); });
  };
  if (auto loop = dyn_cast<tile::ParallelOp>(op)) return in_block(loop.getBody());
  if (auto branch = dyn_cast<scf::IfOp>(op))
    return in_block(branch.thenBlock()) && in_block(branch.elseBlock());
  if (auto reduce = dyn_cast<tile::PartialReduceOp>(op)) return reduce.getDestination() == tile;
  auto store = dyn_cast<tile::StoreOp>(op);
  if (!store || store.getBuffer() != tile) return false;
  const auto loop = op->getParentOfType<tile::ParallelOp>();
  return loop ? regular_map({op, tile, tile, true}, loop).has_value()
              : tile::buffer_type(tile).elements() == 1;
}

// The operations that may have written what `at` reads of a tile.
struct Writers {
  Writers(Value tile, Operation* at) {
    SmallVector<Operation*> all;
    for (const Access& access : accesses_to(tile))
      if (access.writes) all.push_back(access.op);
    const auto add = [&](Operation* scope) {
      const size_t before = ops.size();
      llvm::copy_if(all, std::back_inserter(ops), [&](Operation* op) { return scope->isAncestor(op); });
      return ops.size() > before;
    };
    for (Operation* op = at; !isa<tile::KernelOp>(op); op = op->getParentOp()) {
      for (Operation* earlier = op->getPrevNode(); earlier != nullptr; earlier = earlier->getPrevNode()) {
        are_all = add(earlier) && replaces(earlier, tile);
        if (are_all) return;
      }
      if (isa<scf::ForOp>(op->getParentOp())) add(op->getParentOp());
    }
  }

  SmallVector<Operation*> ops;
  bool are_all = false;
};

std::optional<double> constant_of(Value value) {
  llvm::APFloat constant(0.0F);
  if (!mlir::matchPattern(value, mlir::m_ConstantFloat(&constant))) return std::nullopt;
  return mlir::FloatAttr::getValueAsDouble(constant);
}

// Whether `at` runs only if the value is at least a constant that is not negative.
bool is_tested_nonnegative(Value value, Operation* at) {
  for (mlir::Region* region = at->getParentRegion(); region != nullptr; region = region->getParentRegion()) {
    auto branch = dyn_cast<scf::IfOp>(region->getParentOp());
    auto test = branch && region == &branch.getThenRegion()
                    ? branch.getCondition().getDefiningOp<arith::CmpFOp>()
                    : nullptr;
    if (test && test.getLhs() == value && constant_of(test.getRhs()) >= 0 &&
        llvm::is_contained({arith::CmpFPredicate::OGT, arith::CmpFPredicate::OGE}, test.getPredicate()))
      return true;
  }
  return false;
}

// Null unless it is the element of a vector that belongs to an iteration of a loop over rows.
tile::LoadOp as_row(Value value) {
  auto load = value.getDefiningOp<tile::LoadOp>();
  auto loop = load ? load->getParentOfType<tile::ParallelOp>() : nullptr;
  const bool is_row = loop && loop.getExtents().size() == 1 && is_fragment(load.getBuffer()) &&
                      llvm::equal(load.getIndices(), loop.getBody()->getArguments());
  return is_row ? load : nullptr;
}

// Follows a row's value back through the copies that its own iteration of a serial loop makes of it.
Value origin_of(Value value) {
  while (tile::LoadOp load = as_row(value)) {
    const Writers writers(load.getBuffer(), load);
    auto store =
        writers.are_all && writers.ops.size() == 1 ? dyn_cast<tile::StoreOp>(writers.ops[0]) : nullptr;
    if (!store || store->getParentOfType<scf::ForOp>() != load->getParentOfType<scf::ForOp>() ||
        shape_of(store.getBuffer()) != store->getParentOfType<tile::ParallelOp>().getExtents())
      break;
    value = store.getValue();
  }
  return value;
}

// A maximum is at least what it has grown from.
bool is_at_most(Value lesser, Value greater) {
  lesser = origin_of(lesser);
  greater = origin_of(greater);
  if (auto maximum = greater.getDefiningOp<arith::MaximumFOp>(); maximum && lesser != greater)
    return is_at_most(lesser, maximum.getLhs()) || is_at_most(lesser, maximum.getRhs());
  tile::LoadOp first = as_row(lesser);
  tile::LoadOp second = as_row(greater);
  if (!first || !second || first.getBuffer() != second.getBuffer()) return lesser == greater;
  // Two reads in one iteration of a serial loop agree if the same writes reach both.
  return first->getParentOfType<scf::ForOp>() == second->getParentOfType<scf::ForOp>() &&
         Writers(first.getBuffer(), first).ops == Writers(second.getBuffer(), second).ops;
}

enum class Claim : uint8_t { Nonnegative, Nonpositive, FiniteAndNonnegative };

class Proof {
 public:
  bool holds(Claim claim, Value value, Operation* at) {
    constexpr int kMostSteps = 256;
    if (++steps_ > kMostSteps) return false;
    if (isa<tile::BufferType>(value.getType())) return holds_in_tile(claim, value, at);
    if (const std::optional<double> constant = constant_of(value)) {
      if (claim == Claim::Nonpositive) return *constant <= 0;
      return *constant >= 0 && (claim == Claim::Nonnegative || std::isfinite(*constant));
    }
    if (claim == Claim::Nonnegative && is_tested_nonnegative(value, at)) return true;
    Operation* op = value.getDefiningOp();
    if (auto load = llvm::dyn_cast_if_present<tile::LoadOp>(op)) return holds(claim, load.getBuffer(), load);
    if (op == nullptr) return false;
    const auto of = [&](Claim part, int operand) { return holds(part, op->getOperand(operand), at); };
    if (isa<arith::SelectOp>(op)) return of(claim, 1) && of(claim, 2);
    if (isa<arith::ExtFOp>(op)) return of(claim, 0);
    switch (claim) {
      case Claim::Nonnegative:
        if (isa<arith::MaximumFOp>(op)) return of(claim, 0) || of(claim, 1);
        if (isa<arith::TruncFOp>(op)) return of(claim, 0);
        if (isa<arith::MulFOp>(op) && op->getOperand(0) == op->getOperand(1)) return true;
        if (isa<arith::AddFOp, arith::MulFOp, arith::MinimumFOp>(op)) return of(claim, 0) && of(claim, 1);
        return isa<math::ExpOp, math::Exp2Op, math::AbsFOp, math::SqrtOp, arith::UIToFPOp>(op);
      case Claim::Nonpositive:
        if (isa<arith::NegFOp>(op)) return of(Claim::Nonnegative, 0);
        if (isa<arith::MinimumFOp>(op)) return of(claim, 0) || of(claim, 1);
        if (isa<arith::MulFOp>(op))
          return (of(Claim::Nonnegative, 1) && of(claim, 0)) || (of(Claim::Nonnegative, 0) && of(claim, 1));
        return isa<arith::SubFOp>(op) && is_at_most(op->getOperand(0), op->getOperand(1));
      case Claim::FiniteAndNonnegative:
        return isa<math::ExpOp, math::Exp2Op>(op) && of(Claim::Nonpositive, 0);
    }
    llvm_unreachable("every claim is named above");
  }

 private:
  bool holds_in_tile(Claim claim, Value tile, Operation* at) {
    if (is_global(tile) || !isa<mlir::FloatType>(element_of(tile))) return false;
    const Writers writers(tile, at);
    return writers.are_all && llvm::all_of(writers.ops, [&](Operation* writer) {
             // What a loop computes from its own results holds by induction.
             if (!assumed_.emplace(claim, writer).second) return true;
             const bool result = holds_for_writer(claim, writer);
             assumed_.erase({claim, writer});
             return result;
           });
  }

  bool holds_for_writer(Claim claim, Operation* writer) {
    if (auto reduce = dyn_cast<tile::PartialReduceOp>(writer); reduce && claim == Claim::Nonnegative)
      return reduce.getKind() == tile::Reduction::AbsSum || holds(claim, reduce.getSource(), reduce);
    auto store = dyn_cast<tile::StoreOp>(writer);
    return store && holds(claim, store.getValue(), store);
  }

  std::set<std::pair<Claim, Operation*>> assumed_;

  int steps_ = 0;
};

}  // namespace

bool is_nonnegative(Value value_or_tile, Operation* at) {
  return Proof().holds(Claim::Nonnegative, value_or_tile, at);
}

bool is_finite_and_nonnegative(Value value, Operation* at) {
  return Proof().holds(Claim::FiniteAndNonnegative, value, at);
}

}  // namespace tlc
