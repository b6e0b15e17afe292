// What is known of a GPU without a context on it.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "compiler/target/target.h"
#include "runtime/launcher/gpu/driver.h"

namespace tlc::gpu {

class Device {
 public:
  explicit Device(int ordinal);

  [[nodiscard]] int ordinal() const { return device_; }
  [[nodiscard]] int attribute(CUdevice_attribute which) const;
  [[nodiscard]] std::string name() const;
  // Of its memory.
  [[nodiscard]] double peak_bytes_per_ns() const;
  // Throws if tlc has none for this GPU.
  [[nodiscard]] const Target& target() const;

  // Nothing if a cubin for that architecture cannot run on this GPU; otherwise, the greater the better.
  [[nodiscard]] std::optional<int> fitness(std::string_view architecture) const;
  // The one whose cubins suit this GPU best. If none runs on it, throws "... and <owner> for
  // <architectures>".
  [[nodiscard]] std::string_view architecture_among(std::span<const std::string_view> architectures,
                                                    std::string_view owner) const;

 private:
  CUdevice device_ = 0;
  int compute_capability_ = 0;
};

}  // namespace tlc::gpu
