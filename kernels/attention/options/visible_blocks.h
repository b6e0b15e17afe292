// The blocks that a tile of queries or of keys has to visit. For a mask that follows no rule, a launch lists
// those in which it shows a pair, and marks those in which it shows all.
#pragma once

#include "kernels/attention/options/scoring.h"
#include "kernels/attention/tiling/query_tiles.h"

namespace tl::kernels {

struct Walk {
  struct Step {
    Expr block;
    Expr is_full = false;
  };

  // The blocks from `first` up to `end`.
  static Walk over(const Expr& first, const Expr& end);
  // One of so many even parts.
  [[nodiscard]] Walk part(const Expr& number, const Expr& parts) const;

  Expr steps;
  std::function<Step(const Expr&)> at;
};

class BlockLists {
 public:
  // A list for each of `tiles` tiles, and for each batch and each of `heads` heads if the mask differs.
  BlockLists(Kernel& k, const std::string& name, const Operands& operands, const Scoring& scoring,
             const Expr& batches, const Expr& heads, const Expr& tiles);

  // A tile's blocks. Those before `first` and from `end` on are hidden anyway.
  struct Row {
    Expr first, end, count;
    int64_t queries, keys;  // of a block
    Expr sharers = 1;       // heads that have one list
    std::function<std::pair<QueryTile, Expr>(const Expr& block, const Expr& sharer)> corner;
  };
  using RowOf = std::function<Row(const Expr& batch, const Expr& head, const Expr& tile)>;
  // Adds the launches. No row has more than `most_blocks`.
  void survey(Kernel& k, const Expr& most_blocks, const RowOf& row_of) const;
  [[nodiscard]] Walk walk(const Expr& batch, const Expr& head, const Expr& tile, const Expr& count) const;

 private:
  void ask_for_pairs(Kernel& k, const Expr& most_blocks, const RowOf& row_of) const;
  void ask_for_blocks(const Row& row, const Buffer& views) const;

  const AttentionConfig& config_;
  const Scoring& scoring_;
  bool per_batch_;
  bool per_head_;
  Buffer lists_;
};

class KeyBlocks {
 public:
  KeyBlocks(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring);

  [[nodiscard]] Walk walk(const QueryTile& tile) const;

 private:
  int64_t keys_;
  const Scoring& scoring_;
  std::optional<BlockLists> lists_;
};

}  // namespace tl::kernels
