#include "compiler/memory/hazards.h"

#include "compiler/budget/shared_map.h"

namespace tlc {
namespace {

// Counts stop here, so that a loop's analysis ends. Waiting for fewer to be pending is always safe.
constexpr int64_t kMostPending = 64;

bool any_conflict(const Footprint& earlier, ArrayRef<Footprint> footprints) {
  return llvm::any_of(footprints, [&](const Footprint& later) { return earlier.conflicts(later); });
}

}  // namespace

bool Footprint::conflicts(const Footprint& other) const {
  if (!writes && !other.writes) return false;
  if (root == other.root) return age == other.age && (family == nullptr || family != other.family);
  return is_shared(root) && is_shared(other.root) && share_bytes(root, other.root);
}

std::optional<int64_t> Hazards::wait_needed(tile::Queue queue, ArrayRef<Footprint> footprints) const {
  std::optional<int64_t> fewest;
  for (const auto& [entry, newer] : pending_)
    if (entry.first == queue && any_conflict(entry.second, footprints))
      fewest = std::min(fewest.value_or(newer), newer);
  return fewest;
}

bool Hazards::barrier_needed(ArrayRef<Footprint> footprints) const {
  return llvm::any_of(unsynchronized_, [&](const Footprint& earlier) {
    return llvm::any_of(footprints, [&](const Footprint& later) {
      const bool in_own_thread =
          earlier.owners && earlier.owners == later.owners && earlier.root == later.root;
      return !in_own_thread && earlier.conflicts(later);
    });
  });
}

bool Hazards::meeting_needed(ArrayRef<Footprint> footprints) const {
  return llvm::any_of(announced_,
                      [&](const Footprint& earlier) { return any_conflict(earlier, footprints); });
}

bool Hazards::fence_needed(ArrayRef<Footprint> async_reads) const {
  return llvm::any_of(unfenced_,
                      [&](const Footprint& earlier) { return any_conflict(earlier, async_reads); });
}

bool Hazards::is_idle(tile::Queue queue) const {
  return llvm::none_of(pending_, [&](const auto& entry) { return entry.first.first == queue; });
}

bool Hazards::has_unsynchronized_stores() const {
  return llvm::any_of(unsynchronized_, [](const Footprint& footprint) {
    return footprint.writes && is_shared(footprint.root);
  });
}

llvm::SetVector<Value> Hazards::unsettled_tiles() const {
  llvm::SetVector<Value> tiles;
  for (const auto& [entry, newer] : pending_) tiles.insert(entry.second.root);
  for (const Footprint& footprint : unsynchronized_) tiles.insert(footprint.root);
  tiles.remove_if([](Value root) { return !is_shared(root); });
  return tiles;
}

void Hazards::access(const Footprint& footprint) {
  unsynchronized_.insert(footprint);
  if (footprint.writes && is_shared(footprint.root)) unfenced_.insert(footprint);
}

void Hazards::commit(tile::Queue queue) {
  for (auto& [entry, newer] : pending_)
    if (entry.first == queue) newer = std::min(newer + 1, kMostPending);
}

void Hazards::await(tile::Queue queue, int64_t pending) {
  // Only the waiting thread learns that its part is done.
  std::erase_if(pending_, [&](const auto& entry) {
    const bool done = entry.first.first == queue && entry.second >= pending;
    if (done) access(entry.first.second);
    return done;
  });
}

void Hazards::barrier() {
  // The halves' mbarrier must still be waited for before its next phase.
  unsynchronized_.clear();
  announced_.clear();
}

void Hazards::arrive() {
  announced_ = std::exchange(unsynchronized_, {});
  has_arrived_ = true;
}

void Hazards::meet() {
  announced_.clear();
  has_arrived_ = false;
}

void Hazards::rotate(Value ring) {
  auto aged = [&](Footprint footprint) {
    if (footprint.root == ring) footprint.age = (footprint.age + 1) % slots_of(ring);
    return footprint;
  };
  Hazards rotated;
  for (const auto& [entry, newer] : pending_) rotated.pending_[{entry.first, aged(entry.second)}] = newer;
  for (const Footprint& footprint : unsynchronized_) rotated.unsynchronized_.insert(aged(footprint));
  for (const Footprint& footprint : unfenced_) rotated.unfenced_.insert(aged(footprint));
  for (const Footprint& footprint : announced_) rotated.announced_.insert(aged(footprint));
  rotated.has_arrived_ = has_arrived_;
  *this = std::move(rotated);
}

void Hazards::begin_point() {
  std::erase_if(unsynchronized_, [](const Footprint& footprint) { return is_global(footprint.root); });
}

void Hazards::merge(const Hazards& other) {
  for (const auto& [entry, newer] : other.pending_) {
    int64_t& fewest = pending_.try_emplace(entry, newer).first->second;
    fewest = std::min(fewest, newer);
  }
  unsynchronized_.insert(other.unsynchronized_.begin(), other.unsynchronized_.end());
  announced_.insert(other.announced_.begin(), other.announced_.end());
  has_arrived_ |= other.has_arrived_;
  unfenced_.insert(other.unfenced_.begin(), other.unfenced_.end());
}

}  // namespace tlc
