// How much of the state is left between the tokens of a chunk. No exponent here is positive, however steep
// the gates.
//
// Token t meets an earlier token s through sum_d a(t, d) b(s, d) exp(G(t, d) - G(s, d)), where G is the
// running sum of the gates. If the gates are the same for all channels, that is a matrix product and a mask.
// Otherwise the chunk is halved again and again, and each pair meets at the one level that parts them. There
// the decay is a factor from s up to the cut and one from the cut to t, so a level is again a matrix product.
#pragma once

#include "kernels/linear/chunks.h"

namespace tl::kernels {

struct Level {
  // Of a token's channel, if the level has such factors.
  std::function<Expr(const Expr& t, const Expr& d)> factor;
  // What a product of tokens t and s counts for: 0 unless they meet here.
  std::function<Expr(const Expr& t, const Expr& s, const Expr& product)> pair;
};

class Decays {
 public:
  // Sums the gates of `channels` channels from `first_channel` on.
  Decays(const LinearInputs& in, const Chunk& chunk, const Expr& first_channel, int64_t channels,
         bool checks);
  // Of sums [kChunk] that were stored.
  Decays(const LinearInputs& in, const Buffer& sums) : reads_old_state_(in.config.bonus), sums_(sums) {}

  // G, in base 2.
  [[nodiscard]] Expr sum(const Expr& t, const Expr& d) const { return by_channel() ? sums_(t, d) : sums_(t); }
  // From the chunk's start until token t reads the state; from t to the chunk's end; and over the whole
  // chunk.
  [[nodiscard]] Expr from_start(const Expr& t, const Expr& d) const { return exp2(sum_at_read(t, d)); }
  [[nodiscard]] Expr to_end(const Expr& t, const Expr& d) const {
    return exp2(-abs(sum(kChunk - 1, d) - sum(t, d)));
  }
  [[nodiscard]] Expr whole(const Expr& d) const { return exp2(sum(kChunk - 1, d)); }

  // From token s until t reads the state, if all channels share their gates.
  [[nodiscard]] Expr between(const Expr& t, const Expr& s) const {
    return exp2(-abs(sum_at_read(t, 0) - sum(s, 0)));
  }

  // Between them, the levels have each pair s < t once.
  void for_each_level(const std::function<void(const Level&)>& body) const;

 private:
  [[nodiscard]] bool by_channel() const { return sums_.shape().size() == 2; }
  [[nodiscard]] Expr sum_at_read(const Expr& t, const Expr& d) const;

  bool reads_old_state_;
  Buffer sums_;
};

// In place, along the tokens of a shared tile or vector.
void sum_along_tokens(const Buffer& tile, bool reverse = false);

}  // namespace tl::kernels
