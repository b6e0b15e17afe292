#include "kernels/linear/decays.h"

#include <bit>
#include <numbers>

namespace tl::kernels {
namespace {

// 2 to this power is 0 in f32. Steeper gates would only take digits from the sums.
constexpr double kSteepest = -150;

}  // namespace

Decays::Decays(const LinearInputs& in, const Chunk& chunk, const Expr& first_channel, int64_t channels,
               bool checks)
    : Decays(in, in.config.gating == Gating::channel ? alloc_shared(f32, {kChunk, channels}, "gate_sums")
                                                     : alloc_shared(f32, {kChunk}, "gate_sums")) {
  const auto gate = [&](const Expr& t, const Expr& d) {
    return max(in.gate(chunk.tokens, t, chunk.head, first_channel + d) * std::numbers::log2e, kSteepest);
  };
  if (by_channel()) {
    for (auto [t, d] : parallel(kChunk, channels)) sums_(t, d) = gate(t, d);
  } else {
    for (const Expr t : parallel(kChunk)) sums_(t) = gate(t, 0);
  }
  if (in.log_decay && checks) {
    auto greatest = alloc_fragment(f32, {1}, "greatest_gate");
    reduce_max(sums_, greatest, by_channel() ? Axes{0, 1} : Axes{0});
    LinearInputs::check_gate(greatest(0));
  }
  sum_along_tokens(sums_);
}

void sum_along_tokens(const Buffer& tile, bool reverse) {
  if (tile.shape().size() == 1) return cumsum(tile, tile, 0, {.reverse = reverse});
  for (const Expr d : parallel(tile.shape()[1])) {
    Var sum(f32, 0);
    for (int64_t step = 0; step < kChunk; ++step) {
      const int64_t t = reverse ? kChunk - 1 - step : step;
      sum += tile(t, d);
      tile(t, d) = sum;
    }
  }
}

// With a bonus, a token reads the state before its own gate.
Expr Decays::sum_at_read(const Expr& t, const Expr& d) const {
  return reads_old_state_ ? if_then_else(t > 0, sum(max(t - 1, 0), d), 0) : sum(t, d);
}

void Decays::for_each_level(const std::function<void(const Level&)>& body) const {
  if (!by_channel()) {
    const auto pair = [&](const Expr& t, const Expr& s, const Expr& product) {
      return if_then_else(s < t, product * between(t, s), 0);
    };
    return body({nullptr, pair});
  }
  for (const Expr level : serial(std::countr_zero<uint64_t>(kChunk))) {
    const Expr half = 1 << cast(i32, level);
    const auto factor = [&](const Expr& t, const Expr& d) {
      const Expr token = cast(i32, t);
      const Expr before_cut = ((token & -2 * half) + half - 1) & (kChunk - 1);
      const Expr own = reads_old_state_ ? if_then_else((token & half) != 0, max(token - 1, 0), token) : token;
      return exp2(-abs(sum(own, d) - sum(before_cut, d)));
    };
    body({factor, [&](const Expr& t, const Expr& s, const Expr& product) {
            return if_then_else(s < t && cast(i32, t ^ s) >> cast(i32, level) == 1, product, 0);
          }});
  }
}

}  // namespace tl::kernels
