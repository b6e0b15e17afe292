// Which further variants a program needs, so that a new value of its length compiles nothing.
#pragma once

#include "runtime/launcher/binding/binary.h"
#include "runtime/launcher/binding/specialization.h"

namespace tlc {

// The length is the only size that decides how rows are aligned or, of several, the only one that `launch`
// leaves open. Gives what its other values ask for and `known`, which starts with the code for `wanted`, does
// not serve. Values count as one if they differ in nothing that the compiler has yet asked about, so ask
// again with the new code.
std::vector<Specialization> at_other_lengths(const plan::Signature& signature, const Launch& launch,
                                             const Specialization& wanted,
                                             std::span<const SharedBinary> known);

}  // namespace tlc
