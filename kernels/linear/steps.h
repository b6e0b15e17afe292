// One chunk of linear attention, going forward and backward. Every tile has a row for each column of v.
#pragma once

#include "kernels/linear/terms.h"

namespace tl::kernels {

// Where the results of a step go. Those that are not given are not computed.
struct ForwardResults {
  std::optional<Buffer> o = std::nullopt;
  // What the gradients need: [chunks, H, Dv, D], the state at each chunk's start, and [chunks, H, kChunk,
  // Dv], the delta rule's errors.
  std::optional<Buffer> states = std::nullopt;
  std::optional<Buffer> errors = std::nullopt;
};
void step_forward(const LinearInputs& in, ChunkTerms& at, const Expr& column, const Buffer& state,
                  const ForwardResults& results);

struct BackwardResults {
  Buffer d_v;
  std::optional<Buffer> d_states = std::nullopt;  // at each chunk's end
};
void step_backward(const LinearInputs& in, ChunkTerms& at, const Buffer& d_o, const Expr& column,
                   const Buffer& d_state, const std::optional<BackwardResults>& results);

}  // namespace tl::kernels
