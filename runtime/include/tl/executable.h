// Launches compiled programs. Both libtlc and libtlc_launcher, which has no compiler, provide this header.
//
//   const Executable gemm = load_bundle("gemm.tlcb");
//   gemm.prepare();
//   gemm.launch({a, b, c}, stream);  // or by name: {{"a", a}, {"b", b}, {"c", c}, {"alpha", 0.5}}
//
// Every fault is a tl::Error.
#pragma once

#include <tl/tensor.h>

#include <concepts>
#include <future>
#include <initializer_list>
#include <map>
#include <variant>

struct CUstream_st;

namespace tlc {
class Dispatcher;
}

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

// Makes that GPU's primary context the thread's current one, as cudaSetDevice does.
void use_gpu(int ordinal);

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
  Arguments(std::span<const Argument> list) : span(list) {}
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

// Where a launch keeps those of the program's workspace tensors that its arguments do not name.
struct Workspace {
  // In the device's memory, aligned to 16 bytes, and the launch's alone until it has finished.
  void* data = nullptr;
  int64_t bytes = 0;
  // Without `data`, lets the launch take them from CUDA's memory pool and give them back, in stream order.
  bool from_pool = false;
};
inline constexpr Workspace kPooledWorkspace{.from_pool = true};

// Which launches code is made for. Each includes those before it, and keeps their faster code.
enum class Coverage : uint8_t {
  exact,    // on tensors that have the contiguous dimension and the alignment of the arguments
  lengths,  // at any value of the one size that aligns rows: of several, the one that is left open
  sizes,    // on such tensors of any size from 1 to 2^28, though that misaligns their rows
  layouts,  // on any tensors
};

// A program that can be launched. Copies share its code, and any number of threads may use one at once.
// The last copy unloads the code, so it must outlive the program's launches and the graphs that hold them.
class Executable {
 public:
  explicit Executable(std::shared_ptr<tlc::Dispatcher> dispatcher) : dispatcher_(std::move(dispatcher)) {}

  [[nodiscard]] const Signature& signature() const;
  [[nodiscard]] Device device() const;

  // Checks the arguments and starts the program on tensors that are in the device's memory. The GPU works
  // on after the return; sim and ref have finished, and need no workspace.
  void launch(Arguments arguments, Stream stream = nullptr, const Workspace& workspace = {}) const;
  // Waits for the stream, and reports a `check` that failed on it, as the next launch there also would.
  // Each GPU has a default stream of its own: this means that of GPU `gpu`, or else that of the current GPU
  // if the program has code there, or else those of all the GPUs on which it has.
  void synchronize(Stream stream = nullptr, int gpu = -1) const;
  // Launches with a pooled workspace, and waits. For the GPU, host tensors are copied there and back,
  // keeping strides and alignment.
  void run(Arguments arguments) const;

  // The functions below take any part of a launch's arguments, in any memory.

  // Sizes that the arguments leave open take their examples, cut down to `example_limit` if that is given.
  [[nodiscard]] Shapes shapes(Arguments arguments = {}, std::optional<int64_t> example_limit = {}) const;
  // What a launch's Workspace must hold. The arguments must settle the sizes that it depends on.
  [[nodiscard]] int64_t workspace_bytes(Arguments arguments) const;

  // Gets the code for these launches and loads it into the current context, so that they need not. Tensors
  // left out count as dense, with extents that are multiples of 16. A bundle loads all its code for the GPU.
  void prepare(Arguments arguments = {}, Coverage coverage = Coverage::lengths) const;
  // The same on a new thread, for the context that is current now. The arguments need not outlive the call.
  [[nodiscard]] std::future<void> prepare_async(Arguments arguments = {},
                                                Coverage coverage = Coverage::lengths) const;
  // Whether the current context has the code that is made for just such tensors.
  [[nodiscard]] bool is_prepared(Arguments arguments = {}) const;

  [[nodiscard]] tlc::Dispatcher& dispatcher() const { return *dispatcher_; }

 private:
  std::shared_ptr<tlc::Dispatcher> dispatcher_;
};

inline constexpr int64_t kMaxBundleBytes = int64_t{1} << 30;

// Of what `tlc compile --emit bundle` wrote. These need no GPU. A bundle is code, and must be trusted.
Executable load_bundle(const std::string& path);
Executable load_bundle(std::span<const std::byte> contents);

}  // namespace tl
