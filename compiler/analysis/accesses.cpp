#include "compiler/analysis/accesses.h"

#include "compiler/analysis/linear.h"
#include "compiler/analysis/ranges.h"

namespace tlc {
namespace {

void add_own_accesses(Operation* op, SmallVector<Access>& found) {
  auto interface = dyn_cast<mlir::MemoryEffectOpInterface>(op);
  if (!interface || !isa<tile::TileDialect>(op->getDialect())) return;
  SmallVector<mlir::MemoryEffects::EffectInstance> effects;
  interface.getEffects(effects);
  for (const auto& effect : effects) {
    const bool is_write = isa<mlir::MemoryEffects::Write>(effect.getEffect());
    if (is_write || isa<mlir::MemoryEffects::Read>(effect.getEffect()))
      found.push_back({op, effect.getValue(), tile::root_of(effect.getValue()), is_write});
  }
}

bool is_invariant(Value value, scf::ForOp loop) {
  llvm::SetVector<Value> parts;
  parts.insert(value);
  // NOLINTNEXTLINE(modernize-loop-convert): the set grows meanwhile.
  for (size_t next = 0; next < parts.size(); ++next) {
    if (loop.isDefinedOutsideOfLoop(parts[next])) continue;
    Operation* op = parts[next].getDefiningOp();
    if (op == nullptr || !isa<arith::ArithDialect>(op->getDialect())) return false;
    parts.insert_range(op->getOperands());
  }
  return true;
}

// Whether the `span` elements from `index` on, widened by the loops inside `loop`, move by at least
// their own width in each iteration of `loop`.
bool advances(Value index, int64_t span, scf::ForOp loop) {
  Linear form = Linear::of(index);
  const int64_t coefficient = form.take(loop.getInductionVar());
  for (auto [term, factor] : form.terms) {
    if (is_invariant(term, loop)) continue;
    const Range range = Ranges().of(term);
    if (!range.fits_i32() || factor < -INT16_MAX || factor > INT16_MAX) return false;
    span += std::abs(factor) * (range.high - range.low);
  }
  return std::abs(coefficient) >=
         llvm::divideCeilSigned(span, mlir::getConstantIntValue(loop.getStep()).value_or(1));
}

}  // namespace

SmallVector<Access> accesses(Operation* op) {
  SmallVector<Access> found;
  op->walk([&](Operation* nested) { add_own_accesses(nested, found); });
  llvm::erase_if(found, [&](const Access& access) {
    return is_in(access.root, tile::Space::Variable) && op->isAncestor(access.root.getDefiningOp());
  });
  return found;
}

SmallVector<Access> accesses_to(Value root) {
  llvm::SetVector<Operation*> users(root.user_begin(), root.user_end());
  SmallVector<Access> found;
  for (size_t next = 0; next < users.size(); ++next) {
    Operation* user = users[next];
    if (isa<mlir::ViewLikeOpInterface>(user)) users.insert(user->user_begin(), user->user_end());
    add_own_accesses(user, found);
  }
  llvm::erase_if(found, [&](const Access& access) { return access.root != root; });
  return found;
}

bool touches(Operation* op, Value root) {
  return llvm::any_of(accesses_to(root), [&](const Access& access) { return op->isAncestor(access.op); });
}

bool writes(Operation* op, Value root) {
  return llvm::any_of(accesses_to(root),
                      [&](const Access& access) { return access.writes && op->isAncestor(access.op); });
}

ValueRange indices_of(Operation* access) {
  if (auto atomic = dyn_cast<tile::AtomicOp>(access)) return atomic.getIndices();
  auto load = dyn_cast<tile::LoadOp>(access);
  return load ? load.getIndices() : cast<tile::StoreOp>(access).getIndices();
}

std::optional<DimMap> regular_map(const Access& access, tile::ParallelOp loop) {
  DimMap map;
  if (is_in(access.buffer, tile::Space::Variable)) return map;
  for (auto [index, extent] : llvm::zip_equal(indices_of(access.op), shape_of(access.buffer))) {
    if (extent == 1) {
      map.push_back(kNoDim);
      continue;
    }
    auto argument = dyn_cast<mlir::BlockArgument>(index);
    if (!argument || argument.getOwner() != loop.getBody()) return std::nullopt;
    const int dim = static_cast<int>(argument.getArgNumber());
    if (loop.getExtents()[dim] != extent || llvm::is_contained(map, dim)) return std::nullopt;
    map.push_back(dim);
  }
  return map;
}

bool is_own_element(const Access& access) {
  auto loop = access.op->getParentOfType<tile::ParallelOp>();
  return loop && isa<tile::LoadOp, tile::StoreOp>(access.op) && is_fragment(access.root) &&
         shape_of(access.root) == loop.getExtents() &&
         llvm::equal(indices_of(access.op), loop.getBody()->getArguments());
}

bool commutes(Operation* op) {
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case([](tile::AtomicOp atomic) { return atomic.commutes(); })
      .Case<tile::CopyOp, tile::StagedStoreOp>([](auto copy) { return copy.getAdd(); })
      .Default(false);
}

bool iterations_are_disjoint(const Access& access) {
  SmallVector<Value> starts;
  SmallVector<int64_t> spans;
  if (isa<tile::StoreOp>(access.op)) {
    starts = indices_of(access.op);
    spans.assign(starts.size(), 1);
  } else if (auto slice = access.buffer.getDefiningOp<tile::SliceOp>()) {
    starts = slice.getOffsets();
    for (const int64_t size : slice.getSizes()) spans.push_back(std::max<int64_t>(size, 1));
  }
  for (auto loop = access.op->getParentOfType<scf::ForOp>(); loop;
       loop = loop->getParentOfType<scf::ForOp>()) {
    if (llvm::none_of(llvm::seq(starts.size()),
                      [&](size_t dim) { return advances(starts[dim], spans[dim], loop); }))
      return false;
  }
  return true;
}

}  // namespace tlc
