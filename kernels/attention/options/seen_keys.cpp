#include "kernels/attention/options/seen_keys.h"

#include "kernels/attention/host/configuration.h"
#include "kernels/attention/tiling/key_tiling.h"

namespace tl::kernels {
namespace {

constexpr int64_t kKeysOfAPoint = 64;

// A key's mark. TMA can load a block whose keys all have the last.
constexpr int kUnseen = 0;
constexpr int kAllOfItsPointSeen = 2;

}  // namespace

SeenKeys::SeenKeys(Kernel& k, const Operands& operands, const QueryTiles& tiles, const Scoring& scoring)
    : operands_(operands), scoring_(scoring) {
  const auto& [config, sizes] = std::tie(operands.config, operands.sizes);
  if (!config.hooks.mask) return;
  marks_.emplace(k.workspace("seen_keys", u8,
                             {is_masked_by_batch(config) ? sizes.batches : Expr(1),
                              config.hooks.mask_per_head ? sizes.key_heads : Expr(1), sizes.key_rows}));
  survey(k, tiles);
}

Element SeenKeys::mark(const QueryTile& tile, const Expr& key) const {
  const AttentionConfig& config = operands_.config;
  return marks_.value()(is_masked_by_batch(config) ? tile.batch : Expr(0),
                        config.hooks.mask_per_head ? tile.key_head : Expr(0), tile.key_start + key);
}

Expr SeenKeys::is_in_range(const QueryTile& tile, const Expr& key) const {
  const auto [first, end] = scoring_.keys_of_any_query(tile);
  const Expr is_before_end = key < (end ? min(*end, tile.keys) : tile.keys);
  return first ? key >= *first && is_before_end : is_before_end;
}

// The search starts on the diagonal, where most masks show every key, and ends once all have been seen.
void SeenKeys::survey(Kernel& k, const QueryTiles& tiles) const {
  const auto& [config, sizes] = std::tie(operands_.config, operands_.sizes);
  const int64_t rows = config.block_m;
  const KeyTiling tiling{kKeysOfAPoint, sizes, tiles.key_bounds()};
  const Expr sharers = config.hooks.mask_per_head ? sizes.heads / max(sizes.key_heads, 1) : Expr(1);
  auto [index, key_head, batch] =
      k.grid(tiling.count(), config.hooks.mask_per_head ? sizes.key_heads : Expr(1),
             is_masked_by_batch(config) ? sizes.batches : Expr(1));
  const Expr b = tiling.bounds ? tiling.owner(index) : batch;
  const auto [first_key, stored_keys] = tiling.place(index, b);
  const QueryTile sequence = tiles.first_of(b, key_head * sharers);
  const auto [first, end] = scoring_.queries_seeing(sequence, first_key, kKeysOfAPoint);
  const Expr steps = ceildiv(max(end - first, 0), rows);
  const Expr start = max(first_key + sequence.queries - sequence.keys - first, 0) / rows;

  auto visible = alloc_fragment(i32, {rows, kKeysOfAPoint}, "visible");
  auto seen = alloc_fragment(i32, {kKeysOfAPoint}, "seen");
  auto is_settled = alloc_fragment(i32, {kKeysOfAPoint}, "is_settled");
  auto least = alloc_fragment(i32, {1}, "least");
  const auto all_seen_but = [&](const auto& is_exempt) {
    for (const Expr j : parallel(kKeysOfAPoint)) is_settled(j) = seen(j) || is_exempt(first_key + j);
    reduce_min(is_settled, least, 0);
    return Expr(least(0)) != 0;
  };
  const auto is_hidden = [&](const Expr& key) {
    return !is_in_range(sequence, key) || !operands_.is_unmasked(sequence, key);
  };
  clear(seen);
  Var turn(i64, 0);
  loop_while([&] { return !all_seen_but(is_hidden) && turn < steps * sharers; },
             [&] {
               const QueryTile tile =
                   sequence.advanced(first + (start + turn) % max(steps, 1) * rows, turn / max(steps, 1));
               for (auto [i, j] : parallel(rows, kKeysOfAPoint)) {
                 visible(i, j) = tile.first_query + i < tile.queries &&
                                 scoring_.is_in_band(tile, i, first_key + j) &&
                                 scoring_.passes_free_mask(tile, i, first_key + j);
               }
               reduce_max(visible, seen, 0, {.clear = false});
               turn += 1;
             });
  const Expr all_seen = all_seen_but([&](const Expr& key) { return key >= sequence.keys; });
  for (const Expr j : parallel(kKeysOfAPoint)) {
    when(first_key + j < stored_keys,
         [&] { mark(sequence, first_key + j) = if_then_else(all_seen, kAllOfItsPointSeen, seen(j)); });
  }
}

void SeenKeys::load_keys(const QueryTile& tile, const Expr& first_key, const Buffer& to) const {
  load(operands_.qkv()[1], tile, first_key, to);
}

void SeenKeys::load_values(const QueryTile& tile, const Expr& first_key, const Buffer& to) const {
  load(operands_.qkv()[2], tile, first_key, to);
}

void SeenKeys::load(const HeadTensor& from, const QueryTile& tile, const Expr& first_key,
                    const Buffer& to) const {
  const int64_t keys = to.shape()[0];
  const auto [first, end] = scoring_.keys_of_any_query(tile);
  if (!has_padding(operands_.config.arguments) && !first && !end && !marks_)
    return copy(from.box(tile.batch, first_key, tile.key_head, to), to);

  std::vector<Expr> all_seen = {true};
  for (int64_t probe = 0; marks_ && probe < keys - 1 + kKeysOfAPoint; probe += kKeysOfAPoint) {
    const Expr key = first_key + std::min(probe, keys - 1);
    all_seen.push_back(all_seen.back() && (key >= tile.keys || mark(tile, key) == kAllOfItsPointSeen));
  }
  for (auto [j, d] : parallel(keys, to.shape()[1])) {
    const Expr key = first_key + j;
    const Expr is_seen = marks_ ? key < tile.keys && (all_seen.back() || mark(tile, key) != kUnseen)
                                : is_in_range(tile, key) && operands_.is_unmasked(tile, key);
    to(j, d) = if_then_else(is_seen, operands_.key_element(from, tile, key, d), 0);
  }
}

}  // namespace tl::kernels
