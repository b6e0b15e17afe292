#include "compiler/analysis/subscripts.h"

#include "compiler/analysis/linear.h"
#include "compiler/analysis/views.h"
#include "compiler/layout/routes.h"

namespace tlc {
namespace {

using Values = std::vector<int64_t>;

// Within this, no operation on two values wraps.
constexpr int64_t kLargest = int64_t{1} << 30;
constexpr size_t kMostOperations = 128;

std::optional<int64_t> apply(Operation* op, int64_t a, int64_t b) {
  using Result = std::optional<int64_t>;
  const bool can_shift = a >= 0 && b >= 0 && b < 31;
  return llvm::TypeSwitch<Operation*, Result>(op)
      .Case([&](arith::AddIOp) { return a + b; })
      .Case([&](arith::SubIOp) { return a - b; })
      .Case([&](arith::MulIOp) { return a * b; })
      .Case([&](arith::AndIOp) { return a & b; })
      .Case([&](arith::OrIOp) { return a | b; })
      .Case([&](arith::XOrIOp) { return a ^ b; })
      .Case([&](arith::MinSIOp) { return std::min(a, b); })
      .Case([&](arith::MaxSIOp) { return std::max(a, b); })
      .Case([&](arith::FloorDivSIOp) { return b != 0 ? llvm::divideFloorSigned(a, b) : Result(); })
      .Case([&](arith::CeilDivSIOp) { return b != 0 ? llvm::divideCeilSigned(a, b) : Result(); })
      .Case<arith::DivUIOp, arith::DivSIOp>([&](Operation*) { return a >= 0 && b > 0 ? a / b : Result(); })
      .Case<arith::RemUIOp, arith::RemSIOp>([&](Operation*) { return a >= 0 && b > 0 ? a % b : Result(); })
      .Case([&](arith::ShLIOp) { return can_shift ? a << b : Result(); })
      .Case<arith::ShRSIOp, arith::ShRUIOp>([&](Operation*) { return can_shift ? a >> b : Result(); })
      .Case([&](arith::CmpIOp compare) {
        return arith::applyCmpPredicate(compare.getPredicate(), llvm::APInt(64, a, true),
                                        llvm::APInt(64, b, true));
      })
      .Default(Result());
}

class Evaluation {
 public:
  Evaluation(tile::ParallelOp loop, ArrayRef<Coordinates> iterations, std::optional<int64_t> uniform)
      : loop_(loop), iterations_(iterations), uniform_(uniform) {}

  // Null if it is not known. A bool is 0 or 1.
  const Values* of(Value value) {
    if (const auto found = known_.find(value.getAsOpaquePointer()); found != known_.end())
      return &found->second;
    if (++visits_ > kMostOperations) return nullptr;
    std::optional<Values> values = compute(value);
    const auto is_small = [](int64_t number) { return number >= -kLargest && number <= kLargest; };
    if (!values || !llvm::all_of(*values, is_small)) return nullptr;
    return &(known_[value.getAsOpaquePointer()] = std::move(*values));
  }

 private:
  std::optional<Values> compute(Value value) {
    const size_t count = iterations_.size();
    const bool is_bool = value.getType().isInteger(1);
    if (const std::optional<int64_t> constant = mlir::getConstantIntValue(value))
      return Values(count, is_bool ? *constant & 1 : *constant);
    Operation* op = value.getDefiningOp();
    if (op == nullptr && value.getParentBlock() == loop_.getBody()) {
      Values indices;
      for (const Coordinates& at : iterations_)
        indices.push_back(at[cast<mlir::BlockArgument>(value).getArgNumber()]);
      return indices;
    }
    if (uniform_ && (op == nullptr || !loop_->isAncestor(op))) return Values(count, *uniform_);
    if (op == nullptr || !isa<arith::ArithDialect>(op->getDialect()) ||
        !(is_bool || value.getType().isInteger(64)))
      return std::nullopt;
    SmallVector<const Values*> operands;
    for (const Value operand : op->getOperands())
      if (operands.emplace_back(of(operand)) == nullptr) return std::nullopt;
    const bool takes_bools = !operands.empty() && op->getOperands().back().getType().isInteger(1);
    if (isa<arith::ExtUIOp>(op) && takes_bools) return *operands[0];
    if (operands.size() < 2 ||
        (takes_bools && !isa<arith::AndIOp, arith::OrIOp, arith::XOrIOp, arith::SelectOp>(op)))
      return std::nullopt;
    Values results(count);
    for (size_t index = 0; index < count; ++index) {
      const int64_t first = (*operands[0])[index];
      const std::optional<int64_t> result = isa<arith::SelectOp>(op)
                                                ? (*operands[first != 0 ? 1 : 2])[index]
                                                : apply(op, first, (*operands[1])[index]);
      if (!result) return std::nullopt;
      results[index] = *result;
    }
    return results;
  }

  tile::ParallelOp loop_;
  ArrayRef<Coordinates> iterations_;
  std::optional<int64_t> uniform_;
  std::map<void*, Values> known_;
  size_t visits_ = 0;
};

std::optional<Subscripts::Table> table_of(Value subscript, tile::ParallelOp loop) {
  Coordinates extents(loop.getExtents().vec());
  Subscripts::Table table{Coordinates(extents.size())};
  int64_t count = 1;
  for (size_t dim = extents.size(); dim-- > 0;) {
    if (extents[dim] > 1 && depends_on(subscript, loop.getBody()->getArgument(dim)))
      table.weights[dim] = std::exchange(count, count * extents[dim]);
    else
      extents[dim] = 1;
  }
  if (llvm::is_contained(loop.getBody()->getArguments(), subscript)) {
    table.values.resize(count);
    std::iota(table.values.begin(), table.values.end(), 0);
    return table;
  }
  Coordinates iteration(extents.size());
  if (!evaluate(subscript, loop, iteration)) return std::nullopt;
  std::vector<Coordinates> iterations;
  for (bool more = true; more; more = next_point(iteration, extents)) iterations.push_back(iteration);
  std::optional<Values> values = evaluate(subscript, loop, iterations);
  if (!values) return std::nullopt;
  table.values = std::move(*values);
  return table;
}

}  // namespace

std::optional<std::vector<int64_t>> evaluate(Value value, tile::ParallelOp loop,
                                             ArrayRef<Coordinates> iterations,
                                             std::optional<int64_t> uniform) {
  Evaluation evaluation(loop, iterations, uniform);
  const Values* values = evaluation.of(value);
  return values != nullptr ? std::optional(*values) : std::nullopt;
}

std::optional<Subscripts> subscripts_of(const Access& access, tile::ParallelOp loop) {
  std::vector<Subscripts::Table> tables;
  for (auto [subscript, extent] : llvm::zip_equal(indices_of(access.op), shape_of(access.buffer))) {
    std::optional<Subscripts::Table> table =
        extent == 1 ? Subscripts::Table{Coordinates(loop.getExtents().size()), {0}}
                    : table_of(subscript, loop);
    if (!table) return std::nullopt;
    tables.push_back(std::move(*table));
  }
  return Subscripts(loop.getExtents(), shape_of(access.buffer), std::move(tables));
}

std::optional<std::vector<int64_t>> own_places(const Layout& fragment, const Layout& loop,
                                               const Subscripts& subscripts, bool writes) {
  const auto rank = static_cast<int>(subscripts.extents().size());
  if (const std::optional<DimMap> map = subscripts.as_projection();
      map && fragment.same_owners(loop.project(*map))) {
    Values places;
    for (int64_t place = 0; place < loop.size(Axis::Register); ++place) {
      const Coordinates iteration = loop.coordinates(Axis::Register, place, rank);
      Coordinates element;
      for (const int dim : *map) element.push_back(dim == kNoDim ? 0 : iteration[dim]);
      places.push_back(fragment.index(Axis::Register, element));
    }
    return places;
  }
  const auto renaming = [](const std::optional<Route>& route) {
    return route ? route->as_renaming() : std::nullopt;
  };
  if (writes && !renaming(find_route(loop, fragment, subscripts.inverse()))) return std::nullopt;
  std::optional<Values> places = renaming(find_route(fragment, loop, subscripts));
  if (places) std::ranges::replace(*places, Route::kAny, 0);
  return places;
}

}  // namespace tlc
