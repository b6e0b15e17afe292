#include "compiler/analysis/folding.h"

#include "compiler/analysis/views.h"
#include "compiler/tile/schedule_ops.h"

namespace tlc {
namespace {

std::optional<Folding> folding_by(Operation* reader) {
  const auto describe = [](auto reduce) {
    const Type result = element_of(reduce.getDestination());
    return Folding{reduce.getKind(),
                   isa<mlir::FloatType>(result) ? mlir::Float32Type::get(result.getContext()) : result,
                   kept_dims(reduce)};
  };
  return llvm::TypeSwitch<Operation*, std::optional<Folding>>(reader)
      .Case<tile::ReduceOp, tile::PartialReduceOp>(describe)
      .Default(std::nullopt);
}

// Whether its statement gives each element one value.
bool writes_each_once(const Access& write, DenseSet<Operation*>& loops) {
  if (auto copy = dyn_cast<tile::CopyOp>(write.op)) return !copy.getUnit();
  auto loop = dyn_cast<tile::ParallelOp>(write.op->getParentOp());
  return loop && isa<tile::StoreOp>(write.op) && loops.insert(loop).second && regular_map(write, loop) &&
         mlir::ShapedType::getNumElements(loop.getExtents()) == tile::buffer_type(write.root).elements();
}

}  // namespace

DimMap kept_dims(Operation* reduction) {
  const ArrayRef<int64_t> from = shape_of(reduction->getOperand(0));
  const ArrayRef<int64_t> to = shape_of(reduction->getOperand(1));
  const int64_t axis = reduction->getAttrOfType<mlir::IntegerAttr>("axis").getInt();
  DimMap kept;
  for (int dim = 0; dim < std::ssize(from); ++dim)
    kept.push_back(dim == axis || (from.size() == to.size() && from[dim] != to[dim]) ? kNoDim : dim);
  return kept;
}

Layout Folding::partial_layout(const Layout& terms) const {
  constexpr int64_t kManyTerms = 8;
  constexpr int64_t kManyResults = 4;
  const int64_t results = terms.project(kept).size(Axis::Register);
  bool wants_chains = results < kManyResults && terms.size(Axis::Register) >= kManyTerms * results;
  Digits registers;
  for (const Digit& digit : terms.digits(Axis::Register)) {
    if (kept[digit.dim] != kNoDim)
      registers.push_back(digit);
    else if (digit.extent % 2 == 0 && std::exchange(wants_chains, false))
      registers.push_back({2, digit.dim, digit.stride});
  }
  return Layout::fragment(registers, terms.digits(Axis::Lane), terms.digits(Axis::Warp));
}

std::optional<Folding> folding_of(Value fragment) {
  if (!is_fragment(fragment) ||
      llvm::none_of(fragment.getUsers(), llvm::IsaPred<tile::ReduceOp, tile::PartialReduceOp>))
    return std::nullopt;
  std::optional<Folding> folding;
  DenseSet<Operation*> loops;
  for (const Access& access : accesses_to(fragment)) {
    if (access.buffer != fragment) return std::nullopt;
    if (access.writes) {
      if (!writes_each_once(access, loops)) return std::nullopt;
      continue;
    }
    const std::optional<Folding> own =
        access.op->getOperand(0) == fragment ? folding_by(access.op) : std::nullopt;
    if (!own || (folding && folding != own)) return std::nullopt;
    folding = own;
  }
  return folding;
}

}  // namespace tlc
