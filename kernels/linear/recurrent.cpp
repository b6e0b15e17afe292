// Linear attention a token at a time and all in f32, as its definition has it.
#include "kernels/host/parameters.h"
#include "kernels/linear/factors.h"
#include "kernels/linear/forms.h"

namespace tl::kernels {
namespace {

constexpr int64_t kCheckedAtOnce = 1024;

// For states that are updated in place: a launch of its own checks everything before any of them changes.
void check_inputs(Kernel& k, const LinearInputs& in, const Buffer& indices, const Expr& slots) {
  const LinearAttentionConfig& config = in.config;
  const Buffer users = k.workspace("state_users", i32, {slots}, {.zeroed = true});
  const int64_t channels = config.gating == Gating::channel ? config.key_dim : 1;
  const Expr b = k.grid(in.all_sequences());
  in.check_bound(b);
  const Expr slot = indices(b);
  check(b >= in.sequences || (slot >= -1 && slot < slots),
        "each of 'state_indices' must be -1 or name one of 'states'");
  check(atomic_add(users(if_then_else(b < in.sequences, slot, -1)), 1) == 0,
        "'state_indices' names a state twice");
  if (config.gating == Gating::none) return;
  const Tokens tokens = in.tokens_of(b);
  for (const Expr t : serial(config.gating == Gating::head ? min(tokens.count, 1) : tokens.count)) {
    for (const Expr first : serial(0, in.heads * channels, kCheckedAtOnce)) {
      for (const Expr i : parallel(kCheckedAtOnce))
        in.check_gate(in.gate(tokens, t, (first + i) / channels, (first + i) % channels));
    }
  }
}

}  // namespace

void attend_in_turn(Kernel& k, const LinearInputs& in, const Buffer& o, const StateSlots& states) {
  const LinearAttentionConfig& config = in.config;
  const auto& [old_state, new_state, indices] = states;
  const int64_t depth = config.key_dim;
  const int64_t columns = config.block_values;
  auto [part, head, b] =
      k.grid(ceildiv(config.value_dim, columns), in.heads, in.all_sequences(), config.schedule.grid);
  if (!indices) in.check_bound(b);
  const Tokens tokens = in.tokens_of(b);
  const Expr slot = indices ? if_then_else(b < in.sequences, cast(i64, (*indices)(b)), -1) : b;
  auto state = alloc_fragment(f32, {depth, columns}, "state");
  auto q = alloc_shared(config.dtype, {in.chunk, depth}, "q_tile");
  auto keys = alloc_shared(config.dtype, {in.chunk, depth}, "k_tile");
  auto values = alloc_shared(config.dtype, {in.chunk, columns}, "v_tile");
  auto kept = alloc_fragment(f32, {depth}, "kept");
  auto lost = alloc_fragment(f32, {depth}, "lost");
  auto u = alloc_fragment(f32, {columns}, "written");
  auto sums = alloc_fragment(f32, {columns}, "sums");
  const auto sum_over_channels = [&](const auto& term) { reduce_sum(computed_like(state, term), sums, 0); };

  if (old_state)
    copy((*old_state)(slot, head, all, block(part, columns)), state);
  else
    clear(state);
  const auto take = [&](const Tokens& run, const Expr& t) {
    for (const Expr d : parallel(depth)) {
      // The decay is kept - lost. Near 1, only the loss has its digits; near 0, subtracting it would cancel
      // those of the state.
      const Expr gate = in.steady_gate ? in.steady_gate(head, d) : in.gate(run, t, head, d);
      if (!indices) in.check_gate(gate);
      kept(d) = if_then_else(gate > -1, 1, exp(gate));
      lost(d) = if_then_else(gate > -1, -expm1(gate), 0);
    }
    copy(values(t, all), u);
    if (config.beta) {
      sum_over_channels(
          [&](const Expr& d, const Expr& j) { return keys(t, d) * (kept(d) - lost(d)) * state(d, j); });
      for (const Expr j : parallel(columns)) u(j) = in.strength_of(run, t, head) * (u(j) - sums(j));
    }
    if (in.bonus)
      sum_over_channels([&](const Expr& d, const Expr& j) {
        return q(t, d) * fma(in.bonus(head, d) * keys(t, d), u(j), state(d, j));
      });
    for (auto [d, j] : parallel(depth, columns))
      state(d, j) = fma(kept(d), state(d, j), keys(t, d) * u(j) - lost(d) * state(d, j));
    if (!in.bonus) sum_over_channels([&](const Expr& d, const Expr& j) { return q(t, d) * state(d, j); });
    for (const Expr j : parallel(columns)) in.at(o, run, t, {head, part * columns + j}) = in.scale * sums(j);
  };
  for (const Expr n : pipelined(ceildiv(tokens.rows, in.chunk), {.num_stages = config.schedule.num_stages})) {
    const Tokens run = tokens.run(n, in.chunk);
    in.load(in.q, run, in.key_head(head), 0, q);
    in.load(in.keys, run, in.key_head(head), 0, keys);
    in.load(in.v, run, head, part * columns, values);
    for (const Expr t : serial(run.rows)) take(run, t);
  }
  if (new_state) copy(state, (*new_state)(slot, head, all, block(part, columns)));
}

Program linear_attention_recurrent(const LinearAttentionConfig& given) {
  Kernel k("linear_attention_recurrent");
  auto in = LinearInputs::declare(k, completed_recurrent("linear_attention_recurrent", given), 1);
  const LinearAttentionConfig& config = in.config;
  in.chunk = tokens_in_a_load(config.key_dim);
  const Buffer o = k.output("o", config.dtype, in.for_each_token({in.heads, config.value_dim}));
  if (config.state_indices) {
    const Expr slots = k.dims(Size{"slots", 4});
    const Buffer states = k.inout("states", f32, {slots, in.heads, config.key_dim, config.value_dim});
    const Buffer indices = k.input("state_indices", config.index_dtype, {in.sequences});
    check_inputs(k, in, indices, slots);
    attend_in_turn(k, in, o, {states, states, indices});
  } else {
    const auto new_state =
        config.state_out ? std::optional(k.output("new_state", f32, in.shape_of_state())) : std::nullopt;
    attend_in_turn(k, in, o, {in.state, new_state});
  }
  return k.finish();
}

}  // namespace tl::kernels
