// tlc compile: writes one form of a program.
#include <fmt/format.h>
#include <unistd.h>

#include <chrono>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

// On a program of its own, of which nothing has been compiled yet.
void print_timing(const CommandLine& line, const Invocation& invocation) {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const auto start = Clock::now();
  const tl::CompiledProgram program(invocation.program(), {.arch = line.arch});
  std::ignore = program.emit(tl::Form::cuda, invocation.arguments());
  const auto emitted = Clock::now();
  std::ignore = program.kernels(invocation.arguments());
  fmt::print(stderr, "tile IR to CUDA C++: {:.1f} ms\nNVRTC: {:.1f} ms\n",
             Milliseconds(emitted - start).count(), Milliseconds(Clock::now() - emitted).count());
}

}  // namespace

int compile(const CommandLine& line) {
  if (line.form == tl::Form::cubin && line.output_file.empty() && isatty(STDOUT_FILENO) != 0)
    throw UsageError("a cubin is binary; give -o FILE");
  const Invocation invocation(line, tl::Device::gpu);
  if (line.timing) print_timing(line, invocation);
  const std::string code = invocation.compiled().emit(line.form, invocation.arguments());
  if (line.output_file.empty()) {
    std::fwrite(code.data(), 1, code.size(), stdout);
  } else {
    tl::save_file(line.output_file, code);
  }
  return 0;
}

}  // namespace tlc::cli
