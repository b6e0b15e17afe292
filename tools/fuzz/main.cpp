// tlc-fuzz: holds a device against ref on random programs, and shrinks those that fail.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tl/tensor_files.h>

#include <CLI/CLI.hpp>
#include <fstream>
#include <thread>

#include "tools/fuzz/generator.h"
#include "tools/fuzz/shrinker.h"
#include "tools/fuzz/workers.h"

namespace tlc::fuzz {
namespace {

using Clock = std::chrono::steady_clock;

struct Options {
  uint64_t first = 0;
  size_t count = 100;
  std::optional<bool> rounding;  // the kind of program to keep to
  Subject subject;
  Workers workers;

  [[nodiscard]] const Target& target() const {
    return subject.arch.empty() ? targets().front() : *find_target(subject.arch);
  }

  [[nodiscard]] std::vector<uint64_t> seeds() const {
    std::vector<uint64_t> chosen;
    for (uint64_t seed = first; chosen.size() < count; ++seed)
      if (!rounding || rounding == rounds(seed)) chosen.push_back(seed);
    return chosen;
  }
};

// Gives the number of techniques that no program used.
size_t report_coverage(const std::vector<Verdict>& verdicts, const std::vector<uint64_t>& seeds) {
  const std::vector<std::string_view> names = technique_names();
  size_t unused = 0;
  for (size_t bit = 0; bit < names.size(); ++bit) {
    const auto uses = [&](const Verdict& verdict) { return verdict.techniques[bit]; };
    const auto count = std::ranges::count_if(verdicts, uses);
    const auto example = std::ranges::find_if(verdicts, uses) - verdicts.begin();
    fmt::print("{:5} use {}{}\n", count, names[bit],
               count > 0 ? fmt::format("  [seed {}]", seeds[example]) : "");
    unused += count == 0 ? 1 : 0;
  }
  return unused;
}

void report_tightness(const std::vector<Verdict>& verdicts) {
  Tightness all;
  for (const Verdict& verdict : verdicts) all += verdict.tightness;
  if (all.total() == 0) return;
  const auto [single, nan, narrow, wide] = all.normalized();
  fmt::print(
      "bounds, on average over {:.0f} programs: {:.1f}% one value, {:.1f}% NaN, {:.1f}% narrow, {:.1f}% "
      "wide\n",
      all.total(), 100 * single, 100 * nan, 100 * narrow, 100 * wide);
}

int run_range(const Options& options) {
  const Clock::time_point start = Clock::now();
  const std::vector<uint64_t> chosen = options.seeds();
  const std::vector<Verdict> verdicts = options.workers.run(options.count, [&](size_t index) {
    return examine(generate(chosen[index], options.target()), options.subject);
  });
  std::map<std::string, std::vector<uint64_t>> groups;
  size_t failures = 0;
  for (size_t index = 0; index < verdicts.size(); ++index) {
    if (verdicts[index].kind == Verdict::Kind::kPassed) continue;
    groups[symptom(verdicts[index])].push_back(chosen[index]);
    ++failures;
  }
  const size_t unused = options.subject.surveyed ? report_coverage(verdicts, chosen) : 0;
  if (unused > 0) fmt::print("{} techniques were never used\n", unused);
  report_tightness(verdicts);
  constexpr size_t kShownSeeds = 12;
  for (const auto& [text, seeds] : groups) {
    fmt::print("{:5} x {}  [seeds {}{}]\n", seeds.size(), text,
               fmt::join(std::span(seeds).first(std::min(seeds.size(), kShownSeeds)), " "),
               seeds.size() > kShownSeeds ? " ..." : "");
  }
  if (verdicts.size() == 1 && failures == 1) fmt::print("{}\n", verdicts[0].message);
  fmt::print("{} of {} programs from seed {} failed on {}, in {:.1f} s\n", failures, verdicts.size(),
             options.first, tl::device_name(options.subject.device),
             std::chrono::duration<double>(Clock::now() - start).count());
  return failures + unused == 0 ? 0 : 1;
}

void write(const std::string& path, const std::string& text) {
  if (!(std::ofstream(path) << text << std::flush)) throw tl::Error("cannot write " + path);
}

int run_shrinker(const Options& options, uint64_t seed) {
  const auto judge = [&](const std::vector<Sketch>& sketches) {
    return options.workers.run(sketches.size(),
                               [&](size_t index) { return examine(sketches[index], options.subject); });
  };
  const Sketch original = generate(seed, options.target());
  Verdict last = judge({original}).at(0);
  if (last.kind == Verdict::Kind::kPassed) {
    fmt::print("seed {} passes on {}\n", seed, tl::device_name(options.subject.device));
    return 0;
  }
  const std::string wanted = symptom(last);
  const Sketch small = shrink(original, options.workers.jobs,
                              [&](const std::vector<Sketch>& candidates) -> std::optional<size_t> {
                                const std::vector<Verdict> verdicts = judge(candidates);
                                const auto same = std::ranges::find(verdicts, wanted, symptom);
                                if (same == verdicts.end()) return std::nullopt;
                                last = *same;
                                return same - verdicts.begin();
                              });
  fmt::print("{}\n{}\n", print(small), last.message);
  write(fmt::format("fuzz_{}.cpp", seed), print(small));
  write(fmt::format("fuzz_{}.mlir", seed), build(small).tile_ir);
  const std::map<std::string, tl::HostTensor> tensors = initial_tensors(small);
  std::vector<tl::SavedTensor> saved;
  for (const auto& [name, tensor] : tensors)
    saved.push_back({fmt::format("fuzz_{}.safetensors", seed), name, tensor});
  tl::save_tensors(saved);
  fmt::print("wrote fuzz_{0}.cpp, fuzz_{0}.mlir and fuzz_{0}.safetensors\n", seed);
  return 1;
}

int run(int argc, char** argv) {
  Options options;
  options.workers.jobs = static_cast<int>(std::max(std::thread::hardware_concurrency(), 1U));
  std::string device = "sim";
  std::string only;
  unsigned seconds = 0;
  std::optional<uint64_t> to_shrink;
  std::optional<uint64_t> to_print;

  CLI::App app(
      "Runs random programs on a device and on ref, and compares the results exactly or with bounds.",
      "tlc-fuzz");
  app.option_defaults()->always_capture_default();
  app.add_option("--seed", options.first, "The first seed")->check(CLI::NonNegativeNumber);
  app.add_option("--count", options.count, "How many seeds")->check(CLI::Range(1, 10'000'000));
  app.add_option("--only", only, "Skip the seeds of the other kind of program")
      ->check(CLI::IsMember({"exact", "rounding"}));
  app.add_option("--device", device, "ref tests only the generator")
      ->check(CLI::IsMember({"sim", "gpu", "ref"}));
  app.add_option("--arch", options.subject.arch, "The target, such as sm_90a")
      ->check(CLI::IsMember(tl::architectures()));
  app.add_flag("--cubin", options.subject.to_cubin, "Also compile each program with NVRTC");
  app.add_flag(
      "--coverage", options.subject.surveyed,
      "Count the programs that use each of the compiler's techniques, and fail if one is never used");
  app.add_option("--jobs", options.workers.jobs, "Programs at once, each in a process")
      ->check(CLI::Range(1, 256));
  app.add_option("--timeout", options.workers.timeout_seconds, "Seconds for one program")
      ->check(CLI::Range(1, 86400));
  app.add_option("--seconds", seconds, "Start no program after this long; 0 for no limit");
  app.add_option("--shrink", to_shrink,
                 "Shrink this seed's failure, and write fuzz_SEED.cpp, .mlir and .safetensors");
  app.add_option("--print", to_print, "Print this seed's program");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  options.subject.device = device == "sim"   ? tl::Device::sim
                           : device == "gpu" ? tl::Device::gpu
                                             : tl::Device::ref;
  if (!only.empty()) options.rounding = only == "rounding";
  if (seconds > 0) options.workers.deadline = Clock::now() + std::chrono::seconds(seconds);

  if (to_print) {
    fmt::print("{}", print(generate(*to_print, options.target())));
    return 0;
  }
  if (options.subject.device == tl::Device::gpu) {
    const Verdict probe =
        options.workers.run(1, [](size_t) { return Verdict{.message = tl::gpu_problem().value_or("")}; })
            .at(0);
    if (!probe.message.empty()) throw tl::Error(probe.message);
  }
  return to_shrink ? run_shrinker(options, *to_shrink) : run_range(options);
}

}  // namespace
}  // namespace tlc::fuzz

int main(int argc, char** argv) {
  try {
    return tlc::fuzz::run(argc, argv);
  } catch (const std::exception& error) {
    fmt::print(stderr, "tlc-fuzz: {}\n", error.what());
    return 1;
  }
}
