#include "compiler/analysis/vectors.h"

#include "compiler/analysis/linear.h"

namespace tlc {

namespace {

// Whether `index` moves the access by `step` elements along the contiguous dimension, and in no other way.
bool steps_by(const Access& access, Value index, int64_t step) {
  if (!is_in_memory(access.root)) return false;
  const int inner_dim = contiguous_dim(access.root);
  for (auto [dim, position] : llvm::enumerate(indices_of(access.op))) {
    Linear form = Linear::of(position);
    if (form.take(index) != (std::cmp_equal(dim, inner_dim) ? step : 0)) return false;
    if (llvm::any_of(form.terms, [&](const auto& term) { return depends_on(term.first, index); }))
      return false;
  }
  return inner_dim != kNoDim;
}

// How many elements `second` lies after `first`, if that is a constant along the contiguous dimension.
std::optional<int64_t> distance(const Access& first, const Access& second) {
  int64_t along = 0;
  for (auto [dim, from, to] : llvm::enumerate(indices_of(first.op), indices_of(second.op))) {
    Linear difference = Linear::of(to);
    difference.add(Linear::of(from), -1);
    if (llvm::any_of(difference.terms, [](const auto& term) { return term.second != 0; }))
      return std::nullopt;
    if (std::cmp_equal(dim, contiguous_dim(first.root)))
      along = difference.constant;
    else if (difference.constant != 0)
      return std::nullopt;
  }
  return along;
}

}  // namespace

bool is_contiguous_along(const Access& access, Value index) { return steps_by(access, index, 1); }

int64_t vector_width(const Access& access, Value index, int64_t wanted) {
  if (wanted == 1 || !is_contiguous_along(access, index)) return 1;
  Linear start = Linear::of(indices_of(access.op)[contiguous_dim(access.root)]);
  start.take(index);
  return vector_limit(access.root, std::gcd(wanted, start.divisor()));
}

std::optional<Interleaving> interleaving_of(const Access& access, Value index, int64_t wanted) {
  if (!is_global(access.root) || access.op->getBlock() != index.getParentBlock()) return std::nullopt;
  const int64_t step = steps_by(access, index, 2) ? 2 : 4;
  if (!steps_by(access, index, step)) return std::nullopt;
  Linear start = Linear::of(indices_of(access.op)[contiguous_dim(access.root)]);
  start.take(index);
  const int64_t own = llvm::mod(start.constant, step);
  start.constant -= own;

  // The accesses come together, so nothing between them may conflict.
  Interleaving found{.members = SmallVector<Operation*>(step)};
  SmallVector<Operation*> in_order;
  for (const Access& other : accesses(index.getParentBlock()->getParentOp())) {
    if (other.root != access.root || std::ssize(in_order) == step) continue;
    const bool is_alike = other.op->getName() == access.op->getName() && !isa<tile::AtomicOp>(other.op) &&
                          other.op->getBlock() == access.op->getBlock();
    const int64_t member = is_alike ? distance(access, other).value_or(step) : step;
    if (member >= -own && member < step - own && found.members[member + own] == nullptr)
      in_order.push_back(found.members[member + own] = other.op);
    else if (!in_order.empty() && (other.writes || access.writes))
      return std::nullopt;
  }
  if (std::ssize(in_order) < step || !llvm::is_contained(in_order, access.op)) return std::nullopt;
  found.place = access.writes ? in_order.back() : in_order.front();
  found.iterations = vector_limit(access.root, std::gcd(wanted * step, start.divisor())) / step;
  return found.iterations > 0 ? std::optional(found) : std::nullopt;
}

}  // namespace tlc
