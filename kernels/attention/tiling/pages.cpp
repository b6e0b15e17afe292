#include "kernels/attention/tiling/pages.h"

namespace tl::kernels {

void Pages::check_keys(const Expr& sequence, const Expr& first, const Expr& end, const Expr& share,
                       const Expr& shares) const {
  const Expr stop = if_then_else(first < end, ceildiv(end, size), 0);
  const Expr start = first / size + share * kCheckedAtOnce;
  for (const Expr turn : serial(ceildiv(stop - start, shares * kCheckedAtOnce))) {
    for (const Expr i : parallel(kCheckedAtOnce)) {
      const Expr entry = start + turn * shares * kCheckedAtOnce + i;
      const Expr page = number(sequence, entry);
      check(entry >= stop || (page >= 0 && page < count),
            std::string(starts ? "'page_indices'" : "'page_table'") +
                " names a page that the cache does not have");
    }
  }
}

}  // namespace tl::kernels
