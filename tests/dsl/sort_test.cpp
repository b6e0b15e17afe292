// The sort, against that of the standard library.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/dsl/applied.h"

namespace tl::test {
namespace {

class Sort : public Applying {
 protected:
  static void expect_sorted(const HostTensor& x, bool descending) {
    const int64_t length = x.shape()[1];
    const Numbers given = x.values();
    const auto rank = [&](int64_t at) {
      return std::pair(std::isnan(given[at]), std::isnan(given[at]) ? 0 : given[at]);
    };
    std::vector<int64_t> order(given.size());
    std::iota(order.begin(), order.end(), 0);
    for (auto row = order.begin(); row != order.end(); row += length)
      std::ranges::stable_sort(row, row + length, [&](int64_t a, int64_t b) {
        return descending ? rank(b) < rank(a) : rank(a) < rank(b);
      });

    Kernel k("sorted");
    auto X = k.input("x", x.dtype(), {x.shape()[0], length});
    auto Y = k.output("y", x.dtype(), {x.shape()[0], length});
    auto Order = k.output("order", i32, {x.shape()[0], length});
    k.grid(1);
    sort(X, Y, Order, 1, {.descending = descending});
    const HostTensor y(x.dtype(), {x.shape()[0], length});
    const HostTensor indices(i32, {x.shape()[0], length});
    compile(k.finish()).run({x, y, indices});
    Numbers values;
    Numbers places;
    for (const int64_t at : order) {
      values.push_back(given[at]);
      places.push_back(static_cast<double>(at % length));
    }
    EXPECT_EQ(indices.values(), places) << x.describe();
    EXPECT_TRUE(std::ranges::equal(y.values(), values, is_same)) << x.describe();
  }
};
TL_ON_EVERY_DEVICE(Sort);

TEST_P(Sort, IsStableAtAnyLength) {
  for (const int64_t length : {1, 2, 17, 18, 100, 1000, 4096})
    expect_sorted(integers(i32, {2, length}), length % 4 == 0);
  expect_sorted(HostTensor::random(f32, {1, 16384}, 1), true);
  expect_sorted(HostTensor::random(bf16, {70, 9}, 1), false);
}

TEST_P(Sort, TakesTheEndsOfEachRange) {
  for (const bool descending : {false, true}) {
    for (const DType dtype : {f32, f16, i8, u8, i32, u32, i64, u64}) {
      const HostTensor x(dtype, {1, 40});
      x.fill_random(2);
      for (int64_t at = 0; const double value : Numbers{INFINITY, NAN, -INFINITY, NAN, INFINITY, -INFINITY})
        x.set({0, at += 5}, value);
      expect_sorted(x, descending);
    }
  }
}

TEST_P(Sort, CarriesValuesAlongAnyAxisInPlace) {
  const HostTensor x(i32, {3, 2}, {5, 1, 2, 1, 3, 0});
  const auto body = [](const Buffer& from, const Buffer& to) {
    for (auto [i, j] : parallel(3, 2)) to(i, j) = 10 * i + j;
    sort({from, to}, {from, to}, 0);
    for (auto [i, j] : parallel(3, 2)) to(i, j) += 100 * from(i, j);
  };
  EXPECT_EQ(applied(x, f32, {3, 2}, body), (Numbers{210, 21, 320, 101, 500, 111}));
}

}  // namespace
}  // namespace tl::test
