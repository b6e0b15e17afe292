// tlc compile: writes one form of a program.
#include <fmt/format.h>

#include <chrono>

#include "tools/tlc/c_header.h"
#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

// On a program of its own, of which nothing has been compiled yet.
void print_timing(const CommandLine& line, const Invocation& invocation) {
  using Clock = std::chrono::steady_clock;
  using Milliseconds = std::chrono::duration<double, std::milli>;
  const auto start = Clock::now();
  const tl::CompiledProgram program(invocation.program(), {.arch = line.arch, .cache = {.enabled = false}});
  std::ignore = program.emit(tl::Form::cuda, invocation.arguments());
  const auto emitted = Clock::now();
  std::ignore = program.kernels(invocation.arguments());
  fmt::print(stderr, "tile IR to CUDA C++: {:.1f} ms\nNVRTC: {:.1f} ms\n",
             Milliseconds(emitted - start).count(), Milliseconds(Clock::now() - emitted).count());
}

void check_options(const CommandLine& line, const ReservedOutput& reserved) {
  if (line.product == Product(tl::Form::cubin) || line.product == Product(Export::bundle))
    reserved.refuse_terminal("a cubin or a bundle is binary; give -o FILE");
  if (std::holds_alternative<tl::Form>(line.product) && (line.architectures.size() > 1 || line.coverage))
    throw UsageError("--cover and a second --arch are for --emit bundle and --emit header");
  if (!line.prefix.empty() && line.product != Product(Export::header))
    throw UsageError("--prefix is for --emit header");
}

std::string product(const CommandLine& line, const Invocation& invocation) {
  const tl::CompiledProgram& program = invocation.compiled();
  const std::vector<tl::Argument> arguments = invocation.arguments();
  if (const auto* form = std::get_if<tl::Form>(&line.product)) {
    std::string code = program.emit(*form, arguments);
    if (*form == tl::Form::plan) return code + "\n";
    if (*form == tl::Form::ptx)
      return fmt::format("{}\n// tlc plan: {}\n", code, program.emit(tl::Form::plan, arguments));
    return code;
  }
  tl::BundleOptions options{.architectures = line.architectures};
  options.coverage = line.coverage.value_or(options.coverage);
  std::string bundle = program.bundle(arguments, options);
  if (line.product == Product(Export::bundle)) return bundle;
  return c_header(program.signature(), bundle, line.prefix);
}

}  // namespace

int compile(const CommandLine& line) {
  const std::string destination = line.output_file.empty() ? "-" : line.output_file;
  ReservedOutput reserved({destination});
  check_options(line, reserved);
  const Invocation invocation(line, tl::Device::gpu);
  invocation.expect_unread("-o ", destination);
  if (line.timing) print_timing(line, invocation);
  const std::string code = product(line, invocation);
  reserved.release();
  tl::save_file(path_of(destination), code);
  return 0;
}

}  // namespace tlc::cli
