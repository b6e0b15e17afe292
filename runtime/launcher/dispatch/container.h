// The checksummed file that bundles and cache entries are. docs/bundles.md has its layout.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tlc {

struct ContainerKind {
  std::string_view magic;  // eight bytes
  uint32_t version;
  std::string_view name;
};

std::string pack(const ContainerKind& kind, std::span<const std::string> sections);

// The sections point into `contents`. Throws for a file of another kind or a later version, and for damage.
std::vector<std::string_view> unpack(const ContainerKind& kind, std::string_view contents);

}  // namespace tlc
