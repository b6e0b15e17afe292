// What the consumers have done to memory that a later statement may have to wait for.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// One statement's access to a tensor, or to one slot of a shared tile.
struct Footprint {
  Value root;
  int64_t age = 0;  // of the slot, in rotations
  bool writes = false;
  Operation* family = nullptr;  // of stores that need no barrier between them
  mlir::DenseI64ArrayAttr owners = {};

  [[nodiscard]] bool conflicts(const Footprint& other) const;
  [[nodiscard]] auto key() const {
    return std::tuple(root.getAsOpaquePointer(), age, writes, family, owners.getAsOpaquePointer());
  }
  bool operator<(const Footprint& other) const { return key() < other.key(); }
  bool operator==(const Footprint& other) const = default;
};

// The facts that may hold at one place in a kernel, on any path that reaches it.
class Hazards {
 public:
  static constexpr int64_t kUncommitted = -1;

  // How many newer tokens of a queue may stay pending if `footprints` are to be safe; nothing if all may.
  [[nodiscard]] std::optional<int64_t> wait_needed(tile::Queue queue, ArrayRef<Footprint> footprints) const;
  [[nodiscard]] bool barrier_needed(ArrayRef<Footprint> footprints) const;
  [[nodiscard]] bool meeting_needed(ArrayRef<Footprint> footprints) const;
  [[nodiscard]] bool has_arrived() const { return has_arrived_; }
  [[nodiscard]] bool fence_needed(ArrayRef<Footprint> async_reads) const;
  // The shared tiles that have accesses which are not yet done and known to all.
  [[nodiscard]] llvm::SetVector<Value> unsettled_tiles() const;
  [[nodiscard]] bool has_unsynchronized_stores() const;  // to shared tiles
  [[nodiscard]] bool is_idle(tile::Queue queue) const;

  void access(const Footprint& footprint);
  void issue(tile::Queue queue, const Footprint& footprint) { pending_[{queue, footprint}] = kUncommitted; }
  void commit(tile::Queue queue);
  void await(tile::Queue queue, int64_t pending);
  void barrier();
  // The halves of a barrier.
  void arrive();
  void meet();
  void fence() { unfenced_.clear(); }
  void rotate(Value ring);
  // Grid points never conflict on tensors.
  void begin_point();

  void merge(const Hazards& other);
  bool operator==(const Hazards&) const = default;

 private:
  // Asynchronous accesses, each with the fewest tokens that have been committed after its own.
  std::map<std::pair<tile::Queue, Footprint>, int64_t> pending_;
  // Done, but not yet known to the other threads.
  std::set<Footprint> unsynchronized_;
  // Done before an arrival for which the threads have not yet waited.
  std::set<Footprint> announced_;
  bool has_arrived_ = false;
  // Writes to shared memory that TMA and wgmma may not see yet.
  std::set<Footprint> unfenced_;
};

}  // namespace tlc
