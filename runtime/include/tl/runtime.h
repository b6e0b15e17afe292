// Compiles programs and runs them on a GPU, on the simulator or on the reference interpreter.
//
//   CompiledProgram gemm(program, {.device = Device::sim});
//   HostTensor a = HostTensor::random(f16, {100, 64}, 1), b = HostTensor::random(f16, {64, 72}, 2);
//   HostTensor c(f16, {100, 72});
//   gemm.run({a, b, c});  // or by name: {{"a", a}, {"b", b}, {"c", c}, {"alpha", 0.5}}
//
// Every fault is a tl::Error.
#pragma once

#include <tl/cache.h>
#include <tl/executable.h>
#include <tl/program.h>

#include <functional>

namespace tl {

// The names that CompileOptions::arch takes.
std::vector<std::string> architectures();
// The shared memory that one block may use on that one, in bytes.
int64_t max_shared_bytes(std::string_view arch);
// Those of its usual card that clusters of so many blocks can fill.
int64_t multiprocessors(std::string_view arch, int cluster = 1);
// The one that suits GPU number `gpu`, which this does not open, or without a number the current GPU.
std::string gpu_architecture(int gpu = -1);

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
  std::string text;  // "file:line: remark: message"
  // NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.
  std::string message = {};
  std::string file = {};  // empty if it has no line
  int line = 0;
  // What a remark is about: the option that governs it, "layouts" or "tensor_cores".
  std::string technique = {};
  // NOLINTEND(readability-redundant-member-init)
};

// `plan` is the JSON that says how to launch the kernels of `ptx` and `cubin`.
enum class Form : uint8_t { tile, thread, cuda, ptx, cubin, plan };

struct CompileOptions {
  Device device = Device::gpu;
  // Empty: that of the GPU at launch, and sm_90a where no GPU is involved.
  std::string arch;
  // Decides the simulator's order of warps and when its asynchronous work completes.
  uint64_t seed = 0;
  // Receives what a launch on sim or ref has printed, however it ends. Empty: each print goes at once to
  // standard output, which the GPU always uses.
  std::function<void(std::string_view)> print;
  // If false, a launch on the GPU never compiles or loads code. It takes the most specialised that has been
  // prepared and is right for its tensors, and fails if there is none.
  bool compile_on_launch = true;
  CacheOptions cache = {};
  // Called about every 20 ms during a launch on sim or ref, by its thread. An exception ends the launch.
  std::function<void()> poll = {};
};

struct BundleOptions {
  // Empty: that of the program's options, or else sm_90a.
  std::vector<std::string> architectures = {};
  Coverage coverage = Coverage::layouts;
};

// Where a program's cubins have come from.
struct CodeSources {
  int64_t compiler = 0;
  int64_t memory_cache = 0;
  int64_t disk_cache = 0;
};

// What the compiler's cost model expects of one kernel, with nothing in L2. It is for this machine's first
// GPU if that is of the target, and otherwise for the target's usual card.
struct ExpectedTime {
  double ms = 0;
  // "launch", "memory", "L2", "tensor cores", "special functions", "logic", "issue" or "shared memory"
  std::string bound;
  bool is_guess = false;  // tensors' contents decide how much there is to do
};
double total_ms(std::span<const ExpectedTime> times);

inline constexpr int64_t kMaxTileIrBytes = int64_t{8} << 20;
inline constexpr int kMaxTileIrNesting = 64;

// A program for one device. The constructor parses and verifies it; code is generated when it is first
// needed, once for each variant (which dimensions are contiguous, and how tensors are aligned).
class CompiledProgram : public Executable {
 public:
  explicit CompiledProgram(const Program& program, CompileOptions options = {});

  // The functions below take any part of a launch's arguments, in any memory, and need no GPU.

  // Twice the multiply-adds of the program's tile products, or nothing if that depends on tensors' contents.
  [[nodiscard]] std::optional<double> flops(Arguments arguments = {}) const;
  // Of each kernel, in the order of launching. Sizes that are left out have their examples.
  [[nodiscard]] std::vector<ExpectedTime> expected_times(Arguments arguments = {}) const;
  // The code for these arguments. Tensors left out count as dense, with extents that are multiples of 16.
  [[nodiscard]] std::string emit(Form form, Arguments arguments = {}) const;
  // Compiles as far as a cubin, which a later launch of that variant reuses, and describes its kernels.
  [[nodiscard]] std::vector<KernelInfo> kernels(Arguments arguments = {}) const;
  // The contents of a file for load_bundle.
  [[nodiscard]] std::string bundle(Arguments arguments = {}, const BundleOptions& options = {}) const;

  // The warnings and remarks of all that has been compiled so far.
  [[nodiscard]] std::vector<Diagnostic> diagnostics() const;
  [[nodiscard]] CodeSources code_sources() const;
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
