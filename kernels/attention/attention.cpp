// Attention with an online softmax: o = softmax(scale q k^T) v, and the log of each row's sum. The options
// are plain C++ around this one loop, and cost nothing where they are off.
#include "kernels/attention/configuration.h"
#include "kernels/attention/dropout.h"
#include "kernels/attention/key_blocks.h"
#include "kernels/attention/seen_keys.h"
#include "kernels/parameters.h"

namespace tl::kernels {

Program attention(const AttentionConfig& given) {
  const AttentionConfig config = completed(given);
  const int64_t block_m = config.block_m;
  const int64_t block_n = config.block_n;
  const PipelineOptions pipeline = {.num_stages = config.schedule.num_stages};

  Kernel k("attention");
  const Operands operands(k, config);
  const Scoring scoring(k, operands);
  const Dropout dropout(k, operands);
  const QueryTiles tiles(k, operands);
  const KeyBlocks key_blocks(k, operands, tiles, scoring);
  const SeenKeys seen_keys(k, operands, tiles, scoring);
  const QueryTile tile = tiles.launch(k);

  auto q = alloc_shared(config.dtype, {block_m, tile_width(config.head_dim)}, "q_tile");
  auto keys = alloc_shared(config.dtype, {block_n, tile_width(config.head_dim)}, "k_tile");
  auto values = alloc_shared(config.dtype, {block_n, tile_width(config.value_dim)}, "v_tile");
  auto s = alloc_fragment(f32, {block_m, block_n}, "scores");
  auto p = alloc_fragment(config.dtype, {block_m, block_n}, "weights");
  auto acc = alloc_fragment(f32, {block_m, tile_width(config.value_dim)}, "acc");
  const auto compute_scores = [&](const Expr& first_key) {
    operands.load_keys(tile, first_key, keys);
    gemm(q, keys, s, {.transpose_b = true, .clear = true});
    scoring.apply(tile, first_key, {s});
  };

  operands.load_queries(tile, q);
  clear(acc);
  const OnlineSoftmax softmax(block_m, scoring.late_scale());
  const KeyBlocks::Walk walk = key_blocks.walk(tile);
  for (const Expr step : pipelined(walk.steps, pipeline)) {
    const Expr first_key = walk.block_at(step) * block_n;
    compute_scores(first_key);
    softmax.weigh(s);
    dropout.apply(tile, first_key, s);
    copy(s, p);
    softmax.rescale(acc);
    seen_keys.load_values(tile, first_key, values);
    gemm(p, values, acc);
  }
  softmax.normalize(acc, dropout.gain());
  operands.store_output(tile, acc);
  operands.store_lse(tile, [&](const Expr& i) { return in_base(softmax.log_sum(i), config.options.base); });

  // Only now are the sums known, so the dump computes the scores again.
  if (!config.arguments.probs) return k.finish();
  for (const Expr n : pipelined(ceildiv(tile.keys, block_n), pipeline)) {
    compute_scores(n * block_n);
    for (auto [i, j] : parallel(block_m, block_n)) {
      const Expr probability = softmax.probability(s(i, j), i);
      const Expr key = n * block_n + j;
      operands.store_probability(tile, i, key,
                                 if_then_else(dropout.keeps(tile, i, key), probability, -probability));
    }
  }
  return k.finish();
}

}  // namespace tl::kernels
