// Retention with decay, a token at a time and all in f32: R = g R + k^T v, then o = scale q R.
#include "kernels/host/parameters.h"
#include "kernels/retention/host/setup.h"

namespace tl::kernels {

Program retention_recurrent(const DecayConfig& config) {
  Kernel k("retention_recurrent");
  const DecayArguments given(k, DecayForm::recurrent, config);
  const auto& [B, S, H, Q, K, V, LogDecay, State, O, NewState, scale] = given;
  const int64_t D = config.key_dim;
  if (D > 2048) throw Error("retention_recurrent: key_dim is over 2048; the parallel form takes it");
  const int64_t steps = config.block_tokens != 0 ? config.block_tokens : power_of_two_for(8, 2048 / D);
  const int64_t columns = config.block_values != 0 ? config.block_values : power_of_two_for(32, 8192 / D);

  auto [part, h, b] = k.grid(ceildiv(config.value_dim, columns), H, B, config.schedule.grid);
  // g = kept - loss. Near 1, only the loss has its digits; near 0, subtracting it would cancel those of the
  // state.
  const Expr log_decay = given.log_decay(h);
  const Expr kept = if_then_else(log_decay > -1, 1, exp(log_decay));
  const Expr loss = if_then_else(log_decay > -1, -expm1(log_decay), 0);

  auto q = alloc_shared(config.dtype, {steps, D}, "q_tile");
  auto keys = alloc_shared(config.dtype, {steps, D}, "k_tile");
  auto values = alloc_shared(config.dtype, {steps, columns}, "v_tile");
  auto state = alloc_fragment(f32, {D, columns}, "state");
  auto terms = alloc_fragment(f32, {D, columns}, "terms");
  auto out = alloc_fragment(f32, {columns}, "out");

  if (State)
    copy((*State)(b, h, all, block(part, columns)), state);
  else
    clear(state);
  for (const Expr n : pipelined(ceildiv(S, steps), {.num_stages = config.schedule.num_stages})) {
    copy(Q(b, block(n, steps), h, all), q);
    copy(K(b, block(n, steps), h, all), keys);
    copy(V(b, block(n, steps), h, block(part, columns)), values);
    for (const Expr t : serial(min(S - n * steps, steps))) {
      for (auto [d, j] : parallel(D, columns)) {
        state(d, j) = fma(kept, state(d, j), cast(f32, keys(t, d)) * values(t, j) - loss * state(d, j));
        terms(d, j) = q(t, d) * state(d, j);
      }
      reduce_sum(terms, out, 0);
      for (const Expr j : parallel(columns)) O(b, n * steps + t, h, part * columns + j) = scale * out(j);
    }
  }
  if (NewState) copy(state, (*NewState)(b, h, all, block(part, columns)));
  return k.finish();
}

}  // namespace tl::kernels
