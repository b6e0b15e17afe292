#include "compiler/analysis/vectors.h"

#include "compiler/analysis/linear.h"

namespace tlc {

bool is_contiguous_along(const Access& access, Value index) {
  if (!is_in_memory(access.root)) return false;
  const int inner_dim = contiguous_dim(access.root);
  for (auto [dim, position] : llvm::enumerate(indices_of(access.op))) {
    Linear form = Linear::of(position);
    if (form.take(index) != (std::cmp_equal(dim, inner_dim) ? 1 : 0)) return false;
    if (llvm::any_of(form.terms, [&](const auto& term) { return depends_on(term.first, index); }))
      return false;
  }
  return inner_dim != kNoDim;
}

int64_t vector_width(const Access& access, Value index, int64_t wanted) {
  if (wanted == 1 || !is_contiguous_along(access, index)) return 1;
  Linear start = Linear::of(indices_of(access.op)[contiguous_dim(access.root)]);
  start.take(index);
  return vector_limit(access.root, std::gcd(wanted, start.divisor()));
}

}  // namespace tlc
