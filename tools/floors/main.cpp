// tlc-floors: measures what the runtime costs a host application, against the limits that tlc aims for.
#include <fmt/format.h>

#include <filesystem>

#include "tools/floors/floors.h"

namespace tlc::floors {
namespace {

// The driver takes GPU memory in pieces of 2 MiB, and the host's allocator keeps some slack.
constexpr double kFlatKibibytes = 4096;
// Most of the programs that are compiled and dropped then evict another.
constexpr int64_t kSmallCacheBytes = 1 << 19;

class Report {
 public:
  // A quick run is for the tests, which share their machine, so its times decide nothing.
  explicit Report(bool quick) : quick_(quick) {}

  void time(std::string_view name, double value, double limit, std::string_view unit) {
    row(name, value, limit, unit);
    missed_ |= value > limit && !quick_;
  }

  void count(std::string_view name, double value, double limit, std::string_view unit) {
    row(name, value, limit, unit);
    missed_ |= value > limit;
  }

  void memory(const std::string& work, Growth growth) {
    count("host memory after " + work, growth.host, kFlatKibibytes, "KiB more");
    count("GPU memory after " + work, growth.device, kFlatKibibytes, "KiB more");
  }

  [[nodiscard]] bool missed() const { return missed_; }

 private:
  static void row(std::string_view name, double value, double limit, std::string_view unit) {
    fmt::print("{:<54} {:>7.4g} {:<8}  limit {:<4} {}\n", name, value, unit, limit,
               value > limit ? "MISSED" : "ok");
    std::fflush(stdout);
  }

  bool quick_;
  bool missed_ = false;
};

bool measure(const tl::CacheOptions& cache, bool quick) {
  Report report(quick);
  const double ready = ready_milliseconds(cache, quick ? 1 : 11);
  const Attention attention(cache);
  const LaunchCosts costs = time_launches(attention, quick ? 11 : 501);
  fmt::print("attention on {}; a bare cuLaunchKernel takes {:.3f} us\n", tl::gpu_name(), costs.bare);
  report.time("launch, same shapes and pointers", costs.repeating - costs.bare, 1, "us more");
  report.time("launch, new shapes and pointers", costs.changing - costs.bare, 3, "us more");
  report.time("ready from a warm disk cache", ready, 20, "ms");

  const int launches = quick ? 200'000 : 1'000'000;
  report.memory(fmt::format("{} launches", launches), growth_over_launches(attention, launches));
  report.count("variants for new lengths and batch sizes",
               static_cast<double>(variants_of(attention.program()) - 1), 0, "");
  report.count("the same with a bias", static_cast<double>(variants_for_new_biases(cache)), 0, "");
  const int programs = quick ? 20 : 1000;
  report.memory(fmt::format("{} programs compiled and dropped", programs),
                growth_over_programs({.folder = cache.folder, .max_bytes = kSmallCacheBytes}, programs));
  return !report.missed();
}

}  // namespace
}  // namespace tlc::floors

int main(int argc, char** argv) {
  const bool quick = argc == 2 && std::string_view(argv[1]) == "--quick";
  if (argc > 1 && !quick) {
    fmt::print(stderr, "usage: tlc-floors [--quick]\n");
    return 2;
  }
  std::error_code ignored;
  std::string folder = std::filesystem::temp_directory_path(ignored) / "tlc-floors-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    std::perror("tlc-floors: error: cannot make a temporary folder");
    return 1;
  }
  bool met = false;
  try {
    met = tlc::floors::measure({.folder = folder, .max_bytes = tl::kDefaultCacheBytes}, quick);
  } catch (const std::exception& error) {
    fmt::print(stderr, "tlc-floors: error: {}\n", error.what());
  }
  std::filesystem::remove_all(folder, ignored);
  return met ? 0 : 1;
}
