// The acceleration of each body by all the others. A body is x, y, z and its mass.
#include <tl/dsl.h>

using namespace tl;

Program gravity() {
  Kernel k("gravity");
  const Expr N = k.dims(Size{"N", 32768});
  auto Bodies = k.input("bodies", f32, {N, 4});
  auto Acceleration = k.output("acceleration", f32, {N, 3});
  const Expr m = k.grid(ceildiv(N, 64));

  auto own = alloc_shared(f32, {64, 4});
  auto others = alloc_shared(f32, {128, 4});
  std::vector<Buffer> pulls;
  std::vector<Buffer> sums;
  for (int axis = 0; axis < 3; ++axis) {
    pulls.push_back(alloc_fragment(f32, {64, 128}, "pull"));
    clear(sums.emplace_back(alloc_fragment(f32, {64}, "sum")));
  }
  copy(Bodies(block(m, 64), all), own);
  for (const Expr n : pipelined(ceildiv(N, 128))) {
    copy(Bodies(block(n, 128), all), others);
    for (auto [i, j] : parallel(64, 128)) {
      const std::array d = {others(j, 0) - own(i, 0), others(j, 1) - own(i, 1), others(j, 2) - own(i, 2)};
      const Expr inverse = rsqrt(d[0] * d[0] + d[1] * d[1] + d[2] * d[2] + 0.01);
      for (int axis = 0; axis < 3; ++axis)
        pulls[axis](i, j) = others(j, 3) * inverse * inverse * inverse * d[axis];
    }
    for (int axis = 0; axis < 3; ++axis) reduce_sum(pulls[axis], sums[axis], 1, {.clear = false});
  }
  for (int axis = 0; axis < 3; ++axis) copy(sums[axis], Acceleration(block(m, 64), axis));
  return k.finish();
}
TL_PROGRAM(gravity, "the forces among many bodies", gravity);
