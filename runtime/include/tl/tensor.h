// Tensors: views of anyone's memory, owners of host and GPU memory, test data and comparison.
#pragma once

#include <tl/types.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tl {

// "f16", "u8", "bool".
std::string_view dtype_name(DType dtype);
// A bool takes a byte.
int dtype_bytes(DType dtype);

enum class Memory : uint8_t { host, gpu };

// A number for each dimension, borrowed for the length of a call, so that making a view allocates nothing.
class DimList : public std::span<const int64_t> {
 public:
  using span::span;
  DimList(std::initializer_list<int64_t> list) : span(list.begin(), list.size()) {}
  DimList(std::span<const int64_t> list) : span(list) {}
};

// Elements in memory that someone else owns. Strides count elements, and may be zero or negative.
// <tl/dlpack.h> makes one of a DLTensor.
class TensorView {
 public:
  static constexpr int kMaxRank = 8;

  TensorView() = default;
  // `data` is element 0. No strides means dense and row-major.
  TensorView(Memory memory, void* data, DType dtype, DimList shape, DimList strides = {});
  // The same, for memory that no program may write.
  TensorView(Memory memory, const void* data, DType dtype, DimList shape, DimList strides = {});

  [[nodiscard]] Memory memory() const { return memory_; }
  // The ordinal of the GPU that holds the memory, or -1 if that is not known.
  [[nodiscard]] int gpu() const { return gpu_; }
  [[nodiscard]] void* data() const { return data_; }
  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] bool read_only() const { return read_only_; }
  [[nodiscard]] int rank() const { return rank_; }
  [[nodiscard]] std::span<const int64_t> shape() const { return {shape_.data(), rank_}; }
  [[nodiscard]] std::span<const int64_t> strides() const { return {strides_.data(), rank_}; }
  [[nodiscard]] int64_t elements() const;
  // "f16[128, 64]".
  [[nodiscard]] std::string describe() const;

  // Views of the same memory.
  [[nodiscard]] TensorView slice(int dim, int64_t start, int64_t count, int64_t step = 1) const;
  [[nodiscard]] TensorView transposed(int first, int second) const;
  [[nodiscard]] TensorView as_read_only() const;
  // Says which GPU holds the memory, so that a launch on another is refused.
  [[nodiscard]] TensorView on_gpu(int ordinal) const;

  // The elements of a host tensor. Setting rounds to nearest even, or truncates and saturates.
  [[nodiscard]] double get(const std::vector<int64_t>& index) const;
  void set(const std::vector<int64_t>& index, double value) const;
  // All of them, in row-major order.
  [[nodiscard]] std::vector<double> values() const;
  void assign(const std::vector<double>& values) const;
  void fill(double value) const;
  // Standard normal floats, integers from -4 to 4 (0 to 4 if unsigned), or fair bools. The values depend
  // only on the seed and on each element's row-major position.
  void fill_random(uint64_t seed) const;
  // Whole numbers from `low` to `high`, which make products and sums exact in any type.
  void fill_random_integers(uint64_t seed, int64_t low, int64_t high) const;
  // NaN, or bytes of 0xa5 in integers, or true: shows the elements that a program did not write.
  void poison() const;

 protected:
  void place(void* data, int gpu) {
    data_ = data;
    gpu_ = gpu;
  }

 private:
  void* data_ = nullptr;
  int gpu_ = -1;
  Memory memory_ = Memory::host;
  DType dtype_ = DType::f32;
  bool read_only_ = false;
  uint8_t rank_ = 1;
  std::array<int64_t, kMaxRank> shape_{};
  std::array<int64_t, kMaxRank> strides_{};
};

// A dense tensor in host memory, aligned to 256 bytes. Copying it copies the elements.
class HostTensor : public TensorView {
 public:
  HostTensor() = default;
  // Starts poisoned.
  HostTensor(DType dtype, const std::vector<int64_t>& shape);
  HostTensor(DType dtype, const std::vector<int64_t>& shape, const std::vector<double>& values);
  // Copies from host or GPU memory, once the GPU has finished its work.
  explicit HostTensor(const TensorView& source);
  static HostTensor random(DType dtype, const std::vector<int64_t>& shape, uint64_t seed);

  HostTensor(const HostTensor& other) : HostTensor(static_cast<const TensorView&>(other)) {}
  HostTensor(HostTensor&&) noexcept = default;
  HostTensor& operator=(const HostTensor& other) { return *this = HostTensor(other); }
  HostTensor& operator=(HostTensor&&) noexcept = default;
  ~HostTensor() = default;

 private:
  std::shared_ptr<void> storage_;
};

// A dense tensor on the current GPU. Copies of it share the memory.
class GpuTensor : public TensorView {
 public:
  GpuTensor() = default;
  // Starts poisoned.
  GpuTensor(DType dtype, const std::vector<int64_t>& shape);
  explicit GpuTensor(const TensorView& source);

 private:
  std::shared_ptr<void> storage_;
};

struct Comparison {
  bool ok = false;
  int64_t mismatches = 0;
  double max_error = 0;       // the largest finite |got - want|
  double relative_error = 0;  // ||got - want|| / ||want|| over the finite elements
  std::string message;        // the figures, and the first mismatch if there is one

  explicit operator bool() const { return ok; }
};

// A few roundings of a float type; 0 for integers.
double default_tolerance(DType dtype);

// Every element must satisfy |got - want| <= tolerance * (|want| + scale), where scale is the root mean
// square of `want`, or of the element's row if that is larger. An infinity must be matched exactly, and a
// NaN on either side is a mismatch. The types may differ; the default tolerance is that of `got`.
Comparison compare(const TensorView& got, const TensorView& want, std::optional<double> tolerance = {});

}  // namespace tl
