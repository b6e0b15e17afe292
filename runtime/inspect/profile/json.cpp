// Writes profiles as JSON, and reads them back.
#include <tl/profile.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tl {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
// Of each track of the block that stands for its kernel.
constexpr size_t kExcerptSpans = 2000;

// Each of these calls `field` with the name and the member of all that is stored.
void fields(KernelProfile& kernel, auto field) {
  field("name", kernel.name);
  field("threads", kernel.threads);
  field("cluster", kernel.cluster);
  field("registers", kernel.registers);
  field("shared_bytes", kernel.shared_bytes);
  field("stack_bytes", kernel.stack_bytes);
  field("spill_store_bytes", kernel.spill_store_bytes);
  field("spill_load_bytes", kernel.spill_load_bytes);
  field("serialized_wgmma", kernel.serialized_wgmma);
  field("grid_points", kernel.grid_points);
  field("blocks", kernel.blocks);
  field("blocks_per_sm", kernel.blocks_per_sm);
  field("occupancy", kernel.occupancy);
  field("waves", kernel.waves);
}

void fields(Timeline::Site& site, auto field) {
  field("kernel", site.kernel);
  field("role", site.role);
  field("activity", site.activity);
  field("text", site.text);
  field("file", site.file);
  field("line", site.line);
  field("source", site.source);
  field("tensor_cycles", site.tensor_cycles);
  field("shares", site.shares);
  field("share", site.share);
  field("idle_share", site.idle_share);
  field("count", site.count);
  field("mean_cycles", site.mean_cycles);
}

void fields(Timeline::Track& track, auto field) {
  field("kernel", track.kernel);
  field("block", track.block);
  field("role", track.role);
  field("warpgroup", track.warpgroup);
  field("start_ns", track.start_ns);
  field("start_cycle", track.start_cycle);
  field("nanoseconds", track.nanoseconds);
  field("cycles", track.cycles);
  field("complete", track.complete);
  field("spans", track.spans);
}

void fields(Timeline& timeline, auto field) {
  field("overhead", timeline.overhead);
  field("gigahertz", timeline.gigahertz);
  field("warnings", timeline.warnings);
  field("kernels", timeline.kernels);
  field("sites", timeline.sites);
  field("tracks", timeline.tracks);
}

void fields(Profile& profile, auto field) {
  field("program", profile.program);
  field("fingerprint", profile.fingerprint);
  field("gpu", profile.gpu);
  field("arch", profile.arch);
  field("sizes", profile.sizes);
  field("tuned", profile.tuned);
  field("warm", profile.warm);
  field("repeats", profile.repeats);
  field("median_ms", profile.median_ms);
  field("min_ms", profile.min_ms);
  field("max_ms", profile.max_ms);
  field("lower_quartile_ms", profile.lower_quartile_ms);
  field("upper_quartile_ms", profile.upper_quartile_ms);
  field("flops", profile.flops);
  field("bytes", profile.bytes);
  field("requested_bytes", profile.requested_bytes);
  field("peak_tflops", profile.peak_tflops);
  field("peak_gigabytes_per_second", profile.peak_gigabytes_per_second);
  field("kernels", profile.kernels);
  field("timeline", profile.timeline);
}

using Sizes = decltype(Profile::sizes);
template <typename Value>
concept Record = requires(Value value) { fields(value, [](const char*, auto&) {}); };
template <typename Value>
concept Optional = std::same_as<Value, std::optional<typename Value::value_type>>;
template <typename Value>
concept List = std::same_as<Value, std::vector<typename Value::value_type>>;

template <typename Value>
Json write(Value& value) {
  Json json = List<Value> && !std::same_as<Value, Sizes> ? Json::array() : Json::object();
  if constexpr (std::same_as<Value, Sizes>) {
    for (const auto& [name, size] : value) json[name] = size;
  } else if constexpr (std::same_as<Value, Timeline::Span>) {
    json = {value.site, value.cycles};
  } else if constexpr (Record<Value>) {
    fields(value, [&](const char* name, auto& member) { json[name] = write(member); });
  } else if constexpr (Optional<Value>) {
    json = value ? write(*value) : Json();
  } else if constexpr (List<Value>) {
    for (auto& element : value) json.push_back(write(element));
  } else {
    json = value;
  }
  return json;
}

template <typename Value>
void read(const Json& json, Value& value) {
  if constexpr (std::same_as<Value, Sizes>) {
    for (const auto& [name, size] : json.get_ref<const Json::object_t&>())
      read(size, value.emplace_back(name, 0).second);
  } else if constexpr (std::same_as<Value, Timeline::Span>) {
    value = {.site = json.at(0).get<int>(), .cycles = json.at(1).get<int64_t>()};
  } else if constexpr (Record<Value>) {
    fields(value, [&](const char* name, auto& member) { read(json.at(name), member); });
  } else if constexpr (Optional<Value>) {
    if (!json.is_null()) read(json, value.emplace());
  } else if constexpr (List<Value>) {
    for (const Json& element : json.get_ref<const Json::array_t&>()) read(element, value.emplace_back());
  } else {
    json.get_to(value);
  }
}

// Every track keeps its times, and those of each kernel's first block their first spans.
void cut_to_excerpt(Timeline& timeline) {
  std::map<int, int64_t> blocks;
  for (Timeline::Track& track : timeline.tracks) {
    const size_t kept =
        blocks.try_emplace(track.kernel, track.block).first->second == track.block ? kExcerptSpans : 0;
    track.spans.resize(std::min(track.spans.size(), kept));
  }
}

Json describe(Profile profile) {
  const auto [bound, sentence] = verdict(profile);
  if (profile.timeline) cut_to_excerpt(*profile.timeline);
  Json json = {{"version", kVersion},
               {"bound", bound},
               {"verdict", sentence},
               {"tflops", profile.flops ? Json(profile.tflops()) : Json()},
               {"gigabytes_per_second", profile.gigabytes_per_second()},
               {"roofline_share", profile.roofline_share()}};
  json.update(write(profile));
  return json;
}

// With spans, a line for each number would make thousands.
std::string dump(const Json& json, bool has_spans) {
  return json.dump(has_spans ? -1 : 2, ' ', false, Json::error_handler_t::replace) + '\n';
}

bool is_consistent(const Profile& profile) {
  if (profile.median_ms <= 0 || profile.peak_tflops <= 0 || profile.peak_gigabytes_per_second <= 0)
    return false;
  if (!profile.timeline) return true;
  const Timeline& timeline = *profile.timeline;
  const auto among = [](int index, const auto& list) { return index >= 0 && index < std::ssize(list); };
  const auto is_valid = [&](const Timeline::Track& track) {
    return among(track.kernel, profile.kernels) && track.start_ns >= 0 && track.start_ns <= UINT32_MAX &&
           track.nanoseconds >= 0 && track.nanoseconds <= UINT32_MAX &&
           std::ranges::all_of(track.spans,
                               [&](Timeline::Span span) { return among(span.site, timeline.sites); });
  };
  return timeline.kernels.size() == profile.kernels.size() && std::ranges::all_of(timeline.tracks, is_valid);
}

}  // namespace

std::string to_json(const Profile& profile, const Profile* earlier) {
  Json json = describe(profile);
  if (earlier != nullptr) {
    const Change change = compare_profiles(*earlier, profile);
    json["comparison"] = {{"earlier_ms", earlier->median_ms},
                          {"speedup", change.speedup},
                          {"significant", change.significant},
                          {"differences", change.differences}};
  }
  return dump(json, profile.timeline.has_value());
}

std::string to_json(const Sweep& sweep) {
  Json points = Json::array();
  bool has_spans = false;
  for (const auto& [value, profile, error] : sweep.points) {
    points.push_back(
        {{"value", value}, {profile ? "profile" : "error", profile ? describe(*profile) : Json(error)}});
    has_spans |= profile && profile->timeline;
  }
  return dump({{"sweep", sweep.name}, {"points", points}}, has_spans);
}

Profile load_profile(const std::string& path) {
  tlc::InputFile file(path);
  const auto refuse = [&](std::string_view reason) {
    tlc::throw_error("{} is not what `tlc profile --json` writes of one run: {}", path, reason);
  };
  if (file.size() > kMaxProfileBytes) refuse(fmt::format("it is over {} MiB", kMaxProfileBytes >> 20));
  Profile profile;
  try {
    // Copying and destroying deeper values would recurse.
    constexpr int kDeepest = 16;
    const Json json = Json::parse(file.read(file.size()), [&](int depth, Json::parse_event_t, const Json&) {
      if (depth > kDeepest) refuse("it is nested too deeply");
      return true;
    });
    if (json.at("version") != kVersion) refuse("it is of another version");
    read(json, profile);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    refuse(message.substr(message.find("] ") + 2));
  }
  if (!is_consistent(profile)) refuse("its figures do not fit together");
  return profile;
}

}  // namespace tl
