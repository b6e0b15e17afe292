// The top_p of this folder, with the language's sort in the place of its network.
#include <tl/dsl.h>

using namespace tl;

Program top_p_sorted(Parameters& parameters) {
  const int64_t N = parameters.extent("N", 4096, "probs", 1);

  Kernel k("top_p");
  const Expr M = k.dims(Size{"M", 4096});
  auto Probs = k.input("probs", f32, {M, N});
  auto Sorted = k.output("sorted", f32, {M, N});
  auto Order = k.output("order", i32, {M, N});
  const Expr p = k.scalar("p", f32, 0.9);
  const Expr m = k.grid(M);

  auto keys = alloc_fragment(f32, {N});
  auto mass = alloc_fragment(f32, {N});
  sort(Probs(m, all), keys, Order(m, all), 0, {.descending = true});
  cumsum(keys, mass, 0);
  for (const Expr j : parallel(N)) Sorted(m, j) = if_then_else(mass(j) - keys(j) < p, keys(j), 0);
  return k.finish();
}
TL_PROGRAM(top_p_sorted, "nucleus filtering by a sort of each row", top_p_sorted);
