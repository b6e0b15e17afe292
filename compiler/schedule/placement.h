// A schedule, as the user and the planner both write it: a placement on each statement of a loop.
#pragma once

#include "compiler/tile/schedule_ops.h"

namespace tlc {

// A statement at stage s runs s iterations behind stage 0. Within one step of the loop, statements run by
// `order`, and in program order where that ties.
struct Placement {
  static constexpr int64_t kProducer = -1;  // as both stage and order: the producer warp's

  int64_t stage = 0;
  int64_t order = 0;
};

inline constexpr llvm::StringLiteral kPlacement = "tl.placement";

inline std::optional<Placement> placement_of(Operation* statement) {
  auto pair = statement->getAttrOfType<mlir::DenseI64ArrayAttr>(kPlacement);
  return pair && pair.size() == 2 ? std::optional(Placement{pair[0], pair[1]}) : std::nullopt;
}

inline void place(Operation* statement, Placement placement) {
  statement->setAttr(
      kPlacement, mlir::DenseI64ArrayAttr::get(statement->getContext(), {placement.stage, placement.order}));
}

// For a statement that a pass adds on behalf of `original`.
inline void place_like(Operation* statement, Operation* original) {
  if (const std::optional<Placement> placement = placement_of(original)) place(statement, *placement);
}

inline bool is_for_producer(Operation* statement) {
  return placement_of(statement).value_or(Placement()).stage == Placement::kProducer;
}

// Scalar arithmetic, element reads and declarations are not: they run with the statements that use them.
inline bool is_statement(Operation* op) {
  return op->getNumResults() == 0 && !isa<scf::YieldOp, tile::AnnotateLayoutOp>(op);
}

inline tile::PipelineAttr pipeline_of(Operation* op) {
  return op->getAttrOfType<tile::PipelineAttr>(tile::kPipeline);
}
inline bool has_explicit_schedule(Operation* op) { return pipeline_of(op) && pipeline_of(op).getOrder(); }

}  // namespace tlc
