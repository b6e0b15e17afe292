// The tensors that the launches of linear attention's backward pass share.
#pragma once

#include "kernels/linear/chunks.h"

namespace tl::kernels {

struct GradientTensors {
  GradientTensors(Kernel& k, const LinearInputs& in, const Chunks& chunks);

  Buffer d_o, d_q, d_k, d_v;
  Buffer q_of_heads, k_of_heads;  // d_q and d_k before the heads of a group are added up
  Buffer states,
      d_states;  // [chunks, H, Dv, D]: the state at each chunk's start, and the gradient at its end
  std::optional<Buffer> errors;  // of the delta rule
  std::optional<Buffer> d_gates, d_beta, d_bonus;
  std::optional<Buffer> gate_parts,
      bonus_parts;  // each chunk's share, of the gradients that all tokens add to
};

// The launch that finds all but d_v and d_state.
void differentiate_chunks(Kernel& k, const LinearInputs& in, const Chunks& chunks,
                          const GradientTensors& tensors);

}  // namespace tl::kernels
