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
                                                     : alloc_shared(f32, {kChunk}, "gate_sums")) {
  const bool by_channel = in.config.gating == Gating::channel;
  const auto gate = [&](const Expr& d, const Expr& t) {
    return in_base_2(in.gate(chunk.tokens, t, chunk.head, first_channel + d));
  };
  auto gates = alloc_fragment(f32, sums_.shape(), "gates");
  if (by_channel) {
    if (use == Use::first) annotate_layout(gates, tokens_within_warps(channels));
    for (auto [d, t] : parallel(channels, kChunk)) gates(d, t) = gate(d, t);
  } else {
    for (const Expr t : parallel(kChunk)) gates(t) = gate(0, t);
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

SteadyDecays::SteadyDecays(const LinearInputs& in, const Expr& head)
    : gate_(in.steady_gate ? in_base_2(in.steady_gate(head, 0)) : cast(f32, 0)),
      from_start_(alloc_shared(f32, {in.chunk}, "from_start")),
      to_end_(alloc_shared(f32, {2 * in.chunk}, "to_end")),
      mask_(alloc_fragment(f32, {in.chunk, in.chunk}, "mask")) {
  const int64_t own_gate = in.config.bonus ? 0 : 1;
  for (const Expr t : parallel(in.chunk)) from_start_(t) = after(t + own_gate);
  for (const Expr t : parallel(2 * in.chunk)) to_end_(t) = after(max(in.chunk - 1 - t, 0));
  for (auto [t, s] : parallel(in.chunk, in.chunk))
    mask_(t, s) = if_then_else(s <= t, after(max(t - s - 1 + own_gate, 0)), 0);
}

Expr SteadyDecays::to_end(const Expr& t, const Expr& count) const {
  const int64_t chunk = from_start_.shape()[0];
  return to_end_(range(chunk - count, chunk))(t);
}

}  // namespace tl::kernels
