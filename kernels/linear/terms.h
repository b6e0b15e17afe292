// All that a chunk needs and that does not depend on the state. One launch finds it for all chunks at once,
// so that the scans, which take the chunks in turn, have little left to do. A decay that never changes needs
// none.
#pragma once

#include "kernels/linear/decays.h"
#include "kernels/linear/factors.h"

namespace tl::kernels {

class Terms {
 public:
  Terms(Kernel& k, const LinearInputs& in, const Chunks& chunks);

  // Those that take the place of the launch, if there is none.
  [[nodiscard]] std::optional<SteadyDecays> steady_decays(const Expr& head) const {
    return vectors_ ? std::nullopt : std::optional(SteadyDecays(in_, head));
  }

 private:
  friend class ChunkTerms;

  void find_for_tokens(const Chunk& chunk) const;
  void find_for_channels(const Chunk& chunk) const;
  void invert(const Chunk& chunk, const Buffer& pairs, const Buffer& beta) const;

  const LinearInputs& in_;
  std::optional<Buffer> vectors_;
  std::optional<Buffer> inverse_;
  // With gates for each channel, q and k take their decays here, since no factor of a row could stand for
  // them.
  struct Faded {
    Buffer queries, writing_keys, scores, whole;
    std::optional<Buffer> reading_keys;
  };
  std::optional<Faded> faded_;
};

// A chunk's terms in a scan. The functions that give tiles load them.
class ChunkTerms {
 public:
  ChunkTerms(const Terms& terms, const std::optional<SteadyDecays>& steady, const Chunk& chunk);

  [[nodiscard]] const Chunk& chunk() const { return chunk_; }

  // Queries and the delta rule's keys read the state of the chunk's start, times `from_start`.
  [[nodiscard]] Buffer queries();
  [[nodiscard]] Buffer reading_keys();
  [[nodiscard]] Expr from_start(const Expr& t) const;
  // Keys write to the state of its end, times `to_end`, which includes their strength.
  [[nodiscard]] Buffer writing_keys();
  [[nodiscard]] Expr to_end(const Expr& t) const;
  [[nodiscard]] Expr whole(const Expr& d) const;

  // M: what query t gets of the value that token s writes, its strength included.
  // Other work may come between this call and that of its result.
  [[nodiscard]] std::function<Factor()> start_scores();
  // (I + A beta)^-1, where A(t, s) is what key t reads of the value that an earlier token s writes.
  [[nodiscard]] Buffer inverse() const;

 private:
  [[nodiscard]] Buffer vector(int row) const { return vectors_.value()(row, all); }
  [[nodiscard]] Buffer loaded(const Buffer& workspace, const char* name) const;
  [[nodiscard]] Buffer plain(std::optional<Buffer>& tile, const Buffer& tensor, const char* name) const;

  const Terms& terms_;
  const LinearInputs& in_;
  const std::optional<SteadyDecays>& steady_;
  Chunk chunk_;
  std::optional<Buffer> vectors_, whole_, queries_, keys_;
};

// The type of the matrices between tokens. If keys are nearly parallel, the delta rule's terms cancel, and
// bf16 has too few bits for them.
inline DType pair_type(const LinearAttentionConfig& config) { return config.beta ? f16 : config.dtype; }

}  // namespace tl::kernels
