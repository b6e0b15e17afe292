// Attention with an online softmax: o = softmax(scale q k^T) v, and the log of each row's sum. This file is
// the whole algorithm. The options (options/) are plain C++ around its one loop, and cost nothing where they
// are off; tiling/ says which rows and keys a block has.
#include "kernels/attention/attend.h"
#include "kernels/attention/host/configuration.h"
#include "kernels/attention/options/dropout.h"
#include "kernels/attention/options/seen_keys.h"
#include "kernels/attention/options/values.h"
#include "kernels/attention/options/visible_blocks.h"
#include "kernels/attention/tiling/key_splits.h"
#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

// A sink is one more key of each row, with a value of zero.
void add_sinks(const Buffer& sinks, const Share& share, const Expr& is_sequence, const Buffer& acc,
               const Buffer& lse) {
  auto kept = alloc_fragment(f32, lse.shape(), "kept");
  for (const Expr i : parallel(lse.shape()[0])) {
    const Expr sink = if_then_else(share.part == 0 && is_sequence, sinks(share.tile.head_of(i)), -infinity);
    const Expr gap = if_then_else(sink == -infinity, -infinity, sink - lse(i));
    kept(i) = sigmoid(-gap);
    lse(i) = max(lse(i), sink) + log1p(exp(-abs(gap)));
  }
  for (auto [i, d] : parallel(acc.shape()[0], acc.shape()[1])) acc(i, d) *= kept(i);
}

}  // namespace

void attend(Kernel& k, const Operands& operands) {
  const AttentionConfig& config = operands.config;
  const int64_t block_m = config.block_m;
  const int64_t block_n = config.block_n;
  const int64_t depth = tile_width(config.head_dim, config.dtype);
  const int64_t width = tile_width(config.value_dim);
  const PipelineOptions pipeline = {.num_stages = config.schedule.num_stages};

  const Quantization quantization = Quantization::declare(k, operands);
  const Scoring scoring(k, operands, quantization);
  const Dropout dropout(k, operands);
  const QueryTiles tiles(k, operands);
  const auto sinks =
      config.arguments.sinks ? std::optional(k.input("sinks", f32, {operands.sizes.heads})) : std::nullopt;
  const KeyBlocks key_blocks(k, operands, tiles, scoring);
  const SeenKeys seen_keys(k, operands, tiles, scoring);
  const Values values(k, operands, tiles, seen_keys);
  const auto splits =
      config.packed_heads > 0 ? std::optional(KeySplits(k, operands, tiles, scoring)) : std::nullopt;
  const Share share = splits ? splits->launch(k) : Share{tiles.launch(k)};
  const QueryTile& tile = share.tile;

  auto q = alloc_shared(config.dtype, {block_m, depth}, "q_tile");
  auto keys = alloc_shared(config.dtype, {block_n, depth}, "k_tile");
  auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
  auto acc = alloc_fragment(f32, {block_m, width}, "acc");
  auto lse = alloc_fragment(f32, {block_m}, "lse");
  const auto compute_scores = [&](const Expr& first_key, const Expr& is_full) {
    if (operands.tensors.pages || config.arguments.latent)
      seen_keys.load_keys(tile, first_key, keys);
    else
      operands.load_keys(tile, first_key, keys);
    const Range used = range(0, product_depth(config));
    gemm(q(all, used), keys(all, used), s, {.transpose_b = true, .clear = true});
    scoring.apply(tile, first_key, {s}, is_full);
  };

  quantization.check(tile);
  operands.load_queries(tile, q);
  clear(acc);
  const OnlineSoftmax softmax(block_m, scoring.late_scale(tile), config.dtype);
  const Walk whole = key_blocks.walk(tile);
  const Walk walk = splits ? whole.part(share.part, share.parts) : whole;
  for (const Expr step : pipelined(walk.steps, pipeline)) {
    const auto [block, is_full] = walk.at(step);
    const Expr first_key = block * block_n;
    compute_scores(first_key, is_full);
    softmax.weigh(s);
    dropout.apply(tile, first_key, s);
    const Buffer p = values.round(s);
    softmax.rescale(acc);
    gemm(p, values.load(tile, first_key, keys), acc);
  }
  const std::optional<Expr> value_scale = quantization.of_values(tile);
  softmax.normalize(acc, value_scale ? dropout.gain() * *value_scale : dropout.gain());
  for (const Expr i : parallel(block_m)) lse(i) = softmax.log_sum(i);
  if (sinks) add_sinks(*sinks, share, tile.batch < operands.sizes.batches, acc, lse);
  for (const Expr i : parallel(block_m)) lse(i) = in_base(lse(i), config.options.base);

  if (splits) {
    splits->store(share, acc, lse);
    return splits->merge_parts(k);
  }
  operands.store_output(tile, acc);
  operands.store_lse(tile, lse);

  // Only now are the sums known, so the dump computes the scores again.
  if (!config.arguments.probs) return;
  for (const Expr n : pipelined(ceildiv(tile.keys, block_n), pipeline)) {
    compute_scores(n * block_n, false);
    for (auto [i, j] : parallel(block_m, block_n)) {
      const Expr of_keys = softmax.probability(s(i, j), i);
      const Expr probability =
          sinks ? of_keys * sigmoid(if_then_else(of_keys == 0, 0, softmax.log_sum(i) - (*sinks)(tile.head)))
                : of_keys;
      const Expr key = n * block_n + j;
      operands.store_probability(tile, i, key,
                                 if_then_else(dropout.keeps(tile, i, key), probability, -probability));
    }
  }
}

Program attention(const AttentionConfig& config) {
  const AttentionConfig whole = completed(config);
  Kernel k("attention");
  attend(k, Operands(k, whole));
  return k.finish();
}

}  // namespace tl::kernels
