// How a profile's figures are written.
#pragma once

#include <fmt/format.h>
#include <tl/profile.h>

#include <filesystem>

namespace tlc {

inline std::string percent(double share) { return fmt::format("{:.0f}%", 100 * share); }
inline std::string kibibytes(int64_t bytes) {
  return fmt::format("{:.1f} KiB", static_cast<double>(bytes) / 1024);
}
inline std::string_view cache_of(const tl::Profile& profile) { return profile.warm ? "warm" : "cold"; }

inline std::string place_of(const tl::Timeline::Site& site) {
  return fmt::format("{}:{}", std::filesystem::path(site.file).filename().string(), site.line);
}

// "M = 128, N = 64".
inline std::string sizes_of(const tl::Profile& profile) {
  std::string text;
  for (const auto& [name, size] : profile.sizes)
    text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", name, size);
  return text;
}

}  // namespace tlc
