#include "kernels/rwkv/layer.h"

#include <fmt/format.h>

#include "kernels/host/parameters.h"

namespace tl::kernels {
namespace {

constexpr double kLayerNormEps = 1e-5;

}  // namespace

RwkvLayer RwkvLayer::declare(Kernel& k, const RwkvConfig& config, const std::optional<Expr>& batch,
                             const std::optional<Expr>& tokens) {
  using Shape = std::vector<Operand>;
  const int64_t H = config.heads;
  const int64_t N = config.head_size;
  const int64_t C = H * N;
  const auto for_batch = [&](const Shape& extents) {
    Shape shape = batch ? Shape{*batch} : Shape{};
    for (const Operand& extent : extents) shape.push_back(extent);
    return shape;
  };
  const Shape of_x = for_batch(tokens ? Shape{*tokens, C} : Shape{C});
  const Shape of_decay = config.version == RwkvVersion::v5_2 ? Shape{H, N} : Shape{H};
  const auto vector = [&](const char* name) { return k.input(name, config.dtype, {C}); };
  const auto matrix = [&](const char* name) { return k.input(name, config.dtype, {C, C}); };

  const Buffer x = k.input("x", config.dtype, of_x);
  const Buffer sx = k.input("sx", config.dtype, for_batch({C}));
  const Buffer state = k.input("state", f32, for_batch({H, N, N}));
  const std::array norms = {vector("ln_w"), vector("ln_b"), k.input("gn_w", f32, {C}),
                            k.input("gn_b", f32, {C})};
  const std::array mixes = {vector("mix_k"), vector("mix_v"), vector("mix_r")};
  std::vector<Matrix> projections = {
      {mixes[0], matrix("wk")}, {mixes[1], matrix("wv")}, {mixes[2], matrix("wr")}};
  const std::array rest = {matrix("wo"), k.input("decay", f32, of_decay), k.input("bonus", f32, of_decay)};
  if (config.version != RwkvVersion::v5) projections.push_back({vector("mix_g"), matrix("wg")});
  const Expr eps = k.scalar("eps", f32, kRwkvEps);
  k.require(bitcast(i32, eps) >= 0, "eps must not be negative");
  return {x,
          sx,
          state,
          norms[0],
          norms[1],
          norms[2],
          norms[3],
          projections,
          rest[0],
          rest[1],
          rest[2],
          k.output("out", config.dtype, of_x),
          k.output("xx", config.dtype, for_batch({C})),
          k.output("new_state", f32, for_batch({H, N, N})),
          eps};
}

Buffer RwkvLayer::layer_norm(const Buffer& token) const {
  const int64_t C = token.shape()[0];
  auto exact = alloc_fragment(f32, {1, C}, "token");
  auto normal = alloc_fragment(token.dtype(), {C}, "normal");
  for (auto [i, c] : parallel(1, C)) exact(i, c) = token(c);
  standardize(exact, kLayerNormEps);
  for (const Expr c : parallel(C)) normal(c) = exact(0, c) * LnW(c) + LnB(c);
  return normal;
}

Expr RwkvLayer::mixed(size_t projection, const Expr& c, const Expr& now, const Expr& before) const {
  const Expr mix = projections[projection].mix(c);
  return now * mix + before * (1 - mix);
}

Expr RwkvLayer::gated(const Expr& normal, const std::optional<Expr>& gate) const {
  const Expr y = cast(X.dtype(), normal);
  return gate ? y * (*gate * sigmoid(*gate)) : y;
}

Expr of_key(const Buffer& values, const Expr& head, const Expr& channel) {
  return values.shape().size() == 1 ? values(head) : values(head, channel);
}

void standardize(const Buffer& rows, const Expr& eps) {
  const int64_t count = rows.shape()[0];
  const int64_t width = rows.shape()[1];
  auto sum = alloc_fragment(f32, {count}, "sum");
  auto squares = alloc_fragment(f32, {count, width}, "squares");
  reduce_sum(rows, sum, 1);
  for (auto [i, j] : parallel(count, width)) {
    rows(i, j) -= sum(i) / width;
    squares(i, j) = rows(i, j) * rows(i, j);
  }
  reduce_sum(squares, sum, 1);
  for (auto [i, j] : parallel(count, width)) rows(i, j) *= rsqrt(sum(i) / width + eps);
}

GridOptions rounding_each_step(GridOptions options) {
  options.fused_math = options.fused_math.value_or(false);
  return options;
}

void demand_valid(const char* program, const RwkvConfig& config) {
  constexpr int64_t kMostChannels = 16384;

  demand_float(program, config.dtype, false);
  demand_positive(program, {{"heads", config.heads},
                            {"head_size", config.head_size},
                            {"block_k", config.block_k},
                            {"block_n", config.block_n}});
  const int64_t size = config.head_size;
  if (size > 64 && size != 128) {
    throw Error(fmt::format("{}: head_size is {}; it must be at most 64, or 128", program, size));
  }
  if (config.heads > kMostChannels / size)
    throw Error(fmt::format("{}: {} heads of {} are over the limit of {} channels", program, config.heads,
                            size, kMostChannels));
}

}  // namespace tl::kernels
