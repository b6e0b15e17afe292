// The program in version_1.mlir, which has every operation of tile IR. tlc 0.1.0 wrote that file, and
// version_1.safetensors with the inputs and results of a run on `ref`. Neither is written again.
#include <tl/dsl.h>

using namespace tl;

namespace {

Program every_operation() {
  Kernel k("every_operation");
  auto [M, K] = k.dims(Size{"M", 70}, Size{"K", 40});
  auto A = k.input("a", f16, {M, K});
  auto B = k.input("b", f16, {16, K});
  auto C = k.output("c", f32, {M, 16});
  auto Peaks = k.workspace("peaks", f32, {M});
  auto Bits = k.output("bits", i32, {M});
  auto Total = k.output("total", i32, {1});
  const Expr scale = k.scalar("scale", f32, 0.5);
  k.require(K % 8 == 0, "K must be a multiple of 8");

  const Expr m =
      k.grid(ceildiv(M, 64), {.threads = 128, .persistence = Persistence::queue, .overlap = false});
  auto a = alloc_shared(f16, {64, 16});
  auto b = alloc_shared(f16, {16, 16});
  auto c = alloc_fragment(f32, {64, 16});
  auto peaks = alloc_fragment(f32, {64});
  annotate_layout(a, make_swizzled_layout(a));
  fill(c, 1);
  for (const Expr step :
       pipelined(ceildiv(K, 16), {.order = {-1, 0}, .stage = {-1, 0}, .group = {{0, 1}, {2}}})) {
    copy(A(block(m, 64), block(step, 16)), a);
    copy(B(all, block(step, 16)), b);
    gemm(a, b, c, {.transpose_b = true, .policy = WarpPolicy::full_row});
  }
  for (auto [i, j] : parallel(64, 16)) c(i, j) = tanh(c(i, j) * scale) + j;
  reduce_absmax(c, peaks, 1);
  copy(c, C(block(m, 64), all));
  copy(peaks, Peaks(block(m, 64)));
  when(m == 0, [&] { Total(0) = 0; });

  const Expr row = k.grid(M);
  check(Peaks(row) < 17, "a peak is at most 16");
  Var halvings(i32, 0);
  Var rest(i32, cast(i32, row));
  loop_while([&] { return rest > 0; },
             [&] {
               rest /= 2;
               halvings += 1;
             });
  Bits(row) = inline_ptx("shl.b32 $0, $1, 1;", {halvings}, halvings * 2);
  atomic_add(Total(0), halvings);
  when(row == 69, [&] { print("row {} has {} bits", row, halvings); });
  return k.finish();
}

TL_PROGRAM(every_operation, "every operation of tile IR", every_operation);

}  // namespace
