// Transposes, reshapes, scans, argmax, the user's reductions and layouts, and inline PTX, on each device.
#include <tl/dsl.h>

#include <cmath>

#include "tests/dsl/applied.h"

namespace tl::test {
namespace {

using Algorithms = Applying;
TL_ON_EVERY_DEVICE(Algorithms);

TEST_P(Algorithms, TransposeAndPermute) {
  const HostTensor x = integers(f16, {3, 20, 48});
  Numbers transposed;
  Numbers rotated;
  for (int64_t n = 0; n < x.elements(); ++n) {
    transposed.push_back(x.get({n / 960, n % 20, n / 20 % 48}));
    rotated.push_back(x.get({n / 20 % 3, n % 20, n / 60}));
  }
  EXPECT_EQ(applied(x, f32, {3, 48, 20}, [](auto& from, auto& to) { transpose(from, to); }), transposed);
  EXPECT_EQ(applied(x, f16, {48, 3, 20}, [](auto& from, auto& to) { permute(from, to, {2, 0, 1}); }),
            rotated);
}

TEST_P(Algorithms, ReshapeKeepsRowMajorOrder) {
  const HostTensor x = integers(i32, {6, 1, 40});
  for (const Shape& shape : {Shape{240}, Shape{4, 5, 12}, Shape{1, 6, 40, 1}, Shape{40, 6}})
    EXPECT_EQ(applied(x, i32, shape, [](auto& from, auto& to) { reshape(from, to); }), x.values());
}

TEST_P(Algorithms, CumulativeSumsOfEveryLength) {
  for (const int64_t length : {1, 9, 10, 81, 100, 730}) {
    const HostTensor x = integers(f16, {3, length});
    Numbers forwards = x.values();
    Numbers backwards = forwards;
    for (int64_t n = 0; n < 3 * length; ++n) {
      if (n % length == 0) continue;
      forwards[n] += forwards[n - 1];
      backwards[(3 * length) - 1 - n] += backwards[(3 * length) - n];
    }
    EXPECT_EQ(applied(x, f32, {3, length}, [](auto& from, auto& to) { cumsum(from, to, 1); }), forwards);
    EXPECT_EQ(
        applied(x, i32, {3, length}, [](auto& from, auto& to) { cumsum(from, to, 1, {.reverse = true}); }),
        backwards);
  }
}

// h = a h + b along the first axis. Composing such steps does not commute.
TEST_P(Algorithms, ScanAndReductionOfARecurrence) {
  const HostTensor b = integers(i32, {95, 5});
  Numbers want = b.values();
  for (size_t n = 5; n < want.size(); ++n)
    want[n] += (static_cast<int>(want[n]) % 2 == 0 ? 1 : -1) * want[n - 5];
  const CombineTuples compose = [](const Tuple& first, const Tuple& then) {
    return Tuple{first[0] * then[0], first[1] * then[0] + then[1]};
  };
  const auto factors = [](const Buffer& terms) {
    auto a = alloc_shared(i32, terms.shape());
    for (auto [i, j] : parallel(95, 5)) a(i, j) = 1 - terms(i, j) % 2 * 2;
    return a;
  };
  EXPECT_EQ(applied(b, i32, {95, 5},
                    [&](const Buffer& from, const Buffer& to) {
                      const Buffer a = factors(from);
                      scan({a, from}, {a, to}, 0, compose);
                    }),
            want);
  EXPECT_EQ(applied(b, i32, {5},
                    [&](const Buffer& from, const Buffer& to) {
                      const Buffer a = factors(from);
                      reduce_with({a, from}, {alloc_fragment(i32, {1, 5}), to}, 0, compose);
                    }),
            Numbers(want.end() - 5, want.end()));
}

TEST_P(Algorithms, ReductionByAFunction) {
  const HostTensor x(i32, {2, 3}, {1, 4, 16, 2, 2, 64});
  const auto either = [](const Expr& a, const Expr& b) { return a | b; };
  EXPECT_EQ(applied(x, i32, {2}, [&](auto& from, auto& to) { reduce_with(from, to, 1, either); }),
            (Numbers{21, 66}));
}

TEST_P(Algorithms, ArgmaxTakesTheFirstAndNaNWins) {
  const HostTensor x = integers(bf16, {4, 300});
  for (const int64_t j : {290, 130}) x.set({0, j}, 10);
  for (const int64_t j : {299, 131}) x.set({0, j}, -10);
  x.slice(0, 1, 1).fill(-INFINITY);
  x.set({2, 0}, INFINITY);
  for (const int64_t j : {200, 77}) x.set({2, j}, NAN);
  x.set({3, 299}, 11);
  x.set({3, 1}, -11);
  EXPECT_EQ(applied(x, i32, {4}, [](auto& from, auto& to) { reduce_argmax(from, to, 1); }),
            (Numbers{130, 0, 77, 299}));
  EXPECT_EQ(applied(x, i64, {4, 1}, [](auto& from, auto& to) { reduce_argmin(from, to, 1); }),
            (Numbers{131, 0, 77, 1}));
}

TEST_P(Algorithms, TheUsersLayoutsChangeNoResult) {
  const HostTensor x = integers(f16, {24, 32});
  Numbers want(24);
  for (int64_t n = 0; n < x.elements(); ++n) want[n / 32] += x.get({n / 32, n % 32});
  EXPECT_EQ(applied(x, f32, {24},
                    [](const Buffer& from, const Buffer& to) {
                      annotate_layout(from,
                                      make_fragment_layout({{3, 0, 8}, {8, 1, 4}},
                                                           {{8, 0, 1}, {2, 1, 2}, replica(2)}, {{2, 1, 1}}));
                      auto columns = alloc_shared(f16, {24, 32});
                      annotate_layout(columns, make_layout({{8, 0, 1}, {32, 1, 1}, {3, 0, 8}}, 64));
                      copy(from, columns);
                      copy(columns, from);
                      reduce_sum(from, to, 1);
                    }),
            want);
}

TEST_P(Algorithms, InlinePtxRunsOnTheGpuAndItsStandInElsewhere) {
  const HostTensor x(u32, {3}, {1, 6, 0x80000000});
  EXPECT_EQ(applied(x, u32, {3},
                    [](const Buffer& from, const Buffer& to) {
                      for (const Expr i : parallel(3))
                        to(i) = inline_ptx(
                            ".reg .b32 %low;\n brev.b32 %low, $1; add.u32 $0, %low, $2; // \"100%\" \\",
                            {from(i), cast(u32, i)}, from(i));
                    }),
            on_gpu() ? (Numbers{0x80000000, 0x60000001, 3}) : x.values());
}

}  // namespace
}  // namespace tl::test
