#include "compiler/rewrite/builders.h"

#include "compiler/analysis/views.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

namespace tlc::tile {
namespace {

// `view`, rebuilt on another root.
Value rebase(OpBuilder& builder, Value view, Value root) {
  auto slice = view.getDefiningOp<SliceOp>();
  return slice ? SliceOp::create(builder, slice.getLoc(), root, slice.getOffsets(), slice.getSizes()) : root;
}

Value load_gathered(OpBuilder& builder, GatherOp gather, ValueRange indices) {
  mlir::IRMapping mapping;
  mapping.map(gather.getBody()->getArguments(), indices);
  for (Operation& op : gather.getBody()->without_terminator()) builder.clone(op, mapping);
  auto element = cast<ElementOp>(gather.getBody()->getTerminator());
  const auto at =
      llvm::map_to_vector(element.getIndices(), [&](Value index) { return mapping.lookupOrDefault(index); });
  const Location location = gather.getLoc();
  const Value loaded = load_element(builder, location, gather.getTensor(), at);
  const Value zero = arith::ConstantOp::create(builder, location, builder.getZeroAttr(loaded.getType()));
  return builder.createOrFold<arith::SelectOp>(location, mapping.lookupOrDefault(element.getWanted()), loaded,
                                               zero);
}

}  // namespace

Value allocate_for(Operation* user, BufferType type, Value origin, const llvm::Twine& suffix) {
  auto builder = OpBuilder::atBlockBegin(user->getParentOfType<KernelOp>().getBody());
  auto alloc = AllocOp::create(builder, user->getLoc(), type, (name_of(origin) + suffix).str());
  alloc.setOrigin(StringRef(origin_of(origin)));
  return alloc;
}

Value allocate_like(Operation* user, Value like, Space space, const llvm::Twine& suffix) {
  return allocate_for(user, BufferType::get(shape_of(like), element_of(like), space), like, suffix);
}

Value index_constant(OpBuilder& builder, Location location, int64_t value) {
  return arith::ConstantIntOp::create(builder, location, value, 64);
}

Value load_element(OpBuilder& builder, Location location, Value buffer, ValueRange indices) {
  if (auto gather = buffer.getDefiningOp<GatherOp>()) return load_gathered(builder, gather, indices);
  const View view(buffer);
  return LoadOp::create(builder, location, scalar_type(element_of(buffer)), view.base,
                        view.locate(builder, location, indices));
}

void store_element(OpBuilder& builder, Location location, Value value, Value buffer, ValueRange indices) {
  const View view(buffer);
  StoreOp::create(builder, location, value, view.base, view.locate(builder, location, indices));
}

ParallelOp build_parallel(OpBuilder& builder, Location location, ArrayRef<int64_t> extents,
                          llvm::function_ref<void(ValueRange)> body) {
  auto loop = ParallelOp::create(builder, location, extents);
  const OpBuilder::InsertionGuard guard(builder);
  builder.setInsertionPointToStart(loop.getBody());
  body(loop.getBody()->getArguments());
  return loop;
}

ParallelOp build_copy_loop(OpBuilder& builder, Location location, Value source, Value destination) {
  return build_parallel(builder, location, shape_of(source), [&](ValueRange indices) {
    const Value value = load_element(builder, location, source, indices);
    // The rows of the source may be several dimensions of the destination.
    const ArrayRef<int64_t> shape = shape_of(destination);
    SmallVector<Value> at = indices;
    while (at.size() < shape.size()) {
      const Value row = at.front();
      const Value side = index_constant(builder, location, shape[shape.size() - at.size()]);
      at.front() = arith::RemUIOp::create(builder, location, row, side);
      at.insert(at.begin(), arith::DivUIOp::create(builder, location, row, side));
    }
    store_element(builder, location,
                  convert(builder, location, value, element_of(source), element_of(destination)), destination,
                  at);
  });
}

ParallelOp build_copy_loop(OpBuilder& builder, CopyOp copy) {
  ParallelOp loop = build_copy_loop(builder, copy.getLoc(), copy.getSource(), copy.getDestination());
  if (!copy.getAdd()) return loop;
  auto store = cast<StoreOp>(loop.getBody()->back());
  OpBuilder inside(store);
  AtomicOp::create(inside, copy.getLoc(), Atomic::Add, Order::Relaxed, store.getBuffer(), store.getValue(),
                   store.getIndices(), Value(), ValueRange());
  store.erase();
  return loop;
}

void hoist_invariants(ParallelOp loop) {
  mlir::moveLoopInvariantCode(
      &loop.getRegion(), [](Value value, mlir::Region* body) { return value.getParentRegion() != body; },
      [](Operation* op, mlir::Region*) { return op->getNumRegions() == 0 && mlir::isMemoryEffectFree(op); },
      [&](Operation* op, mlir::Region*) { op->moveBefore(loop); });
}

void redirect(Operation* scope, Value from, Value to) {
  scope->walk([&](Operation* op) {
    if (isa<SliceOp>(op)) return;
    for (mlir::OpOperand& operand : op->getOpOperands()) {
      if (!isa<BufferType>(operand.get().getType()) || View(operand.get()).base != from) continue;
      OpBuilder builder(op);
      operand.set(rebase(builder, operand.get(), to));
    }
  });
}

Value magnitude_for(OpBuilder& builder, Location location, Reduction kind, Type element, Value value) {
  if (kind != Reduction::AbsSum && kind != Reduction::AbsMax) return value;
  if (isa<mlir::FloatType>(element)) return math::AbsFOp::create(builder, location, value);
  return element.isSignlessInteger() && !element.isInteger(1) ? math::AbsIOp::create(builder, location, value)
                                                              : value;
}

Value combine(OpBuilder& builder, Location location, Reduction kind, Type element, Value a, Value b) {
  auto make = [&]<typename Float, typename Signed, typename Unsigned>() -> Value {
    if (isa<mlir::FloatType>(element)) return Float::create(builder, location, a, b);
    if (element.isUnsignedInteger() || element.isInteger(1)) return Unsigned::create(builder, location, a, b);
    return Signed::create(builder, location, a, b);
  };
  if (kind == Reduction::Min) return make.operator()<arith::MinimumFOp, arith::MinSIOp, arith::MinUIOp>();
  if (kind == Reduction::Max || kind == Reduction::AbsMax)
    return make.operator()<arith::MaximumFOp, arith::MaxSIOp, arith::MaxUIOp>();
  return make.operator()<arith::AddFOp, arith::AddIOp, arith::AddIOp>();
}

}  // namespace tlc::tile
