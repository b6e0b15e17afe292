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

  bool operator==(const Placement&) const = default;
};

inline std::optional<Placement> placement_of(Operation* statement) {
  auto placement = statement->getAttrOfType<tile::PlacementAttr>(tile::kPlacement);
  return placement ? std::optional(Placement{placement.getStage(), placement.getOrder()}) : std::nullopt;
}

inline void place(Operation* statement, Placement placement) {
  statement->setAttr(tile::kPlacement,
                     tile::PlacementAttr::get(statement->getContext(), placement.stage, placement.order));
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

// Lowers to `most` each num_stages that is greater.
inline void limit_stages(Operation* scope, int64_t most) {
  scope->walk([&](scf::ForOp loop) {
    if (const tile::PipelineAttr old = pipeline_of(loop); old && old.getNumStages() > most)
      loop->setAttr(tile::kPipeline, tile::PipelineAttr::get(loop.getContext(), most, old.getOrder(),
                                                             old.getStage(), old.getGroup()));
  });
}

}  // namespace tlc
