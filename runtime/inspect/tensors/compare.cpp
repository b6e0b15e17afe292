// Compares a result with its reference, allowing no mismatch.
#include <algorithm>
#include <cmath>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

double root_mean_square(std::span<const double> values) {
  double sum = 0;
  double count = 0;
  for (const double value : values) {
    if (!std::isfinite(value)) continue;
    sum += value * value;
    ++count;
  }
  return count == 0 ? 0 : std::sqrt(sum / count);
}

std::vector<int64_t> index_at(std::span<const int64_t> shape, int64_t position) {
  std::vector<int64_t> index(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim]) index[dim] = position % shape[dim];
  return index;
}

}  // namespace

double default_tolerance(DType dtype) {
  switch (dtype) {
    case f16: return 0x1p-8;
    case bf16: return 0x1p-5;
    case f32: return 1e-4;
    case e4m3: return 0x1p-3;
    case e5m2: return 0x1p-2;
    default: return 0;
  }
}

Comparison compare(const TensorView& got, const TensorView& want, std::optional<double> tolerance) {
  if (!std::ranges::equal(got.shape(), want.shape()))
    return {.message = fmt::format("the shapes differ: {} and {}", got.describe(), want.describe())};
  const double bound = tolerance.value_or(default_tolerance(got.dtype()));
  const HostTensor got_copy(got);
  const HostTensor want_copy(want);
  const std::vector<double> actual = got_copy.values();
  const std::vector<double> expected = want_copy.values();
  // A double cannot tell neighbouring 64-bit integers apart.
  const bool compare_bits = bound == 0 && got.dtype() == want.dtype() && dtype_bytes(got.dtype()) == 8;
  const auto bits_at = [](const HostTensor& tensor, size_t position) {
    return static_cast<const uint64_t*>(tensor.data())[position];
  };
  const size_t columns = want.rank() == 0 ? 1 : want.shape().back();
  const double overall_scale = root_mean_square(expected);

  Comparison result;
  std::string first;
  double scale = 0;
  double error_squares = 0;
  double expected_squares = 0;
  for (size_t position = 0; position < actual.size(); ++position) {
    if (position % columns == 0)
      scale = std::max(overall_scale, root_mean_square(std::span(expected).subspan(position, columns)));
    const double error = std::abs(actual[position] - expected[position]);
    bool matches = actual[position] == expected[position];
    if (std::isfinite(error)) {
      matches = error <= bound * (std::abs(expected[position]) + scale);
      result.max_error = std::max(result.max_error, error);
      error_squares += error * error;
      expected_squares += expected[position] * expected[position];
    }
    if (compare_bits) matches = bits_at(got_copy, position) == bits_at(want_copy, position);
    if (!matches && result.mismatches++ == 0) {
      first = fmt::format("; the first is [{}]: got {:.8g}, expected {:.8g}",
                          fmt::join(index_at(want.shape(), static_cast<int64_t>(position)), ", "),
                          actual[position], expected[position]);
    }
  }
  result.ok = result.mismatches == 0;
  result.relative_error = error_squares == 0 ? 0 : std::sqrt(error_squares / expected_squares);
  result.message =
      fmt::format("{} of {} elements differ (largest error {:.3g}, relative error {:.3g}){}",
                  result.mismatches, actual.size(), result.max_error, result.relative_error, first);
  return result;
}

}  // namespace tl
