#include "kernels/attention/backward/problem.h"

#include <numbers>

#include "kernels/attention/host/configuration.h"

namespace tl::kernels {
namespace {

PairTile alloc_pairs(int64_t queries, int64_t keys, bool transposed, const std::string& name) {
  return {alloc_fragment(f32, {transposed ? keys : queries, transposed ? queries : keys}, name), transposed};
}

// The batch and the row of a tile's first query, in a workspace that has room for all tiles.
std::pair<Expr, Expr> place_of(const QueryTile& tile, const AttentionConfig& config) {
  if (!config.arguments.cu_seqlens) return {tile.batch, tile.first_query};
  return {0, (tile.query_start / config.block_m + tile.batch) * config.block_m + tile.first_query};
}

std::optional<Buffer> declare_sums(Kernel& k, const AttentionBackwardConfig& config, const Operands& operands,
                                   const QueryTiles& tiles) {
  if (!adds_up_d_q(config)) return std::nullopt;
  return k.workspace("d_q_sums", f32,
                     {tiles.batches(), operands.sizes.heads, tiles.count() * config.attention.block_m,
                      tile_width(config.attention.head_dim)});
}

// They go through shared memory, which takes the least code: each step has to jump over it.
void subtract_tops(const BackwardProblem& problem, const QueryTile& tile, const PairTile& scores) {
  const int64_t rows = problem.config.attention.block_m;
  const auto [batch, row] = place_of(tile, problem.config.attention);
  const Expr first = min(row % rows, rows - scores.queries());
  const Buffer tops = problem.tops(batch, tile.head, row / rows, range(first, scores.queries()));
  auto negated = alloc_shared(f32, {scores.queries()}, "negated_tops");
  for (const Expr i : parallel(scores.queries())) negated(i) = -tops(i);
  scores.for_each([&](const Expr& i, const Expr& j) { scores(i, j) = min(scores(i, j) + negated(i), 0); });
}

}  // namespace

bool has_narrow_heads(const AttentionConfig& config) {
  // A product of f32 on the tensor cores has a second accumulator.
  const int64_t widest_pair = config.dtype == f32 && config.arch == "sm_90a" ? 128 : 256;
  return tile_width(config.head_dim) + tile_width(config.value_dim) <= widest_pair;
}

Products::Products(int64_t queries, int64_t keys, bool transposed)
    : scores(alloc_pairs(queries, keys, transposed, "scores")),
      d_scores(alloc_pairs(queries, keys, transposed, "d_scores")) {}

BackwardProblem::BackwardProblem(Kernel& k, const AttentionBackwardConfig& config)
    : config(config),
      operands(k, config.attention, Pass::backward),
      d_o(declare_like_o(config.attention, operands.sizes,
                         [&](const std::string& name, const auto& shape) {
                           return k.input("d_" + name, config.attention.dtype, shape);
                         })),
      d_qkv(declare_like_qkv(config.attention, operands.sizes,
                             [&](const std::string& name, const auto& shape) {
                               return k.output("d_" + name, config.gradient_dtype, shape);
                             })),
      scoring(k, operands),
      dropout(k, operands),
      tiles(k, operands),
      seen_keys(k, operands, tiles, scoring),
      terms(k.workspace(
          "terms", f32,
          {tiles.batches(), operands.sizes.heads, kTerms, tiles.count() * config.attention.block_m})),
      tops(k.workspace("tops", f32,
                       {tiles.batches(), operands.sizes.heads, tiles.count(), config.attention.block_m})),
      d_q_sums(declare_sums(k, config, operands, tiles)) {}

Buffer BackwardProblem::alloc_queries(int64_t rows, const std::string& name) const {
  return alloc_shared(config.attention.dtype, {rows, tile_width(config.attention.head_dim)}, name);
}

Buffer BackwardProblem::alloc_values(int64_t rows, const std::string& name) const {
  return alloc_shared(config.attention.dtype, {rows, tile_width(config.attention.value_dim)}, name);
}

Buffer BackwardProblem::alloc_terms(int64_t queries) const {
  return alloc_shared(f32, {kTerms, queries}, "terms_tile");
}

Expr BackwardProblem::has_one_key_tile() const {
  const Expr keys = operands.sizes.key_rows;
  return may_store_d_q(config) ? keys > 0 && keys <= config.block_keys : Expr(false);
}

Buffer BackwardProblem::terms_of(const QueryTile& tile, int64_t queries) const {
  const auto [batch, row] = place_of(tile, config.attention);
  return terms(batch, tile.head, all, range(row, queries));
}

Buffer BackwardProblem::sums_of(const QueryTile& tile, int64_t queries) const {
  const auto [batch, row] = place_of(tile, config.attention);
  return d_q_sums.value()(batch, tile.head, range(row, queries), all);
}

void BackwardProblem::load_rows(const HeadTensor& from, const QueryTile& tile, const Buffer& to) const {
  const Expr first_row = tile.query_start + tile.first_query;
  if (!config.attention.arguments.cu_seqlens) return copy(from.box(tile.batch, first_row, tile.head, to), to);
  for (auto [i, d] : parallel(to.shape()[0], to.shape()[1])) {
    const Expr value = from.element(tile.batch, first_row + i, tile.head, d);
    to(i, d) = if_then_else(tile.first_query + i < tile.queries, value, 0);
  }
}

std::optional<PairTile> BackwardProblem::weigh(const QueryTile& tile, const Expr& first_key,
                                               const PairTile& scores, const Buffer& terms, By by,
                                               const Expr& is_full) const {
  const AttentionConfig& forward = config.attention;
  // Read while the products still run.
  const Var has_tops = (bitcast(i32, terms(kShift, 0)) & 1) != 0;
  const auto drawn = scores.transposed ? dropout.draw_tile(tile, first_key, scores.queries(), scores.keys(),
                                                           config.schedule.grid.threads)
                                       : nullptr;
  const bool capped = by == By::product && forward.options.softcap > 0;
  std::optional<PairTile> slopes;
  if (capped || hook_has_slopes) {
    const PairTile& to =
        slopes.emplace(alloc_fragment(f32, scores.tile.shape(), "slopes"), scores.transposed);
    scores.for_each([&](const Expr& i, const Expr& j) {
      const Expr slope =
          hook_has_slopes ? scoring.hook_slope(tile, i, first_key + j, scores(i, j)) : Expr(1.0);
      to(i, j) = capped ? slope * scoring.cap_slope(scores(i, j)) : slope;
    });
  }
  scoring.apply_but_band(tile, first_key, scores, is_full);
  // Most steps need neither the band nor the tops, and skip both with one jump.
  when(has_tops || !scoring.is_all_in_band(tile, first_key, scores), [&] {
    when_rare(has_tops, [&] { subtract_tops(*this, tile, scores); });
    scoring.apply_band(tile, first_key, scores);
  });
  const Expr factor = scoring.late_scale() * std::numbers::log2e;
  scores.for_each([&](const Expr& i, const Expr& j) {
    const Expr weight = exp2(fma(scores(i, j), factor, terms(kShift, i)));
    const Expr is_kept = drawn ? drawn(i, j) : dropout.keeps(tile, i, first_key + j);
    scores(i, j) = has_dropout(forward) ? if_then_else(is_kept, weight, -weight) : weight;
  });
  return slopes;
}

void BackwardProblem::differentiate(const Products& products, const std::optional<PairTile>& slopes,
                                    const Buffer& terms, const OfScore& of_score) const {
  const bool drops = has_dropout(config.attention);
  const Expr gain = dropout.gain();
  products.scores.for_each([&](const Expr& i, const Expr& j) {
    const Expr weight = products.scores(i, j);
    const Expr d_weight = products.d_scores(i, j);
    const Expr d_score = drops ? fma(max(weight, 0) * gain, d_weight, -abs(weight) * terms(kDelta, i))
                               : weight * (d_weight - terms(kDelta, i));
    if (of_score) when(weight != 0, [&] { of_score(i, j, d_score); });
    // A hook may say anything of a hidden pair.
    products.d_scores(i, j) = !slopes           ? d_score
                              : hook_has_slopes ? if_then_else(weight == 0, 0, d_score * (*slopes)(i, j))
                                                : d_score * (*slopes)(i, j);
  });
}

}  // namespace tl::kernels
