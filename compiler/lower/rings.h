// Rings and channels as slots, phases and mbarriers. Nothing outside this file knows of a phase.
#pragma once

#include "compiler/lower/lowering.h"

namespace tlc {

// One role's position in a ring.
class Ring {
 public:
  // Declares a position just before slot 0. A ring without mbarriers never waits.
  static Value declare_cursor(Lowering& code, const llvm::Twine& name, int64_t slots);
  Ring(Lowering& code, Value cursor, int64_t slots, int64_t mbarriers)
      : code_(code), cursor_(cursor), slots_(slots), mbarriers_(mbarriers) {}
  static Ring of(Lowering& code, Value tile);

  static void initialize(Lowering& code, int64_t mbarriers, int64_t slots, int64_t writers, int64_t readers);

  // Of the slot that was current `age` rotations ago.
  Int slot(int64_t age = 0);
  Int full(int64_t age = 0) { return mbarriers_of(slot(age)); }
  Int empty(int64_t age = 0) { return full(age) + kMbarrierBytes; }

  void rotate();
  void wait_until_empty();
  void wait_until_full();
  void advance_and_wait();
  void wait_until_next_is_full();

 private:
  Int phase();
  // The slot and the phase after one more rotation.
  std::pair<Int, Int> next();
  Int mbarriers_of(Int slot) { return code_.shared(mbarriers_) + slot * (2 * kMbarrierBytes); }

  Lowering& code_;
  Value cursor_;
  int64_t slots_;
  int64_t mbarriers_;
};

// Run by one thread, before any role starts.
void initialize_channels(Lowering& code);
// Gives the current role its position in each ring that it uses.
void declare_cursors(Lowering& code);

void lower_acquire(Lowering& code, tile::AcquireOp acquire);
// Beside the arrivals of all threads, each load into a channel that both engines fill makes one more.
void announce_tma_load(Lowering& code, Value channel);
void lower_deliver(Lowering& code, Value channel);
void lower_publish(Lowering& code, Value channel);
// One arrival for the warp, or for a thread that runs alone, in each of so many blocks of the cluster.
void arrive_by_warp(Lowering& code, Int mbarrier, int blocks = 1);
void lower_release(Lowering& code, tile::ReleaseOp release);

}  // namespace tlc
