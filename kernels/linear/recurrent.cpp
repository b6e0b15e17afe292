// Linear attention a token at a time and all in f32, as its definition has it.
#include "kernels/host/parameters.h"
#include "kernels/linear/factors.h"
#include "kernels/linear/host/configuration.h"
#include "kernels/linear/inputs.h"

namespace tl::kernels {
namespace {

constexpr int64_t kCheckedAtOnce = 1024;

// States are updated in place, so a launch of its own checks everything before any of them changes.
void check_inputs(Kernel& k, const LinearInputs& in, const std::optional<Buffer>& indices,
                  const Expr& slots) {
  const LinearAttentionConfig& config = in.config;
  const auto users =
      indices ? std::optional(k.workspace("state_users", i32, {slots}, {.zeroed = true})) : std::nullopt;
  const int64_t channels = config.gating == Gating::channel ? config.key_dim : 1;
  const Expr b = k.grid(in.all_sequences());
  in.check_bound(b);
  if (indices) {
    const Expr slot = (*indices)(b);
    check(b >= in.sequences || (slot >= -1 && slot < slots),
          "each of 'state_indices' must be -1 or name one of 'states'");
    check(atomic_add(users.value()(if_then_else(b < in.sequences, slot, -1)), 1) == 0,
          "'state_indices' names a state twice");
  }
  if (!in.log_decay) return;
  const Tokens tokens = in.tokens_of(b);
  for (const Expr t : serial(config.gating == Gating::head ? min(tokens.count, 1) : tokens.count)) {
    for (const Expr first : serial(0, in.heads * channels, kCheckedAtOnce)) {
      for (const Expr i : parallel(kCheckedAtOnce))
        LinearInputs::check_gate(in.gate(tokens, t, (first + i) / channels, (first + i) % channels));
    }
  }
}

}  // namespace

Program linear_attention_recurrent(const LinearAttentionConfig& given) {
  Kernel k("linear_attention_recurrent");
  const LinearInputs in(k, completed_recurrent(given), 1);
  const LinearAttentionConfig& config = in.config;
  const int64_t depth = config.key_dim;
  const int64_t columns = config.block_values;
  const Buffer o = k.output("o", config.dtype, in.for_each_token({in.heads, config.value_dim}));
  const Expr slots = config.state_indices ? k.dims(Size{"slots", 4}) : in.sequences;
  const auto states = config.state_indices
                          ? std::optional(k.inout("states", f32, {slots, in.heads, depth, config.value_dim}))
                          : std::nullopt;
  const auto indices =
      states ? std::optional(k.input("state_indices", config.index_dtype, {in.sequences})) : std::nullopt;
  const auto new_state =
      config.state_out ? std::optional(k.output("new_state", f32, in.shape_of_state())) : states;
  const auto old_state = states ? states : in.state;
  if (in.log_decay || in.cu_seqlens || indices) check_inputs(k, in, indices, slots);

  auto [part, head, b] =
      k.grid(ceildiv(config.value_dim, columns), in.heads, in.all_sequences(), config.schedule.grid);
  const Tokens tokens = in.tokens_of(b);
  const Expr slot = indices ? if_then_else(b < in.sequences, cast(i64, (*indices)(b)), -1) : b;
  auto state = alloc_fragment(f32, {depth, columns}, "state");
  auto q = alloc_fragment(f32, {depth}, "q");
  auto key = alloc_fragment(f32, {depth}, "k");
  auto kept = alloc_fragment(f32, {depth}, "kept");
  auto lost = alloc_fragment(f32, {depth}, "lost");
  auto u = alloc_fragment(f32, {columns}, "written");
  auto sums = alloc_fragment(f32, {columns}, "sums");
  const auto sum_over_channels = [&](const auto& term) { reduce_sum(computed_like(state, term), sums, 0); };

  if (old_state)
    copy((*old_state)(slot, head, all, block(part, columns)), state);
  else
    clear(state);
  for (const Expr t : serial(tokens.rows)) {
    for (const Expr d : parallel(depth)) {
      q(d) = in.read(in.q, tokens, t, {in.key_head(head), d});
      key(d) = in.read(in.keys, tokens, t, {in.key_head(head), d});
      // The decay is kept - lost. Near 1, only the loss has its digits; near 0, subtracting it would cancel
      // those of the state.
      const Expr gate = in.gate(tokens, t, head, d);
      kept(d) = if_then_else(gate > -1, 1, exp(gate));
      lost(d) = if_then_else(gate > -1, -expm1(gate), 0);
    }
    for (const Expr j : parallel(columns)) u(j) = in.read(in.v, tokens, t, {head, part * columns + j});
    if (in.beta) {
      sum_over_channels(
          [&](const Expr& d, const Expr& j) { return key(d) * (kept(d) - lost(d)) * state(d, j); });
      for (const Expr j : parallel(columns)) u(j) = in.read(*in.beta, tokens, t, {head}) * (u(j) - sums(j));
    }
    if (in.bonus)
      sum_over_channels([&](const Expr& d, const Expr& j) {
        return q(d) * fma((*in.bonus)(head, d) * key(d), u(j), state(d, j));
      });
    for (auto [d, j] : parallel(depth, columns))
      state(d, j) = fma(kept(d), state(d, j), key(d) * u(j) - lost(d) * state(d, j));
    if (!in.bonus) sum_over_channels([&](const Expr& d, const Expr& j) { return q(d) * state(d, j); });
    for (const Expr j : parallel(columns))
      in.at(o, tokens, t, {head, part * columns + j}) = in.scale * sums(j);
  }
  if (new_state) copy(state, (*new_state)(slot, head, all, block(part, columns)));
  return k.finish();
}

}  // namespace tl::kernels
