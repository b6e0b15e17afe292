// The types and attributes of tile IR.
#pragma once

#include "compiler/layout/layout.h"
#include "compiler/mlir.h"

namespace tlc {
llvm::hash_code hash_value(const Layout& layout);
}

#include "compiler/tile/dialect.h.inc"
#include "compiler/tile/enums.h.inc"
#define GET_TYPEDEF_CLASSES
#include "compiler/tile/types.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/tile/attributes.h.inc"

namespace tlc::tile {
struct Engine;
}

#include "compiler/tile/interfaces.h.inc"

namespace tlc::tile {

inline constexpr int64_t kFormatVersion = 1;
inline constexpr int kMaxRank = 8;
inline constexpr int64_t kMaxTileElements = int64_t{1} << 20;
inline constexpr int64_t kMaxStages = 16;
// The upper bound of a loop that only its tl.repeat_if ends.
inline constexpr int64_t kEndless = int64_t{1} << 60;
// The name of the PipelineAttr on a pipelined scf.for.
inline constexpr llvm::StringLiteral kPipeline = "tl.pipeline";
// The name of the PlacementAttr on a statement of such a loop.
inline constexpr llvm::StringLiteral kPlacement = "tl.placement";
// A unit attribute of an scf.if that ordinary data seldom or never enter.
inline constexpr llvm::StringLiteral kRare = "tl.rare";

inline bool is_fp8(Type type) { return isa<mlir::Float8E4M3FNType, mlir::Float8E5M2Type>(type); }
// Whether it is one of the language's float types.
inline bool is_real(Type type) { return type.isF16() || type.isBF16() || type.isF32() || is_fp8(type); }
// The type that an element has as an arith value: integers lose their sign.
Type scalar_type(Type element);

// An element type or a buffer as users write it: "u8", "bool", "shared f16[128, 64]".
std::string describe(Type type);

inline BufferType buffer_type(Value buffer) { return cast<BufferType>(buffer.getType()); }
inline Space space_of(Value buffer) { return buffer_type(buffer).getSpace(); }
inline bool is_shared_memory(Space space) { return space == Space::Shared || space == Space::Channel; }

}  // namespace tlc::tile
