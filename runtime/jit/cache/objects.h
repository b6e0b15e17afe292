// Keeps the shared objects of users' .cpp files in the cache's folder.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "runtime/jit/cache/folder.h"

namespace tlc {

struct CompiledSource {
  std::string object;
  std::vector<std::string> sources;  // every file that the compiler has read
};

// A failure of the disk only costs the compilation.
class ObjectCache {
 public:
  // It must be made before the compiler starts.
  ObjectCache(const std::string& file, const std::vector<std::string>& compiler);

  // Nothing if any source has changed.
  [[nodiscard]] std::optional<CompiledSource> find() const;
  void add(const CompiledSource& compiled) const;

 private:
  CacheFolder folder_{{}};
  std::string key_;
  std::filesystem::file_time_type start_ = std::filesystem::file_time_type::clock::now();
};

}  // namespace tlc
