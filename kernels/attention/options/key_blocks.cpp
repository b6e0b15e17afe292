#include "kernels/attention/options/key_blocks.h"

#include "kernels/attention/host/configuration.h"

namespace tl::kernels {
namespace {

// A sequence's keys are cut into at most this many spans of whole blocks, which keeps the lists linear in
// the length.
constexpr int64_t kSpans = 255;

}  // namespace

KeyBlocks::KeyBlocks(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring)
    : config_(operands.config), scoring_(scoring) {
  if (!scoring.has_free_mask()) return;
  const bool per_batch = is_masked_by_batch(config_);
  const bool per_head = config_.hooks.mask && config_.hooks.mask_per_head;
  const Expr batches = per_batch ? tiles.batches() : Expr(1);
  const Expr heads = per_head ? operands.sizes.heads : Expr(1);
  const Buffer lists = k.workspace("visible_blocks", u8, {batches, heads, tiles.count(), 1 + kSpans});
  survey_.emplace(Survey{lists, per_batch, per_head});
  auto [index, h, b] = k.grid(tiles.count(), heads, batches);
  make_lists(tiles.at(b, h, index), lists(b, h, index, all));
}

Expr KeyBlocks::blocks_in_span(const QueryTile& tile) const {
  return max(ceildiv(tile.keys, kSpans * config_.block_n), 1);
}

void KeyBlocks::make_lists(const QueryTile& tile, const Buffer& list) const {
  const Expr blocks = blocks_in_span(tile);
  const Expr keys = blocks * config_.block_n;
  auto seen = alloc_fragment(i32, {config_.block_m, config_.block_n}, "seen");
  auto seen_in_row = alloc_fragment(i32, {config_.block_m}, "seen_in_row");
  auto seen_at_all = alloc_fragment(i32, {1}, "seen_at_all");
  Var count(i32, 0);
  for (const Expr span :
       serial(scoring_.first_visible(tile) / keys, ceildiv(scoring_.end_of_visible(tile), keys))) {
    clear(seen_in_row);
    for (const Expr n : serial(span * blocks, (span + 1) * blocks)) {
      for (auto [i, j] : parallel(config_.block_m, config_.block_n)) {
        const Expr key = n * config_.block_n + j;
        seen(i, j) =
            tile.first_query + i < tile.queries && key < tile.keys && scoring_.passes_free_mask(tile, i, key);
      }
      reduce_max(seen, seen_in_row, 1, {.clear = false});
    }
    reduce_max(seen_in_row, seen_at_all, 0);
    when(seen_at_all(0), [&] {
      count += 1;
      list(count) = span;
    });
  }
  list(0) = count;
}

KeyBlocks::Walk KeyBlocks::Walk::part(const Expr& number, const Expr& parts) const {
  const Expr all = max(steps, 0);
  const Expr length = ceildiv(all, parts);
  const Expr first = min(number * length, all);
  return {min(length, all - first),
          [first, whole = block_at](const Expr& step) { return whole(first + step); }};
}

KeyBlocks::Walk KeyBlocks::walk(const QueryTile& tile) const {
  if (!survey_) {
    const Expr first = scoring_.first_visible(tile) / config_.block_n;
    return {ceildiv(scoring_.end_of_visible(tile), config_.block_n) - first,
            [=](const Expr& step) { return first + step; }};
  }
  const Buffer list = survey_->lists(survey_->per_batch ? tile.batch : Expr(0),
                                     survey_->per_head ? tile.head : Expr(0), tile.index, all);
  const Expr blocks = blocks_in_span(tile);
  return {list(0) * blocks,
          [=](const Expr& step) { return list(1 + step / blocks) * blocks + step % blocks; }};
}

}  // namespace tl::kernels
