// Takes a state through the chunks of each sequence, forward or backward. A block holds the transposed state
// for some columns of v, which are independent of the others.
//
// A long sequence is cut into segments. The state after one is a linear function of that before it, and
// running the same steps on an identity matrix, as further columns whose values are zero, gives that
// function's matrix. So one launch finds each segment's function, a second applies them in turn, and then all
// segments start together from their true states.
#pragma once

#include "kernels/linear/terms.h"

namespace tl::kernels {

// Updates `state` [columns, D] for the columns of v from `column` on, and stores the chunk's results if they
// are wanted.
using ScanStep =
    std::function<void(ChunkTerms& at, const Expr& column, const Buffer& state, bool wants_results)>;

// The element of a head's state for key channel d and column j of v. Null stands for no state.
using StateAt = std::function<Element(const Expr& sequence, const Expr& head, const Expr& d, const Expr& j)>;
// Of a tensor [B, H, D, Dv].
StateAt states_in(const std::optional<Buffer>& tensor);

// A second would repeat the products between tokens, or wait for them.
inline bool has_one_warpgroup(const LinearInputs& in) {
  return in.config.arch == "sm_90a" && in.config.block_values == 64 && in.depth <= 256 && !in.strength;
}

enum class Direction : uint8_t { forward, backward };

class Scans {
 public:
  // This adds the launch of the terms.
  Scans(Kernel& k, const LinearInputs& in, const Chunks& chunks);

  // From the state `first`, or zeros, to `last`.
  void run(Kernel& k, Direction direction, const StateAt& first, const StateAt& last,
           const ScanStep& step) const;

 private:
  struct Segment;

  [[nodiscard]] Expr segments_of(const Tokens& sequence) const {
    return max(ceildiv(sequence.rows, length_), 1);
  }
  // Without the delta rule the matrix is diagonal, and one row holds it.
  [[nodiscard]] int64_t matrix_rows() const { return in_.config.beta ? depth_ : 1; }
  [[nodiscard]] Expr cuts() const;
  [[nodiscard]] Expr cut_after(const Tokens& sequence, const Expr& place) const;
  [[nodiscard]] Segment segment_at(const Expr& number, Direction direction) const;
  void walk(const Segment& segment, const Expr& head, const Expr& is_wanted,
            const std::function<void(ChunkTerms&)>& body) const;
  void find_functions(Kernel& k, Direction direction, const ScanStep& step) const;
  void apply_functions(Kernel& k, Direction direction, const StateAt& first) const;

  const LinearInputs& in_;
  const Chunks& chunks_;
  Terms terms_;
  int64_t columns_;
  int64_t all_columns_;
  int64_t depth_;
  Expr length_;  // of a segment
  Pieces segments_;
  // For each cut between two segments. A function is its value for a state of zeros, and then its matrix.
  Buffer functions_;
  Buffer starts_;
};

}  // namespace tl::kernels
