// Compares the names of arguments on the path of a launch.
#pragma once

#include <string_view>

namespace tlc {

// Names have a few letters, so a call of memcmp would take longer than this does.
inline bool same_name(std::string_view first, std::string_view second) {
  if (first.size() != second.size()) return false;
  for (size_t at = 0; at < first.size(); ++at)
    if (first[at] != second[at]) return false;
  return true;
}

}  // namespace tlc
