// Reads and fills the elements of host tensors.
#include <cmath>
#include <numbers>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tl {
namespace {

using tlc::throw_error;

void require_host(const TensorView& tensor) {
  if (tensor.memory() != Memory::host)
    throw_error("{} is on the GPU; copy it to a HostTensor to reach its elements", tensor.describe());
}

void require_writable(const TensorView& tensor) {
  require_host(tensor);
  if (tensor.read_only()) throw_error("{} is read-only", tensor.describe());
}

std::byte* address_of(const TensorView& tensor, const std::vector<int64_t>& index) {
  int64_t offset = 0;
  bool inside = std::ssize(index) == tensor.rank();
  for (int dim = 0; inside && dim < tensor.rank(); ++dim) {
    inside = index[dim] >= 0 && index[dim] < tensor.shape()[dim];
    if (inside) offset += index[dim] * tensor.strides()[dim];
  }
  if (!inside) throw_error("{} has no element [{}]", tensor.describe(), fmt::join(index, ", "));
  return static_cast<std::byte*>(tensor.data()) + (offset * dtype_bytes(tensor.dtype()));
}

template <typename BitsAt>
void generate(const TensorView& tensor, BitsAt bits_at) {
  require_writable(tensor);
  const int bytes = dtype_bytes(tensor.dtype());
  tlc::for_each_element(tensor, [&](std::byte* address, int64_t position) {
    tlc::store_element(address, bytes, bits_at(position));
  });
}

// Output `position` of the SplitMix64 generator.
uint64_t random_bits(uint64_t state, uint64_t position) {
  uint64_t bits = state + ((position + 1) * 0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

// Drawing from a table is ten times as fast as a Box-Muller transform for each element. Every entry has its
// negative beside it, so the mean is exactly zero.
std::vector<uint32_t> make_normal_table(DType dtype) {
  constexpr uint64_t kPairs = 1 << 15;
  std::vector<uint32_t> table;
  for (uint64_t pair = 0; pair < kPairs; ++pair) {
    const double radius = std::sqrt(-2 * std::log((static_cast<double>(pair) + 0.5) / kPairs));
    const double angle = std::numbers::pi * std::ldexp(static_cast<double>(random_bits(0, pair)), -64);
    for (const double sign : {1.0, -1.0})
      table.push_back(static_cast<uint32_t>(tlc::encode_element(dtype, sign * radius * std::cos(angle))));
  }
  return table;
}

template <DType Type>
const std::vector<uint32_t>& normal_table() {
  static const std::vector<uint32_t> kTable = make_normal_table(Type);
  return kTable;
}

const std::vector<uint32_t>& normal_table(DType dtype) {
  if (dtype == f16) return normal_table<f16>();
  if (dtype == e4m3) return normal_table<e4m3>();
  if (dtype == e5m2) return normal_table<e5m2>();
  return dtype == bf16 ? normal_table<bf16>() : normal_table<f32>();
}

}  // namespace

double TensorView::get(const std::vector<int64_t>& index) const {
  require_host(*this);
  return tlc::decode_element(dtype_, tlc::load_element(address_of(*this, index), dtype_bytes(dtype_)));
}

void TensorView::set(const std::vector<int64_t>& index, double value) const {
  require_writable(*this);
  tlc::store_element(address_of(*this, index), dtype_bytes(dtype_), tlc::encode_element(dtype_, value));
}

std::vector<double> TensorView::values() const {
  require_host(*this);
  std::vector<double> values(elements());
  const int bytes = dtype_bytes(dtype_);
  tlc::for_each_element(*this, [&](const std::byte* address, int64_t position) {
    values[position] = tlc::decode_element(dtype_, tlc::load_element(address, bytes));
  });
  return values;
}

void TensorView::assign(const std::vector<double>& values) const {
  if (std::ssize(values) != elements())
    throw_error("{} has {} elements, and {} values were given", describe(), elements(), values.size());
  generate(*this, [&](int64_t position) { return tlc::encode_element(dtype_, values[position]); });
}

void TensorView::fill(double value) const {
  generate(*this, [bits = tlc::encode_element(dtype_, value)](int64_t) { return bits; });
}

void TensorView::fill_random(uint64_t seed) const {
  if (!tlc::is_float(dtype_)) {
    fill_random_integers(seed, tlc::is_signed_integer(dtype_) ? -4 : 0, dtype_ == boolean ? 1 : 4);
    return;
  }
  generate(*this, [table = normal_table(dtype_).data(), state = random_bits(seed, 0)](int64_t position) {
    return table[random_bits(state, position) >> 48];
  });
}

void TensorView::fill_random_integers(uint64_t seed, int64_t low, int64_t high) const {
  int64_t width = 0;
  if (high < low || __builtin_sub_overflow(high, low, &width))
    throw_error("there is no range of integers from {} to {}", low, high);
  generate(*this, [&, state = random_bits(seed, 0)](int64_t position) {
    const auto offset =
        static_cast<int64_t>(random_bits(state, position) % (static_cast<uint64_t>(width) + 1));
    return tlc::encode_element(dtype_, static_cast<double>(low + offset));
  });
}

void TensorView::poison() const {
  if (tlc::is_float(dtype_) || dtype_ == boolean) {
    fill(NAN);
  } else {
    generate(*this, [](int64_t) { return 0xa5a5a5a5a5a5a5a5; });
  }
}

}  // namespace tl
