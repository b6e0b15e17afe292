// A running sum that a loop only adds to and rescales need not be combined across threads in every
// iteration. Each keeps its own part, and the shuffles and barriers happen once, after the loop.
//
//   scf.for {                                   parts(i, lane) = lane == 0 ? total(i) : 0
//     total(i) *= factor(i)                     scf.for {
//     tl.partial_reduce sum %s, %t       ->       parts(i, lane) *= factor(i)
//     total(i) += t(i)                            parts(i, lane) += this lane's sum of %s
//   }                                           }
//                                               total(i) = sum of parts(i, ...)
//
// Parts of opposite signs could overflow where their sum does not, and an infinite factor would make NaN of a
// part that is 0. So nothing may be negative, and the factors must be finite.
#include "compiler/analysis/liveness.h"
#include "compiler/analysis/signs.h"
#include "compiler/infer/parts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

using tile::ParallelOp;
using tile::Reduction;

// What a loop computes from one reduction's results by operations that distribute over a sum.
class LinearClosure {
 public:
  LinearClosure(tile::PartialReduceOp reduce, scf::ForOp scope) : reduce_(reduce), scope_(scope) {
    fragments.insert(reduce.getDestination());
  }

  // Fails if any of it is used, or mixed with anything, in another way.
  LogicalResult find() {
    // NOLINTNEXTLINE(modernize-loop-convert): the set grows meanwhile.
    for (size_t next = 0; next < fragments.size(); ++next) {
      for (const Access& access : accesses_to(fragments[next])) {
        if (access.op == reduce_ || !scope_->isAncestor(access.op)) continue;
        const auto loop = access.op->getParentOfType<ParallelOp>();
        if (!loop) return failure();
        loops.insert(loop);
        if (access.writes)
          stores_.push_back(cast<tile::StoreOp>(access.op));
        else
          spread(access.op->getResult(0));
      }
    }
    return success(llvm::all_of(stores_, [&](tile::StoreOp store) { return is_linear(store.getValue()); }) &&
                   llvm::all_of(users_, [&](Operation* user) { return distributes(user); }));
  }

  [[nodiscard]] bool has_finite_nonnegative_factors() const {
    return llvm::all_of(users_, [&](Operation* user) {
      if (!isa<arith::MulFOp, math::FmaOp>(user)) return true;
      return is_finite_and_nonnegative(user->getOperand(values_.contains(user->getOperand(0)) ? 1 : 0), user);
    });
  }

  llvm::SetVector<Value> fragments;
  llvm::SetVector<ParallelOp> loops;

 private:
  void spread(Value value) {
    if (!values_.insert(value).second) return;
    for (Operation* user : value.getUsers()) {
      users_.push_back(user);
      if (auto store = dyn_cast<tile::StoreOp>(user); store && is_fragment(store.getBuffer()))
        fragments.insert(store.getBuffer());
      if (isa<arith::AddFOp, arith::MulFOp, math::FmaOp>(user)) spread(user->getResult(0));
    }
  }

  [[nodiscard]] bool is_linear(Value value) const {
    return values_.contains(value) || mlir::matchPattern(value, mlir::m_AnyZeroFloat());
  }

  [[nodiscard]] bool distributes(Operation* op) const {
    auto scales = [&] { return values_.contains(op->getOperand(0)) != values_.contains(op->getOperand(1)); };
    if (auto store = dyn_cast<tile::StoreOp>(op)) return is_fragment(store.getBuffer());
    if (isa<arith::AddFOp>(op)) return is_linear(op->getOperand(0)) && is_linear(op->getOperand(1));
    return isa<arith::MulFOp>(op) ? scales()
                                  : isa<math::FmaOp>(op) && scales() && is_linear(op->getOperand(2));
  }

  Operation* reduce_;
  scf::ForOp scope_;
  DenseSet<Value> values_;
  SmallVector<Operation*> users_;
  SmallVector<tile::StoreOp> stores_;
};

void scatter_before(scf::ForOp scope, Value total, Value parts, uint64_t axis) {
  OpBuilder builder(scope);
  const Location location = scope.getLoc();
  tile::build_parallel(builder, location, shape_of(parts), [&](ValueRange indices) {
    const Value is_first = arith::CmpIOp::create(builder, location, arith::CmpIPredicate::eq, indices[axis],
                                                 tile::index_constant(builder, location, 0));
    const Value start = tile::load_element(builder, location, total, indices[1 - axis]);
    const Value nothing = arith::ConstantOp::create(builder, location, builder.getF32FloatAttr(-0.0F));
    tile::store_element(builder, location,
                        arith::SelectOp::create(builder, location, is_first, start, nothing), parts, indices);
  }).setLayoutAttr(alloc_of(parts).getLayoutAttr());
}

void gather_after(scf::ForOp scope, tile::PartialReduceOp reduce, const Parts& form, Value parts,
                  Value total) {
  OpBuilder builder(scope->getBlock(), std::next(scope->getIterator()));
  const Location location = scope.getLoc();
  const Value sums = reduce.getDestination();
  tile::PartialReduceOp::create(builder, location, Reduction::Sum, parts, sums, reduce.getAxis());
  tile::build_parallel(builder, location, shape_of(total), [&](ValueRange line) {
    const Value sum = tile::load_element(builder, location, sums,
                                         form.at(line[0], tile::index_constant(builder, location, 0)));
    tile::store_element(builder, location, sum, total, line);
  }).setLayoutAttr(alloc_of(total).getLayoutAttr());
}

std::optional<StringRef> range_obstacle(tile::PartialReduceOp reduce, scf::ForOp scope,
                                        const LinearClosure& closure) {
  if (reduce.getKind() == Reduction::Sum && !is_nonnegative(reduce.getSource(), reduce))
    return "its terms may be negative";
  if (!closure.has_finite_nonnegative_factors())
    return "it is scaled by a factor that may be negative or infinite";
  for (const Value total : closure.fragments.getArrayRef().drop_front())
    if (Liveness(total).fate(scope) == Fate::Read && !is_nonnegative(total, scope))
      return "it may be negative at the start";
  return std::nullopt;
}

// The threads that hold parts will each run the closure's loops as iterations of their own.
bool has_plain_loops(const LinearClosure& closure, const Layout& layout, int64_t count) {
  const auto is_plain = [&](ParallelOp loop) {
    return loop.getExtents() == ArrayRef(count) && loop.getLayoutAttr().getValue() == layout &&
           !contains<tile::PrintOp, tile::CheckOp>(loop) &&
           llvm::none_of(accesses(loop), [&](const Access& access) {
             return is_in_memory(access.root) || !regular_map(access, loop);
           });
  };
  const auto is_vector = [&](Value total) {
    return shape_of(total) == ArrayRef(count) && layout_of(total) == layout;
  };
  return llvm::all_of(closure.loops, is_plain) &&
         llvm::all_of(llvm::drop_begin(closure.fragments), is_vector);
}

// For each reduction of the source, why it stays in its loop. The copy in a pipeline's prologue does not
// count if that in its loop has left.
using Reasons = llvm::MapVector<Location, std::optional<StringRef>>;

void defer(tile::PartialReduceOp reduce, Reasons& reasons) {
  auto scope = reduce->getParentOfType<scf::ForOp>();
  const Value sums = reduce.getDestination();
  const bool is_sum = reduce.getKind() == Reduction::Sum || reduce.getKind() == Reduction::AbsSum;
  const std::optional<Parts> form =
      scope && is_sum && element_of(sums).isF32() ? Parts::of(reduce) : std::nullopt;
  if (!form) return;
  LinearClosure closure(reduce, scope);
  const bool is_linear = succeeded(closure.find());
  const ArrayRef<Value> totals = closure.fragments.getArrayRef().drop_front();
  if (llvm::none_of(totals,
                    [&](Value total) { return Liveness(total).fate(*scope.getBody()) == Fate::Read; }))
    return;
  const std::optional<StringRef> reason =
      !is_linear ? "the loop does more with it than add and scale"
      : !has_plain_loops(closure, form->layout_of_results(), tile::buffer_type(sums).elements())
          ? "a loop that updates it is over more than its own elements, or reads memory"
          : range_obstacle(reduce, scope, closure);
  reasons.try_emplace(reduce.getLoc(), reason);
  if (reason) return;
  reasons[reduce.getLoc()].reset();

  DenseMap<Value, Value> parts;
  for (const Value fragment : closure.fragments) parts[fragment] = form->allocate(fragment);
  for (const Value total : totals) {
    const Liveness liveness(total);
    const bool leaves = liveness.is_live_after(scope);
    if (leaves || liveness.fate(scope) == Fate::Read)
      scatter_before(scope, total, parts[total], reduce.getAxis());
    if (leaves) gather_after(scope, reduce, *form, parts[total], total);
  }
  for (const ParallelOp loop : closure.loops) form->widen(loop, parts);
  reduce.getDestinationMutable().assign(parts[sums]);
}

}  // namespace

LogicalResult defer_sums(tile::KernelOp kernel) {
  if (!kernel.getDeferSums().value_or(true)) return success();
  Reasons reasons;
  for (const tile::PartialReduceOp reduce : all_in<tile::PartialReduceOp>(kernel)) defer(reduce, reasons);
  for (const auto& [location, reason] : reasons)
    if (reason)
      remark(location, "defer_sums") << "this sum is combined across threads in each iteration: " << *reason;
  return success();
}

}  // namespace tlc
