#include "compiler/tile/schedule_ops.h"

#define GET_OP_CLASSES
#include "compiler/tile/schedule_ops.cpp.inc"

void tlc::tile::TileDialect::add_schedule_ops() {
  addOperations<
#define GET_OP_LIST
#include "compiler/tile/schedule_ops.cpp.inc"
      >();
}
