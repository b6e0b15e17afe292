// Products with batch axes, of mixed and of 32-bit types, and triangular systems.
#include <algorithm>
#include <cmath>

#include "tests/dsl/applied.h"

namespace tl::test {
namespace {

// The last two dimensions are the matrices, and `b` may lack the others.
Numbers product(const HostTensor& a, const HostTensor& b, bool in_f32 = false) {
  const int64_t depth = a.shape().back();
  const int64_t rows = a.shape().end()[-2];
  const int64_t columns = b.shape().back();
  const Numbers left = a.values();
  const Numbers right = b.values();
  Numbers sums;
  for (int64_t row = 0; row < a.elements() / depth; ++row) {
    const int64_t first = row / rows * depth * columns % b.elements();
    for (int64_t column = 0; column < columns; ++column) {
      double sum = 0;
      for (int64_t k = 0; k < depth; ++k) {
        sum += left[(row * depth) + k] * right[first + (k * columns) + column];
        if (in_f32) sum = static_cast<float>(sum);
      }
      sums.push_back(sum);
    }
  }
  return sums;
}

double distance(const Numbers& a, const Numbers& b) {
  double squares = 0;
  for (size_t at = 0; at < a.size(); ++at) squares += (a[at] - b[at]) * (a[at] - b[at]);
  return std::sqrt(squares);
}

class Products : public Applying {
 protected:
  using Statement = std::function<void(const Buffer& a, const Buffer& b, const Buffer& c)>;

  static HostTensor run(const HostTensor& a, const HostTensor& b, const Statement& statement,
                        DType dtype = f32) {
    Shape shape(a.shape().begin(), a.shape().end());
    shape.back() = b.shape().back();
    Kernel k("product");
    auto A = k.input("a", a.dtype(), {a.shape().begin(), a.shape().end()});
    auto B = k.input("b", b.dtype(), {b.shape().begin(), b.shape().end()});
    auto C = k.output("c", dtype, {shape.begin(), shape.end()});
    k.grid(1);
    auto left = alloc_shared(a.dtype(), A.shape());
    auto right = alloc_shared(b.dtype(), B.shape());
    auto sum = alloc_fragment(dtype, shape);
    copy(A, left);
    copy(B, right);
    statement(left, right, sum);
    copy(sum, C);
    HostTensor c(dtype, shape);
    compile(k.finish()).run({a, b, c});
    return c;
  }
  static void multiply(const Buffer& a, const Buffer& b, const Buffer& c) { gemm(a, b, c, {.clear = true}); }
};
TL_ON_EVERY_DEVICE(Products);

TEST_P(Products, HaveBatchAxes) {
  for (const auto& [a_shape, b_shape] : std::vector<std::pair<Shape, Shape>>{{{4, 16, 16}, {4, 16, 16}},
                                                                             {{2, 3, 16, 32}, {2, 3, 32, 8}},
                                                                             {{2, 64, 32}, {2, 32, 64}},
                                                                             {{8, 16, 32}, {32, 24}},
                                                                             {{5, 3, 3}, {5, 3, 3}}}) {
    for (const DType dtype : {bf16, f32}) {
      const HostTensor a = integers(dtype, a_shape);
      const HostTensor b = integers(dtype, b_shape);
      EXPECT_EQ(run(a, b, multiply).values(), product(a, b)) << a.describe();
    }
  }
}

TEST_P(Products, OfEightBitsMixTheirTypesAndTakeAnAccumulator) {
  const auto small = [](DType dtype, const Shape& shape, int64_t least) {
    HostTensor tensor(dtype, shape);
    tensor.fill_random_integers(static_cast<uint64_t>(dtype), least, 2);
    return tensor;
  };
  const HostTensor a = small(e4m3, {64, 64}, -2);
  const HostTensor b = small(e5m2, {64, 64}, -2);
  EXPECT_EQ(run(a, b, multiply).values(), product(a, b));
  const HostTensor bytes = small(u8, {64, 64}, 0);
  const HostTensor signs = small(i8, {64, 64}, -2);
  EXPECT_EQ(run(bytes, signs, multiply, i32).values(), product(bytes, signs));

  const auto twice = [](const Buffer& left, const Buffer& right, const Buffer& sum) {
    auto rounded = alloc_fragment(e4m3, {64, 64});
    multiply(left, right, sum);
    for (auto [i, j] : parallel(64, 64)) rounded(i, j) = clamp(sum(i, j), -3, 3);
    multiply(rounded, right, sum);
  };
  Numbers first = product(a, b);
  for (double& value : first) value = std::clamp(value, -3.0, 3.0);
  EXPECT_EQ(run(a, b, twice).values(), product(HostTensor(f32, {64, 64}, first), b));
}

TEST_P(Products, TakeViewsAndFourBitFactors) {
  const HostTensor a = integers(f16, {32, 32});
  const HostTensor b(f16, {32, 32});
  b.fill_random_integers(2, -8, 7);
  const auto turned = [](const Buffer& left, const Buffer& right, const Buffer& sum) {
    auto packed = alloc_shared(i4, {32, 32});
    copy(right, packed);
    multiply(packed.transposed(), left.transposed(), sum.transposed());
  };
  EXPECT_EQ(run(a, b, turned).values(), product(a, b));
}

TEST_P(Products, OfF32AreWithinTwiceTheErrorOfFmas) {
  for (const int64_t depth : {16, 64, 256}) {
    for (const double offset : {0.0, 3.0}) {
      const HostTensor a = HostTensor::random(f32, {64, depth}, 1);
      const HostTensor b = HostTensor::random(f32, {depth, 64}, 2);
      for (const HostTensor* factor : {&a, &b}) {
        Numbers values = factor->values();
        for (double& value : values) value += offset;
        factor->assign(values);
      }
      const Numbers exact = product(a, b);
      EXPECT_LE(distance(run(a, b, multiply).values(), exact), 2 * distance(product(a, b, true), exact))
          << depth << " " << offset;
    }
  }
}

TEST_P(Products, OfF32KeepTheirWholeRange) {
  for (const double special : Numbers{INFINITY, -INFINITY, NAN, 3.4e38, 1.2345678e-37, 1e-42}) {
    const HostTensor a(f32, {64, 32});
    const HostTensor b(f32, {32, 64});
    a.fill(0);
    b.fill(1);
    a.set({3, 5}, special);
    a.set({4, 6}, 2);
    b.set({5, 9}, 0);
    const Numbers got = run(a, b, multiply).values();
    const Numbers want = product(a, b, true);
    EXPECT_TRUE(std::ranges::equal(got, want, is_same)) << special;
  }
}

TEST_P(Products, SolveAndInvertTriangles) {
  for (int variant = 0; const Shape& shape : {Shape{1, 1}, Shape{3, 5, 5}, Shape{16, 16}, Shape{2, 24, 24},
                                              Shape{64, 64}, Shape{100, 100}}) {
    const int64_t order = shape.back();
    const TriangularOptions options{.upper = variant % 2 == 1, .unit_diagonal = variant++ % 3 == 1};
    const HostTensor a = HostTensor::random(f32, shape, 1);
    Numbers given = a.values();
    Numbers meant;
    Numbers identity;
    for (int64_t at = 0; double& value : given) {
      const int64_t below = (at / order % order) - (at % order);
      ++at;
      value = static_cast<float>(below == 0 ? 2 + std::abs(value) : value / 8);
      const bool is_ignored = below == 0 ? options.unit_diagonal : options.upper == (below > 0);
      identity.push_back(below == 0 ? 1 : 0);
      meant.push_back(is_ignored ? identity.back() : value);
      if (is_ignored) value = NAN;
    }
    a.assign(given);
    const HostTensor triangle(f32, shape, meant);
    const HostTensor inverse =
        run(a, a, [&](auto& matrix, auto&, auto& result) { invert_triangular(matrix, result, options); });
    EXPECT_LT(distance(product(triangle, inverse), identity), 1e-5) << a.describe();
    Shape sides = shape;
    sides.back() = 8;
    const HostTensor b = HostTensor::random(f32, sides, 2);
    const HostTensor x = run(a, b, [&](auto& matrix, auto& right, auto& result) {
      solve_triangular(matrix, right, result, options);
    });
    EXPECT_LT(distance(product(triangle, x), b.values()), 2e-5) << a.describe();
  }
}

}  // namespace
}  // namespace tl::test
