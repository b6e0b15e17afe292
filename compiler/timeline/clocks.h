// The clock reads of a timeline. `place_clocks` says where they stand, and `record_clocks` stores them.
#pragma once

#include "compiler/thread/ops.h"
#include "compiler/tile/ops.h"

namespace tlc::timeline {

// Runs just before the lowering.
LogicalResult place_clocks(tile::KernelOp kernel);

// Spans of one role that have the same line, activity and text.
struct Site {
  int kernel;
  std::string role;
  std::string activity;
  std::string file;
  int line;
  std::string text;
  int64_t tensor_cycles;  // that one warpgroup's part of its product takes at the peak rate

  bool operator==(const Site&) const = default;
};

// A row of the tensor of records, which one thread of a warpgroup writes. It starts with these words.
struct alignas(16) Header {
  uint32_t block;
  uint32_t first_nanosecond;
  uint32_t last_nanosecond;
  uint32_t last_cycle;
  uint32_t end;  // of the records, as a byte offset into the tensor; 0 in an unused row
};
// Records follow, each the number of a group and then the cycle at which each of its spans began.
inline constexpr int64_t kRecordAlignment = 16;
inline int64_t record_bytes(int64_t reads) { return llvm::alignTo(4 * (1 + reads), kRecordAlignment); }

struct Recording {
  struct Row {
    int kernel;
    std::string role;
    int warpgroup;  // within the role
  };

  std::string tensor;  // i32 [rows, row_words], to be zeroed before the first launch
  int64_t row_words = 0;
  int64_t capacity_bytes = 0;
  int spans = 0;
  std::vector<Row> rows;
  std::vector<Site> sites;
  std::vector<std::vector<int>> groups;  // the sites of each
};

inline constexpr int kMaxBlocks = 256;
inline constexpr int kMaxSpans = 1 << 20;
inline constexpr int64_t kMaxRecordedBytes = int64_t{1} << 30;

// Gives a lowered program one more tensor, in which up to `blocks` blocks of each kernel keep the first
// `spans` spans of each warpgroup.
FailureOr<Recording> record_clocks(tile::ProgramOp program, int blocks, int spans);

}  // namespace tlc::timeline
