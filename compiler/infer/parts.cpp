#include "compiler/infer/parts.h"

#include "compiler/rewrite/builders.h"

namespace tlc {

std::optional<Parts> Parts::of(tile::PartialReduceOp reduce) {
  const ArrayRef<int64_t> results = shape_of(reduce.getDestination());
  const int axis = static_cast<int>(reduce.getAxis());
  if (results.size() != 2 || results[axis] != 1 || results[1 - axis] == 1) return std::nullopt;
  const Layout source = layout_of(reduce.getSource());
  Digits lanes = source.digits(Axis::Lane);
  Digits warps = source.digits(Axis::Warp);
  int64_t count = 1;
  for (Digit& digit : llvm::concat<Digit>(lanes, warps))
    if (digit.dim == axis) digit.stride = std::exchange(count, count * digit.extent);
  if (count == 1) return std::nullopt;
  return Parts(reduce,
               Layout::fragment(layout_of(reduce.getDestination()).digits(Axis::Register), lanes, warps));
}

Parts::Parts(tile::PartialReduceOp reduce, Layout layout)
    : reduce_(reduce),
      axis_(static_cast<int>(reduce.getAxis())),
      layout_(std::move(layout)),
      shape_(shape_of(reduce.getDestination())) {
  shape_[axis_] = layout_.extent(axis_);
}

bool Parts::spans_warps() const {
  return llvm::any_of(layout_.digits(Axis::Warp), [&](const Digit& digit) { return digit.dim == axis_; });
}

Value Parts::allocate(Value whole) const {
  const Value fragment = tile::allocate_for(
      reduce_, tile::BufferType::get(shape_, element_of(whole), tile::Space::Fragment), whole, "_parts");
  set_layout(fragment, layout_, "in parts, one for each thread of a line");
  return fragment;
}

void Parts::widen(tile::ParallelOp loop, const DenseMap<Value, Value>& replacements) const {
  loop.setExtents(shape_);
  loop.setLayoutAttr(tile::LayoutAttr::get(loop.getContext(), layout_));
  loop.getBody()->insertArgument(axis_, loop.getBody()->getArgument(0).getType(), loop.getLoc());
  for (const Access& access : accesses(loop)) {
    const Value replacement = replacements.lookup(access.root);
    if (!replacement) continue;
    SmallVector<Value> operands(access.op->getOperands().take_front(access.writes ? 1 : 0));
    operands.push_back(replacement);
    llvm::append_range(operands, loop.getBody()->getArguments());
    access.op->setOperands(operands);
  }
}

SmallVector<Value, 2> Parts::at(Value result, Value part) const {
  return {axis_ == 0 ? part : result, axis_ == 0 ? result : part};
}

}  // namespace tlc
