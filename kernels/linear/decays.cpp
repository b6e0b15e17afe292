#include "kernels/linear/decays.h"

#include <numbers>

namespace tl::kernels {
namespace {

// 2 to this power is 0 in f32. Steeper gates would only take digits from the sums.
constexpr double kSteepest = -150;

Expr in_base_2(const Expr& gate) { return max(gate * std::numbers::log2e, kSteepest); }

// As in an accumulator, from which 16-bit tiles go to shared memory and back in wide accesses.
TileLayout tokens_within_warps(int64_t channels) {
  return make_fragment_layout({{2, 1, 1}, {2, 0, 8}, {8, 1, 8}}, {{4, 1, 2}, {8, 0, 1}},
                              {{channels / 16, 0, 16}});
}

}  // namespace

Decays::Decays(const LinearInputs& in, const Chunk& chunk, const Expr& first_channel, int64_t channels,
               Use use)
    : Decays(in, in.config.gating == Gating::channel ? alloc_fragment(f32, {channels, kChunk}, "gate_sums")
                                                     : alloc_shared(f32, {in.chunk}, "gate_sums")) {
  const bool by_channel = in.config.gating == Gating::channel;
  const auto gate = [&](const Expr& d, const Expr& t) {
    return in_base_2(in.gate(chunk.tokens, t, chunk.head, first_channel + d));
  };
  auto gates = alloc_fragment(f32, sums_.shape(), "gates");
  if (by_channel) {
    if (use == Use::first) annotate_layout(gates, tokens_within_warps(channels));
    for (auto [d, t] : parallel(channels, kChunk)) gates(d, t) = gate(d, t);
  } else {
    for (const Expr t : parallel(in.chunk)) gates(t) = gate(0, t);
  }
  if (in.config.gating > Gating::head && use == Use::first) {
    auto greatest = alloc_fragment(f32, {1}, "greatest_gate");
    reduce_max(gates, greatest, by_channel ? Axes{0, 1} : Axes{0});
    in.check_gate(greatest(0));
  }
  cumsum(gates, sums_, by_channel ? 1 : 0);
  if (!by_channel) return;
  tokens_.emplace(chunk.tokens.count);
  const Buffer& totals = totals_.emplace(alloc_fragment(f32, {channels}, "gate_totals"));
  reduce_min(sums_, totals, 1);
  if (!reads_old_state_) return;
  for (auto [d, t] : parallel(channels, kChunk)) gates(d, t) = min(sums_(d, t) - gates(d, t), 0);
  sums_before_.emplace(gates);
}

// The sums go on past the last token, where the keys are 0. So they are the same for each chunk.
Decays::Decays(const LinearInputs& in, const Chunk& chunk)
    : Decays(in, computed(f32, {in.chunk},
                          [gate = in.steady_gate ? in_base_2(in.steady_gate(chunk.head, 0))
                                                 : cast(f32, 0)](const Expr& t) { return gate * (t + 1); })) {
  tokens_.emplace(chunk.tokens.count);
}

Expr Decays::total(const Expr& d) const {
  if (totals_) return (*totals_)(d);
  return sums_(tokens_ ? *tokens_ - 1 : Expr(sums_.shape()[0] - 1));
}

// With a bonus, a token reads the state before its own gate.
Expr Decays::sum_at_read(const Expr& d, const Expr& t) const {
  if (!reads_old_state_) return sum(d, t);
  return sums_before_ ? Expr((*sums_before_)(d, t)) : if_then_else(t > 0, sums_(max(t - 1, 0)), 0);
}

void Decays::for_each_level(DType factors, const std::function<void(const Level&)>& body) const {
  const int64_t channels = sums_.shape()[0];
  for (int64_t half = 1; half < kChunk; half *= 2) {
    // The branch also keeps ptxas from starting several levels at once, for which it lacks the registers.
    when(tokens_.value() > half, [&] {
      const Level level = {half, alloc_fragment(factors, sums_.shape(), "factors")};
      auto at_cut = alloc_fragment(f32, {channels, kChunk / (2 * half)}, "sums_at_cuts");
      for (auto [d, n] : parallel(channels, at_cut.shape()[1]))
        at_cut(d, n) = sums_(d, 2 * half * n + (half - 1));
      for (auto [d, t] : parallel(channels, kChunk))
        level.factors(d, t) = exp2(-abs(if_then_else(level.is_after_cut(t), sum_at_read(d, t), sum(d, t)) -
                                        at_cut(d, t / (2 * half))));
      body(level);
    });
  }
}

}  // namespace tl::kernels
