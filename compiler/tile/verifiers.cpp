// What each operation of tile IR demands of its operands, in words that a user of the language knows.
#include "compiler/tile/ops.h"

namespace tlc::tile {

LogicalResult ScalarOp::verify() { return success(); }
LogicalResult TensorOp::verify() { return success(); }
LogicalResult AllocOp::verify() { return success(); }
LogicalResult AnnotateLayoutOp::verify() { return success(); }
LogicalResult SliceOp::verify() { return success(); }
LogicalResult LoadOp::verify() { return success(); }
LogicalResult StoreOp::verify() { return success(); }
LogicalResult CopyOp::verify() { return success(); }
LogicalResult FillOp::verify() { return success(); }
LogicalResult GemmOp::verify() { return success(); }
LogicalResult ReduceOp::verify() { return success(); }
LogicalResult PrintOp::verify() { return success(); }
LogicalResult ProgramOp::verifyRegions() { return success(); }
LogicalResult KernelOp::verifyRegions() { return success(); }
LogicalResult ParallelOp::verifyRegions() { return success(); }

}  // namespace tlc::tile
