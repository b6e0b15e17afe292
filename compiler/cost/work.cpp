#include "compiler/cost/work.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"

namespace tlc {
namespace {

// Of a multiprocessor, in a cycle.
constexpr double kInstructions = 128;
constexpr double kLogicInstructions = 64;
constexpr double kSpecialInstructions = 16;
constexpr double kSharedBytes = 128;
constexpr double kShuffleLatency = 60;
constexpr double kSharedLatency = 30;

// For one element. The first count includes the others.
Work instructions(double all, double logic = 0, double special = 0) {
  Work work;
  work[Unit::Issue] = all / kInstructions;
  work[Unit::Logic] = logic / kLogicInstructions;
  work[Unit::Special] = special / kSpecialInstructions;
  return work;
}

Work access_to(Value buffer) {
  if (!is_in_memory(buffer)) return {};
  Work work = instructions(static_cast<double>(element_bytes(buffer)) / kVectorBytes);
  work[Unit::SharedMemory] = element_bytes(buffer) / kSharedBytes;
  return work;
}

Work arithmetic(Operation* op) {
  return llvm::TypeSwitch<Operation*, Work>(op)
      .Case<arith::ConstantOp, arith::NegFOp, math::AbsFOp, arith::BitcastOp, tile::AllocOp, scf::YieldOp>(
          [](Operation*) { return Work(); })
      .Case<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(
          [](Operation*) { return instructions(1); })
      .Case([](arith::TruncFOp) { return instructions(0.5, 0.5); })
      .Case<math::ExpOp, math::Exp2Op>([](Operation*) { return instructions(1, 0, 1); })
      .Case<arith::DivFOp, math::RsqrtOp, math::SqrtOp>([](Operation*) { return instructions(4, 1, 1); })
      .Case([](math::TanhOp) { return instructions(12, 3, 2); })
      .Case([](tile::LoadOp load) { return access_to(load.getBuffer()); })
      .Case([](tile::StoreOp store) { return access_to(store.getBuffer()); })
      .Default([](Operation* other) {
        return isa<math::MathDialect>(other->getDialect()) ? instructions(20, 4, 1) : instructions(1, 1);
      });
}

// The work of one iteration of a parallel loop.
class Body {
 public:
  Body(tile::ParallelOp loop, Trips trips) : trips_(trips) {
    of_indices_.insert_range(loop.getBody()->getArguments());
    varying_.insert(loop.getBody()->getArguments().back());
    scope_ = loop;
  }

  Work of(Block& block) {
    Work work;
    for (Operation& op : block) {
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        of_indices_.insert(loop.getInductionVar());
        work.add(of(*loop.getBody()), trips_(loop));
      } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
        work.add(of(*branch.thenBlock()));
        if (branch.elseBlock() != nullptr) work.add(of(*branch.elseBlock()));
      } else if (varies(op) && !is_free(op)) {
        work.add(arithmetic(&op));
      }
    }
    return work;
  }

 private:
  // What is the same along a row is computed once for many elements.
  bool varies(Operation& op) {
    const bool found =
        llvm::any_of(op.getOperands(), [&](Value operand) { return varying_.contains(operand); }) ||
        isa<tile::AllocOp>(op);
    if (found) varying_.insert_range(op.getResults());
    return found;
  }

  bool is_free(Operation& op) {
    const auto is_of_indices = [&](Value value) {
      Operation* source = value.getDefiningOp();
      return of_indices_.contains(value) || (source != nullptr && !varying_.contains(value)) ||
             !scope_->isAncestor(value.getParentBlock()->getParentOp());
    };
    if (isa<arith::SelectOp>(op)) return is_of_indices(op.getOperand(0));
    const bool is_plain =
        isa<arith::AddIOp, arith::SubIOp, arith::CmpIOp, arith::ExtSIOp, arith::TruncIOp,
            arith::FloorDivSIOp>(op) ||
        (isa<arith::MulIOp>(op) && op.getResult(0).getType().isInteger(64)) ||
        (isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp>(op) && op.getResult(0).getType().isInteger(1));
    if (!is_plain || !llvm::all_of(op.getOperands(), is_of_indices)) return false;
    of_indices_.insert(op.getResult(0));
    return true;
  }

  Trips trips_;
  Operation* scope_;
  DenseSet<Value> of_indices_;
  DenseSet<Value> varying_;
};

double elements_of(Value buffer) { return static_cast<double>(tile::buffer_type(buffer).elements()); }

Work of_product(tile::GemmOp gemm) {
  const double terms = elements_of(gemm.getC()) * static_cast<double>(gemm.k());
  Work work;
  if (!gemm.getUnit()) {
    work.add(instructions(1.25), terms);
    return work;
  }
  const Target& target = target_of(gemm);
  const bool is_wgmma = gemm.getUnit() == tile::GemmUnit::Wgmma;
  const double depth_bytes = terms * element_bytes(gemm.getA());
  work[Unit::Tensor] =
      depth_bytes / target.tensor_flops_per_cycle / (is_wgmma || !target.has(kWgmma) ? 1 : kMmaSyncShare);
  // Each team reads B for its rows, and A for its columns.
  const double columns = static_cast<double>(wgmma_columns(gemm));
  const double rows = is_wgmma
                          ? kWgmmaRows
                          : static_cast<double>(unit_layout(gemm).size(Axis::Register)) * kWarpSize / columns;
  work[Unit::SharedMemory] =
      (depth_bytes / rows + (is_shared(gemm.getA()) ? depth_bytes / columns : 0)) / kSharedBytes;
  if (!is_wgmma)
    work[Unit::Issue] =
        depth_bytes / (kMmaRows * kMmaColumns * kMmaDepthBytes) / 4 + work[Unit::SharedMemory] / 16;
  return work;
}

Work of_copy(tile::CopyOp copy) {
  Work each = access_to(copy.getSource());
  if (!is_global(copy.getSource()) || !is_shared(copy.getDestination()))
    each.add(access_to(copy.getDestination()));
  if (element_of(copy.getSource()) != element_of(copy.getDestination())) each.add(instructions(0.5, 0.5));
  Work work;
  // What TMA writes takes no cycles from the products.
  if (!is_channel(copy.getDestination())) work.add(each, elements_of(copy.getDestination()));
  return work;
}

}  // namespace

void Work::add(const Work& other, double times) {
  for (auto [own, more] : llvm::zip_equal(cycles, other.cycles)) own += more * times;
  latency += other.latency * times;
}

std::optional<double> trips_of(scf::ForOp loop, Ranges& ranges) {
  const Range low = ranges.of(loop.getLowerBound());
  const Range high = ranges.of(loop.getUpperBound());
  constexpr int64_t kWidest = 1 << 20;
  const auto middle = [](Range range) {
    return (static_cast<double>(range.low) + static_cast<double>(range.high)) / 2;
  };
  const auto is_vague = [&](Range range) { return middle(range) - static_cast<double>(range.low) > kWidest; };
  if (is_vague(low) || is_vague(high) || tile::repeat_condition(loop)) return std::nullopt;
  return std::max(std::ceil((middle(high) - middle(low)) /
                            static_cast<double>(mlir::getConstantIntValue(loop.getStep()).value_or(1))),
                  0.0);
}

double typical_trips(scf::ForOp loop) {
  Ranges ranges((DenseMap<Value, int64_t>()));
  return trips_of(loop, ranges).value_or(kGuessedTrips);
}

Work work_of(Operation* statement, Trips trips) {
  Work work;
  const auto add_block = [&](Block* block, double times) {
    for (Operation& op : *block) work.add(work_of(&op, trips), times);
  };
  llvm::TypeSwitch<Operation*>(statement)
      .Case([&](tile::GemmOp gemm) { work = of_product(gemm); })
      .Case([&](tile::CopyOp copy) { work = of_copy(copy); })
      .Case([&](tile::FillOp fill) { work.add(instructions(1), elements_of(fill.getBuffer())); })
      .Case([&](tile::ReduceOp reduce) {
        const bool adds =
            reduce.getKind() == tile::Reduction::Sum || reduce.getKind() == tile::Reduction::AbsSum;
        work.add(instructions(1, adds ? 0 : 1), elements_of(reduce.getSource()));
        work.add(access_to(reduce.getSource()), elements_of(reduce.getSource()));
        work.latency = adds && reduce.getAccumulate() ? 0 : kShuffleLatency;
      })
      .Case([&](tile::ParallelOp loop) {
        work.add(Body(loop, trips).of(*loop.getBody()),
                 static_cast<double>(mlir::ShapedType::getNumElements(loop.getExtents())));
        if (work[Unit::SharedMemory] > 0) work.latency = kSharedLatency;
      })
      .Case([&](scf::ForOp loop) { add_block(loop.getBody(), trips(loop)); })
      .Case([&](scf::IfOp branch) {
        if (branch->hasAttr(tile::kRare)) return;
        add_block(branch.thenBlock(), branch.elseBlock() != nullptr ? 0.5 : 1);
        if (branch.elseBlock() != nullptr) add_block(branch.elseBlock(), 0.5);
      });
  return work;
}

}  // namespace tlc
