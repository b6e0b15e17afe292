// Deals the queries of all sequences and heads to the points of a grid.
#pragma once

#include "kernels/attention/tiling/operands.h"
#include "kernels/sequences.h"

namespace tl::kernels {

class QueryTiles {
 public:
  // For packed sequences, this adds a launch that finds the sequence of each tile.
  QueryTiles(Kernel& k, const Operands& operands);

  // Begins the main launch.
  [[nodiscard]] QueryTile launch(Kernel& k, const Expr& is_idle = false) const;
  // Packed sequences count as one batch, whose tiles are those of them all.
  [[nodiscard]] QueryTile at(const Expr& batch, const Expr& head, const Expr& index) const;
  // The first tile of a sequence, packed or not.
  [[nodiscard]] QueryTile first_of(const Expr& sequence, const Expr& head) const;
  [[nodiscard]] std::optional<Buffer> key_bounds() const;
  // Fails the launch if its start or its number of keys is wrong.
  void check_sequence(const Expr& sequence) const;
  [[nodiscard]] Expr batches() const;
  [[nodiscard]] Expr count() const;

 private:
  struct Packing {
    Buffer query_bounds;
    std::optional<Buffer> key_bounds;  // which a cache has not
    std::optional<Buffer> owners;      // the sequence of each tile
  };

  void find_owners(Kernel& k, const Packing& packing) const;
  [[nodiscard]] Rows keys_of(const Packing& packing, const Expr& sequence) const;
  void check_bounds_at(const Expr& index) const;
  [[nodiscard]] Length length_of(const Expr& batch, const Expr& keys) const;
  [[nodiscard]] Expr key_head(const Expr& head) const;
  [[nodiscard]] Expr unpadded(const Expr& batch, const Expr& keys) const;

  const Operands& operands_;
  std::optional<Packing> packing_;
  std::optional<Buffer> key_lengths_;
};

}  // namespace tl::kernels
