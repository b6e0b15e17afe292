// How many seeded combinations of options a test draws.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <string>

namespace tl::test {

inline uint64_t seeded_count(uint64_t usual) {
  const char* asked = std::getenv("TLC_COMBINATIONS");  // NOLINT(concurrency-mt-unsafe)
  return asked != nullptr ? std::stoull(asked) : usual;
}

}  // namespace tl::test
