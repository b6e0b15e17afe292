#include "compiler/layout/routes.h"

#include <algorithm>
#include <map>
#include <set>

namespace tlc {
namespace {

// For each value of a hardware index.
std::vector<Coordinates> all_coordinates(const Layout& layout, Axis axis, size_t rank) {
  std::vector<Coordinates> all;
  for (int64_t index = 0; index < layout.size(axis); ++index)
    all.push_back(layout.coordinates(axis, index, static_cast<int>(rank)));
  return all;
}

// What the replica digits add to each value of a hardware index.
std::vector<int64_t> replica_parts(const Layout& layout, Axis axis, size_t rank) {
  std::vector<int64_t> parts;
  for (const Coordinates& own : all_coordinates(layout, axis, rank))
    parts.push_back(std::ssize(parts) - layout.index(axis, own));
  return parts;
}

void add(Shuffles::Choice& choice, int lane, int value) {
  auto option = std::ranges::find(choice, value, &Shuffles::Option::value);
  if (option == choice.end()) option = choice.insert(option, {0, value});
  option->lanes |= 1U << lane;
}

// For each lane: word * 32 + lane of the source, or -1.
using Need = std::array<int32_t, kWarpSize>;

// Fits needs into rounds, in each of which a lane sends one word and receives one.
class Planner {
 public:
  explicit Planner(std::vector<Shuffles::Round>& rounds) : rounds_(rounds) {}

  Shuffles::Word serve(const Need& need) {
    // Sharing a round with other words would only add choices.
    std::set<int> related;
    for (const int32_t holder : need)
      if (holder >= 0)
        related.insert(rounds_near_[holder / kWarpSize].begin(), rounds_near_[holder / kWarpSize].end());
    Shuffles::Word word;
    for (const bool is_own : {false, true}) {
      for (int lane = 0; lane < kWarpSize; ++lane) {
        if (need[lane] < 0 || (need[lane] % kWarpSize == lane) != is_own) continue;
        const auto takes = [&](int round) { return round >= 0 && join(round, lane, need[lane]); };
        if (const auto used = std::ranges::find_if(word, takes, &Shuffles::Option::value); used != word.end())
          add(word, lane, used->value);
        else if (is_own)
          add(word, lane, ~(need[lane] / kWarpSize));
        else if (const auto other = std::ranges::find_if(related, takes); other != related.end())
          add(word, lane, *other);
        else
          add(word, lane, open(lane, need));
      }
    }
    return word;
  }

 private:
  bool join(int number, int lane, int32_t holder) {
    Shuffles::Round& round = rounds_[number];
    const int sender = holder % kWarpSize;
    const auto sends_another = [&](const Shuffles::Option& option) {
      return (option.lanes >> sender & 1) != 0 && option.value != holder / kWarpSize;
    };
    if ((round.senders[lane] >= 0 && round.senders[lane] != sender) ||
        std::ranges::any_of(round.sent, sends_another))
      return false;
    round.senders[lane] = sender;
    add(round.sent, sender, holder / kWarpSize);
    return true;
  }

  int open(int lane, const Need& need) {
    const auto number = static_cast<int>(rounds_.size());
    rounds_.emplace_back().senders.fill(-1);
    join(number, lane, need[lane]);
    for (const int32_t holder : need)
      if (holder >= 0) rounds_near_[holder / kWarpSize].insert(number);
    return number;
  }

  std::vector<Shuffles::Round>& rounds_;
  std::map<int, std::set<int>> rounds_near_;  // by word
};

}  // namespace

std::optional<std::vector<int64_t>> Route::as_renaming() const {
  std::vector<int64_t> places(holders.size() / kWarpSize, kAny);
  for (size_t index = 0; index < holders.size(); ++index) {
    const int32_t holder = holders[index];
    int64_t& place = places[index / kWarpSize];
    if (holder == kAny) continue;
    const int64_t own = holder == kKept ? kKept : holder / kWarpSize;
    if ((holder >= 0 && std::cmp_not_equal(holder % kWarpSize, index % kWarpSize)) ||
        (place != kAny && place != own))
      return std::nullopt;
    place = own;
  }
  return places;
}

std::optional<Route> find_route(const Layout& source, const Layout& destination, const Subscripts& subscripts,
                                int32_t unnamed) {
  const size_t rank = subscripts.extents().size();
  const auto of_places = all_coordinates(destination, Axis::Register, rank);
  const auto of_lanes = all_coordinates(destination, Axis::Lane, rank);
  const auto of_warps = all_coordinates(destination, Axis::Warp, rank);
  // Of several holders, a thread asks the one that is the same replica as itself.
  const auto lane_replicas = replica_parts(source, Axis::Lane, subscripts.shape().size());
  const auto warp_replicas = replica_parts(source, Axis::Warp, subscripts.shape().size());

  Route route{std::vector(of_places.size() * kWarpSize, Route::kAny)};
  Coordinates own(rank);
  Coordinates element;
  for (int64_t warp = 0; warp < std::ssize(of_warps); ++warp) {
    for (size_t index = 0; index < route.holders.size(); ++index) {
      const size_t lane = index % kWarpSize;
      for (size_t dim = 0; dim < rank; ++dim)
        own[dim] = of_warps[warp][dim] + of_lanes[lane][dim] + of_places[index / kWarpSize][dim];
      int32_t holder = std::ranges::equal(own, subscripts.extents(), std::less()) ? unnamed : Route::kAny;
      if (subscripts.find(own, element)) {
        if (source.index(Axis::Warp, element) + warp_replicas[warp] != warp) return std::nullopt;
        holder = static_cast<int32_t>(source.index(Axis::Register, element) * kWarpSize +
                                      source.index(Axis::Lane, element) + lane_replicas[lane]);
      }
      if (holder == Route::kAny) continue;
      if (route.holders[index] != Route::kAny && route.holders[index] != holder) return std::nullopt;
      route.holders[index] = holder;
    }
  }
  return route;
}

Shuffles::Shuffles(std::span<const int32_t> holders, int packing) {
  Planner planner(rounds);
  std::map<Need, int> known;
  for (; !holders.empty(); holders = holders.subspan(kWarpSize)) {
    Place& place = places.emplace_back();
    Need need;
    need.fill(-1);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      if (holders[lane] == Route::kKept) place.kept |= 1U << lane;
      if (holders[lane] < 0) continue;
      const int held = holders[lane] / kWarpSize;
      need[lane] = held / packing * kWarpSize + holders[lane] % kWarpSize;
      add(place.part, lane, held % packing);
    }
    if (place.part.empty()) continue;
    const auto [entry, is_new] = known.try_emplace(need, words.size());
    if (is_new) words.push_back(planner.serve(need));
    place.word = entry->second;
  }
}

int64_t Shuffles::cost() const {
  // A shuffle has half the rate of a choice between two values.
  constexpr int64_t kShuffle = 2;
  int64_t total = 0;
  for (const Round& round : rounds) total += kShuffle + std::ssize(round.sent) - 1;
  for (const Word& word : words) total += std::ssize(word) - 1;
  for (const Place& place : places)
    if (place.word >= 0) total += std::ssize(place.part) - (place.kept == 0 ? 1 : 0);
  return total;
}

}  // namespace tlc
