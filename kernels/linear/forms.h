// The launches of linear attention, for any program that has its inputs.
#pragma once

#include "kernels/linear/scan.h"

namespace tl::kernels {

// From the state `first`, or zeros, to `last`.
void attend_in_chunks(Kernel& k, const LinearInputs& in, const Buffer& o, const StateAt& first,
                      const StateAt& last);
// The gradients of v and of the first state, which depend on neither.
void differentiate_values(Kernel& k, const LinearInputs& in, const Buffer& d_o, const Buffer& d_v,
                          const StateAt& d_last, const StateAt& d_first);

// Tensors [slots, H, D, Dv], which may be the same. Without `indices`, each sequence has its own slot.
struct StateSlots {
  std::optional<Buffer> first, last;
  std::optional<Buffer> indices = std::nullopt;
};
// A token at a time. `in.chunk` tokens are loaded at once.
void attend_in_turn(Kernel& k, const LinearInputs& in, const Buffer& o, const StateSlots& states);

}  // namespace tl::kernels
