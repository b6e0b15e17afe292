// Linear attention a token at a time and all in f32, as its definition has it.
#include "kernels/host/parameters.h"
#include "kernels/linear/factors.h"
#include "kernels/linear/forms.h"

namespace tl::kernels {
namespace {

constexpr int64_t kCheckedAtOnce = 1024;

// States may be updated in place, so a launch of its own checks everything before any of them changes.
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
  if (config.gating == Gating::none) return;
  const Tokens tokens = in.tokens_of(b);
  for (const Expr t : serial(config.gating == Gating::head ? min(tokens.count, 1) : tokens.count)) {
    for (const Expr first : serial(0, in.heads * channels, kCheckedAtOnce)) {
      for (const Expr i : parallel(kCheckedAtOnce))
        in.check_gate(in.gate(tokens, t, (first + i) / channels, (first + i) % channels));
    }
  }
}

// Some columns of a head, and the fragment that takes a token's.
struct Row {
  Buffer tensor;
  Expr head, column;
  Buffer fragment;
};

// Runs of tokens come through shared memory. One token at a time needs neither that nor a ring's barriers.
void for_each_token(const LinearInputs& in, const Tokens& tokens, const std::vector<Row>& rows,
                    const std::function<void(const Tokens& run, const Expr& t)>& body) {
  if (in.chunk == 1) {
    for (const Expr t : serial(tokens.rows)) {
      for (const auto& [tensor, head, column, fragment] : rows)
        for (const Expr d : parallel(fragment.shape()[0]))
          fragment(d) = in.read(tensor, tokens, t, {head, column + d});
      body(tokens, t);
    }
    return;
  }
  for (const Expr n :
       pipelined(ceildiv(tokens.rows, in.chunk), {.num_stages = in.config.schedule.num_stages})) {
    const Tokens run = tokens.run(n, in.chunk);
    std::vector<Buffer> tiles;
    for (const auto& [tensor, head, column, fragment] : rows)
      in.load(tensor, run, head, column,
              tiles.emplace_back(alloc_shared(tensor.dtype(), {in.chunk, fragment.shape()[0]}, "tokens")));
    for (const Expr t : serial(run.rows)) {
      for (size_t i = 0; i < rows.size(); ++i) copy(tiles[i](t, all), rows[i].fragment);
      body(run, t);
    }
  }
}

}  // namespace

void attend_in_turn(Kernel& k, const LinearInputs& in, const Buffer& o, const StateSlots& states) {
  const LinearAttentionConfig& config = in.config;
  const int64_t depth = config.key_dim;
  const int64_t columns = config.block_values;
  auto [part, head, b] =
      k.grid(ceildiv(config.value_dim, columns), in.heads, in.all_sequences(), config.schedule.grid);
  const Tokens tokens = in.tokens_of(b);
  const Expr slot = states.indices ? if_then_else(b < in.sequences, cast(i64, (*states.indices)(b)), -1) : b;
  auto state = alloc_fragment(f32, {depth, columns}, "state");
  auto q = alloc_fragment(f32, {depth}, "q");
  auto key = alloc_fragment(f32, {depth}, "k");
  auto kept = alloc_fragment(f32, {depth}, "kept");
  auto lost = alloc_fragment(f32, {depth}, "lost");
  auto u = alloc_fragment(f32, {columns}, "written");
  auto sums = alloc_fragment(f32, {columns}, "sums");
  const auto sum_over_channels = [&](const auto& term) { reduce_sum(computed_like(state, term), sums, 0); };
  // The decay is kept - lost. Near 1, only the loss has its digits; near 0, subtracting it would cancel those
  // of the state.
  const auto find_decay = [&](const Expr& d, const Expr& gate) {
    kept(d) = if_then_else(gate > -1, 1, exp(gate));
    lost(d) = if_then_else(gate > -1, -expm1(gate), 0);
  };
  const auto take_token = [&](const Tokens& run, const Expr& t) {
    if (in.log_decay)
      for (const Expr d : parallel(depth)) find_decay(d, in.gate(run, t, head, d));
    if (config.beta) {
      const Expr beta = in.strength_of(run, t, head);
      sum_over_channels(
          [&](const Expr& d, const Expr& j) { return key(d) * (kept(d) - lost(d)) * state(d, j); });
      for (const Expr j : parallel(columns)) u(j) = beta * (u(j) - sums(j));
    }
    if (in.bonus)
      sum_over_channels([&](const Expr& d, const Expr& j) {
        return q(d) * fma(in.bonus(head, d) * key(d), u(j), state(d, j));
      });
    for (auto [d, j] : parallel(depth, columns))
      state(d, j) = fma(kept(d), state(d, j), key(d) * u(j) - lost(d) * state(d, j));
    if (!in.bonus) sum_over_channels([&](const Expr& d, const Expr& j) { return q(d) * state(d, j); });
    for (const Expr j : parallel(columns)) in.at(o, run, t, {head, part * columns + j}) = in.scale * sums(j);
  };

  if (states.first)
    copy((*states.first)(slot, head, all, block(part, columns)), state);
  else
    clear(state);
  if (!in.log_decay) {
    const Expr gate = in.steady_gate ? in.steady_gate(head, 0) : cast(f32, 0);
    for (const Expr d : parallel(depth)) find_decay(d, gate);
    in.check_gate(gate);
  }
  for_each_token(in, tokens,
                 {{in.q, in.key_head(head), 0, q},
                  {in.keys, in.key_head(head), 0, key},
                  {in.v, head, part * columns, u}},
                 take_token);
  if (states.last) copy(state, (*states.last)(slot, head, all, block(part, columns)));
}

Program linear_attention_recurrent(const LinearAttentionConfig& given) {
  Kernel k("linear_attention_recurrent");
  auto in = LinearInputs::declare(k, completed_recurrent("linear_attention_recurrent", given), 1);
  const LinearAttentionConfig& config = in.config;
  in.chunk = 1;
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
    if (in.log_decay || in.cu_seqlens) check_inputs(k, in, std::nullopt, 0);
    attend_in_turn(k, in, o, {in.state, new_state});
  }
  return k.finish();
}

}  // namespace tl::kernels
