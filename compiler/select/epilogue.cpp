#include "compiler/select/epilogue.h"

#include "compiler/analysis/resources.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

bool is_elementwise(Operation* statement, ArrayRef<int64_t> shape) {
  if (contains<tile::PrintOp, tile::CheckOp>(statement)) return false;
  const SmallVector<Access> all = accesses(statement);
  if (auto copy = dyn_cast<tile::CopyOp>(statement)) {
    return is_fragment(copy.getSource()) != is_fragment(copy.getDestination()) &&
           shape_of(copy.getSource()) == shape && llvm::all_of(all, [](const Access& access) {
             return is_fragment(access.root) ? access.buffer == access.root : is_global(access.root);
           });
  }
  auto loop = dyn_cast<tile::ParallelOp>(statement);
  if (loop ? loop.getExtents() != shape : statement->getNumRegions() > 0) return false;
  return llvm::all_of(all, [&](const Access& access) {
    if (is_fragment(access.root)) return is_own_element(access) && !has_layout(access.root);
    return !access.writes || (loop && is_global(access.root));
  });
}

void narrow(tile::ParallelOp loop, Value first_row, int parts, const Layout& layout,
            DenseMap<Value, Value>& slices) {
  const int64_t rows = layout.extent(0);
  SmallVector<int64_t> shape(loop.getExtents());
  const int64_t all_rows = std::exchange(shape.front(), rows);
  loop.setExtents(shape);
  const SmallVector<Access> all = accesses(loop);
  Block* body = loop.getBody();
  auto builder = OpBuilder::atBlockBegin(body);
  const Location location = loop.getLoc();
  auto row = arith::AddIOp::create(builder, location, body->getArgument(0), first_row);
  body->getArgument(0).replaceAllUsesExcept(row, row);
  for (const Access& access : all) {
    if (!is_fragment(access.root)) continue;
    Value& slice = slices[access.root];
    if (!slice) {
      slice = tile::allocate_for(loop,
                                 tile::BufferType::get(shape, element_of(access.root), tile::Space::Fragment),
                                 access.root, "_rows");
      set_layout(slice, layout, "this block's rows of a split product");
    }
    const unsigned buffer = access.writes ? 1 : 0;
    access.op->setOperand(buffer, slice);
    access.op->setOperand(buffer + 1, body->getArgument(0));
  }
  // The parts have rows to spare, and a branch would make each of their loads wait for the last.
  if (rows * parts == all_rows || llvm::any_of(all, [](const Access& access) {
        return llvm::isa_and_present<tile::PeerOp>(access.buffer.getDefiningOp());
      }))
    return;
  const Value end = tile::index_constant(builder, location, all_rows);
  auto exists = scf::IfOp::create(
      builder, location, arith::CmpIOp::create(builder, location, arith::CmpIPredicate::slt, row, end));
  exists.thenBlock()->getOperations().splice(exists.thenYield()->getIterator(), body->getOperations(),
                                             std::next(exists->getIterator()), body->end());
}

}  // namespace

bool has_elementwise_epilogue(scf::ForOp loop, ArrayRef<Value> accumulators) {
  if (accumulators.empty() || llvm::any_of(accumulators, has_layout) ||
      !llvm::all_equal(llvm::map_range(accumulators, [](Value fragment) { return shape_of(fragment); })))
    return false;
  DenseSet<Value> earlier;
  DenseMap<Value, Operation*> users;  // of tensors; null if there are several
  DenseSet<Value> written;
  for (Operation& statement : *loop->getBlock()) {
    const bool follows = loop->isBeforeInBlock(&statement);
    if (follows && !is_elementwise(&statement, shape_of(accumulators.front()))) return false;
    for (const Access& access : accesses(&statement)) {
      if (!follows) {
        earlier.insert(access.root);
        continue;
      }
      if (is_fragment(access.root) && earlier.contains(access.root) &&
          !llvm::is_contained(accumulators, access.root))
        return false;
      if (!is_global(access.root)) continue;
      if (Operation*& user = users.try_emplace(access.root, &statement).first->second; user != &statement)
        user = nullptr;
      if (access.writes) written.insert(access.root);
    }
  }
  // Nothing orders one block's statement before another's next.
  return llvm::all_of(written, [&](Value tensor) { return users[tensor] != nullptr; });
}

Layout layout_of_share(Value accumulator, int parts) {
  SmallVector<int64_t> shape(shape_of(accumulator));
  shape.front() = llvm::divideCeilSigned(shape.front(), parts);
  return blocked_layout(shape, consumer_threads(kernel_of(accumulator.getDefiningOp())),
                        static_cast<int>(shape.size()) - 1, kVectorBytes / element_bytes(accumulator));
}

void share_epilogue(Operation* first, Value rank, int parts, const Layout& layout) {
  OpBuilder builder(first);
  const int64_t rows = layout.extent(0);
  const Value first_row = arith::MulIOp::create(builder, first->getLoc(), rank,
                                                tile::index_constant(builder, first->getLoc(), rows));
  DenseMap<Value, Value> slices;
  for (Operation& statement :
       llvm::make_early_inc_range(llvm::make_range(first->getIterator(), first->getBlock()->end()))) {
    auto loop = dyn_cast<tile::ParallelOp>(statement);
    if (auto copy = dyn_cast<tile::CopyOp>(statement)) {
      builder.setInsertionPoint(copy);
      loop = tile::build_copy_loop(builder, copy);
      copy.erase();
    }
    if (loop) narrow(loop, first_row, parts, layout, slices);
  }
}

}  // namespace tlc
