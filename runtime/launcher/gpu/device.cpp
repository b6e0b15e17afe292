#include "runtime/launcher/gpu/device.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "runtime/launcher/support/fail.h"

namespace tlc::gpu {

Device::Device(int ordinal) {
  if (const CUresult result = driver().cuDeviceGet(&device_, ordinal); result != CUDA_SUCCESS)
    check(result, fmt::format("find GPU {}", ordinal));
  compute_capability_ = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                        attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

int Device::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device_), "query the GPU");
  return value;
}

// Two transfers a cycle, of the bus's width in bits. The clock is in kilohertz.
double Device::peak_bytes_per_ns() const {
  return 2.0 * attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) *
         attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8 / 1e6;
}

std::string Device::name() const {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size() - 1, device_), "query the GPU");
  return name.data();
}

std::optional<int> Device::fitness(std::string_view architecture) const {
  if (!architecture.starts_with("sm_")) return std::nullopt;
  int capability = 0;
  std::from_chars(architecture.data() + 3, architecture.data() + architecture.size(), capability);
  // A cubin also runs on later GPUs of its generation, unless it uses the features of one alone.
  const bool runs = architecture.ends_with('a')
                        ? capability == compute_capability_
                        : capability / 10 == compute_capability_ / 10 && capability <= compute_capability_;
  return runs ? std::optional(capability) : std::nullopt;
}

std::string_view Device::architecture_among(std::span<const std::string_view> architectures,
                                            std::string_view owner) const {
  const auto best =
      std::ranges::max_element(architectures, {}, [&](std::string_view name) { return fitness(name); });
  if (best == architectures.end() || !fitness(*best)) {
    throw_error("the GPU ({}) is sm_{}, and {} for {}", name(), compute_capability_, owner,
                fmt::join(architectures, ", "));
  }
  return *best;
}

const Target& Device::target() const {
  // A cached program asks at every call.
  thread_local std::pair<int, const Target*> last;
  if (last.first == compute_capability_ && last.second != nullptr) return *last.second;
  std::vector<std::string_view> names;
  for (const Target& target : targets()) names.push_back(target.name);
  last = {compute_capability_, find_target(architecture_among(names, "tlc compiles"))};
  return *last.second;
}

}  // namespace tlc::gpu
