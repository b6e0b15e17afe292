// The cache of compiled code: where it is on disk, how large it may grow, and clearing it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace tl {

inline constexpr int64_t kDefaultCacheBytes = int64_t{512} << 20;

struct CacheOptions {
  // If false, code is neither looked for nor kept, in memory or on disk.
  bool enabled = true;
  // Empty: $TLC_CACHE_DIR, or tlc in $XDG_CACHE_HOME or ~/.cache.
  std::string folder = {};
  // Of the folder; 0 leaves the disk alone. Unset: $TLC_CACHE_MB mebibytes, or kDefaultCacheBytes.
  std::optional<int64_t> max_bytes = std::nullopt;
};

struct CacheStatus {
  std::string folder;
  int64_t entries = 0;
  int64_t bytes = 0;
  int64_t max_bytes = 0;
  std::string problem;  // why the folder is not used; empty if it is
};

CacheStatus cache_status(const CacheOptions& options = {});
// Removes the folder's entries, and no other file. Programs may go on using the cache meanwhile.
void clear_cache(const CacheOptions& options = {});

}  // namespace tl
