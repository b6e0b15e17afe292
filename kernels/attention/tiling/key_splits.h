// Deals attention to blocks when queries are few or sequences differ. A tile has the heads that share a key
// head as rows, and its keys are split among as many blocks as its share of the launch's work deserves. A
// first launch works that out from the lengths, and a last one merges the parts.
#pragma once

#include "kernels/attention/options/scoring.h"
#include "kernels/attention/tiling/query_tiles.h"

namespace tl::kernels {

// What one block does: one of the parts of a tile's keys.
struct Share {
  QueryTile tile;
  Expr part = 0;
  Expr parts = 1;
  Expr slot = 0;       // of its results, if there are several parts
  Expr head_tile = 0;  // among those of all key heads
};

class KeySplits {
 public:
  KeySplits(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring);

  // Begins the main launch.
  [[nodiscard]] Share launch(Kernel& k) const;
  void store(const Share& share, const Buffer& acc, const Buffer& lse) const;
  // The last launch.
  void merge_parts(Kernel& k) const;

 private:
  // The lists that the first launch makes. An item is a Share, for all heads alike.
  struct Plan {
    Buffer items;   // [items, fields]
    Buffer merges;  // the first item of each tile that has several parts
    Buffer counts;  // of both
  };

  void plan(Kernel& k, const Plan& lists) const;
  void make_lists(const Plan& lists, const Expr& sequences) const;
  [[nodiscard]] Expr parts_for(const Expr& keys, const Expr& all_work) const;
  // The first and the end of those that any query sees.
  [[nodiscard]] std::pair<Expr, Expr> keys_of(const QueryTile& sequence) const;
  [[nodiscard]] Share share_of(const Expr& item, const Expr& head_tile) const;
  // The results of a tile are numbered without the rows that stand for no head.
  [[nodiscard]] Expr result_of(const Share& share, const Expr& row) const;
  [[nodiscard]] Element output(const HeadTensor& to, const Share& share, const Expr& step, const Expr& head,
                               const Expr& column) const;

  const Operands& operands_;
  const QueryTiles& tiles_;
  const Scoring& scoring_;
  Expr asked_;
  Expr tiles_of_group_;
  Expr head_tiles_;
  Expr heads_of_tile_;
  Expr all_tiles_;   // of one head tile, at most
  Expr fair_parts_;  // of those tiles together, that fill the GPU
  Expr even_parts_;  // of each, if the sequences are alike
  Expr slots_;
  Expr results_;  // of a tile, at most
  Buffer o_parts_;
  Buffer lse_parts_;
  std::optional<Plan> plan_;
};

}  // namespace tl::kernels
