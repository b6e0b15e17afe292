#include "compiler/analysis/vectors.h"

#include "compiler/analysis/linear.h"
#include "compiler/target/target.h"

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

Neighbours neighbours_of(const Access& access) {
  if (isa<tile::AtomicOp>(access.op)) return {{{access.op, 0}}, access.op};
  Neighbours found{};
  int64_t start = 0;
  const auto has_own = [&] {
    return llvm::is_contained(llvm::map_range(found.members, std::mem_fn(&Neighbours::Member::op)),
                              access.op);
  };
  // Distances are sorted into windows, so that all members of one find the same members.
  const int dim = contiguous_dim(access.root);
  const auto window = [&](const Access& of) {
    const int64_t width = 2 * kVectorBytes / element_bytes(of.root);
    return dim == kNoDim
               ? 0
               : llvm::divideFloorSigned(Linear::of(indices_of(of.op)[dim]).constant + width / 2, width);
  };
  for (const Access& other : accesses(access.op->getParentOp())) {
    if (other.root != access.root) continue;
    const bool is_alike = other.op->getName() == access.op->getName() && other.buffer == access.buffer &&
                          other.op->getBlock() == access.op->getBlock();
    if (const std::optional<int64_t> along = is_alike ? distance(access, other) : std::nullopt;
        along && window(other) == window(access)) {
      if (found.members.empty() || access.writes) std::tie(found.place, start) = std::pair(other.op, *along);
      found.members.push_back({other.op, *along});
    } else if (other.writes || access.writes) {
      // The accesses come together, so nothing between them may conflict.
      if (has_own()) break;
      found.members.clear();
    }
  }
  for (Neighbours::Member& member : found.members) member.distance -= start;
  return found;
}

std::optional<int64_t> interleaved_width(const Access& access, Value index, int64_t wanted) {
  const int64_t step = steps_by(access, index, 2) ? 2 : 4;
  if (!steps_by(access, index, step) || std::ssize(neighbours_of(access).members) < step) return std::nullopt;
  Linear start = Linear::of(indices_of(access.op)[contiguous_dim(access.root)]);
  start.take(index);
  start.constant -= llvm::mod(start.constant, step);
  const int64_t width = vector_limit(access.root, std::gcd(wanted * step, start.divisor())) / step;
  return width > 0 ? std::optional(width) : std::nullopt;
}

}  // namespace tlc
