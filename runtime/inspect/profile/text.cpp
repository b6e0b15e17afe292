// Writes profiles and sweeps for people.
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "runtime/inspect/profile/wording.h"

namespace tl {
namespace {

using tlc::percent;
using Row = std::vector<std::string>;
using Site = Timeline::Site;

constexpr double kSmallestShownShare = 0.005;
constexpr size_t kSourceWidth = 50;

// `alignment` has '<' or '>' for each column.
std::string table(const std::vector<Row>& rows, std::string_view alignment) {
  std::vector<size_t> widths(alignment.size());
  for (const Row& row : rows)
    for (size_t column = 0; column + (row.size() < widths.size() ? 1 : 0) < row.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t column = 0; column < row.size(); ++column) {
      line += alignment[column] == '<' ? fmt::format("  {:<{}}", row[column], widths[column])
                                       : fmt::format("  {:>{}}", row[column], widths[column]);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string amount(double count, std::string_view unit) {
  size_t power = 0;
  for (; count >= 999.5 && power < 5; ++power) count /= 1000;
  return fmt::format("{:.3g} {}{}", count, std::array{"", "k", "M", "G", "T", "P"}[power], unit);
}

std::string counted(size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

std::string describe_kernel(const KernelProfile& kernel) {
  return fmt::format(
      "  kernel    {}: {} threads, {} registers, {} bytes spilled, {} of shared memory{}{}\n"
      "            {} on {}; {} to a multiprocessor ({} occupancy); {:.2f} waves\n",
      kernel.name, kernel.threads, kernel.registers, kernel.spill_store_bytes,
      tlc::kibibytes(kernel.shared_bytes),
      kernel.cluster > 1 ? fmt::format(", clusters of {}", kernel.cluster) : "",
      kernel.serialized_wgmma ? ", wgmma serialised" : "", counted(kernel.grid_points, "grid point"),
      counted(kernel.blocks, "block"), kernel.blocks_per_sm, percent(kernel.occupancy), kernel.waves);
}

std::string describe_rates(const Profile& profile) {
  const std::string products =
      !profile.flops ? "not counted: the trip counts depend on data"
      : *profile.flops == 0
          ? "none"
          : fmt::format("{} at {:.1f} TFLOP/s, {} of the peak of {:.0f}", amount(*profile.flops, "FLOP"),
                        profile.tflops(), percent(profile.compute_share()), profile.peak_tflops);
  const std::string requests =
      profile.requested_bytes
          ? fmt::format("{} at {:.1f} GB/s, repeats included", amount(*profile.requested_bytes, "B"),
                        *profile.requested_bytes / profile.median_ms / 1e6)
          : "not counted, so the tensors may be read only in part";
  return fmt::format(
      "  products  {}\n  tensors   {} at {:.1f} GB/s, {} of the peak of {:.0f}\n  accesses  {}\n"
      "  roofline  {}: at the peak, {} would take {:.4f} ms\n",
      products, amount(static_cast<double>(profile.bytes), "B"), profile.gigabytes_per_second(),
      percent(profile.memory_share()), profile.peak_gigabytes_per_second, requests,
      percent(profile.roofline_share()),
      profile.compute_share() > profile.memory_share() ? "the products" : "the tensors",
      profile.roofline_share() * profile.median_ms);
}

Row shares_row(const std::vector<double>& shares) {
  Row row;
  for (const double share : shares) row.push_back(fmt::format("{:.1f}%", 100 * share));
  return row;
}

std::string describe_role(std::vector<Site> sites, bool shows_idle) {
  std::ranges::sort(sites, {}, [](const Site& site) { return std::tie(site.file, site.line, site.text); });
  std::vector<Row> rows(1);
  for (size_t warpgroup = 0; warpgroup < sites[0].shares.size(); ++warpgroup)
    rows[0].push_back(fmt::format("wg {}", warpgroup));
  if (shows_idle) rows[0].emplace_back("idle");
  std::vector<double> rest(rows[0].size());
  rows[0].insert(rows[0].end(), {"cycles", "line", "the " + sites[0].role, "source"});
  for (Site& site : sites) {
    if (shows_idle) site.shares.push_back(site.idle_share);
    site.shares.resize(rest.size());
    if (std::ranges::none_of(site.shares, [](double share) { return share >= kSmallestShownShare; })) {
      std::ranges::transform(rest, site.shares, rest.begin(), std::plus());
      continue;
    }
    Row& row = rows.emplace_back(shares_row(site.shares));
    row.insert(row.end(), {fmt::format("{:.0f}", site.mean_cycles), tlc::place_of(site), site.text,
                           fmt::format("{:.{}}", site.source, kSourceWidth)});
  }
  if (std::ranges::any_of(rest, [](double share) { return share >= kSmallestShownShare / 10; })) {
    Row& row = rows.emplace_back(shares_row(rest));
    row.insert(row.end(), {"", "", "(the rest)", ""});
  }
  return table(rows, std::string(rest.size() + 1, '>') + "<<<");
}

std::string describe_timeline(const Timeline& timeline) {
  std::string text = fmt::format("  timeline  {:+.1f}% time with the clock reads, at {:.2f} GHz\n",
                                 100 * timeline.overhead, timeline.gigahertz);
  for (const std::string& warning : timeline.warnings)
    text += fmt::format("            warning: {}\n", warning);
  for (int kernel = 0; kernel < std::ssize(timeline.kernels); ++kernel) {
    std::set<int64_t> blocks;
    for (const Timeline::Track& track : timeline.tracks)
      if (track.kernel == kernel) blocks.insert(track.block);
    if (blocks.empty()) continue;
    text += fmt::format("\n{}, in {}: each warpgroup's share of its time, and the mean cycles of one visit",
                        timeline.kernels[kernel], counted(blocks.size(), "block"));
    const std::optional<double> busy = timeline.tensor_core_share(kernel);
    if (busy)
      text += fmt::format(
          "\nA block's products keep the tensor cores busy for {} of its time; \"idle\" says where the rest "
          "goes",
          percent(*busy));
    for (const std::string_view role : {"consumer", "producer"}) {
      std::vector<Site> sites = timeline.sites;
      std::erase_if(sites, [&](const Site& site) { return site.kernel != kernel || site.role != role; });
      if (!sites.empty()) text += '\n' + describe_role(std::move(sites), busy && role == "consumer");
    }
  }
  return text + '\n';
}

std::string describe_change(const Profile& earlier, const Profile& later) {
  const Change change = compare_profiles(earlier, later);
  std::string text =
      fmt::format("  earlier   {:.4f} ms: this run is {:.2f} times as fast{}\n", earlier.median_ms,
                  change.speedup, change.significant ? "" : ", which is within the spread");
  for (const std::string& difference : change.differences)
    text += fmt::format("            {}\n", difference);
  return text;
}

}  // namespace

std::string to_text(const Profile& profile, const Profile* earlier) {
  std::string text = fmt::format(
      "{}{} on {}\n  time      {:.4f} ms (median of {}; quartiles {:.4f} and {:.4f}; from {:.4f} to {:.4f}; "
      "{} L2)\n",
      profile.program, profile.sizes.empty() ? "" : " (" + tlc::sizes_of(profile) + ")", profile.gpu,
      profile.median_ms, profile.repeats, profile.lower_quartile_ms, profile.upper_quartile_ms,
      profile.min_ms, profile.max_ms, tlc::cache_of(profile));
  if (earlier != nullptr) text += describe_change(*earlier, profile);
  text += describe_rates(profile);
  for (const KernelProfile& kernel : profile.kernels) text += describe_kernel(kernel);
  if (profile.timeline) text += describe_timeline(*profile.timeline);
  return text + verdict(profile).sentence + '\n';
}

std::string to_text(const Sweep& sweep) {
  std::vector<Row> rows = {{sweep.name, "ms", "spread", "TFLOP/s", "GB/s", "roofline", "registers", "spills",
                            "shared", "waves", "bound"}};
  const Sweep::Point* best = nullptr;
  for (const Sweep::Point& point : sweep.points) {
    if (!point.profile) {
      rows.push_back({point.value, point.error.substr(0, point.error.find('\n'))});
      continue;
    }
    const Profile& profile = *point.profile;
    const auto most = [&](auto field) {
      std::remove_cvref_t<decltype(profile.kernels[0].*field)> largest = 0;
      for (const KernelProfile& kernel : profile.kernels) largest = std::max(largest, kernel.*field);
      return largest;
    };
    rows.push_back({point.value, fmt::format("{:.4f}", profile.median_ms),
                    fmt::format("{:.1f}%", 100 * (profile.upper_quartile_ms - profile.lower_quartile_ms) /
                                               profile.median_ms),
                    profile.flops ? fmt::format("{:.1f}", profile.tflops()) : "",
                    fmt::format("{:.1f}", profile.gigabytes_per_second()), percent(profile.roofline_share()),
                    fmt::to_string(most(&KernelProfile::registers)),
                    fmt::to_string(most(&KernelProfile::spill_store_bytes)),
                    tlc::kibibytes(most(&KernelProfile::shared_bytes)),
                    fmt::format("{:.2f}", most(&KernelProfile::waves)), verdict(profile).bound});
    // Larger tiles count more FLOPs for the same problem, so among equal sizes only the time is fair.
    const bool same_sizes =
        best != nullptr && best->profile->sizes == profile.sizes && best->profile->bytes == profile.bytes;
    if (best == nullptr || (same_sizes ? profile.median_ms < best->profile->median_ms
                                       : profile.roofline_share() > best->profile->roofline_share()))
      best = &point;
  }
  std::string body = table(rows, "<>>>>>>>>><");
  if (best == nullptr) return body;
  const Profile& profile = best->profile.value();
  return fmt::format("{} on {}, {} L2\n{}The best is {}={}. {}\n", profile.program, profile.gpu,
                     tlc::cache_of(profile), body, sweep.name, best->value, verdict(profile).sentence);
}

}  // namespace tl
