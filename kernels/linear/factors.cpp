#include "kernels/linear/factors.h"

namespace tl::kernels {

Factor rounded(const Buffer& exact, const Buffer& values) {
  if (values.dtype() != f16) return narrowed(exact, values);
  const int64_t rows = exact.shape()[0];
  auto units = alloc_fragment(f32, {rows}, "units");
  reduce_absmax(exact, units, 1);
  for (const Expr i : parallel(rows)) units(i) = max(units(i), 0x1p-40) * 0x1p-8;
  for (auto [i, j] : parallel(rows, exact.shape()[1])) values(i, j) = exact(i, j) * (1 / units(i));
  return {values, units};
}

Factor rounded(const Buffer& exact, DType dtype) {
  return rounded(exact, alloc_fragment(dtype, exact.shape(), "rounded"));
}

Factor narrowed(const Buffer& exact, const Buffer& values) {
  copy(exact, values);
  return {values, std::nullopt};
}

Buffer product(const Buffer& a, const Buffer& b, GemmOptions options) {
  auto result = alloc_fragment(
      f32, {a.shape()[options.transpose_a ? 1 : 0], b.shape()[options.transpose_b ? 0 : 1]}, "product");
  options.clear = true;
  gemm(a, b, result, options);
  return result;
}

void add_product(const Factor& a, const Buffer& b, const Buffer& sum) {
  const auto [rows, columns] = std::pair(sum.shape()[0], sum.shape()[1]);
  if (a.units)
    for (auto [i, j] : parallel(rows, columns)) sum(i, j) *= 1 / a.unit(i);
  gemm(a.values, b, sum);
  if (a.units)
    for (auto [i, j] : parallel(rows, columns)) sum(i, j) *= a.unit(i);
}

Buffer by_tokens(const Buffer& fragment, DType dtype) {
  auto tile = alloc_shared(dtype, {fragment.shape()[1], fragment.shape()[0]}, "by_tokens");
  copy(fragment, tile.transposed());
  return tile;
}

Buffer filled(int64_t rows, int64_t columns, const Formula& element) {
  auto tile = alloc_fragment(f32, {rows, columns}, "tile");
  for (auto [i, j] : parallel(rows, columns)) tile(i, j) = element(i, j);
  return tile;
}

}  // namespace tl::kernels
