// The launches of linear attention's backward pass. A scan forward finds each chunk's state again, and one
// backward its gradient, and d_v. The chunks are then independent. Last, what several heads or chunks share
// is added up, in a fixed order.
#include "kernels/host/parameters.h"
#include "kernels/linear/gradients.h"
#include "kernels/linear/scan.h"
#include "kernels/linear/steps.h"

namespace tl::kernels {
namespace {

void scan_both_ways(Kernel& k, const LinearInputs& in, const Chunks& chunks, const GradientTensors& tensors) {
  const auto d_new_state =
      in.config.state_out ? std::optional(k.input("d_new_state", f32, in.shape_of_state())) : std::nullopt;
  const auto d_state = in.state ? std::optional(k.output("d_state", f32, in.shape_of_state())) : std::nullopt;
  const Scans scans(k, in, chunks);
  const ForwardResults forward = {.states = tensors.states, .errors = tensors.errors};
  const std::optional backward = BackwardResults{tensors.d_v, tensors.d_states};
  scans.run(k, Direction::forward, states_in(in.state), nullptr,
            [&](ChunkTerms& at, const Expr& column, const Buffer& state, bool wants_results) {
              step_forward(in, at, column, state, wants_results ? forward : ForwardResults{});
            });
  scans.run(k, Direction::backward, states_in(d_new_state), states_in(d_state),
            [&](ChunkTerms& at, const Expr& column, const Buffer& state, bool wants_results) {
              step_backward(in, at, tensors.d_o, column, state, wants_results ? backward : std::nullopt);
            });
}

void add_up_heads(Kernel& k, const LinearInputs& in, const Chunks& chunks, const GradientTensors& tensors) {
  const int64_t depth = in.depth;
  const Chunk chunk = chunks.launch(k, in.key_heads, {});
  for (const auto& [from, to] :
       {std::pair(tensors.q_of_heads, tensors.d_q), std::pair(tensors.k_of_heads, tensors.d_k)}) {
    const Buffer sum = zeros(kChunk, depth);
    for (const Expr member : serial(in.group()))
      for (auto [t, d] : parallel(kChunk, depth))
        sum(t, d) += in.read(from, chunk.tokens, t, {chunk.head * in.group() + member, d});
    in.store(sum, to, chunk.tokens, chunk.head, 0);
  }
}

void add_up_chunks(Kernel& k, const LinearInputs& in, const Chunks& chunks, const GradientTensors& tensors) {
  constexpr int64_t kAtOnce = 32;
  const Expr head = k.grid(in.heads);
  const auto sum_of = [&](const Buffer& parts, int64_t columns) {
    const Buffer sums = zeros(kAtOnce, columns);
    for (const Expr n : serial(ceildiv(chunks.count(), kAtOnce)))
      for (auto [i, d] : parallel(kAtOnce, columns)) sums(i, d) += parts(n * kAtOnce + i, head, d);
    return sums;
  };
  if (tensors.gate_parts) {
    auto total = alloc_fragment(f32, {1}, "d_log_decay");
    reduce_sum(sum_of(*tensors.gate_parts, kChunk), total, {0, 1});
    tensors.d_gates.value()(head) = total(0);
  }
  if (!tensors.bonus_parts) return;
  auto totals = alloc_fragment(f32, {in.depth}, "d_bonus");
  reduce_sum(sum_of(*tensors.bonus_parts, totals.shape()[0]), totals, 0);
  copy(totals, tensors.d_bonus.value()(head, range(0, totals.shape()[0])));
}

}  // namespace

GradientTensors::GradientTensors(Kernel& k, const LinearInputs& in, const Chunks& chunks)
    : d_o(k.input("d_o", in.config.dtype, in.for_each_token({in.heads, in.config.value_dim}))),
      d_q(k.output("d_q", in.config.dtype, in.for_each_token({in.key_heads, in.config.key_dim}))),
      d_k(k.output("d_k", in.config.dtype, in.for_each_token({in.key_heads, in.config.key_dim}))),
      d_v(k.output("d_v", in.config.dtype, in.for_each_token({in.heads, in.config.value_dim}))),
      q_of_heads(in.config.grouped_heads ? k.workspace("d_q_of_heads", in.config.dtype,
                                                       in.for_each_token({in.heads, in.config.key_dim}))
                                         : d_q),
      k_of_heads(in.config.grouped_heads ? k.workspace("d_k_of_heads", in.config.dtype,
                                                       in.for_each_token({in.heads, in.config.key_dim}))
                                         : d_k),
      states(k.workspace("states", bf16, {chunks.count(), in.heads, in.config.value_dim, in.depth})),
      d_states(k.workspace("d_states", bf16, {chunks.count(), in.heads, in.config.value_dim, in.depth})) {
  const auto parts = [&](const char* name, int64_t columns) {
    return k.workspace(name, f32, {chunks.count(), in.heads, columns}, {.zeroed = true});
  };
  if (in.config.gating != Gating::none) d_gates.emplace(k.output("d_log_decay", f32, in.shape_of_gates()));
  if (in.config.gating == Gating::head) gate_parts.emplace(parts("d_log_decay_parts", kChunk));
  if (in.config.beta) {
    d_beta.emplace(k.output("d_beta", f32, in.for_each_token({in.heads})));
    errors.emplace(
        k.workspace("errors", bf16, {chunks.count(), in.heads, kChunk, round_up(in.config.value_dim, 8)}));
  }
  if (!in.bonus) return;
  d_bonus.emplace(k.output("d_bonus", f32, {in.heads, in.config.key_dim}));
  bonus_parts.emplace(parts("d_bonus_parts", in.depth));
}

Program linear_attention_backward(const LinearAttentionConfig& config) {
  Kernel k("linear_attention_backward");
  const auto in = LinearInputs::declare(k, completed("linear_attention_backward", config), kUsualTokens);
  const Chunks chunks(k, in);
  const GradientTensors tensors(k, in, chunks);
  scan_both_ways(k, in, chunks, tensors);
  differentiate_chunks(k, in, chunks, tensors);
  if (config.grouped_heads) add_up_heads(k, in, chunks, tensors);
  if (tensors.gate_parts || tensors.bonus_parts) add_up_chunks(k, in, chunks, tensors);
  return k.finish();
}

}  // namespace tl::kernels
