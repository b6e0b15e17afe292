#include "kernels/attention/options/values.h"

#include "kernels/attention/host/configuration.h"

namespace tl::kernels {
namespace {

constexpr int64_t kWidestProduct = 256;  // of one warpgroup

// Of each 16 scores a thread holds numbers 0, 1, 8 and 9, or those 2, 4 or 6 further, and an 8-bit product
// wants four neighbours. A sum may take its terms in any order, so turned values are stored in the order of
// the weights.
Expr key_at(const Expr& place) { return place / 16 * 16 + place / 2 % 2 * 8 + place / 4 % 4 * 2 + place % 2; }

}  // namespace

Values::Values(Kernel& k, const Operands& operands, const QueryTiles& tiles, const SeenKeys& seen_keys)
    : config_(operands.config),
      seen_keys_(seen_keys),
      tiling_{config_.block_n, operands.sizes, tiles.key_bounds()},
      width_(tile_width(config_.value_dim)) {
  if (!config_.turn_values) return;
  const Expr key_heads = operands.sizes.key_heads;
  const Buffer& turned = turned_.emplace(k.workspace(
      "turned_values", e4m3, {tiles.batches(), key_heads, tiling_.count(), width_, tiling_.keys}));
  auto [key_head, index, batch] = k.grid(key_heads, tiling_.count(), tiles.batches());
  const Expr b = tiling_.bounds ? tiling_.owner(index) : batch;
  auto values = alloc_shared(e4m3, {tiling_.keys, width_}, "v_tile");
  seen_keys.load_values(tiles.first_of(b, key_head * operands.group()), tiling_.place(index, b).first,
                        values);
  for (auto [d, j] : parallel(width_, tiling_.keys))
    turned(batch, key_head, index, d, j) = values(key_at(j), d);
}

Buffer Values::round(const Buffer& weights) const {
  // Wide values are split between warpgroups, and each needs all the weights of its rows.
  const Buffer rounded = width_ > kWidestProduct ? alloc_shared(config_.dtype, weights.shape(), "weights")
                                                 : alloc_fragment(config_.dtype, weights.shape(), "weights");
  if (turned_) {
    for (auto [i, j] : parallel(config_.block_m, config_.block_n)) rounded(i, j) = weights(i, key_at(j));
  } else {
    copy(weights, rounded);
  }
  return rounded;
}

Buffer Values::load(const QueryTile& tile, const Expr& first_key, const Buffer& keys) const {
  if (config_.arguments.latent) return keys(all, range(0, width_));
  if (!turned_) {
    auto values = alloc_shared(config_.dtype, {tiling_.keys, width_}, "v_tile");
    seen_keys_.load_values(tile, first_key, values);
    return values;
  }
  auto values = alloc_shared(e4m3, {width_, tiling_.keys}, "v_tile");
  const Expr block = first_key / tiling_.keys;
  copy(tiling_.bounds
           ? (*turned_)(0, tile.key_head, tile.key_start / tiling_.keys + tile.batch + block, all, all)
           : (*turned_)(tile.batch, tile.key_head, block, all, all),
       values);
  return values.transposed();
}

}  // namespace tl::kernels
