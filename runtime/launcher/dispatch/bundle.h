// Bundles: a program's cubins and launch plans in one file, which every later release opens.
#pragma once

#include "runtime/launcher/binding/binary.h"

namespace tlc {

std::string write_bundle(const plan::Signature& signature, std::span<const SharedBinary> variants);

}  // namespace tlc
