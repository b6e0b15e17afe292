// Retention with decay, a chunk of tokens at a time. A token meets those of its own chunk through their
// scores, and all earlier ones through the state R, the sum of their k^T v, each faded by its age.
#include "kernels/retention/chunkwise.h"

#include <functional>
#include <numbers>

#include "kernels/host/parameters.h"
#include "kernels/retention/host/setup.h"

namespace tl::kernels {
namespace {

using Units = std::function<Expr(const Expr& row)>;

// Rounds a fragment for the tensor cores. f16 lacks the range, so each row takes a unit that makes it fit.
Units round_rows(const Buffer& exact, const Buffer& rounded) {
  if (rounded.dtype() != f16) {
    copy(exact, rounded);
    return [](const Expr&) { return Expr(1.0); };
  }
  const int64_t rows = exact.shape()[0];
  auto unit = alloc_fragment(f32, {rows}, "unit");
  reduce_absmax(exact, unit, 1);
  for (const Expr i : parallel(rows)) unit(i) = max(unit(i), 0x1p-40) * 0x1p-15;
  for (auto [i, j] : parallel(rows, exact.shape()[1])) rounded(i, j) = exact(i, j) * (1 / unit(i));
  return [unit](const Expr& row) { return Expr(unit(row)); };
}

// Tokens of a chunk and columns of a block: 64 each, or less if q, k and the state would not fit.
std::pair<int64_t, int64_t> default_tiles(int64_t D, const std::string& arch) {
  constexpr int64_t kOtherBytes = 10 << 10;
  int64_t chunk = 64;
  int64_t columns = 64;
  while (2 * (2 * chunk + columns) * D + kOtherBytes > max_shared_bytes(arch))
    (chunk < columns ? columns : chunk) /= 2;
  return {chunk, columns};
}

}  // namespace

void scan_chunks(Kernel& k, const ChunkScan& scan, const DecayConfig& config) {
  const auto& [B, S, H, Q, K, V, O, LogDecay, State, NewState, scale, transposed_state, backwards] = scan;
  const DType dtype = config.dtype;
  const int64_t D = padded(config.key_dim);
  const auto [usual_chunk, usual_columns] = default_tiles(D, config.arch);
  const int64_t chunk = config.block_tokens != 0 ? config.block_tokens : usual_chunk;
  const int64_t columns = config.block_values != 0 ? config.block_values : usual_columns;

  // The value's columns are independent of one another, so several blocks can share a head.
  auto [part, h, b] = k.grid(ceildiv(config.value_dim, columns), H, B, config.schedule.grid);
  const Expr log2_decay = log_decay_of(LogDecay, h) * std::numbers::log2e;
  const auto decay = [&](const Expr& age) { return exp2(age * log2_decay); };

  auto q = alloc_shared(dtype, {chunk, D}, "q_tile");
  auto keys = alloc_shared(dtype, {chunk, D}, "k_tile");
  auto values = alloc_shared(dtype, {chunk, columns}, "v_tile");
  // R^T, so that the smaller of k and v is the one to be faded, and can stay in registers.
  auto state = alloc_fragment(f32, {columns, D}, "state");
  auto past = alloc_shared(dtype, {columns, D}, "past");
  auto fade = alloc_fragment(f32, {chunk}, "fade");
  auto faded = alloc_fragment(dtype, {chunk, columns}, "faded");
  auto scores = alloc_fragment(f32, {chunk, chunk}, "scores");
  auto mask = alloc_fragment(f32, {chunk, chunk}, "mask");
  auto weights = alloc_fragment(dtype, {chunk, chunk}, "weights");
  auto out = alloc_fragment(f32, {chunk, columns}, "out");

  // Going backwards, the state that is given lacks the scale of the tokens' terms, so it is divided by it.
  const Expr out_scale = backwards ? if_then_else(scale == 0, 1, scale) : scale;
  const auto token_decay = [&](const Expr& age) {
    return backwards ? if_then_else(scale == 0, 0, decay(age)) : decay(age);
  };
  const auto stored = [&](const Buffer& tensor, const Expr& j, const Expr& d) {
    return transposed_state ? tensor(b, h, part * columns + j, d) : tensor(b, h, d, part * columns + j);
  };

  for (auto [j, d] : parallel(columns, D)) {
    const Expr given = State ? Expr(stored(*State, j, d)) : Expr(0);
    state(j, d) = backwards ? given / out_scale : given;
  }
  for (auto [i, t] : parallel(chunk, chunk))
    mask(i, t) =
        backwards ? if_then_else(t >= i, token_decay(t - i), 0) : if_then_else(t <= i, decay(i - t), 0);
  for (const Expr t : parallel(chunk)) fade(t) = token_decay(backwards ? t + 1 : chunk - 1 - t);
  for (const Expr step : pipelined(ceildiv(S, chunk), {.num_stages = config.schedule.num_stages})) {
    const Expr n = backwards ? ceildiv(S, chunk) - 1 - step : step;
    const Range tokens = block(n, chunk);
    copy(Q(b, tokens, h, range(0, D)), q);
    copy(K(b, tokens, h, range(0, D)), keys);
    copy(V(b, tokens, h, block(part, columns)), values);
    const Expr length = min(S - n * chunk, chunk);
    const auto to_end = [&](const Expr& t) { return decay(max(length - 1 - t, 0)); };
    if (!backwards) {
      when(length < chunk, [&] {
        for (const Expr t : parallel(chunk)) fade(t) = to_end(t);
      });
    }

    gemm(q, keys, scores, {.transpose_b = true, .clear = true});
    const Units state_unit = round_rows(state, past);
    gemm(q, past, out, {.transpose_b = true, .clear = true});

    for (auto [t, j] : parallel(chunk, columns)) faded(t, j) = values(t, j) * fade(t);
    for (auto [j, d] : parallel(columns, D)) state(j, d) *= decay(length);
    gemm(faded, keys, state, {.transpose_a = true});

    for (auto [i, t] : parallel(chunk, chunk)) scores(i, t) *= mask(i, t);
    const Units unit = round_rows(scores, weights);
    for (auto [i, j] : parallel(chunk, columns))
      out(i, j) *= state_unit(j) * ((backwards ? to_end(i) : decay(i + 1)) / unit(i));
    gemm(weights, values, out);
    for (auto [i, j] : parallel(chunk, columns)) out(i, j) *= out_scale * unit(i);
    copy(out, O(b, tokens, h, block(part, columns)));
  }
  if (!NewState) return;
  for (auto [j, d] : parallel(columns, D))
    stored(*NewState, j, d) = backwards ? state(j, d) * out_scale : Expr(state(j, d));
}

Program retention_chunkwise(const DecayConfig& config) {
  Kernel k("retention_chunkwise");
  const auto [B, S, H, Q, K, V, LogDecay, State, O, NewState, scale] =
      DecayArguments(k, DecayForm::chunkwise, config);
  if (config.key_dim > kLongestChunkKey)
    throw Error("retention_chunkwise: key_dim is over 512; the parallel form takes it");
  scan_chunks(k, {B, S, H, Q, K, V, O, LogDecay, State, NewState, scale}, config);
  return k.finish();
}

}  // namespace tl::kernels
