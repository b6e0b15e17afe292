// Throws the error that users see.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tl/types.h>

namespace tlc {

template <typename... Values>
[[noreturn]] void throw_error(fmt::format_string<Values...> format, Values&&... values) {
  throw tl::Error(fmt::format(format, std::forward<Values>(values)...));
}

// "file:line: error: " for a location that is known.
inline std::string error_at(std::string_view location) {
  return location.empty() ? "" : fmt::format("{}: error: ", location);
}

}  // namespace tlc
