#include "compiler/tile/schedule_ops.h"
#include "compiler/layout/routes.h"

#define GET_OP_CLASSES
#include "compiler/tile/schedule_ops.cpp.inc"

void tlc::tile::TileDialect::add_schedule_ops() {
  addOperations<
#define GET_OP_LIST
#include "compiler/tile/schedule_ops.cpp.inc"
      >();
}

void tlc::tile::ConvertOp::getEffects(llvm::SmallVectorImpl<mlir::MemoryEffects::EffectInstance>& effects) {
  effects.emplace_back(mlir::MemoryEffects::Read::get(), &getSourceMutable());
  if (llvm::is_contained(getHolders(), Route::kKept))
    effects.emplace_back(mlir::MemoryEffects::Read::get(), &getDestinationMutable());
  effects.emplace_back(mlir::MemoryEffects::Write::get(), &getDestinationMutable());
}
