#include "compiler/select/stacked_boxes.h"

#include "compiler/analysis/linear.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

// Smaller boxes would not start on a whole swizzle, and more would take longer to issue than threads take to
// copy.
constexpr int64_t kLeastRows = 8;
constexpr int64_t kMostBoxes = 16;

using Steps = std::pair<int64_t, int64_t>;

// What a gather's body computes, as a function of the first element of a run and of a place in that run.
class Runs {
 public:
  explicit Runs(tile::GatherOp gather) : body_(gather.getBody()), rows_(shape_of(gather).front()) {}

  [[nodiscard]] int64_t rows() const { return rows_; }

  // The factors of the row and of the column in an index whose other terms are the same throughout a run.
  std::optional<Steps> steps_of(Value index) {
    Linear form = Linear::of(index);
    const std::pair steps(form.take(body_->getArgument(0)), form.take(body_->getArgument(1)));
    return is_even(form) ? std::optional(steps) : std::nullopt;
  }

 private:
  bool is_even(const Linear& form) {
    return llvm::all_of(llvm::make_first_range(form.terms), [&](Value term) { return is_even(term); });
  }

  // It shortens the runs until they lie within one quotient.
  bool is_even(Value value) {
    if (value.getParentBlock() != body_ || !seen_.insert(value).second) return true;
    Operation* op = value.getDefiningOp();
    if (op == nullptr) return false;
    if (auto quotient = dyn_cast<arith::FloorDivSIOp>(op)) {
      Linear dividend = Linear::of(quotient.getLhs());
      const std::optional<int64_t> divisor = mlir::getConstantIntValue(quotient.getRhs());
      if (dividend.take(body_->getArgument(0)) == 1 && divisor > 0) {
        rows_ = std::gcd(std::gcd(rows_, *divisor), dividend.divisor());
        return is_even(dividend);
      }
    }
    return llvm::all_of(op->getOperands(), [&](Value operand) { return is_even(operand); });
  }

  Block* body_;
  int64_t rows_;
  DenseSet<Value> seen_;
};

}  // namespace

std::optional<Stack> stack_of(tile::GatherOp gather) {
  if (shape_of(gather).size() != 2) return std::nullopt;
  Runs runs(gather);
  SmallVector<int, 2> dims;
  for (const auto [dim, index] :
       llvm::enumerate(cast<tile::ElementOp>(gather.getBody()->getTerminator()).getIndices())) {
    const auto steps = runs.steps_of(index);
    if (steps == Steps(0, 0)) continue;
    if (dims.size() == 2 || steps != (dims.empty() ? Steps(1, 0) : Steps(0, 1))) return std::nullopt;
    dims.push_back(static_cast<int>(dim));
  }
  const bool suits =
      dims.size() == 2 && runs.rows() >= kLeastRows && runs.rows() * kMostBoxes >= shape_of(gather).front();
  return suits ? std::optional(Stack{runs.rows(), dims}) : std::nullopt;
}

// It is tried on the last run, which lies in the tile as the others do.
std::optional<Boxes> plan_stacked_tma(tile::CopyOp load) {
  auto gather = load.getSource().getDefiningOp<tile::GatherOp>();
  const std::optional<Stack> stack = stack_of(gather);
  if (!stack) return std::nullopt;
  const Location location = load.getLoc();
  const SmallVector<int64_t> shape = {stack->rows, shape_of(gather).back()};
  Operation* const before = load->getPrevNode();
  OpBuilder builder(load);
  const SmallVector<Value> corner = {
      tile::index_constant(builder, location, shape_of(gather).front() - stack->rows),
      tile::index_constant(builder, location, 0)};
  mlir::IRMapping at_corner;
  at_corner.map(gather.getBody()->getArguments(), corner);
  for (Operation& op : gather.getBody()->without_terminator()) builder.clone(op, at_corner);
  const auto offsets =
      llvm::map_to_vector(cast<tile::ElementOp>(gather.getBody()->getTerminator()).getIndices(),
                          [&](Value index) { return at_corner.lookupOrDefault(index); });
  SmallVector<int64_t> sizes(offsets.size());
  for (const auto [dim, size] : llvm::zip_equal(stack->dims, shape)) sizes[dim] = size;
  const Value box = tile::SliceOp::create(builder, location, gather.getTensor(), offsets, sizes);
  const Value rows = tile::SliceOp::create(builder, location, load.getDestination(), corner, shape);
  std::optional<Boxes> boxes = plan_tma(tile::CopyOp::create(builder, location, box, rows)).boxes;
  while (load->getPrevNode() != before) load->getPrevNode()->erase();
  return boxes && boxes->extents.front() == stack->rows ? boxes : std::nullopt;
}

}  // namespace tlc
