// One program's way to the cache: first the process's memory, then the disk, then the compiler.
#pragma once

#include <mutex>

#include "runtime/jit/cache/entry.h"
#include "runtime/jit/cache/folder.h"
#include "runtime/launcher/binding/specialization.h"

namespace tlc {

// A hash of all that decides the code, but for the tensors' alignment: only the compiler knows how much of
// that matters, so the variants of an entry say it themselves. `tools` names the builds of tlc and NVRTC.
std::string cache_key(std::string_view tools, const tl::Program& program,
                      const Specialization& specialization);

// Safe to use from several threads.
class Cache {
 public:
  explicit Cache(const tl::CacheOptions& options);

  // A failure of the disk becomes a warning.
  SharedBinary get(const tl::Program& program, const Specialization& wanted,
                   const std::function<Binary()>& compile);

  [[nodiscard]] std::vector<tl::Diagnostic> warnings() const;
  [[nodiscard]] tl::CodeSources sources() const;

 private:
  CacheEntry read(const std::string& key);
  void write(const std::string& key, const SharedBinary& binary);
  void warn(std::string_view problem);
  SharedBinary counted(int64_t tl::CodeSources::* source, SharedBinary binary);

  std::optional<CacheFolder> folder_;  // nothing if the whole cache is off
  std::mutex writing_;
  mutable std::mutex mutex_;
  std::vector<tl::Diagnostic> warnings_;
  tl::CodeSources sources_;
};

}  // namespace tlc
