// The way from one layout to another: the destination's layout, then the subscripts, then the inverse of the
// source's. If that moves only registers it is a renaming, and if it moves lanes too it is shuffles.
#pragma once

#include "compiler/layout/subscripts.h"

namespace tlc {

// A route that stays within each warp, and is the same in all of them.
struct Route {
  static constexpr int32_t kAny = -1;   // the place needs nothing
  static constexpr int32_t kKept = -2;  // it keeps what it has

  // At place * 32 + lane of the destination: place * 32 + lane of the source, or one of the above.
  std::vector<int32_t> holders;

  // The source's place for each of the destination's, if each thread has its own elements in the same ones.
  // `kAny` or `kKept` stands for a place that no thread fills.
  [[nodiscard]] std::optional<std::vector<int64_t>> as_renaming() const;
};

// `subscripts` lead from the destination's elements to the source's, and `unnamed` is for those that they
// give none. Nothing if the route crosses warps.
std::optional<Route> find_route(const Layout& source, const Layout& destination, const Subscripts& subscripts,
                                int32_t unnamed = Route::kAny);

// The instructions of a route. They move words, each of which holds `packing` places of the source.
struct Shuffles {
  // Each lane takes the option that has its bit, and any option if none has.
  struct Option {
    uint32_t lanes;
    int value;
    bool operator==(const Option&) const = default;
  };
  using Choice = std::vector<Option>;

  // One shuffle.
  struct Round {
    Choice sent;                         // a word
    std::array<int, kWarpSize> senders;  // for each lane, or -1
  };
  // A word that a lane needs: what it receives in a round, or `~word` for one of its own.
  using Word = Choice;
  struct Place {
    int word = -1;  // of `words`; none if it needs nothing
    Choice part;    // of the word
    uint32_t kept = 0;
  };

  Shuffles(std::span<const int32_t> holders, int packing);
  // In instructions.
  [[nodiscard]] int64_t cost() const;

  std::vector<Round> rounds;
  std::vector<Word> words;
  std::vector<Place> places;
};

}  // namespace tlc
