// What the launches of attention's backward pass share: the tensors, and the way from two products to the
// gradient of the scores.
#pragma once

#include "kernels/attention/options/dropout.h"
#include "kernels/attention/options/scoring.h"
#include "kernels/attention/options/seen_keys.h"
#include "kernels/attention/tiling/query_tiles.h"
#include "tl/kernels/attention_backward.h"

namespace tl::kernels {

// Whether a block's registers hold its d_k and d_v together.
bool has_narrow_heads(const AttentionConfig& config);

// Whether the walk over queries can find its share of d_q too. A pair of tiles then takes five products, and
// with a walk over keys seven. Fewer queries a step would not fill a wgmma, and other targets lack the shared
// memory or TMA's sums.
inline bool can_find_d_q(const AttentionBackwardConfig& config) {
  return has_narrow_heads(config.attention) && config.step_queries % 64 == 0 &&
         config.attention.arch == "sm_90a";
}
// The shares are added up by atomics; or a launch with one tile of keys stores its own, which is all of d_q.
inline bool adds_up_d_q(const AttentionBackwardConfig& config) {
  return can_find_d_q(config) && !config.deterministic && !config.few_keys && config.d_tensors.empty();
}
inline bool may_store_d_q(const AttentionBackwardConfig& config) {
  return can_find_d_q(config) && config.few_keys && !config.attention.arguments.cu_seqlens;
}

// The rows of a tile of terms, which has a column for each query.
inline constexpr int kDelta = 0;  // d_o . o - d_lse
// A weight is exp2((score - top) * factor + shift). The shift is -inf for a query that sees nothing. Its
// lowest bit is set in the tiles of queries that have tops, which are those with a huge lse.
inline constexpr int kShift = 1;
inline constexpr int kTerms = 2;

// Before `weigh` and `differentiate`, these hold q k^T and d_o v^T.
struct Products {
  Products(int64_t queries, int64_t keys, bool transposed);

  PairTile scores;
  PairTile d_scores;
};

struct BackwardProblem {
  BackwardProblem(Kernel& k, const AttentionBackwardConfig& config);

  [[nodiscard]] Buffer alloc_queries(int64_t rows, const std::string& name) const;
  [[nodiscard]] Buffer alloc_values(int64_t rows, const std::string& name) const;
  [[nodiscard]] Buffer alloc_terms(int64_t queries) const;

  // Whether the walk over queries stores d_q in this launch.
  [[nodiscard]] Expr has_one_key_tile() const;

  [[nodiscard]] Buffer terms_of(const QueryTile& tile, int64_t queries) const;
  [[nodiscard]] Buffer sums_of(const QueryTile& tile, int64_t queries) const;
  // Rows of another sequence become zero.
  void load_rows(const HeadTensor& from, const QueryTile& tile, const Buffer& to) const;

  // What the gradient is by: the scaled product or the bias.
  enum class By : uint8_t { product, bias };
  // Turns q k^T into the weights, negated where they are dropped, and gives the scores' slopes if they have
  // any.
  [[nodiscard]] std::optional<PairTile> weigh(const QueryTile& tile, const Expr& first_key,
                                              const PairTile& scores, const Buffer& terms, By by,
                                              const Expr& is_full = false) const;
  // `of_score` learns the gradient by each score that has a weight, before its slope.
  using OfScore = std::function<void(const Expr& i, const Expr& j, const Expr& d_score)>;
  void differentiate(const Products& products, const std::optional<PairTile>& slopes, const Buffer& terms,
                     const OfScore& of_score = nullptr) const;

  const AttentionBackwardConfig config;
  const bool hook_has_slopes = has_sloped_hook(config.attention.hooks);
  const Operands operands;
  const HeadTensor d_o;
  const std::vector<HeadTensor> d_qkv;
  const Scoring scoring;
  const Dropout dropout;
  const QueryTiles tiles;
  const SeenKeys seen_keys;
  const Buffer terms;                    // [batches, heads, terms, the queries of all tiles]
  const Buffer tops;                     // [batches, heads, tiles, block_m]
  const std::optional<Buffer> d_q_sums;  // [batches, heads, the queries of all tiles, columns]
};

// Scales the fragment, and stores it.
void store_d_q(const BackwardProblem& problem, const QueryTile& tile, const Buffer& d_q);

// The launches, in their order.
void find_terms(Kernel& k, const BackwardProblem& problem);
void walk_keys(Kernel& k, const BackwardProblem& problem);
void walk_queries(Kernel& k, const BackwardProblem& problem);
void round_d_q(Kernel& k, const BackwardProblem& problem);
void sum_for_bias(Kernel& k, const BackwardProblem& problem);
void sum_for_sinks(Kernel& k, const BackwardProblem& problem);

}  // namespace tl::kernels
