// RWKV-5 time mixing of a sequence. The products take all tokens at once, and the state takes them in turn,
// in f32 as in rwkv5_step.
#include <algorithm>

#include "kernels/host/parameters.h"
#include "kernels/rwkv/layer.h"
#include "tl/kernels/gemm.h"

namespace tl::kernels {
namespace {

using Buffers = std::vector<Buffer>;

// Point t mixes token t with the one before. Point T has only that one, and it is xx.
void mix_tokens(Kernel& k, const RwkvLayer& layer, const Expr& T, const Buffers& inputs) {
  const Expr t = k.grid(T + 1, rounding_each_step({}));
  const Buffer before = layer.layer_norm(layer.X(t - 1, all));
  const Buffer now = layer.layer_norm(layer.X(t, all));
  when(t == 0, [&] { copy(layer.Sx, before); });
  when(t == T, [&] { copy(before, layer.Xx); });
  for (size_t z = 0; z < inputs.size(); ++z)
    for (const Expr c : parallel(now.shape()[0])) inputs[z](t, c) = layer.mixed(z, c, now(c), before(c));
}

// result = input weights, rounded and added to `residual` if there is one.
void project(Kernel& k, const RwkvConfig& config, const Expr& T, const Buffer& input, const Buffer& weights,
             const Buffer& result, const std::optional<Buffer>& residual = std::nullopt) {
  const int64_t C = config.heads * config.head_size;
  const auto [rows, columns, depth] = gemm_tiles(config.dtype, config.tokens, C);
  auto [m, n] = k.grid(ceildiv(T, rows), ceildiv(C, columns), config.schedule.grid);
  auto a = alloc_shared(config.dtype, {rows, depth}, "input_tile");
  auto b = alloc_shared(config.dtype, {depth, columns}, "weight_tile");
  auto acc = alloc_fragment(f32, {rows, columns}, "acc");
  auto addend = alloc_shared(config.dtype, {rows, columns}, "residual_tile");
  if (residual) copy((*residual)(block(m, rows), block(n, columns)), addend);
  clear(acc);
  for (const Expr step : pipelined(ceildiv(C, depth), {.num_stages = config.schedule.num_stages})) {
    copy(input(block(m, rows), block(step, depth)), a);
    copy(weights(block(step, depth), block(n, columns)), b);
    gemm(a, b, acc);
  }
  if (residual)
    for (auto [i, j] : parallel(rows, columns)) acc(i, j) = addend(i, j) + cast(config.dtype, acc(i, j));
  copy(acc, result(block(m, rows), block(n, columns)));
}

// The value channels of a head are independent, so each warp takes a few, and needs no barrier.
void recur(Kernel& k, const RwkvLayer& layer, const RwkvConfig& config, const Expr& T, const Buffers& z,
           const Buffer& Y) {
  constexpr int64_t kSteps = 16;
  const int64_t N = config.head_size;
  int64_t columns = 8;
  while (N % columns != 0) columns /= 2;
  auto [part, h] = k.grid(N / columns, config.heads, {.threads = 32, .blocks_per_sm = 4});

  auto keys = alloc_shared(f32, {kSteps, N}, "keys");
  auto receptances = alloc_shared(f32, {kSteps, N}, "receptances");
  auto values = alloc_shared(f32, {kSteps, columns}, "values");
  auto state = alloc_fragment(f32, {N, columns}, "state");
  auto terms = alloc_fragment(f32, {N, columns}, "terms");
  const Buffer decay = layer.for_keys(layer.Decay, h);
  const Buffer bonus = layer.for_keys(layer.Bonus, h);
  auto y = alloc_fragment(f32, {columns}, "y");

  copy(layer.State(h, all, block(part, columns)), state);

  const Range channels = range(h * N + part * columns, columns);
  for (const Expr n : pipelined(ceildiv(T, kSteps), {.num_stages = 2})) {
    copy(z[kKey](block(n, kSteps), block(h, N)), keys);
    copy(z[kReceptance](block(n, kSteps), block(h, N)), receptances);
    copy(z[kValue](block(n, kSteps), channels), values);
    for (const Expr t : serial(min(T - n * kSteps, kSteps))) {
      for (auto [i, j] : parallel(N, columns)) {
        const Expr a = keys(t, i) * values(t, j);
        terms(i, j) = receptances(t, i) * fma(bonus(i), a, state(i, j));
        state(i, j) = fma(decay(i), state(i, j), a);
      }
      reduce_sum(terms, y, 0);
      copy(y, Y(n * kSteps + t, channels));
    }
  }
  copy(state, layer.NewState(h, all, block(part, columns)));
}

void normalize_heads(Kernel& k, const RwkvLayer& layer, const RwkvConfig& config, const Expr& T,
                     const Buffers& z, const Buffer& Y, const Buffer& result) {
  constexpr int64_t kTokens = 32;
  const int64_t N = config.head_size;
  auto [h, m] = k.grid(config.heads, ceildiv(T, kTokens));
  auto y = alloc_fragment(f32, {kTokens, N}, "y");
  copy(Y(block(m, kTokens), block(h, N)), y);
  standardize(y, layer.eps);
  for (auto [i, j] : parallel(kTokens, N)) {
    const Expr t = m * kTokens + i;
    const Expr c = h * N + j;
    result(t, c) = layer.gated(y(i, j) * layer.GnW(c) + layer.GnB(c),
                               layer.is_gated() ? std::optional<Expr>(z[kGate](t, c)) : std::nullopt);
  }
}

}  // namespace

Program rwkv5_sequence(const RwkvConfig& config) {
  demand_valid("rwkv5_sequence", config);
  const int64_t C = config.heads * config.head_size;
  Kernel k("rwkv5_sequence");
  const Expr T = k.dims(Size{"T", config.tokens});
  const RwkvLayer layer = RwkvLayer::declare(k, config, T);
  Buffers inputs;
  Buffers z;
  for (const char letter : std::string("kvrg", layer.projections.size())) {
    inputs.push_back(k.workspace({letter, 'x'}, config.dtype, {T, C}));
    z.push_back(k.workspace({letter}, f32, {T, C}));
  }
  const Buffer Y = k.workspace("y", f32, {T, C});

  mix_tokens(k, layer, T, inputs);
  for (size_t index = 0; index < z.size(); ++index)
    project(k, config, T, inputs[index], layer.projections[index].weights, z[index]);
  recur(k, layer, config, T, z, Y);
  const Buffer& gated = inputs.front();  // whose first use is over
  normalize_heads(k, layer, config, T, z, Y, gated);
  project(k, config, T, gated, layer.Wo, layer.Out, layer.X);
  return k.finish();
}

}  // namespace tl::kernels
