#include "compiler/select/gathered_boxes.h"

#include "compiler/analysis/ranges.h"
#include "compiler/plan/extract.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/boxes.h"
#include "compiler/select/copies.h"
#include "compiler/select/merged_boxes.h"

namespace tlc {
namespace {

// The bounds that a condition puts on one index of a tensor.
class Bounds {
 public:
  Bounds(Value index, tile::ProgramOp program)
      : index_(Linear::of(index)), program_(program), builder_(program, formulas_) {}

  // False unless the condition says just that the index lies between formulas.
  bool read(Value condition) {
    if (auto both = condition.getDefiningOp<arith::AndIOp>())
      return read(both.getLhs()) && read(both.getRhs());
    auto compare = condition.getDefiningOp<arith::CmpIOp>();
    if (!compare || !compare.getLhs().getType().isInteger(64)) return false;
    using enum arith::CmpIPredicate;
    const arith::CmpIPredicate predicate = compare.getPredicate();
    if (!llvm::is_contained({slt, sle, sgt, sge}, predicate) || !is_small(compare.getLhs()) ||
        !is_small(compare.getRhs()))
      return false;
    // The condition is room >= 0.
    const int64_t sign = predicate == slt || predicate == sle ? -1 : 1;
    Linear room{.constant = predicate == slt || predicate == sgt ? -1 : 0};
    room.add(Linear::of(compare.getLhs()), sign);
    room.add(Linear::of(compare.getRhs()), -sign);
    Linear start = index_;
    start.add(room, -1);
    Linear end = index_;
    end.add(room);
    end.constant += 1;
    if (!is_formula(start) && !is_formula(end)) return false;
    is_formula(start) ? starts.push_back(start) : ends.push_back(end);
    return true;
  }

  SmallVector<Linear> starts;
  SmallVector<Linear> ends;

 private:
  // Sums of a few such values cannot wrap.
  bool is_small(Value value) { return ranges_.of(value).within(INT64_MIN / 16, INT64_MAX / 16); }

  bool is_formula(const Linear& form) {
    return llvm::all_of(llvm::make_first_range(form.terms), [&](Value term) {
      return term.getParentBlock() == program_.getBody() && is_small(term) && builder_.add(term);
    });
  }

  Linear index_;
  tile::ProgramOp program_;
  std::vector<plan::Formula> formulas_;
  plan::FormulaBuilder builder_;
  Ranges ranges_;
};

Value extent_of(OpBuilder& builder, tile::TensorOp tensor, int dim) {
  const ArrayRef<int64_t> shape = shape_of(tensor);
  if (!mlir::ShapedType::isDynamic(shape[dim]))
    return tile::index_constant(builder, tensor.getLoc(), shape[dim]);
  return tensor.getExtents()[llvm::count_if(shape.take_front(dim), mlir::ShapedType::isDynamic)];
}

Value clipped_box(OpBuilder& builder, tile::GatherOp gather, tile::ElementOp element) {
  const Location location = gather.getLoc();
  auto tensor = gather.getTensor().getDefiningOp<tile::TensorOp>();
  for (const auto [dim, index] : llvm::enumerate(element.getIndices())) {
    Bounds bounds(index, gather->getParentOfType<tile::ProgramOp>());
    // A map that starts inside a row would lose its alignment.
    if (std::cmp_equal(dim, contiguous_dim(tensor)) || !bounds.read(element.getWanted())) continue;
    const Value box =
        box_at(builder, location, tensor, element.getIndices(), gather.getBody(), shape_of(gather));
    if (!box) return {};
    OpBuilder host(gather->getParentOfType<tile::KernelOp>());
    Value start = tile::index_constant(host, location, 0);
    Value end = extent_of(host, tensor, static_cast<int>(dim));
    for (const Linear& bound : bounds.starts)
      start = arith::MaxSIOp::create(host, location, start, bound.build(host, location));
    for (const Linear& bound : bounds.ends)
      end = arith::MinSIOp::create(host, location, end, bound.build(host, location));
    return tile::ClipOp::create(builder, location, box.getType(), box, dim, start, end);
  }
  return {};
}

}  // namespace

Value box_of_gather(tile::CopyOp load) {
  auto gather = load.getSource().getDefiningOp<tile::GatherOp>();
  if (!gather) return {};
  auto element = cast<tile::ElementOp>(gather.getBody()->getTerminator());
  OpBuilder builder(gather);
  const Value box = mlir::matchPattern(element.getWanted(), mlir::m_One())
                        ? merged_box(builder, load.getLoc(), gather.getTensor(), element.getIndices(),
                                     gather.getBody(), shape_of(gather))
                        : clipped_box(builder, gather, element);
  if (!box) return {};
  load.getSourceMutable().assign(box);
  const bool fits = plan_tma(load).boxes.has_value();
  load.getSourceMutable().assign(gather);
  return fits ? box : Value();
}

}  // namespace tlc
