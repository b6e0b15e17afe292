// Which releases an acquire has learned of, in space that does not grow along a sequence of them.
//
// An atomic's element gathers all that was released to it, so each release leaves it knowing more. If it then
// knows the last release of some chain, the new one continues that chain; otherwise it starts one. Whoever
// knows a release thus knows the earlier ones of its chain, and a vector clock needs one entry a chain. Grid
// points that take turns, count up, or pass a flag from each to the next make a single chain.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace tlc::cpu {

struct Release {
  uint32_t chain;
  uint32_t position;
};

// A set of releases.
class Past {
 public:
  [[nodiscard]] bool knows(Release release) const {
    const auto known = std::ranges::lower_bound(latest_, release.chain, {}, &Release::chain);
    return known != latest_.end() && known->chain == release.chain && known->position >= release.position;
  }

  void add(Release release) {
    const auto known = std::ranges::lower_bound(latest_, release.chain, {}, &Release::chain);
    if (known == latest_.end() || known->chain != release.chain) {
      latest_.insert(known, release);
    } else {
      known->position = std::max(known->position, release.position);
    }
  }

  void join(const Past& other) {
    for (const Release release : other.latest_) add(release);
  }

  // The latest known release of each chain.
  [[nodiscard]] const std::vector<Release>& latest() const { return latest_; }

 private:
  std::vector<Release> latest_;  // in the order of their chains
};

// Numbers the releases of one launch.
class Chains {
 public:
  // Adds a new release to `element`, which already has the past of the releaser.
  Release release(Past& element) {
    const auto is_last = [&](Release known) { return lengths_[known.chain] == known.position; };
    const auto last = std::ranges::find_if(element.latest(), is_last);
    const auto chain = static_cast<uint32_t>(last != element.latest().end() ? last->chain : lengths_.size());
    if (chain == lengths_.size()) lengths_.push_back(0);
    const Release added = {chain, ++lengths_[chain]};
    element.add(added);
    return added;
  }

 private:
  std::vector<uint32_t> lengths_;
};

}  // namespace tlc::cpu
