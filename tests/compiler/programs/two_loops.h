// c = a b + a2 b2, in two loops whose rings do not fit shared memory side by side.
#pragma once

#include <tl/dsl.h>

namespace tl::test {

enum class SecondLoop : uint8_t { once, in_a_branch, repeated };

inline Program two_loops(const GridOptions& options = {}, SecondLoop second = SecondLoop::once) {
  Kernel k("two_loops");
  auto [M, K, K2] = k.dims(Size{"M", 128}, Size{"K", 320}, Size{"K2", 320});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {K, 256});
  auto A2 = k.input("a2", f16, {M, K2});
  auto B2 = k.input("b2", f16, {K2, 256});
  auto C = k.output("c", f32, {M, 256});
  const Expr m = k.grid(ceildiv(M, 128), options);
  auto acc = alloc_fragment(f32, {128, 256});
  const auto add_product = [&](const Buffer& left, const Buffer& right, const Expr& depth) {
    auto a = alloc_shared(f16, {128, 64});
    auto b = alloc_shared(f16, {64, 256});
    for (const Expr step : pipelined(ceildiv(depth, 64), {.num_stages = 4})) {
      copy(left(block(m, 128), block(step, 64)), a);
      copy(right(block(step, 64), all), b);
      gemm(a, b, acc);
    }
  };
  clear(acc);
  add_product(A, B, K);
  if (second == SecondLoop::once) add_product(A2, B2, K2);
  if (second == SecondLoop::in_a_branch) when(m % 3 != 1, [&] { add_product(A2, B2, K2); });
  if (second == SecondLoop::repeated) {
    for ([[maybe_unused]] const Expr turn : serial(M / 128 % 3)) {
      add_product(A2, B2, K2);
      add_product(A, B, K);
    }
  }
  copy(acc, C(block(m, 128), all));
  return k.finish();
}

}  // namespace tl::test
