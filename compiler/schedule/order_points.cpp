// Starts the longest points first, so that short ones fill the end of the launch. This applies where the
// loops that read tensors grow or shrink along an axis of the grid, as under a causal mask. The other axes
// run in bands whose tensors stay in L2.
//
//   tl.kernel grid [%M, %H] {             tl.kernel grid [%M, %H] group %band {uneven_axis = 0, descends} {
//     scf.for %n = 0 to %m + 1      ->      scf.for %n = 0 to %m + 1
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

// What a band may read of its largest tensor. Half of L2 holds two or three times as much.
constexpr int64_t kCachedBytes = int64_t{8} << 20;

// How fast integers grow with one index. It is an estimate, in which what is not understood stays level.
class Slopes {
 public:
  explicit Slopes(Value index) { known_[index] = 1; }

  double of(Value value) {
    if (const auto found = known_.find(value); found != known_.end()) return found->second;
    const double slope = value.getDefiningOp() != nullptr ? of_result(value.getDefiningOp()) : 0;
    return known_[value] = slope;
  }

 private:
  double of_result(Operation* op) {
    const auto slope = [&](unsigned operand) { return of(op->getOperand(operand)); };
    const auto size = [&](unsigned operand) {
      return static_cast<double>(mlir::getConstantIntValue(op->getOperand(operand)).value_or(1));
    };
    const auto steeper = [](double a, double b) { return std::abs(a) >= std::abs(b) ? a : b; };
    if (isa<arith::AddIOp>(op)) return slope(0) + slope(1);
    if (isa<arith::SubIOp>(op)) return slope(0) - slope(1);
    if (isa<arith::MulIOp>(op)) return (slope(0) * size(1)) + (slope(1) * size(0));
    if (isa<arith::FloorDivSIOp, arith::CeilDivSIOp, arith::DivSIOp, arith::DivUIOp, arith::CeilDivUIOp>(op))
      return size(1) != 0 ? slope(0) / size(1) : 0;
    if (isa<arith::MinSIOp, arith::MaxSIOp, arith::MinUIOp, arith::MaxUIOp>(op))
      return steeper(slope(0), slope(1));
    if (isa<arith::SelectOp>(op)) return steeper(slope(1), slope(2));
    return isa<arith::ExtSIOp, arith::ExtUIOp, arith::TruncIOp>(op) ? slope(0) : 0;
  }

  DenseMap<Value, double> known_;
};

// The values of the other axes whose share of each tensor fits.
Value band_for(tile::KernelOp kernel, size_t axis, const llvm::SetVector<Value>& tensors) {
  OpBuilder builder(kernel);
  const Location location = kernel.getLoc();
  const auto constant = [&](int64_t value) { return tile::index_constant(builder, location, value); };
  const auto at_least_one = [&](Value value) {
    return builder.createOrFold<arith::MaxSIOp>(location, value, constant(1));
  };
  Value room = constant(kCachedBytes);
  for (const auto [other, extent] : llvm::enumerate(kernel.getGrid()))
    if (other != axis) room = builder.createOrFold<arith::MulIOp>(location, room, at_least_one(extent));
  Value band;
  for (const Value tensor : tensors) {
    auto dynamic = tensor.getDefiningOp<tile::TensorOp>().getExtents().begin();
    Value fitting = builder.createOrFold<arith::DivSIOp>(location, room, constant(element_bytes(tensor)));
    for (const int64_t extent : shape_of(tensor)) {
      const Value size = mlir::ShapedType::isDynamic(extent) ? *dynamic++ : constant(extent);
      fitting = builder.createOrFold<arith::DivSIOp>(location, fitting, at_least_one(size));
    }
    band = band ? builder.createOrFold<arith::MinSIOp>(location, band, fitting) : fitting;
  }
  return at_least_one(band);
}

}  // namespace

LogicalResult order_points(tile::KernelOp kernel) {
  if (kernel.getGroup() || cluster_points(kernel) > 1 || waits_for_points(kernel)) return success();
  llvm::SetVector<scf::ForOp> loops;
  llvm::SetVector<Value> tensors;
  for (const Access& access : accesses(kernel)) {
    if (!is_global(access.root) || access.writes) continue;
    for (auto loop = access.op->getParentOfType<scf::ForOp>(); loop;
         loop = loop->getParentOfType<scf::ForOp>()) {
      if (loop->getParentOfType<tile::ParallelOp>()) continue;
      loops.insert(loop);
      tensors.insert(access.root);
    }
  }
  for (const auto [axis, index] : llvm::enumerate(points_of(kernel).getBody()->getArguments())) {
    Slopes slopes(index);
    double growth = 0;
    for (scf::ForOp loop : loops) growth += slopes.of(loop.getUpperBound()) - slopes.of(loop.getLowerBound());
    constexpr double kLevel = 1e-6;
    if (std::abs(growth) < kLevel) continue;
    if (kernel.getGrid().size() > 1) kernel.getGroupMutable().assign(band_for(kernel, axis, tensors));
    kernel.setUnevenAxis(axis);
    kernel.setDescends(growth > 0);
    break;
  }
  return success();
}

}  // namespace tlc
