// The allocator of shared memory: first fit, by lifetimes.
#pragma once

#include "compiler/budget/lifetimes.h"

namespace tlc {

// What a kernel gives up so that its tiles fit, from the least to the most.
enum class Concession : uint8_t {
  None,
  Persistence,   // that the compiler had chosen
  RunningAhead,  // of the producer from one channel to the next, so that channels share memory
};

// Which tiles may take the memory of others that are dead.
struct Reuse {
  bool by_any = true;
  bool by_channels = true;
  bool by_small_tiles = true;
};

class SharedPlan {
 public:
  struct Piece {
    Value tile;  // null for staging
    int64_t bytes;
    int64_t alignment;
    Interval interval;
    int64_t offset = 0;
  };
  // A TMA store of a fragment, and the staging that it has so far.
  struct Store {
    tile::CopyOp copy;
    int64_t width;  // of the 16-row pieces in which each warp can hand its part to TMA, or 0
    int64_t buffers = 0;

    [[nodiscard]] int64_t pieces() const;
    [[nodiscard]] bool can_use(int64_t count) const { return width > 0 && pieces() >= count; }
    [[nodiscard]] tile::BufferType staging_type() const;
  };

  // Starts with the slots that the program asks for, and concedes as little as lets those fit.
  explicit SharedPlan(tile::KernelOp kernel);

  // Gives the bytes that the kernel would need.
  int64_t place(Reuse reuse = {});
  bool fits() { return place() <= limit; }

  Intervals intervals;
  int64_t limit;
  Concession concession = Concession::None;
  // Channels whose depth is the compiler's to choose, by whether a loop refills them.
  SmallVector<Value> looped;
  SmallVector<Value> unlooped;
  SmallVector<Store> stores;
  std::vector<Piece> pieces;  // the last placement: the tiles, then the staging of the stores

 private:
  void find_lifetimes();

  tile::KernelOp kernel_;
  SmallVector<std::pair<Value, Interval>> tiles_;
};

}  // namespace tlc
