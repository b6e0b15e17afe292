// tlc run: runs a program once, and saves or checks its outputs.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

constexpr int64_t kShownElements = 6;

struct Choice {
  tl::Device device;
  std::string reason;
};

Choice choose_device(const CommandLine& line) {
  if (line.device && *line.device != tl::Device::gpu) return {.device = *line.device};
  const std::optional<std::string> problem = tl::gpu_problem();
  if (!problem) return {.device = tl::Device::gpu, .reason = ", " + tl::gpu_name()};
  if (line.device) throw tl::Error(*problem);
  // Checking ref against itself would say nothing about the compiler.
  return {.device = line.check ? tl::Device::sim : tl::Device::ref,
          .reason = ", on the CPU, since " + *problem};
}

bool is_result(const tl::Signature::TensorEntry& tensor) {
  return tensor.use == tl::Use::output || tensor.use == tl::Use::inout;
}

std::string first_elements(tl::TensorView tensor) {
  const int64_t elements = tensor.elements();
  for (int dim = 0; dim < tensor.rank(); ++dim)
    tensor =
        tensor.slice(dim, 0, std::min(tensor.shape()[dim], dim == tensor.rank() - 1 ? kShownElements : 1));
  return fmt::format("{:.4g}{}", fmt::join(tensor.values(), " "), tensor.elements() < elements ? " ..." : "");
}

// An f32 result of f16 inputs has been through f16 roundings, which a reordered sum can tip either way.
// Tensor cores add products of 8-bit floats with about the precision of f16.
double tolerance_of(const tl::Signature& signature, tl::DType dtype) {
  double tolerance = tl::default_tolerance(dtype);
  if (tolerance == 0) return 0;
  for (const auto& tensor : signature.tensors)
    tolerance = std::max(
        tolerance,
        tl::default_tolerance(tensor.dtype == tl::e4m3 || tensor.dtype == tl::e5m2 ? tl::f16 : tensor.dtype));
  return tolerance;
}

// `expected` holds the tensors as they were before the run.
bool check(const CommandLine& line, const Invocation& invocation, const Tensors& results,
           const Tensors& expected) {
  const tl::CompiledProgram reference(invocation.program(),
                                      {.device = tl::Device::ref, .print = [](std::string_view) {}});
  reference.run(invocation.arguments(expected));
  bool passed = true;
  for (const auto& tensor : invocation.signature().tensors) {
    if (!is_result(tensor)) continue;
    const tl::Comparison comparison =
        tl::compare(results.at(tensor.name), expected.at(tensor.name),
                    line.tolerance.value_or(tolerance_of(invocation.signature(), tensor.dtype)));
    fmt::print("{} against ref: {}\n", tensor.name, comparison.message);
    passed &= comparison.ok;
  }
  if (invocation.compiled().device() == tl::Device::ref)
    fmt::print(
        "ref against itself finds only NaN and unwritten floats; --device sim checks the compiled code\n");
  fmt::print("check {}\n", passed ? "passed" : "FAILED");
  return passed;
}

void name_random_inputs(const CommandLine& line, const tl::Signature& signature) {
  const std::map<std::string, std::string> given = split_pairs(line.inputs, "--in");
  std::vector<std::string> names;
  for (const auto& tensor : signature.tensors)
    if ((tensor.use == tl::Use::input || tensor.use == tl::Use::inout) && !given.contains(tensor.name))
      names.push_back(tensor.name);
  if (!names.empty()) fmt::print("random, since no --in gives them: {}\n", fmt::join(names, ", "));
}

}  // namespace

int run(const CommandLine& line) {
  const std::map<std::string, std::string> outputs = split_pairs(line.outputs, "--out");
  ReservedOutput reserved(files_of(line.outputs, "--out"));
  reserved.refuse_terminal("a tensor file is binary; give --out a file, or redirect standard output");

  const Choice choice = choose_device(line);
  Invocation invocation(line, choice.device);
  for (const auto& [name, file] : outputs) invocation.expect_tensor(name, "--out", tl::Use::output);
  const bool reduced = invocation.choose_sizes(choice.device != tl::Device::gpu || line.check);
  check_outputs(line, invocation.source(), invocation.signature(), invocation.shapes());

  fmt::print("{}{} on {}{}\n", invocation.signature().name,
             describe_sizes(invocation.signature(), invocation.shapes()), tl::device_name(choice.device),
             choice.reason);
  if (reduced) fmt::print("the example sizes were cut down for the CPU; -D NAME=VALUE sets a size\n");
  name_random_inputs(line, invocation.signature());
  std::fflush(stdout);

  const Tensors tensors = invocation.take_tensors();
  const Tensors expected = line.check ? tensors : Tensors();
  invocation.compiled().prepare(invocation.arguments(tensors), tl::Coverage::exact);
  invocation.compiled().run(invocation.arguments(tensors));
  for (const auto& declared : invocation.signature().tensors) {
    if (!is_result(declared)) continue;
    const tl::HostTensor& tensor = tensors.at(declared.name);
    fmt::print("{} {}: {}\n", declared.name, tensor.describe(), first_elements(tensor));
  }
  if (line.check && !check(line, invocation, tensors, expected)) return 1;
  reserved.release();
  save_outputs(line, tensors);
  return 0;
}

}  // namespace tlc::cli
