// Keeps every test program, however it is started, away from the user's disk cache.
#include <cstdlib>

namespace {

[[maybe_unused]] const int kNoDiskCache = setenv("TLC_CACHE_MB", "0", /*replace=*/1);

}  // namespace
