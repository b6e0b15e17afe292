#include "kernels/attention/pages.h"

namespace tl::kernels {

void Pages::check_number(const Expr& number, const Expr& needed) const {
  check(!needed || (number >= 0 && number < count), std::string(starts ? "'page_indices'" : "'page_table'") +
                                                        " names a page that the cache does not have");
}

void Pages::check_keys(const Expr& sequence, const Expr& first, const Expr& end) const {
  constexpr int64_t kAtOnce = 256;
  const Expr stop = if_then_else(first < end, ceildiv(end, size), 0);
  for (const Expr start : serial(first / size, stop, kAtOnce))
    for (const Expr i : parallel(kAtOnce)) check_number(number(sequence, start + i), start + i < stop);
}

}  // namespace tl::kernels
