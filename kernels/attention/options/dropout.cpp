#include "kernels/attention/options/dropout.h"

#include <numeric>

#include "kernels/attention/host/configuration.h"

namespace tl::kernels {

Dropout::Dropout(Kernel& k, const Operands& operands) : heads_(operands.sizes.heads) {
  const auto& [config, sizes] = std::tie(operands.config, operands.sizes);
  if (!has_dropout(config)) return;
  const Expr rate = rate_.emplace(k.scalar("dropout", f32, config.options.dropout));
  constexpr int32_t kBitsOfOne = 0x3f800000;
  k.require(bitcast(i32, rate) >= 0 && bitcast(i32, rate) < kBitsOfOne,
            "dropout must be at least 0 and less than 1");
  if (config.arguments.keep) {
    mask_.emplace(
        k.input("keep", *config.arguments.keep, {sizes.batches, sizes.heads, sizes.queries, sizes.keys}));
  } else {
    using Seed = std::variant<Expr, Buffer>;
    generator_.emplace(Generator{
        config.arguments.seed_tensor ? Seed(k.input("seed_tensor", i64, {1}))
                                     : Seed(k.scalar("seed", u64, config.options.seed)),
        k.scalar("philox_offset", u32, config.options.philox_offset), cast(u32, round(65536 * rate))});
  }
}

// One draw has a 16-bit field for each of the eight weights of a 16 x 16 block that the tensor cores give to
// one lane, so a thread needs only one for them all.
std::array<Expr, 4> Dropout::draw(const QueryTile& tile, const Expr& block_row, const Expr& block_column,
                                  const Expr& lane) const {
  const Generator& generator = generator_.value();
  const auto* stored = std::get_if<Buffer>(&generator.seed);
  const Expr seed = stored != nullptr ? cast(u64, (*stored)(0)) : std::get<Expr>(generator.seed);
  return philox(seed,
                {32 * block_column + lane, block_row, tile.batch * heads_ + tile.head, generator.offset});
}

Expr Dropout::keeps(const QueryTile& tile, const Expr& row, const Expr& key) const {
  if (mask_) return cast(boolean, (*mask_)(tile.batch, tile.head, tile.first_query + row, key));
  if (!generator_) return true;
  const Expr i = cast(u32, tile.first_query + row);
  return drawn(tile, i / 16, i, cast(u32, key));
}

Expr Dropout::drawn(const QueryTile& tile, const Expr& block_row, const Expr& i, const Expr& j) const {
  const auto words = draw(tile, block_row, j / 16, 4 * (i % 8) + j % 8 / 2);
  const Expr word =
      if_then_else(i & 8, if_then_else(j & 8, words[3], words[2]), if_then_else(j & 8, words[1], words[0]));
  return if_then_else(j & 1, word >> 16, word & 0xffff) >= generator_.value().threshold;
}

std::function<Expr(const Expr&, const Expr&)> Dropout::draw_tile(const QueryTile& tile, const Expr& first_key,
                                                                 int64_t rows, int64_t columns,
                                                                 int threads) const {
  if (!generator_ || std::gcd(rows, columns) % 16 != 0)
    return [=, this](const Expr& i, const Expr& j) { return keeps(tile, i, first_key + j); };
  // A word has a byte for each of up to four blocks, one below the other.
  const int64_t blocks = std::gcd(rows / 16, 4);
  auto kept = alloc_fragment(u32, {rows / 16 / blocks, columns / 16, 32}, "kept");
  if (threads == 2 * columns)
    annotate_layout(kept,
                    make_fragment_layout({{kept.shape()[0], 0, 1}}, {{32, 2, 1}}, {{columns / 16, 1, 1}}));
  for (auto [m, n, lane] : parallel(kept.shape()[0], kept.shape()[1], 32)) {
    Var bits(u32, 0);
    for (int64_t byte = 0; byte < blocks; ++byte) {
      const auto words = draw(tile, cast(u32, tile.first_query / 16 + m * blocks + byte),
                              cast(u32, first_key / 16 + n), cast(u32, lane));
      for (int field = 0; field < 8; ++field) {
        const Expr value = words.at(field / 2) >> 16 * (field % 2) & 0xffff;
        bits = if_then_else(value >= generator_->threshold, bits | int64_t{1} << (8 * byte + field), bits);
      }
    }
    kept(m, n, lane) = bits;
  }
  auto swapped = alloc_fragment(u32, {kept.shape()[0], kept.shape()[1], 8, 8}, "swapped");
  for (auto [m, n, i, j] : parallel(kept.shape()[0], kept.shape()[1], 8, 8))
    swapped(m, n, i, j) = kept(m, n, 4 * i + j / 2) >> cast(u32, j % 2);
  return [=](const Expr& i, const Expr& j) {
    return (swapped(i / (16 * blocks), j / 16, i % 8, j % 8) >>
                cast(u32, 4 * (i / 8 % (2 * blocks)) + 2 * (j / 8 % 2)) &
            1) != 0;
  };
}

void Dropout::apply(const QueryTile& tile, const Expr& first_key, const Buffer& weights) const {
  if (!rate_) return;
  for (auto [i, j] : parallel(weights.shape()[0], weights.shape()[1])) {
    // Only by blocks can the CUDA compiler see that a thread's two rows share their draws.
    const bool in_blocks = generator_ && weights.shape()[0] % 16 == 0;
    const Expr kept = in_blocks ? drawn(tile, cast(u32, tile.first_query / 16) + cast(u32, i / 16),
                                        cast(u32, i), cast(u32, first_key + j))
                                : keeps(tile, i, first_key + j);
    weights(i, j) = if_then_else(kept, weights(i, j), 0);
  }
}

}  // namespace tl::kernels
