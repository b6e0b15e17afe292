// From the products q k^T to scores: the scale, softcap, bias, ALiBi, the user's function and the masks.
#pragma once

#include "kernels/attention/options/quantization.h"
#include "kernels/attention/tiling/operands.h"

namespace tl::kernels {

// cap tanh(product scale / cap).
Expr soft_cap(const Expr& product, const Expr& scale, double cap, DType dtype);

Expr slope_of_hook(const AttentionHooks& hooks, const Expr& score, const Position& at);
// Whether there is a hook `score` that does more than add to it.
bool has_sloped_hook(const AttentionHooks& hooks);

// A tile with an element for each query i and key j. It has a row for each query, unless it is transposed.
struct PairTile {
  Element operator()(const Expr& i, const Expr& j) const { return transposed ? tile(j, i) : tile(i, j); }
  [[nodiscard]] int64_t queries() const { return tile.shape()[transposed ? 1 : 0]; }
  [[nodiscard]] int64_t keys() const { return tile.shape()[transposed ? 0 : 1]; }
  // A parallel loop that calls body(i, j).
  template <class Body>
  void for_each(const Body& body) const {
    for (auto [row, column] : parallel(tile.shape()[0], tile.shape()[1]))
      body(transposed ? column : row, transposed ? row : column);
  }

  Buffer tile;
  bool transposed = false;
};

class Scoring {
 public:
  Scoring(Kernel& k, const Operands& operands, const Quantization& quantization = {});

  // A positive scale keeps the order of the scores, so it can wait until they are exponentiated, unless
  // something else is to be done to them. This is the factor that `apply` leaves out.
  [[nodiscard]] Expr late_scale() const { return scales_early() ? Expr(1.0) : scale_; }
  // The same, with the scales of the tile's queries and keys.
  [[nodiscard]] Expr late_scale(const QueryTile& tile) const;
  // In a block that is known to be full, the free mask hides nothing.
  void apply(const QueryTile& tile, const Expr& first_key, const PairTile& scores,
             const Expr& is_full = false) const;
  // Its two halves. The band is what the length, the causal mask, the window and the chunks leave.
  void apply_but_band(const QueryTile& tile, const Expr& first_key, const PairTile& scores,
                      const Expr& is_full) const;
  void apply_band(const QueryTile& tile, const Expr& first_key, const PairTile& scores) const;

  // The derivatives of a score, given its product: by the scaled product, and by the bias.
  [[nodiscard]] Expr scale() const { return scale_; }
  [[nodiscard]] Expr cap_slope(const Expr& product) const;
  [[nodiscard]] Expr hook_slope(const QueryTile& tile, const Expr& row, const Expr& key,
                                const Expr& product) const;
  // Given the gradient by a score, adds to those of the tensors that the hook reads for it.
  void add_to_gradients(const QueryTile& tile, const Expr& row, const Expr& key, const Expr& product,
                        const Expr& d_score, const std::vector<Gradient>& gradients) const;
  [[nodiscard]] const std::vector<Buffer>& user_tensors() const { return user_tensors_; }

  // The keys outside these are hidden from the whole tile.
  [[nodiscard]] Expr first_visible(const QueryTile& tile) const;
  [[nodiscard]] Expr end_of_visible(const QueryTile& tile) const;
  // The other way round: the first and the end of the queries, counted from the tile's, that may see these
  // keys.
  [[nodiscard]] std::pair<Expr, Expr> queries_seeing(const QueryTile& tile, const Expr& first_key,
                                                     int64_t keys) const;
  // The first and the end of the keys that some query of the sequence has in its band, where that can leave
  // out any.
  [[nodiscard]] std::pair<std::optional<Expr>, std::optional<Expr>> keys_of_any_query(
      const QueryTile& tile) const;
  [[nodiscard]] Expr is_in_band(const QueryTile& tile, const Expr& row, const Expr& key) const;
  [[nodiscard]] Expr is_all_in_band(const QueryTile& tile, const Expr& first_key,
                                    const PairTile& pairs) const;
  // The masks that follow no such rule: key_mask and the user's.
  [[nodiscard]] bool has_free_mask() const;
  [[nodiscard]] Expr passes_free_mask(const QueryTile& tile, const Expr& row, const Expr& key) const;
  // If the user's says that, and there is no key_mask.
  [[nodiscard]] bool can_view_blocks() const;
  [[nodiscard]] BlockView view_block(const QueryTile& tile, const Expr& first_key, int64_t queries,
                                     int64_t keys) const;

  struct Bias {
    Buffer tensor;
    Expr batches;
    Expr heads;
  };
  [[nodiscard]] const std::optional<Bias>& bias() const { return bias_; }

 private:
  [[nodiscard]] bool scales_early() const;
  // Of the sequence's first query, and of the tile's.
  [[nodiscard]] Expr first_diagonal(const QueryTile& tile) const;
  [[nodiscard]] Expr diagonal(const QueryTile& tile) const;
  // How far past its diagonal a query sees, if there is a limit.
  [[nodiscard]] std::optional<Expr> reach_right() const;
  // The first and last key that the tile's first row sees, if there is such a limit.
  [[nodiscard]] std::optional<Expr> left_edge(const QueryTile& tile) const;
  [[nodiscard]] std::optional<Expr> right_edge(const QueryTile& tile) const;
  // The first key of the chunk that has this one.
  [[nodiscard]] Expr chunk_start(const Expr& key) const { return key / chunk_.value() * chunk_.value(); }
  [[nodiscard]] Expr is_between_edges(const QueryTile& tile, const Expr& row, const Expr& key) const;
  [[nodiscard]] Expr is_in_chunk(const QueryTile& tile, const Expr& row, const Expr& key) const;
  [[nodiscard]] Expr is_all_in_chunk(const QueryTile& tile, const Expr& first_key,
                                     const PairTile& pairs) const;
  [[nodiscard]] Expr head_slope(const QueryTile& tile, const Expr& head) const;
  [[nodiscard]] Expr before_hook(const QueryTile& tile, const Expr& row, const Expr& key, const Expr& product,
                                 const Expr& scale, const Expr& slope) const;
  void modify(const QueryTile& tile, const Expr& first_key, const PairTile& scores) const;
  [[nodiscard]] Position position(const QueryTile& tile, const Expr& row, const Expr& key) const;

  const Operands& operands_;
  Quantization quantization_;
  Expr scale_;
  std::optional<Expr> offset_, window_left_, window_right_, chunk_;
  std::optional<Bias> bias_;
  std::optional<Buffer> slopes_;
  std::vector<Buffer> user_tensors_;
};

}  // namespace tl::kernels
