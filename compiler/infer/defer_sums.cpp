// A running sum that a loop only adds to and rescales need not be combined across lanes in every
// iteration. Each lane keeps its own part, and the shuffles happen once, after the loop.
//
//   scf.for {                                   parts(i, lane) = lane == 0 ? total(i) : 0
//     total(i) *= factor(i)                     scf.for {
//     tl.partial_reduce sum %s, %t       ->       parts(i, lane) *= factor(i)
//     total(i) += t(i)                            parts(i, lane) += this lane's sum of %s
//   }                                           }
//                                               total(i) = sum of parts(i, ...)
#include "compiler/analysis/accesses.h"

#include "compiler/passes.h"
#include "compiler/tile/rewriting.h"

namespace tlc {
namespace {

using tile::ParallelOp;
using tile::Reduction;

tile::StoreOp sole_store_of(Operation* op) {
  return op->hasOneUse() ? dyn_cast<tile::StoreOp>(*op->user_begin()) : nullptr;
}

// The store of `x = x + term`, or of `x = x * factor` if `term` is null, that a load of x is part of.
tile::StoreOp update_through(tile::LoadOp load, Value term) {
  Operation* user = load->hasOneUse() ? *load->user_begin() : nullptr;
  if (user == nullptr) return {};
  const bool adds = isa<arith::AddFOp>(user) && user->getOperand(0) == load && user->getOperand(1) == term;
  tile::StoreOp store = adds || isa<arith::MulFOp>(user) ? sole_store_of(user) : nullptr;
  return store && store.getBuffer() == load.getBuffer() && llvm::equal(store.getIndices(), load.getIndices())
             ? store
             : nullptr;
}

// The loops inside `scope` that update `total`, if that is all that happens to it there.
std::optional<llvm::SetVector<Operation*>> updates_of(Value total, Value term, scf::ForOp scope) {
  llvm::SetVector<Operation*> loops;
  DenseSet<Operation*> matched;
  size_t stores = 0;
  for (const Access& access : accesses_to(total)) {
    if (!scope->isAncestor(access.op)) continue;
    auto loop = access.op->getParentOfType<ParallelOp>();
    if (!loop || loop.getExtents() != shape_of(total)) return std::nullopt;
    if (access.writes) {
      ++stores;
    } else if (const tile::StoreOp store = update_through(cast<tile::LoadOp>(access.op), term);
               !store || !matched.insert(store).second) {
      return std::nullopt;
    }
    loops.insert(loop);
  }
  // The lanes that hold parts will all run these loops as their own iterations.
  auto is_plain = [&](Operation* loop) {
    return cast<ParallelOp>(loop).getLayoutAttr() == alloc_of(total).getLayoutAttr() &&
           !contains<tile::PrintOp, tile::CheckOp>(loop) &&
           llvm::none_of(accesses(loop), [](const Access& access) { return is_in_memory(access.root); });
  };
  return stores == matched.size() && llvm::all_of(loops, is_plain) ? std::optional(loops) : std::nullopt;
}

// The layout of the row sums of `source`, with the lanes that share a row along dimension 1.
Layout parts_layout(const Layout& source) {
  const Layout rows = source.project({0});
  Digits lanes = source.digits(Axis::Lane);
  int64_t parts = 1;
  for (Digit& digit : lanes) {
    if (digit.dim == 1) digit.stride = std::exchange(parts, parts * digit.extent);
  }
  return Layout::fragment(rows.digits(Axis::Register), lanes, rows.digits(Axis::Warp));
}

Value allocate_with(Operation* user, Value like, ArrayRef<int64_t> shape, const Layout& layout,
                    const char* suffix) {
  const Value fragment =
      tile::allocate_for(user, tile::BufferType::get(shape, element_of(like), tile::Space::Fragment),
                         tile::name_of(like) + suffix);
  set_layout(fragment, layout, "a sum in parts, one for each lane");
  return fragment;
}

void add_part_index(ParallelOp loop, Value parts, const DenseMap<Value, Value>& replacements) {
  loop.setExtents(shape_of(parts));
  loop.setLayoutAttr(alloc_of(parts).getLayoutAttr());
  loop.getBody()->addArgument(loop.getBody()->getArgument(0).getType(), loop.getLoc());
  for (const Access& access : accesses(loop)) {
    const Value replacement = replacements.lookup(access.root);
    if (!replacement) continue;
    SmallVector<Value> operands(access.op->getOperands().take_front(access.writes ? 1 : 0));
    operands.push_back(replacement);
    llvm::append_range(operands, loop.getBody()->getArguments());
    access.op->setOperands(operands);
  }
}

void defer(tile::PartialReduceOp reduce) {
  auto scope = reduce->getParentOfType<scf::ForOp>();
  const Value sums = reduce.getDestination();
  const SmallVector<Access> uses = accesses_to(sums);
  const bool is_sum = reduce.getKind() == Reduction::Sum || reduce.getKind() == Reduction::AbsSum;
  if (!scope || !is_sum || !element_of(sums).isF32() || reduce.getAxis() != 1 || shape_of(sums).size() != 2 ||
      uses.size() != 2)
    return;
  auto term = dyn_cast<tile::LoadOp>(uses[uses[0].writes ? 1 : 0].op);
  Operation* addition = term && term->hasOneUse() ? *term->user_begin() : nullptr;
  tile::StoreOp store = llvm::isa_and_present<arith::AddFOp>(addition) ? sole_store_of(addition) : nullptr;
  if (!store || !is_fragment(store.getBuffer())) return;
  const Value total = store.getBuffer();
  const int64_t rows = shape_of(sums)[0];
  const Layout layout = parts_layout(layout_of(reduce.getSource()));
  if (rows == 1 || shape_of(total) != ArrayRef(rows) || layout.extent(1) == 1 ||
      layout.project({0}) != layout_of(total))
    return;
  const std::optional<llvm::SetVector<Operation*>> loops = updates_of(total, term, scope);
  if (!loops) return;

  const Location location = reduce.getLoc();
  const std::array shape = {rows, layout.extent(1)};
  const Value parts = allocate_with(reduce, total, shape, layout, "_parts");
  const Value own_sums = allocate_with(reduce, sums, shape, layout, "_parts");
  for (Operation* loop : *loops)
    add_part_index(cast<ParallelOp>(loop), parts, {{total, parts}, {sums, own_sums}});
  reduce.getDestinationMutable().assign(own_sums);

  OpBuilder builder(scope);
  const Value zero = tile::index_constant(builder, location, 0);
  tile::build_parallel(builder, location, shape, [&](ValueRange indices) {
    const Value is_first =
        arith::CmpIOp::create(builder, location, arith::CmpIPredicate::eq, indices[1], zero);
    const Value start = tile::load_element(builder, location, total, indices[0]);
    const Value nothing = arith::ConstantOp::create(builder, location, builder.getF32FloatAttr(-0.0F));
    tile::store_element(builder, location,
                        arith::SelectOp::create(builder, location, is_first, start, nothing), parts, indices);
  }).setLayoutAttr(alloc_of(parts).getLayoutAttr());
  builder.setInsertionPointAfter(scope);
  tile::PartialReduceOp::create(builder, location, Reduction::Sum, parts, sums, 1);
  tile::build_parallel(builder, location, rows, [&](ValueRange row) {
    tile::store_element(builder, location, tile::load_element(builder, location, sums, {row[0], zero}), total,
                        row);
  }).setLayoutAttr(alloc_of(total).getLayoutAttr());
}

}  // namespace

LogicalResult defer_sums(tile::KernelOp kernel) {
  if (!kernel.getDeferSums().value_or(true)) return success();
  for (const tile::PartialReduceOp reduce : all_in<tile::PartialReduceOp>(kernel)) defer(reduce);
  return success();
}

}  // namespace tlc
