// A quotient that is the same for a whole parallel loop is found once, and no other is mistaken for one.
#include "tests/dsl/applied.h"

namespace tl::test {
namespace {

class Quotients : public OnDevice {};
TL_ON_EVERY_DEVICE(Quotients);

TEST_P(Quotients, OfATilesIndices) {
  constexpr int64_t kTiles = 6;
  constexpr int64_t kSide = 32;
  for (const auto& [step, offset, divisor] :
       {std::tuple(32, -64, 128), {32, 0, 96}, {32, 8, 64}, {32, 0, 16}, {48, 0, 96}}) {
    Kernel k("quotients");
    auto Y = k.output("y", i32, {kTiles, kSide});
    const Expr n = k.grid(kTiles);
    for (const Expr j : parallel(kSide)) Y(n, j) = (n * step + offset + j) / divisor;
    const HostTensor y(i32, {kTiles, kSide});
    compile(k.finish()).run({y});
    Numbers want;
    for (int tile = 0; tile < kTiles; ++tile)
      for (int j = 0; j < kSide; ++j)
        want.push_back(std::floor(static_cast<double>(tile * step + offset + j) / divisor));
    EXPECT_EQ(y.values(), want) << step << " " << offset << " " << divisor;
  }
}

}  // namespace
}  // namespace tl::test
