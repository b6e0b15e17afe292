// The cache's folder: private to its user, capped in size, and shared by any number of processes.
#pragma once

#include <tl/cache.h>

#include <filesystem>
#include <vector>

namespace tlc {

// No process ever waits for another. A key is 64 hexadecimal digits.
class CacheFolder {
 public:
  // Touches no file. Throws if $TLC_CACHE_MB is needed and is no count.
  explicit CacheFolder(const tl::CacheOptions& options);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool is_on() const { return !path_.empty() && max_bytes_ > 0; }

  // These throw if the folder is not private, or the disk fails.

  // Counts as a use, which keeps the entry longer.
  [[nodiscard]] std::optional<std::string> read(const std::string& key) const;
  // The entry appears whole or not at all. Those used longest ago make room for it.
  void write(const std::string& key, std::string_view contents) const;
  void clear() const;

  [[nodiscard]] tl::CacheStatus status() const;

 private:
  struct File {
    std::filesystem::path path;
    int64_t bytes;
    std::filesystem::file_time_type used;
    bool is_draft;
  };

  // Whether it exists.
  [[nodiscard]] bool check_private() const;
  // Entries and their drafts, the last used first.
  [[nodiscard]] std::vector<File> files() const;
  void trim() const;

  std::filesystem::path path_;
  int64_t max_bytes_;
};

}  // namespace tlc
