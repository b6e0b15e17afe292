// The hardware that runs products and copies. Passes ask an operation's engine how it behaves, not which it
// is.
#pragma once

#include "compiler/tile/schedule_ops.h"

namespace tlc::tile {

struct Engine {
  StringRef name;
  // Whether it goes on after the threads have started it. Its end is seen by a token of `queue`, or if it has
  // none, at the mbarrier of the channel that it fills.
  bool is_asynchronous = false;
  std::optional<Queue> queue;
  // Whether it needs a fence between its own accesses to shared memory and those of threads.
  bool has_own_proxy = false;
  // Whether only the thread that started it learns of its end.
  bool has_one_issuer = false;
};

// That of the threads, for an operation that has no other.
const Engine& engine_of(Operation* op);
inline std::optional<Queue> queue_of(Operation* op) { return engine_of(op).queue; }
inline bool is_asynchronous_product(Operation* op) {
  return isa<GemmOp>(op) && engine_of(op).is_asynchronous;
}

}  // namespace tlc::tile
