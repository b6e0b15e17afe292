// Which further variants a program needs, so that a new value of its length compiles nothing.
#pragma once

#include "runtime/launch/specialization.h"

namespace tlc {

// The length is the only size that decides how rows are aligned or, of several, the only one that `launch`
// leaves open. `plan` is the code for `wanted`. Gives what other values of the length ask for, each once and
// without those that `plan` serves; nothing if there is no length.
std::vector<Specialization> at_other_lengths(const plan::Signature& signature, const Launch& launch,
                                             const Specialization& wanted, const plan::Plan& plan);

}  // namespace tlc
