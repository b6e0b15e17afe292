// How much of the state is left between the tokens of a chunk. No exponent here is positive, however steep
// the gates.
//
// Token t meets an earlier token s through sum_d a(d, t) b(d, s) exp(G(d, t) - G(d, s)), where G is the
// running sum of the gates. If the gates are the same for all channels, that is a matrix product and a mask.
// Otherwise the chunk is halved again and again, and each pair meets at the one level that parts them. There
// the decay is a factor from s up to the cut and one from the cut to t, so a level is again a matrix product.
#pragma once

#include "kernels/linear/chunks.h"

namespace tl::kernels {

// The cuts in the middle of each run of 2 * half tokens.
struct Level {
  [[nodiscard]] Expr is_after_cut(const Expr& t) const { return (t & half) != 0; }
  [[nodiscard]] Expr parts(const Expr& t, const Expr& s) const {
    return is_after_cut(t) && !is_after_cut(s) && t / (2 * half) == s / (2 * half);
  }

  int64_t half;
  Buffer factors;  // [channels, kChunk]: the decay between each token and its cut
};

class Decays {
 public:
  // The first launch to read the gates checks them, and chooses a layout in which warps sum them without
  // meeting.
  enum class Use : uint8_t { first, later };

  // Sums the gates of `channels` channels from `first_channel` on.
  Decays(const LinearInputs& in, const Chunk& chunk, const Expr& first_channel, int64_t channels, Use use);
  // Of sums that were stored.
  Decays(const LinearInputs& in, const Buffer& sums) : reads_old_state_(in.config.bonus), sums_(sums) {}

  // G, in base 2.
  [[nodiscard]] Expr sum(const Expr& d, const Expr& t) const { return totals_ ? sums_(d, t) : sums_(t); }
  // From the chunk's start until token t reads the state; from t to the chunk's end; and over the whole
  // chunk.
  [[nodiscard]] Expr from_start(const Expr& d, const Expr& t) const { return exp2(sum_at_read(d, t)); }
  [[nodiscard]] Expr to_end(const Expr& d, const Expr& t) const { return exp2(-abs(total(d) - sum(d, t))); }
  [[nodiscard]] Expr whole(const Expr& d) const { return exp2(total(d)); }
  // From token s until t reads the state, if all channels share their gates.
  [[nodiscard]] Expr between(const Expr& t, const Expr& s) const {
    return exp2(-abs(sum_at_read(0, t) - sum(0, s)));
  }

  // If they do not: between them, the levels part each pair s < t once.
  void for_each_level(DType factors, const std::function<void(const Level&)>& body) const;

 private:
  [[nodiscard]] Expr total(const Expr& d) const { return totals_ ? (*totals_)(d) : sums_(kChunk - 1); }
  [[nodiscard]] Expr sum_at_read(const Expr& d, const Expr& t) const;

  bool reads_old_state_;
  Buffer sums_;  // a shared vector; or a fragment [channels, kChunk], with all below
  std::optional<Buffer> totals_, sums_before_;
  std::optional<Expr> tokens_;
};

// The same for a gate that all of a head's tokens and channels share, found once for all its chunks. A chunk
// has `count` tokens.
class SteadyDecays {
 public:
  SteadyDecays(const LinearInputs& in, const Expr& head);

  [[nodiscard]] Expr from_start(const Expr& t) const { return from_start_(t); }
  [[nodiscard]] Expr to_end(const Expr& t, const Expr& count) const;
  [[nodiscard]] Expr after(const Expr& tokens) const { return exp2(gate_ * tokens); }
  // It is 0 for s > t.
  [[nodiscard]] Expr between(const Expr& t, const Expr& s) const { return mask_(t, s); }

 private:
  Expr gate_;
  Buffer from_start_, to_end_, mask_;
};

}  // namespace tl::kernels
