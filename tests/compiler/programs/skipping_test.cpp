// Loops that skip iterations by linear conditions run just the others.
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

using SkippedIterations = AgainstRef;
TL_ON_SIM_AND_GPU(SkippedIterations);

TEST_P(SkippedIterations, AtEverySlopeAndComparison) {
  Kernel k("skipping");
  const Expr N = k.dims(Size{"N", 9});
  auto Seen = k.output("seen", i32, {24, 6, 4});
  const Expr m = k.grid(24);
  int64_t row = 0;
  for (const int64_t slope : {-5, -2, -1, 1, 3, 4}) {
    for (int64_t kind = 0; kind < 4; ++kind) {
      Var seen(i32, 0);
      for (const Expr n : serial(-3, N)) {
        const Expr a = slope * n + 11;
        const Expr holds = kind == 0   ? a < m
                           : kind == 1 ? a <= m
                           : kind == 2 ? a > m && n != 2
                                       : a >= m && 2 * n < m;
        when(holds, [&] { seen = seen | cast(i32, 1) << cast(i32, n + 3); });
      }
      Seen(m, row, kind) = seen;
    }
    ++row;
  }
  expect_as_ref(k.finish(), {{{"N", 9}}, {{"N", 0}}});
}

}  // namespace
}  // namespace tl::test
