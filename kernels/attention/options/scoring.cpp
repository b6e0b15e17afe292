#include "kernels/attention/options/scoring.h"

#include <cfloat>
#include <numbers>

#include "kernels/attention/host/configuration.h"

namespace tl::kernels {

// The sigmoid is several times faster than tanh, but its error is absolute, and the cap multiplies it.
Expr soft_cap(const Expr& product, const Expr& scale, double cap, DType dtype) {
  constexpr double kLargestFastCap = 128;
  if (dtype == f32 || cap > kLargestFastCap) return cap * tanh(product * (scale / cap));
  return fma(1 / (1 + exp2(product * (scale * (2 * std::numbers::log2e / cap)))), -2 * cap, cap);
}

Expr slope_of_hook(const AttentionHooks& hooks, const Expr& score, const Position& at) {
  return hooks.score_slope ? hooks.score_slope(score, at)
                           : derivative([&](const Expr& x) { return hooks.score(x, at); }, score);
}

// This builds the hook once, in a program that is then dropped.
bool has_sloped_hook(const AttentionHooks& hooks) {
  if (!hooks.score) return false;
  Kernel k("probe");
  const Expr score = k.scalar("score_of_probe", f32);
  const std::vector<Buffer> tensors = hooks.declare ? hooks.declare(k) : std::vector<Buffer>();
  auto [batch, head, query, key] = k.grid(2, 2, 2, 2);
  return known_value(slope_of_hook(hooks, score, {batch, head, query, key, tensors})) != 1;
}

Expr alibi_slope(const Expr& head, const Expr& heads) {
  const Expr power_of_two = bitcast(f32, bitcast(i32, cast(f32, heads)) & 0x7f800000);
  const Expr h = cast(f32, head);
  return exp2(-8 * if_then_else(h < power_of_two, h + 1, h - power_of_two + 0.5) / power_of_two);
}

Scoring::Scoring(Kernel& k, const Operands& operands, const Quantization& quantization)
    : operands_(operands),
      quantization_(quantization),
      scale_(k.scalar("scale", f32, operands.config.options.scale)) {
  const auto& [config, sizes, options] = std::tie(operands.config, operands.sizes, operands.config.options);
  if (!scales_early()) k.require(bitcast(i32, scale_) > 0, "scale must be positive unless any_scale is set");
  const auto window = [&](const std::string& name, int32_t size) {
    const Expr keys = cast(i64, k.scalar(name, i32, size));
    k.require(keys >= -1, name + " must be a number of keys, or -1 for all");
    return if_then_else(keys < 0, int64_t{1} << 56, keys);
  };
  if (options.offset) offset_.emplace(k.scalar("offset", i32, *options.offset));
  if (options.window_left >= 0 || operands.has_own_tensors)
    window_left_.emplace(window("window_left", options.window_left));
  if (options.window_right >= 0) window_right_.emplace(window("window_right", options.window_right));
  if (options.chunk > 0) {
    const Expr keys = cast(i64, k.scalar("chunk", i32, options.chunk));
    k.require(keys > 0, "chunk must be a number of keys");
    chunk_.emplace(max(keys, 1));
  }
  if (config.arguments.bias) {
    auto [batches, heads] = k.dims(Size{"bias_B", 1}, Size{"bias_H", 1});
    const Expr rows = config.arguments.bias_per_query ? sizes.queries : Expr(1);
    bias_.emplace(
        Bias{k.input("bias", *config.arguments.bias, {batches, heads, rows, sizes.keys}), batches, heads});
    k.require((batches == 1 || batches == sizes.batches) && (heads == 1 || heads == sizes.heads),
              "'bias' must have one batch or those of 'q', and one head or those of 'q'");
  }
  if (operands.tensors.slopes)
    slopes_.emplace(*operands.tensors.slopes);
  else if (config.arguments.alibi_slopes)
    slopes_.emplace(k.input("alibi_slopes", f32,
                            config.arguments.slopes_per_batch
                                ? std::vector<Operand>{sizes.batches, sizes.heads}
                                : std::vector<Operand>{sizes.heads}));
  if (config.hooks.declare) user_tensors_ = config.hooks.declare(k);
}

bool Scoring::scales_early() const {
  const AttentionConfig& config = operands_.config;
  return config.options.any_scale || config.options.softcap > 0 || config.options.alibi != Alibi::none ||
         config.arguments.bias || config.hooks.score;
}

Expr Scoring::late_scale(const QueryTile& tile) const {
  const std::optional<Expr> stored = quantization_.of_scores(tile);
  return stored && !scales_early() ? max(scale_ * *stored, FLT_MIN) : late_scale();
}

Expr Scoring::first_diagonal(const QueryTile& tile) const {
  const Expr corner =
      operands_.config.options.causal == Causal::top_left ? Expr(0) : tile.keys - tile.queries;
  return offset_ ? corner + *offset_ : corner;
}

Expr Scoring::diagonal(const QueryTile& tile) const { return tile.first_query + first_diagonal(tile); }

// An edge that a scalar moves is kept near the keys, so that indices stay within 32 bits.
std::optional<Expr> Scoring::reach_right() const {
  return operands_.config.options.causal != Causal::none ? std::optional(Expr(0)) : window_right_;
}

std::optional<Expr> Scoring::left_edge(const QueryTile& tile) const {
  if (!window_left_) return std::nullopt;
  return clamp(diagonal(tile) - *window_left_, -queries_of_tile(operands_.config), tile.keys);
}

std::optional<Expr> Scoring::right_edge(const QueryTile& tile) const {
  const bool is_causal = operands_.config.options.causal != Causal::none;
  if (is_causal && !offset_) return diagonal(tile);
  if (is_causal) return clamp(diagonal(tile), -queries_of_tile(operands_.config), tile.keys);
  if (!window_right_) return std::nullopt;
  return clamp(diagonal(tile) + *window_right_, -queries_of_tile(operands_.config), tile.keys);
}

Expr Scoring::first_visible(const QueryTile& tile) const {
  const std::optional<Expr> edge = left_edge(tile);
  const Expr first = edge ? max(*edge, 0) : Expr(0);
  return chunk_ ? max(first, min(chunk_start(diagonal(tile)), tile.keys)) : first;
}

Expr Scoring::end_of_visible(const QueryTile& tile) const {
  const std::optional<Expr> edge = right_edge(tile);
  const int64_t queries = queries_of_tile(operands_.config);
  const Expr end = edge ? clamp(*edge + queries, 0, tile.keys) : tile.keys;
  return chunk_ ? clamp(chunk_start(diagonal(tile) + queries - 1) + *chunk_, 0, end) : end;
}

std::pair<Expr, Expr> Scoring::queries_seeing(const QueryTile& tile, const Expr& first_key,
                                              int64_t keys) const {
  const Expr queries = if_then_else(first_key < tile.keys, tile.queries - tile.first_query, 0);
  const Expr on_diagonal = first_key - diagonal(tile);
  const std::optional<Expr> right = reach_right();
  const Expr first = right ? clamp(on_diagonal - *right, 0, queries) : Expr(0);
  const Expr end = window_left_ ? clamp(on_diagonal + keys + *window_left_, 0, queries) : queries;
  if (!chunk_) return {first, end};
  return {clamp(chunk_start(first_key) - diagonal(tile), first, queries),
          clamp(chunk_start(first_key + keys - 1) + *chunk_ - diagonal(tile), 0, end)};
}

std::pair<std::optional<Expr>, std::optional<Expr>> Scoring::keys_of_any_query(const QueryTile& tile) const {
  const bool can_end_early = operands_.config.options.causal == Causal::top_left || offset_;
  const Expr start = first_diagonal(tile);
  std::optional<Expr> first;
  std::optional<Expr> end;
  if (window_left_) first.emplace(start - *window_left_);
  if (const std::optional<Expr> right = reach_right(); right && can_end_early)
    end.emplace(start + tile.queries + *right);
  if (!chunk_) return {first, end};
  const Expr end_of_chunks = chunk_start(start + tile.queries - 1) + *chunk_;
  return {first ? max(*first, chunk_start(start)) : chunk_start(start),
          end ? min(*end, end_of_chunks) : end_of_chunks};
}

// With packed heads, the products keep these comparisons linear in the row, so that only edge tiles make
// them.
Expr Scoring::is_between_edges(const QueryTile& tile, const Expr& row, const Expr& key) const {
  const std::optional<Expr> left = left_edge(tile);
  const std::optional<Expr> right = right_edge(tile);
  const auto is_not_past = [&] {
    return tile.packed > 1 ? (key - *right) * tile.packed <= row : key <= *right + row;
  };
  const Expr not_past = right ? key < tile.keys && is_not_past() : key < tile.keys;
  if (!left) return not_past;
  return not_past && (tile.packed > 1 ? (key - *left + 1) * tile.packed > row : key >= *left + row);
}

Expr Scoring::is_in_chunk(const QueryTile& tile, const Expr& row, const Expr& key) const {
  const Expr start = chunk_start(diagonal(tile) + tile.step_of(row));
  return key >= start && key < start + chunk_.value();
}

Expr Scoring::is_all_in_chunk(const QueryTile& tile, const Expr& first_key, const PairTile& pairs) const {
  const Expr start = chunk_start(first_key);
  const Expr last = max(first_key + pairs.keys(), diagonal(tile) + ceildiv(pairs.queries(), tile.packed));
  return diagonal(tile) >= start && last <= start + chunk_.value();
}

Expr Scoring::is_in_band(const QueryTile& tile, const Expr& row, const Expr& key) const {
  return chunk_ ? is_between_edges(tile, row, key) && is_in_chunk(tile, row, key)
                : is_between_edges(tile, row, key);
}

// A walk over queries has one comparison left to make at each step, which matters to narrow heads.
Expr Scoring::is_all_in_band(const QueryTile& tile, const Expr& first_key, const PairTile& pairs) const {
  const Expr last_key = first_key + pairs.keys() - 1;
  const std::optional<Expr> right = reach_right();
  const Expr first_to_see_all =
      if_then_else(last_key < tile.keys, right ? last_key - first_diagonal(tile) - *right : Expr(0),
                   tile.queries + pairs.queries());
  const Expr not_past =
      tile.first_query >= clamp(first_to_see_all, 0, operands_.sizes.query_rows + pairs.queries());
  const std::optional<Expr> left = left_edge(tile);
  const Expr is_between = left ? not_past && first_key >= *left + pairs.queries() - 1 : not_past;
  return chunk_ ? is_between && is_all_in_chunk(tile, first_key, pairs) : is_between;
}

Position Scoring::position(const QueryTile& tile, const Expr& row, const Expr& key) const {
  return {tile.batch, tile.head_of(row), tile.query_of(row), key, user_tensors_};
}

bool Scoring::has_free_mask() const {
  return operands_.config.arguments.key_mask || operands_.config.hooks.mask;
}

Expr Scoring::passes_free_mask(const QueryTile& tile, const Expr& row, const Expr& key) const {
  const auto& mask = operands_.config.hooks.mask;
  return operands_.is_unmasked(tile, key) && (mask ? mask(position(tile, row, key)) : Expr(true));
}

bool Scoring::can_view_blocks() const {
  return operands_.config.hooks.mask_of_block && !operands_.config.arguments.key_mask;
}

BlockView Scoring::view_block(const QueryTile& tile, const Expr& first_key, int64_t queries,
                              int64_t keys) const {
  return operands_.config.hooks.mask_of_block(position(tile, 0, first_key), queries, keys);
}

Expr Scoring::head_slope(const QueryTile& tile, const Expr& head) const {
  if (!slopes_) return alibi_slope(head, operands_.sizes.heads);
  return operands_.config.arguments.slopes_per_batch ? (*slopes_)(tile.batch, head) : (*slopes_)(head);
}

Expr Scoring::before_hook(const QueryTile& tile, const Expr& row, const Expr& key, const Expr& product,
                          const Expr& scale, const Expr& slope) const {
  const AttentionConfig& config = operands_.config;
  const Alibi alibi = config.options.alibi;
  const double cap = config.options.softcap;
  Var score = cap > 0 ? soft_cap(product, scale, cap, config.dtype) : product * scale;
  if (bias_) {
    const Expr query = config.arguments.bias_per_query ? tile.query_of(row) : Expr(0);
    score += bias_->tensor(min(tile.batch, bias_->batches - 1), min(tile.head_of(row), bias_->heads - 1),
                           query, key);
  }
  if (alibi == Alibi::distance) score -= slope * abs(cast(f32, diagonal(tile) + tile.step_of(row) - key));
  if (alibi == Alibi::position) score += slope * cast(f32, key);
  return score;
}

void Scoring::modify(const QueryTile& tile, const Expr& first_key, const PairTile& scores) const {
  const auto& hook = operands_.config.hooks.score;
  const std::optional<Expr> stored = quantization_.of_scores(tile);
  const Expr scale = stored ? scale_ * *stored : scale_;
  const Expr slope = head_slope(tile, tile.head);
  scores.for_each([&](const Expr& i, const Expr& j) {
    const Expr key = first_key + j;
    const Expr score = before_hook(tile, i, key, scores(i, j), scale,
                                   tile.packed > 1 ? head_slope(tile, tile.head_of(i)) : slope);
    scores(i, j) = hook ? hook(score, position(tile, i, key)) : score;
  });
}

Expr Scoring::cap_slope(const Expr& product) const {
  const double cap = operands_.config.options.softcap;
  if (cap == 0) return 1.0;
  const Expr share = soft_cap(product, scale_, cap, operands_.config.dtype) * (1 / cap);
  return 1 - share * share;
}

Expr Scoring::hook_slope(const QueryTile& tile, const Expr& row, const Expr& key, const Expr& product) const {
  const AttentionHooks& hooks = operands_.config.hooks;
  const Expr score = before_hook(tile, row, key, product, scale_, head_slope(tile, tile.head));
  return slope_of_hook(hooks, score, position(tile, row, key));
}

void Scoring::add_to_gradients(const QueryTile& tile, const Expr& row, const Expr& key, const Expr& product,
                               const Expr& d_score, const std::vector<Gradient>& gradients) const {
  const Expr score = before_hook(tile, row, key, product, scale_, head_slope(tile, tile.head));
  add_gradients([&] { return operands_.config.hooks.score(score, position(tile, row, key)); }, d_score,
                gradients);
}

void Scoring::apply_but_band(const QueryTile& tile, const Expr& first_key, const PairTile& scores,
                             const Expr& is_full) const {
  if (scales_early()) modify(tile, first_key, scores);
  if (!has_free_mask()) return;
  when(!is_full, [&] {
    scores.for_each([&](const Expr& i, const Expr& j) {
      scores(i, j) = if_then_else(passes_free_mask(tile, i, first_key + j), scores(i, j), -infinity);
    });
  });
}

void Scoring::apply_band(const QueryTile& tile, const Expr& first_key, const PairTile& scores) const {
  scores.for_each([&](const Expr& i, const Expr& j) {
    scores(i, j) = if_then_else(is_between_edges(tile, i, first_key + j), scores(i, j), -infinity);
  });
  if (!chunk_) return;
  when(!is_all_in_chunk(tile, first_key, scores), [&] {
    scores.for_each([&](const Expr& i, const Expr& j) {
      scores(i, j) = if_then_else(is_in_chunk(tile, i, first_key + j), scores(i, j), -infinity);
    });
  });
}

void Scoring::apply(const QueryTile& tile, const Expr& first_key, const PairTile& scores,
                    const Expr& is_full) const {
  apply_but_band(tile, first_key, scores, is_full);
  apply_band(tile, first_key, scores);
}

}  // namespace tl::kernels
