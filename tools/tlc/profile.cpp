// tlc profile: a program's time on the GPU, its rates and its resources.
#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

struct Profile {
  tl::Shapes shapes;
  tl::Settings tuned;
  tl::Timing timing;
  std::optional<double> flops;
  int64_t bytes = 0;  // each tensor read or written once
  std::vector<tl::KernelInfo> kernels;

  [[nodiscard]] double tflops() const { return flops.value_or(0) / timing.median_ms / 1e9; }
  [[nodiscard]] double gigabytes_per_second() const {
    return static_cast<double>(bytes) / timing.median_ms / 1e6;
  }
};

Profile measure(const CommandLine& line, Invocation& invocation) {
  invocation.choose_sizes(/*for_cpu=*/false);
  Profile profile{.shapes = invocation.shapes(), .tuned = invocation.tuned()};
  std::map<std::string, tl::GpuTensor> tensors;
  for (const auto& [name, tensor] : invocation.take_tensors()) tensors.emplace(name, tl::GpuTensor(tensor));
  for (const auto& declared : invocation.signature().tensors) {
    if (declared.use == tl::Use::workspace) continue;
    profile.bytes += tensors.at(declared.name).elements() * tl::dtype_bytes(declared.dtype) *
                     (declared.use == tl::Use::inout ? 2 : 1);
  }
  const std::vector<tl::Argument> arguments = invocation.arguments(tensors);
  const tl::CompiledProgram& compiled = invocation.compiled();
  profile.timing = tl::time_on_gpu([&] { compiled.launch(arguments, nullptr, tl::kPooledWorkspace); },
                                   {.repeats = line.repeats});
  compiled.synchronize();
  profile.flops = compiled.flops(arguments);
  profile.kernels = compiled.kernels(arguments);
  return profile;
}

void print_json(const std::string& name, const Profile& profile) {
  using Json = nlohmann::ordered_json;
  Json kernels = Json::array();
  for (const tl::KernelInfo& kernel : profile.kernels) {
    kernels.push_back({{"name", kernel.name},
                       {"threads", kernel.threads},
                       {"cluster", kernel.cluster},
                       {"registers", kernel.registers},
                       {"shared_bytes", kernel.shared_bytes},
                       {"stack_bytes", kernel.stack_bytes},
                       {"spill_store_bytes", kernel.spill_store_bytes},
                       {"spill_load_bytes", kernel.spill_load_bytes},
                       {"serialized_wgmma", kernel.serialized_wgmma}});
  }
  const Json json = {{"program", name},
                     {"gpu", tl::gpu_name()},
                     {"sizes", profile.shapes.sizes},
                     {"tuned", profile.tuned},
                     {"median_ms", profile.timing.median_ms},
                     {"min_ms", profile.timing.min_ms},
                     {"max_ms", profile.timing.max_ms},
                     {"flops", profile.flops ? Json(*profile.flops) : Json()},
                     {"tflops", profile.flops ? Json(profile.tflops()) : Json()},
                     {"bytes", profile.bytes},
                     {"gigabytes_per_second", profile.gigabytes_per_second()},
                     {"kernels", kernels}};
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

void print_text(const tl::Signature& signature, const Profile& profile, int repeats) {
  fmt::print("{}{} on {}\n", signature.name, describe_sizes(signature, profile.shapes), tl::gpu_name());
  fmt::print("  time     {:.4f} ms (median of {}, from {:.4f} to {:.4f}; L2 flushed)\n",
             profile.timing.median_ms, repeats, profile.timing.min_ms, profile.timing.max_ms);
  fmt::print("  products {}\n", profile.flops ? fmt::format("{:.1f} TFLOP/s", profile.tflops())
                                              : "not counted: the trip counts depend on data");
  fmt::print("  tensors  {:.1f} GB/s\n", profile.gigabytes_per_second());
  for (const tl::KernelInfo& kernel : profile.kernels) {
    fmt::print("  kernel   {}: {} threads, {} registers, {} bytes spilled, {:.1f} KiB of shared memory{}{}\n",
               kernel.name, kernel.threads, kernel.registers, kernel.spill_store_bytes,
               static_cast<double>(kernel.shared_bytes) / 1024,
               kernel.cluster > 1 ? fmt::format(", clusters of {}", kernel.cluster) : "",
               kernel.serialized_wgmma ? ", wgmma serialised" : "");
  }
}

}  // namespace

int profile(const CommandLine& line) {
  Invocation invocation(line, tl::Device::gpu);
  if (const std::optional<std::string> problem = tl::gpu_problem())
    throw tl::Error("profile needs a GPU, and " + *problem);
  const Profile measured = measure(line, invocation);
  if (line.json) {
    print_json(invocation.signature().name, measured);
  } else {
    print_text(invocation.signature(), measured, line.repeats);
  }
  return 0;
}

}  // namespace tlc::cli
