// How much of a buffer a statement accesses.
#pragma once

#include "compiler/analysis/accesses.h"

namespace tlc {

// The elements that an access inside `statement` names. Nothing if sizes or data decide that.
std::optional<double> elements_of(const Access& access, Operation* statement);

}  // namespace tlc
