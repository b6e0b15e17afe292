// tlc cache: shows or clears the disk cache of compiled code.
#include <fmt/format.h>

#include "tools/tlc/commands.h"

namespace tlc::cli {

int cache(const CommandLine& line) {
  const auto mebibytes = [](int64_t bytes) { return static_cast<double>(bytes) / (1 << 20); };
  if (line.cache_action == "clear") tl::clear_cache();
  const tl::CacheStatus status = tl::cache_status();
  fmt::print("folder   {}\nentries  {}\nsize     {:.1f} of {:.0f} MiB\n", status.folder, status.entries,
             mebibytes(status.bytes), mebibytes(status.max_bytes));
  if (!status.problem.empty()) fmt::print("not used: {}\n", status.problem);
  return 0;
}

}  // namespace tlc::cli
