// tlc tune: searches a program's parameter space, and shows what became of each candidate.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tl/tuning.h>
#include <unistd.h>

#include <algorithm>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

using Fate = tl::Candidate::Fate;

constexpr size_t kShownLeaders = 10;

// A terminal gets one line that changes; a log gets a line for each quarter of a step.
void show_progress(const tl::TuneProgress& progress) {
  const auto [step, done, total] = progress;
  if (isatty(STDERR_FILENO) != 0) {
    fmt::print(stderr, "\r{} {}/{}{}", step, done, total, done == total ? "\n" : "");
  } else if (done == 0 || 4 * done / total != 4 * (done - 1) / total) {
    fmt::print(stderr, "{} {}/{}\n", step, done, total);
  }
}

std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

void print_space(const CommandLine& line, const tl::TuneResult& result) {
  for (const auto& axis : result.space) fmt::print("  {:<16} {}\n", axis.name, fmt::join(axis.values, " "));
  const auto count = [&](Fate fate) {
    return std::ranges::count(result.candidates, fate, &tl::Candidate::fate);
  };
  fmt::print("{} candidates: {} refused, {} duplicates, {} spill or serialise wgmma, {}{}{} kept\n",
             result.candidates.size(), count(Fate::refused), count(Fate::duplicate), count(Fate::slow_code),
             line.best == 0 ? "" : fmt::format("{} unpromising, ", count(Fate::unpromising)),
             line.dry_run ? "" : fmt::format("{} failed, ", count(Fate::failed)), count(Fate::kept));
  for (const tl::Candidate& candidate : result.candidates) {
    const bool kept = candidate.fate == Fate::kept;
    if (line.dry_run || (line.all && !kept) || candidate.fate == Fate::failed) {
      fmt::print("  {}: {}{}\n", tl::describe(candidate.settings),
                 candidate.fate == Fate::failed ? "FAILED: " : "",
                 kept ? fmt::format("kept, expected to take {:.3g} ms", candidate.expected_ms.value_or(0))
                      : std::string(first_line(candidate.reason)));
    }
  }
}

void print_times(const CommandLine& line, const tl::TuneResult& result) {
  std::vector<const tl::Candidate*> timed;
  for (const tl::Candidate& candidate : result.candidates)
    if (candidate.fate == Fate::kept) timed.push_back(&candidate);
  std::ranges::sort(timed, {},
                    [](const auto* entry) { return std::tuple(!entry->finalist, entry->ms, entry); });
  if (!line.all) timed.resize(std::min(timed.size(), kShownLeaders));
  const tl::Candidate& base = result.candidates.front();
  for (const tl::Candidate* candidate : timed) {
    fmt::print("  {:9.4f} ms {:6.3f}x  {}{}{}\n", candidate->ms.value_or(0),
               base.ms.value_or(0) / candidate->ms.value_or(0), tl::describe(candidate->settings),
               candidate == &base ? " (default)" : "", candidate->finalist ? "" : " (first timing only)");
  }
}

}  // namespace

int tune(const CommandLine& line) {
  // The invocation only reads the command line, so no stored winner may come into it.
  const Invocation invocation(line, tl::Device::ref);
  const tl::TuneResult result = tl::tune(invocation.source(), invocation.parameters(), invocation.arguments(),
                                         {.dry_run = line.dry_run,
                                          .arch = line.arch,
                                          .jobs = line.jobs,
                                          .seed = line.seed,
                                          .tolerance = line.tolerance,
                                          .progress = show_progress,
                                          .best = line.best});
  const tl::Signature& signature = invocation.signature();
  fmt::print("{}{}{}\n", signature.name, describe_sizes(signature, result.shapes),
             line.dry_run ? ", dry run" : " on " + tl::gpu_name());
  print_space(line, result);
  if (line.dry_run) return 0;
  fmt::print("checked against ref{}, and against the default at full size\n",
             describe_sizes(signature, result.checked_shapes));
  print_times(line, result);
  fmt::print("winner: {}{}\nstored for [{}] in {}\n", tl::describe(result.candidates[result.winner].settings),
             result.winner == 0 ? " (the default; nothing is 1% faster)" : "", result.shape_class,
             result.file);
  return std::ranges::count(result.candidates, Fate::failed, &tl::Candidate::fate) == 0 ? 0 : 1;
}

}  // namespace tlc::cli
