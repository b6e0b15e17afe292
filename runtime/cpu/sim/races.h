// The race detector: each byte of memory remembers its last write and the reads and atomics since, and every
// access must happen after those that it conflicts with.
#pragma once

#include <span>
#include <string>

#include "runtime/cpu/common/code.h"
#include "runtime/cpu/sim/releases.h"

namespace tlc::sim {

enum class Engine : uint8_t { Thread, ReadOnlyLoad, MbarrierInit, CpAsync, Wgmma, Tma };

struct Access {
  Event event;  // after which it is over
  uint32_t instruction;
  uint32_t block;
  uint16_t thread;
  Engine engine;
  bool writes;
  bool atomic = false;  // and then it `writes`
  uint32_t older = 0;   // the next in a byte's list
};

// The history of a byte, as places in the log; 0 is none.
struct Cell {
  uint32_t write = 0;
  uint32_t reads = 0;
  uint32_t atomics = 0;

  bool operator==(const Cell&) const = default;
};

class AccessLog {
 public:
  AccessLog(const cpu::Code& code, int cluster_size)
      : code_(code), cluster_size_(cluster_size), accesses_(1) {}

  Releases& releases() { return releases_; }

  bool wants_compaction() const { return accesses_.size() >= compact_at_; }
  using VisitCell = llvm::function_ref<void(Cell&)>;
  // Drops what no cell needs. `for_each_cell` must visit every live cell once.
  void compact(llvm::function_ref<void(VisitCell)> for_each_cell);

 private:
  friend class Probe;
  static constexpr size_t kLeastCompaction = size_t{1} << 22;

  uint32_t add(const Access& access) {
    accesses_.push_back(access);
    return accesses_.size() - 1;
  }
  uint32_t cluster_of(const Access& access) const { return access.block / cluster_size_; }

  const cpu::Code& code_;
  int cluster_size_;
  std::vector<Access> accesses_;
  Releases releases_;
  size_t compact_at_ = kLeastCompaction;
};

// Where cells are, for messages: a byte offset in a tensor, or an address in shared memory.
struct Place {
  const std::string* tensor;
  int64_t offset;
};

// One access, which may touch many runs of bytes. It is checked against what all of `lanes` know.
class Probe {
 public:
  Probe(AccessLog& log, const WarpClocks& clocks, cpu::Mask lanes, const Access& access)
      : log_(log), clocks_(clocks), lanes_(lanes), access_(access) {}

  const Access& access() const { return access_; }
  void make_atomic() { access_.atomic = true; }
  // Records the access. Throws tl::Error if it races.
  void touch(std::span<Cell> cells, Place place);

 private:
  void advance(Cell cell, Place place);
  // Puts the access first in a list of reads or atomics, and gives the new head.
  uint32_t add_to(uint32_t head, Place place);
  void check(const Access& earlier, Place place) const;
  void check_list(uint32_t head, Place place) const;
  [[noreturn]] void fail(const Access& earlier, Place place, std::string_view why) const;

  AccessLog& log_;
  const WarpClocks& clocks_;
  cpu::Mask lanes_;
  Access access_;
  // Neighbouring bytes mostly share their history, and then share the outcome.
  Cell before_ = {~0U, ~0U, ~0U};
  Cell after_;
};

}  // namespace tlc::sim
