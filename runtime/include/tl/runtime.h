// Compiles programs and runs them on a GPU, on the simulator or on the reference interpreter.
//
//   CompiledProgram gemm(program, {.device = Device::sim});
//   HostTensor a = HostTensor::random(f16, {100, 64}, 1), b = HostTensor::random(f16, {64, 72}, 2);
//   HostTensor c(f16, {100, 72});
//   gemm.run({a, b, c});  // or by name: {{"a", a}, {"b", b}, {"c", c}, {"alpha", 0.5}}
//
// Every fault is a tl::Error.
#pragma once

#include <tl/program.h>
#include <tl/tensor.h>

#include <concepts>
#include <functional>
#include <initializer_list>
#include <map>
#include <variant>

struct CUstream_st;

namespace tl {

enum class Device : uint8_t { gpu, sim, ref };
std::string_view device_name(Device device);

// A CUstream or cudaStream_t. Null is the default stream.
using Stream = CUstream_st*;

// Nothing if programs can run on the current GPU; otherwise one sentence that says why not.
std::optional<std::string> gpu_problem();
inline bool has_gpu() { return !gpu_problem(); }
// "NVIDIA H100 80GB HBM3".
std::string gpu_name();

// The names that CompileOptions::arch takes.
std::vector<std::string> architectures();

// A tensor, a size or a scalar of one launch. Tensors without a name go, in order, to the program's tensors
// that no argument names (workspaces aside). The name is not copied.
struct Argument {
  std::string_view name;
  std::variant<TensorView, int64_t, uint64_t, double> value;

  Argument(const TensorView& tensor) : value(tensor) {}
  Argument(std::string_view name, const TensorView& tensor) : name(name), value(tensor) {}
  Argument(std::string_view name, std::signed_integral auto number) : name(name), value(int64_t{number}) {}
  Argument(std::string_view name, std::unsigned_integral auto number) : name(name), value(uint64_t{number}) {}
  Argument(std::string_view name, std::floating_point auto number)
      : name(name), value(static_cast<double>(number)) {}
};

// A braced list or a vector of arguments, borrowed for the length of a call.
class Arguments : public std::span<const Argument> {
 public:
  Arguments() = default;
  Arguments(std::initializer_list<Argument> list) : span(list.begin(), list.size()) {}
  Arguments(const std::vector<Argument>& list) : span(list) {}
};

enum class Use : uint8_t { input, output, inout, workspace };
std::string_view use_name(Use use);

// What a program takes, in the order of declaration.
struct Signature {
  struct TensorEntry {
    std::string name;
    Use use;
    DType dtype;
    std::vector<std::string> extents;  // "M", "128", "(N * 2)"
  };
  struct SizeEntry {
    std::string name;
    std::optional<int64_t> example;
  };
  struct ScalarEntry {
    std::string name;
    DType dtype;
    std::optional<std::string> fallback;
  };

  std::string name;
  std::vector<TensorEntry> tensors;
  std::vector<SizeEntry> sizes;
  std::vector<ScalarEntry> scalars;
};

// The sizes and tensor shapes of a launch, by name.
struct Shapes {
  std::map<std::string, int64_t> sizes;
  std::map<std::string, std::vector<int64_t>> tensors;
};

struct KernelInfo {
  std::string name;
  int64_t threads = 0;
  int64_t cluster = 1;
  int64_t shared_bytes = 0;
  int64_t registers = 0;    // of a thread at entry
  int64_t stack_bytes = 0;  // of local memory, spills included
  int64_t spill_store_bytes = 0;
  int64_t spill_load_bytes = 0;
  bool serialized_wgmma = false;  // ptxas made each wgmma wait for the one before
};

struct Diagnostic {
  enum class Severity : uint8_t { remark, warning };
  Severity severity;
  std::string text;  // "file:line: remark: ..."
};

enum class Form : uint8_t { tile, thread, cuda, ptx, cubin };

struct CompileOptions {
  Device device = Device::gpu;
  // Empty: that of the GPU at launch, and sm_90a where no GPU is involved.
  std::string arch;
  // Decides the simulator's order of warps and when its asynchronous work completes.
  uint64_t seed = 0;
  // Receives what the program prints on sim and ref. Empty: standard output, which the GPU always uses.
  std::function<void(std::string_view)> print;
};

inline constexpr int64_t kMaxTileIrBytes = int64_t{8} << 20;
inline constexpr int kMaxTileIrNesting = 64;

// A program for one device. The constructor parses and verifies it; code is generated when it is first
// needed, once for each variant (which dimensions are contiguous, and how tensors are aligned). Copies share
// that code, and any number of threads may use one at once.
class CompiledProgram {
 public:
  explicit CompiledProgram(const Program& program, CompileOptions options = {});

  [[nodiscard]] const Signature& signature() const;
  [[nodiscard]] Device device() const;

  // Checks the arguments and starts the program on tensors that are in the device's memory. The GPU works
  // on after the return; sim and ref have finished.
  void launch(Arguments arguments, Stream stream = nullptr) const;
  // Waits for the stream, and reports a `check` that failed on the GPU, as the next launch also would.
  void synchronize(Stream stream = nullptr) const;
  // Launches and waits. For the GPU, host tensors are copied there and back, keeping strides and alignment.
  void run(Arguments arguments) const;

  // The functions below take any part of a launch's arguments, in any memory, and need no GPU.

  // Sizes that the arguments leave open take their examples, cut down to `example_limit` if that is given.
  [[nodiscard]] Shapes shapes(Arguments arguments = {}, std::optional<int64_t> example_limit = {}) const;
  // Twice the multiply-adds of the program's tile products, or nothing if that depends on tensors' contents.
  [[nodiscard]] std::optional<double> flops(Arguments arguments = {}) const;
  // The code for these arguments. Tensors left out count as dense, with extents that are multiples of 16.
  [[nodiscard]] std::string emit(Form form, Arguments arguments = {}) const;
  // Compiles as far as a cubin, which a later launch of that variant reuses, and describes its kernels.
  [[nodiscard]] std::vector<KernelInfo> kernels(Arguments arguments = {}) const;

  // The warnings and remarks of all that has been compiled so far.
  [[nodiscard]] std::vector<Diagnostic> diagnostics() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

struct TimingOptions {
  int warmups = 3;
  int repeats = 20;
  bool flush_l2 = true;
  Stream stream = nullptr;
};

struct Timing {
  double median_ms = 0;
  double min_ms = 0;
  double max_ms = 0;
};

// Times, with GPU events, the work that `enqueue` puts on the stream.
Timing time_on_gpu(const std::function<void()>& enqueue, const TimingOptions& options = {});

}  // namespace tl
