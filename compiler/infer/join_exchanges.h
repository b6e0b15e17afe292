#pragma once

#include "compiler/tile/ops.h"

namespace tlc {

// The shared tile through which warps combine their parts of a reduction, and the statement that fills it.
struct Exchange {
  Value tile;
  Operation* post;
  Operation* gather = nullptr;  // copies the tile to a fragment of its own
};

// They are in program order.
void join_exchanges(ArrayRef<Exchange> exchanges);

}  // namespace tlc
