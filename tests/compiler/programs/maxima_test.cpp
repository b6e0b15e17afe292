// A running maximum moves only now and then if no result depends on it, and stays exact if one does.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

enum class Spelling : uint8_t {
  plain,
  by_elements,  // the step's maximum joins the running one in a loop over the rows
  late_scale,   // a scalar of the launch multiplies the differences
  guarded,      // against rows that have seen no key
  two_loops,
  in_branch,
  with_log_sum,
  stores_maximum,
  padded_sum,     // divides by the sum plus a constant
  large_weights,  // which use the top of f16
  foreign_row,    // takes the sum of the next row
};

Program attention(Spelling form, DType dtype) {
  Kernel k("maxima");
  const Expr S = k.dims(Size{"S", 400});
  const Expr scale = k.scalar("scale", f32, 1.5);
  auto Q = k.input("q", dtype, {64, 32});
  auto K = k.input("k", dtype, {S, 32});
  auto V = k.input("v", dtype, {S, 32});
  auto O = k.output("o", dtype, {64, 32});
  auto L = k.output("l", f32, {64});
  k.grid(1);
  auto q = alloc_shared(dtype, {64, 32});
  auto keys = alloc_shared(dtype, {64, 32});
  auto values = alloc_shared(dtype, {64, 32});
  auto s = alloc_fragment(f32, {64, 64});
  auto p = alloc_fragment(dtype, {64, 64});
  auto acc = alloc_fragment(f32, {64, 32});
  auto peak = alloc_fragment(f32, {64}, "peak");
  auto old = alloc_fragment(f32, {64});
  auto top = alloc_fragment(f32, {64});
  auto sum = alloc_fragment(f32, {64});
  const auto weight = [&](const Expr& x, const Expr& i) {
    const Expr gap =
        x - (form == Spelling::guarded ? if_then_else(peak(i) == -infinity, 0, peak(i)) : Expr(peak(i)));
    return form == Spelling::late_scale ? exp2(gap * (scale * std::numbers::log2e)) : exp(gap);
  };
  const auto step = [&](const Expr& n) {
    copy(K(block(n, 64), all), keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    // Later keys have higher scores, by less than the margin in some rows and by more in others.
    for (auto [i, j] : parallel(64, 64)) {
      const Expr is_seen = form == Spelling::guarded ? n * 64 + j >= 4 * i : Expr(true);
      s(i, j) = if_then_else(is_seen, s(i, j) * 0.5 + cast(f32, n * i) / 8, -infinity);
    }
    copy(peak, old);
    if (form == Spelling::by_elements) {
      reduce_max(s, top, 1);
      for (const Expr i : parallel(64)) peak(i) = max(top(i), old(i));
    } else {
      reduce_max(s, peak, 1, {.clear = false});
    }
    for (auto [i, j] : parallel(64, 64))
      s(i, j) = weight(s(i, j), i) * (form == Spelling::large_weights ? 32768 : 1);
    for (const Expr i : parallel(64)) sum(i) *= weight(old(i), i);
    reduce_sum(s, sum, 1, {.clear = false});
    for (auto [i, j] : parallel(64, 32)) acc(i, j) *= weight(old(i), i);
    copy(s, p);
    copy(V(block(n, 64), all), values);
    gemm(p, values, acc);
  };

  copy(Q, q);
  clear(acc);
  clear(sum);
  fill(peak, form == Spelling::guarded ? -INFINITY : -20);
  const Expr first = form == Spelling::two_loops ? min(S / 64, 2) : Expr(0);
  if (form == Spelling::two_loops)
    for (const Expr n : pipelined(first)) step(n);
  for (const Expr n : pipelined(first, ceildiv(S, 64)))
    when(form != Spelling::in_branch || n % 3 != 0, [&] { step(n); });
  for (auto [i, j] : parallel(64, 32))
    acc(i, j) /=
        form == Spelling::padded_sum ? sum(i) + 1 : Expr(sum(form == Spelling::foreign_row ? i ^ 1 : i));
  copy(acc, O);
  for (const Expr i : parallel(64))
    L(i) = form == Spelling::with_log_sum     ? peak(i) + log(sum(i))
           : form == Spelling::stores_maximum ? peak(i)
                                              : Expr(0.0);
  return k.finish();
}

// The margin is 8 log(2).
bool is_relaxed(const Program& program) {
  const CompiledProgram compiled(program, {.device = Device::sim});
  const bool has_margin = contains(compiled.emit(Form::cuda), "5.5451775f");
  EXPECT_NE(has_margin, std::ranges::any_of(compiled.diagnostics(), [](const Diagnostic& remark) {
              return contains(remark.text, "'peak' follows every rise");
            }));
  return has_margin;
}

using Maxima = AgainstRef;
TL_ON_SIM_AND_GPU(Maxima);

TEST_P(Maxima, AreRelaxedInAnySpelling) {
  for (const Spelling form : {Spelling::plain, Spelling::by_elements, Spelling::late_scale, Spelling::guarded,
                              Spelling::two_loops, Spelling::in_branch, Spelling::with_log_sum}) {
    for (const DType dtype : {f16, bf16}) {
      SCOPED_TRACE(testing::Message() << static_cast<int>(form) << ' ' << dtype_name(dtype));
      const Program program = attention(form, dtype);
      EXPECT_TRUE(is_relaxed(program));
      expect_as_ref(program);
    }
  }
}

TEST_P(Maxima, StayExactForAScaleThatIsNotPositive) {
  expect_as_ref(attention(Spelling::late_scale, bf16),
                {{{"scale", 0.0}}, {{"scale", -0.125}}, {{"scale", 1e-30}}});
}

TEST_P(Maxima, StayExactWhereTheirValuesMatter) {
  for (const Spelling form :
       {Spelling::stores_maximum, Spelling::padded_sum, Spelling::large_weights, Spelling::foreign_row}) {
    SCOPED_TRACE(static_cast<int>(form));
    const Program program = attention(form, f16);
    EXPECT_FALSE(is_relaxed(program));
    expect_as_ref(program);
  }
}

}  // namespace
}  // namespace tl::test
