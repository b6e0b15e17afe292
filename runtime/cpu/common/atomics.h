// What an atomic leaves in its element, on both devices.
#pragma once

#include "compiler/tile/dialect.h"
#include "runtime/cpu/common/lanes.h"
#include "runtime/cpu/common/numbers.h"

namespace tlc::cpu {

// `operands` are as on tl.atomic.
Element after_atomic(tile::Atomic kind, ScalarType type, bool is_unsigned, Element old,
                     ArrayRef<Element> operands);

}  // namespace tlc::cpu
