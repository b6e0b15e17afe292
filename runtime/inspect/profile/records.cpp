// Turns rows of clock readings into spans, and adds them up by site.
#include "runtime/inspect/profile/records.h"

#include <cstring>

#include "runtime/inspect/explain/sources.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

using timeline::Header;
using tl::Timeline;

struct Read {
  int site;
  uint32_t cycle;
};

// Nothing if a record is damaged. That of a branch stands behind reads that came after it.
std::vector<Read> reads_of(const std::byte* row, int64_t end, const timeline::Recording& recording) {
  std::vector<Read> reads;
  for (int64_t at = sizeof(Header); at < end;) {
    const auto* words = reinterpret_cast<const uint32_t*>(row + at);
    if (*words >= recording.groups.size()) return {};
    const std::vector<int>& sites = recording.groups[*words];
    at += timeline::record_bytes(std::ssize(sites));
    if (at > end) break;
    for (const int site : sites) {
      const uint32_t cycle = *++words;
      auto place = reads.end();
      while (place != reads.begin() && static_cast<int32_t>(cycle - std::prev(place)->cycle) < 0) --place;
      reads.insert(place, {site, cycle});
    }
  }
  return reads;
}

// The last read only ends a span. The clocks wrap at 2^32, and so do their differences.
std::vector<Timeline::Span> spans_of(ArrayRef<Read> reads, ArrayRef<timeline::Site> sites) {
  std::vector<Timeline::Span> spans;
  for (auto [read, next] : llvm::zip(reads, reads.drop_front())) {
    if (spans.empty() || spans.back().site != read.site || sites[read.site].tensor_cycles > 0)
      spans.push_back({.site = read.site});
    spans.back().cycles += next.cycle - read.cycle;
  }
  return spans;
}

std::vector<Timeline::Track> read_tracks(const timeline::Recording& recording, const std::byte* bytes) {
  std::vector<Timeline::Track> tracks;
  std::optional<uint32_t> origin;
  for (auto [index, row] : llvm::enumerate(recording.rows)) {
    const int64_t start = static_cast<int64_t>(index) * recording.row_words * 4;
    Header header{};
    std::memcpy(&header, bytes + start, sizeof header);
    if (header.end == 0) continue;
    const int64_t used = header.end - start;
    std::vector<Read> reads = reads_of(bytes + start, used <= recording.capacity_bytes ? used : 0, recording);
    if (reads.empty()) throw_error("internal error: the timeline of block {} is damaged", header.block);
    const bool complete = std::ssize(reads) < recording.spans;
    if (complete)
      reads.push_back({0, header.last_cycle});
    else
      reads.resize(recording.spans);
    origin = origin.value_or(header.first_nanosecond);
    tracks.push_back({.kernel = row.kernel,
                      .block = header.block,
                      .role = row.role,
                      .warpgroup = row.warpgroup,
                      .start_ns = static_cast<int32_t>(header.first_nanosecond - *origin),
                      .start_cycle = reads.front().cycle,
                      .nanoseconds = header.last_nanosecond - header.first_nanosecond,
                      .cycles = header.last_cycle - reads.front().cycle,
                      .complete = complete,
                      .spans = spans_of(reads, recording.sites)});
  }
  return tracks;
}

// Times count from the earliest track, and cycles, which each multiprocessor has its own of, from a block's.
void align(std::vector<Timeline::Track>& tracks) {
  struct Block {
    int64_t origin;
    int64_t earliest = 0;
  };
  std::map<std::pair<int, int64_t>, Block> blocks;
  int64_t earliest = 0;
  for (Timeline::Track& track : tracks) {
    Block& block = blocks.try_emplace({track.kernel, track.block}, Block{track.start_cycle}).first->second;
    track.start_cycle = static_cast<int32_t>(track.start_cycle - block.origin);
    block.earliest = std::min(block.earliest, track.start_cycle);
    earliest = std::min(earliest, track.start_ns);
  }
  for (Timeline::Track& track : tracks) {
    track.start_cycle -= blocks.at({track.kernel, track.block}).earliest;
    track.start_ns -= earliest;
  }
}

void add_up(Timeline& timeline) {
  // The cycles of each warpgroup of a kernel's role. Until the end, a site's shares hold cycles too.
  std::map<std::pair<int, std::string>, std::vector<double>> totals;
  for (const Timeline::Track& track : timeline.tracks) {
    std::vector<double>& total = totals[{track.kernel, track.role}];
    total.resize(std::max<size_t>(total.size(), track.warpgroup + 1));
    for (const auto& [number, cycles] : track.spans) {
      Timeline::Site& site = timeline.sites[number];
      site.shares.resize(total.size());
      site.shares[track.warpgroup] += static_cast<double>(cycles);
      total[track.warpgroup] += static_cast<double>(cycles);
      ++site.count;
    }
  }
  for (Timeline::Site& site : timeline.sites) {
    const std::vector<double>& total = totals[{site.kernel, site.role}];
    site.shares.resize(total.size());
    if (site.count == 0) continue;
    site.mean_cycles = llvm::sum_of(site.shares) / static_cast<double>(site.count);
    site.share = llvm::sum_of(site.shares) / std::max(llvm::sum_of(total), 1.0);
    for (auto [share, whole] : llvm::zip_equal(site.shares, total)) share /= std::max(whole, 1.0);
  }
}

std::vector<std::string> lines_or_none(const std::string& file) {
  try {
    return explain::read_source(file);
  } catch (const tl::Error&) {
    return {};
  }
}

}  // namespace

Timeline read_records(const timeline::Recording& recording, const tl::TensorView& records) {
  Timeline timeline{.tracks = read_tracks(recording, static_cast<const std::byte*>(records.data()))};
  std::map<std::string, std::vector<std::string>> files;
  for (const auto& [kernel, role, activity, file, line, text, tensor_cycles] : recording.sites) {
    if (!files.contains(file)) files[file] = lines_or_none(file);
    const bool quoted = line >= 1 && line <= std::ssize(files[file]);
    timeline.sites.push_back({.kernel = kernel,
                              .role = role,
                              .activity = activity,
                              .text = text,
                              .file = file,
                              .line = line,
                              .source = quoted ? StringRef(files[file][line - 1]).trim().str() : "",
                              .tensor_cycles = tensor_cycles});
  }
  align(timeline.tracks);
  add_up(timeline);
  double cycles = 0;
  double nanoseconds = 0;
  for (const Timeline::Track& track : timeline.tracks) {
    cycles += static_cast<double>(track.cycles);
    nanoseconds += static_cast<double>(track.nanoseconds);
  }
  timeline.gigahertz = cycles / std::max(nanoseconds, 1.0);
  if (!llvm::all_of(timeline.tracks, [](const Timeline::Track& track) { return track.complete; })) {
    timeline.warnings.push_back(
        fmt::format("only the first {} spans of each warpgroup were kept", recording.spans));
  }
  return timeline;
}

}  // namespace tlc
