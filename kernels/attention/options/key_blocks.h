// The blocks of keys that a tile of queries has to visit.
#pragma once

#include "kernels/attention/options/scoring.h"
#include "kernels/attention/tiling/query_tiles.h"

namespace tl::kernels {

class KeyBlocks {
 public:
  // For a mask that follows no rule, this adds a launch that lists the blocks in which it shows a key.
  KeyBlocks(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring);

  struct Walk {
    // One of so many even parts.
    [[nodiscard]] Walk part(const Expr& number, const Expr& parts) const;

    Expr steps;
    std::function<Expr(const Expr&)> block_at;
  };
  [[nodiscard]] Walk walk(const QueryTile& tile) const;

 private:
  struct Survey {
    Buffer lists;  // for each tile, a count and then that many spans
    bool per_batch;
    bool per_head;
  };

  void make_lists(const QueryTile& tile, const Buffer& list) const;
  [[nodiscard]] Expr blocks_in_span(const QueryTile& tile) const;

  const AttentionConfig& config_;
  const Scoring& scoring_;
  std::optional<Survey> survey_;
};

}  // namespace tl::kernels
