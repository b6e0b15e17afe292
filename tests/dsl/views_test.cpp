// Views, computed tiles, reductions over several axes, tiles in a cluster, and the kinds of tensors.
#include <cmath>
#include <numeric>

#include "tests/dsl/applied.h"

namespace tl::test {
namespace {

using Views = Applying;
TL_ON_EVERY_DEVICE(Views);

TEST_P(Views, AreReadWrittenAndSliced) {
  const HostTensor x = integers(f16, {24, 32});
  const Numbers turned = HostTensor(x.transposed(0, 1)).values();
  EXPECT_EQ(applied(x, f32, {32, 24}, [](auto& from, auto& to) { copy(from.transposed(), to); }), turned);
  EXPECT_EQ(applied(x, f32, {32, 24}, [](auto& from, auto& to) { copy(from, to.transposed()); }), turned);
  const auto by_elements = [](const Buffer& from, const Buffer& to) {
    for (auto [i, j, k] : parallel(24, 4, 8))
      to.reshaped({4, 8, 24}).permuted({2, 0, 1})(i, j, k) = from.reshaped({24, 4, 8})(i, j, k);
  };
  EXPECT_EQ(applied(x, f16, {32, 24}, by_elements), turned);
  EXPECT_EQ(applied(x, f32, {24}, [](auto& from, auto& to) { copy(from.transposed()(5, all), to); }),
            Numbers(turned.begin() + 120, turned.begin() + 144));
  const Numbers flat = x.values();
  EXPECT_EQ(applied(x, f32, {50}, [](auto& from, auto& to) { copy(from.reshaped({768})(range(7, 50)), to); }),
            Numbers(flat.begin() + 7, flat.begin() + 57));
}

TEST_P(Views, ATileIsTransposedInPlace) {
  const HostTensor x = integers(f32, {32, 32});
  const auto body = [](const Buffer& from, const Buffer& to) {
    auto tile = alloc_shared(f32, {32, 32});
    copy(from, tile);
    transpose(tile, tile);
    copy(tile, to);
  };
  EXPECT_EQ(applied(x, f32, {32, 32}, body), HostTensor(x.transposed(0, 1)).values());
}

TEST_P(Views, ReductionsOfAnExpressionAndOverSeveralAxes) {
  const HostTensor x = integers(f16, {6, 10, 40});
  Numbers squares(10);
  Numbers peaks(6, -INFINITY);
  double total = 0;
  for (int64_t n = 0; const double value : x.values()) {
    squares[n / 40 % 10] += value * value;
    peaks[n / 400] = std::max(peaks[n / 400], value);
    total += value;
    ++n;
  }
  const auto sum_squares = [](const Buffer& from, const Buffer& to) {
    const auto square = [&](const Expr& i, const Expr& j, const Expr& k) {
      return from(i, j, k) * from(i, j, k);
    };
    reduce_sum(computed(f32, {6, 10, 40}, square), to, {0, 2});
  };
  EXPECT_EQ(applied(x, f32, {10}, sum_squares), squares);
  EXPECT_EQ(applied(x, f16, {6, 1, 1}, [](auto& from, auto& to) { reduce_max(from, to, {2, 1}); }), peaks);
  const auto onto_five = [](const Buffer& from, const Buffer& to) {
    fill(to, 5);
    reduce_sum(from, to, {0, 1, 2}, {.clear = false});
  };
  EXPECT_EQ(applied(x, i32, {1}, onto_five), Numbers{total + 5});
}

TEST_P(Views, SubscriptsThatLeaveTheIteration) {
  const HostTensor x = integers(f16, {16, 128});
  Numbers want;
  for (int64_t i = 0; i < 16; ++i)
    for (int64_t j = 0; j < 64; ++j)
      want.push_back(x.get({i, j + 64}) + (2 * x.get({i, j ^ 1})) + (4 * x.get({i, 2 * j})) +
                     x.get({i ^ 1, j / 4}));
  const auto body = [](const Buffer& from, const Buffer& to) {
    for (auto [i, j] : parallel(16, 64))
      to(i, j) = from(i, j + 64) + 2 * from(i, j ^ 1) + 4 * from(i, 2 * j) + from(i ^ 1, j / 4);
  };
  EXPECT_EQ(applied(x, f32, {16, 64}, body), want);
}

TEST_P(Views, ATileSpreadOverACluster) {
  // The last is too long for one block, and is spread without being asked.
  for (const auto& [length, blocks] : {std::pair<int64_t, int>(3000, 2), {4096, 3}, {640, 8}, {40'000, 0}}) {
    const HostTensor x = integers(f32, {2, length});
    Numbers want = x.values();
    for (const std::span row : {std::span(want).first(length), std::span(want).last(length)}) {
      const double sum = std::reduce(row.begin(), row.end());
      for (double& value : row) value -= sum;
    }
    const auto body = [&](const Buffer& from, const Buffer& to) {
      auto sum = alloc_fragment(f32, {2});
      reduce_sum(from, sum, 1);
      for (auto [i, j] : parallel(2, length)) to(i, j) = from(i, j) - sum(i);
    };
    EXPECT_EQ(applied(x, f32, {2, length}, body, {.blocks_per_point = blocks}), want) << length;
  }
}

TEST_P(Views, AnOutputStartsAtZeroAndMayHaveNoAxes) {
  Kernel k("histogram");
  const Expr N = k.dims("N");
  auto X = k.input("x", i32, {N});
  auto Step = k.input("step", i32, {});
  auto Counts = k.output("counts", i32, {3, 300}, {.zeroed = true});
  auto Total = k.output("total", i32, {}, {.zeroed = true});
  const Expr n = k.grid(N);
  atomic_add(Counts(1, X(n)), Step());
  atomic_add(Total(), X(n));
  const HostTensor counts(i32, {3, 300});
  const HostTensor total(i32, {});
  counts.fill(9);
  total.fill(9);
  compile(k.finish()).run({HostTensor(i32, {3}, {299, 4, 4}), HostTensor(i32, {}, {5}), counts, total});
  Numbers want(900);
  want[304] = 10;
  want[599] = 5;
  EXPECT_EQ(counts.values(), want);
  EXPECT_EQ(total.values(), Numbers{307});
}

TEST_P(Views, FourBitTensors) {
  const Numbers given = {0, 0.25, 0.26, 0.75, 1.25, 1.75, 2.5, 3.5,
                         5, 5.1,  100,  -0.4, -1.6, -3,   -8,  -INFINITY};
  const std::map<DType, std::pair<Numbers, double>> cases = {
      {i4, {{0, 0, 0, 0, 1, 1, 2, 3, 5, 5, 7, 0, -1, -3, -8, -8}, 0xdf}},
      {u4, {{0, 0, 0, 0, 1, 1, 2, 3, 5, 5, 15, 0, 0, 0, 0, 0}, 0}},
      {e2m1, {{0, 0, 0.5, 1, 1, 2, 2, 4, 4, 6, 6, -0.5, -1.5, -3, -6, -6}, 0xdb}}};
  for (const auto& [dtype, want] : cases) {
    Kernel k("round_trip");
    const Expr N = k.dims("N");
    auto X = k.input("x", f32, {N});
    auto Packed = k.output("packed", dtype, {N});
    auto Y = k.output("y", f32, {N});
    auto Shifted = k.output("shifted", f32, {15});
    const Expr n = k.grid(ceildiv(N, 6));
    copy(X(block(n, 6)), Packed(block(n, 6)));
    k.grid(1);
    auto tile = alloc_shared(dtype, {16});
    copy(Packed(block(0, 16)), tile);
    copy(tile, Y(block(0, 16)));
    for (const Expr i : parallel(15)) Shifted(i) = Packed(i + 1);
    const HostTensor packed(u8, {8});
    const HostTensor y(f32, {16});
    const HostTensor shifted(f32, {15});
    compile(k.finish()).run({HostTensor(f32, {16}, given), packed, y, shifted});
    EXPECT_EQ(y.values(), want.first) << dtype_name(dtype);
    EXPECT_EQ(shifted.values(), Numbers(want.first.begin() + 1, want.first.end()));
    EXPECT_EQ(packed.get({6}), want.second);
  }
}

TEST(FourBitErrors, AHostTensorIsMadeOfBytes) {
  EXPECT_TRUE(contains(error_of([] { return HostTensor(i4, {8}); }), "is given as u8"));
}

}  // namespace
}  // namespace tl::test
