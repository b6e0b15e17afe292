// The operations that the compiler adds to tile IR to say who runs a statement and when.
#pragma once

#include "compiler/tile/ops.h"

#define GET_OP_CLASSES
#include "compiler/tile/schedule_ops.h.inc"
