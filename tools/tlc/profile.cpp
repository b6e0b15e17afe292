// tlc profile: a program's time on the GPU, and where it goes.
#include <fmt/format.h>
#include <tl/profile.h>

#include <algorithm>
#include <ranges>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

constexpr size_t kMostSweptValues = 64;

tl::Profile measure(const CommandLine& line) {
  Invocation invocation(line, tl::Device::gpu);
  invocation.expect_unread("--trace ", line.trace_file);
  if (const std::optional<std::string> problem = tl::gpu_problem())
    throw tl::Error("profile needs a GPU, and " + *problem);
  invocation.choose_sizes(/*for_cpu=*/false);
  // For its warnings and remarks. The profile finds the code in the cache.
  invocation.compiled().prepare(invocation.arguments(), tl::Coverage::exact);
  std::map<std::string, tl::GpuTensor> tensors;
  for (const auto& [name, tensor] : invocation.take_tensors()) tensors.emplace(name, tl::GpuTensor(tensor));
  tl::ProfileOptions options{.repeats = line.repeats, .warm = line.warm, .arch = line.arch};
  if (line.timeline || !line.trace_file.empty()) options.timeline.emplace();
  tl::Profile profile = tl::profile(invocation.program(), invocation.arguments(tensors), options);
  profile.tuned = invocation.tuned();
  return profile;
}

int sweep(const CommandLine& line) {
  const size_t equals = line.sweep.find('=');
  const std::string name = line.sweep.substr(0, equals);
  std::vector<std::string> values;
  if (equals != std::string::npos) {
    for (const auto value : std::views::split(std::string_view(line.sweep).substr(equals + 1), ','))
      values.emplace_back(value.begin(), value.end());
  }
  if (name.empty() || values.empty() || std::ranges::count(values, "") > 0)
    throw UsageError(fmt::format("--sweep {}: expected NAME=VALUE,VALUE,...", line.sweep));
  if (values.size() > kMostSweptValues)
    throw UsageError(
        fmt::format("--sweep {}: {} values; the limit is {}", name, values.size(), kMostSweptValues));
  if (split_pairs(line.defines, "-D").contains(name))
    throw UsageError(fmt::format("{} is given both by -D and by --sweep", name));
  if (const std::optional<std::string> problem = tl::gpu_problem())
    throw tl::Error("profile needs a GPU, and " + *problem);

  const tl::Sweep swept = tl::sweep(name, values, [&](const std::string& value) {
    CommandLine point = line;
    point.defines.push_back(name + "=" + value);
    return measure(point);
  });
  fmt::print("{}", line.json ? tl::to_json(swept) : tl::to_text(swept));
  return std::ranges::any_of(swept.points, [](const auto& point) { return point.profile.has_value(); }) ? 0
                                                                                                        : 1;
}

}  // namespace

int profile(const CommandLine& line) {
  if (!line.sweep.empty()) return sweep(line);
  if (line.trace_file.ends_with(".cpp") || line.trace_file.ends_with(".mlir"))
    throw UsageError(fmt::format("--trace {}: the trace is JSON; name a .json file", line.trace_file));
  const std::optional<tl::Profile> earlier =
      line.profile_file.empty() ? std::nullopt : std::optional(tl::load_profile(line.profile_file));
  ReservedOutput reserved({line.trace_file});
  const tl::Profile measured = measure(line);
  const tl::Profile* other = earlier ? &*earlier : nullptr;
  fmt::print("{}", line.json ? tl::to_json(measured, other) : tl::to_text(measured, other));
  reserved.release();
  if (!line.trace_file.empty() && measured.timeline)
    tl::save_file(path_of(line.trace_file), tl::perfetto_trace(*measured.timeline));
  return 0;
}

}  // namespace tlc::cli
