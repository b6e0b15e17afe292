// Lists what the consumers do in one step of each pipelined loop, in the order in which they do it.
#include "runtime/inspect/explain/pipelines.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/tile/placement.h"

namespace tlc::explain {
namespace {

// What a pass makes of an operation inherits its location, and so its number.
std::optional<size_t> number_of(Operation* op) {
  const auto numbered = dyn_cast<mlir::FusedLocWith<mlir::IntegerAttr>>(op->getLoc());
  return numbered ? std::optional<size_t>(numbered.getMetadata().getValue().getLimitedValue()) : std::nullopt;
}

int loop_depth(Operation* op) {
  int depth = 0;
  while ((op = op->getParentOfType<scf::ForOp>()) != nullptr) ++depth;
  return depth;
}

}  // namespace

class Pipelines::Step {
 public:
  Step(const std::vector<Marked>& marked, scf::ForOp loop, Sources& sources)
      : marked_(marked), loop_(loop), sources_(sources) {}

  Json describe() {
    walk(*loop_.getBody(), std::nullopt);
    return {{"at", sources_.at(loop_)}, {"events", events_}};
  }

 private:
  void walk(Block& block, std::optional<size_t> enclosing) {
    for (Operation& op : block) {
      const std::optional<size_t> number = number_of(&op);
      const bool is_own = number && *number < marked_.size() && marked_[*number].loop == number_of(loop_);
      const std::optional<size_t> statement = is_own ? number : enclosing;
      if (isa<scf::IfOp, scf::ForOp>(op)) {
        for (mlir::Region& region : op.getRegions())
          for (Block& inner : region) walk(inner, statement);
      } else if (Json event = event_of(&op); !event.is_null()) {
        event["at"] = sources_.at(&op);
        event["stage"] = statement ? Json(marked_[*statement].stage) : Json();
        events_.push_back(std::move(event));
      }
    }
  }

  size_t channel_number(Value channel) {
    channels_.insert(tile::root_of(channel));
    return llvm::find(channels_, tile::root_of(channel)) - channels_.begin();
  }

  Json event_of(Operation* op) {
    if (isa<tile::ReceiveOp, tile::AdvanceOp>(op)) {
      const Value channel = op->getOperand(0);
      return {{"kind", "wait"},
              {"channel", channel_number(channel)},
              {"tile", tile::name_of(channel)},
              {"slots", slots_of(channel)}};
    }
    if (auto release = dyn_cast<tile::ReleaseOp>(op)) {
      return {{"kind", "release"}, {"channel", channel_number(release.getTile())}, {"age", release.getAge()}};
    }
    if (auto commit = dyn_cast<tile::CommitOp>(op))
      return {{"kind", "commit"}, {"queue", stringifyEnum(commit.getQueue()).str()}};
    if (auto await = dyn_cast<tile::AwaitOp>(op))
      return {{"kind", "await"},
              {"queue", stringifyEnum(await.getQueue()).str()},
              {"pending", await.getPending()}};
    if (isa<tile::BarrierOp, tile::MeetOp>(op)) return {{"kind", "barrier"}};
    if (isa<tile::TakeTurnOp>(op)) return {{"kind", "turn"}};
    if (!is_statement(op) || (accesses(op).empty() && !contains<tile::PrintOp, tile::CheckOp>(op)))
      return nullptr;
    // A store commits itself, so the step has no token for it.
    std::optional<tile::Queue> queue = tile::queue_of(op);
    if (queue == tile::Queue::TmaStore) queue.reset();
    return {{"kind", "run"}, {"queue", queue ? Json(stringifyEnum(*queue).str()) : Json()}};
  }

  const std::vector<Marked>& marked_;
  scf::ForOp loop_;
  Sources& sources_;
  llvm::SetVector<Value> channels_;
  Json events_ = Json::array();
};

void Pipelines::mark(tile::KernelOp kernel) {
  DenseMap<Operation*, size_t> numbers;
  mlir::Builder builder(kernel);
  kernel.walk<mlir::WalkOrder::PreOrder>([&](Operation* op) {
    const bool in_pipeline = pipeline_of(op->getParentOp()) && is_statement(op);
    if (!in_pipeline && !pipeline_of(op)) return;
    numbers[op] = marked_.size();
    op->setLoc(builder.getFusedLoc({op->getLoc()}, builder.getI64IntegerAttr(std::ssize(marked_))));
    marked_.push_back({.loop = in_pipeline ? std::optional(numbers[op->getParentOp()]) : std::nullopt,
                       .stage = placement_of(op).value_or(Placement()).stage});
  });
}

Json Pipelines::describe(tile::KernelOp kernel, Sources& sources) const {
  // An inner loop is also in the prologue and epilogue of an outer one. The deepest copy runs most.
  std::map<size_t, scf::ForOp> steady;
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    if (!pipeline_of(loop) || !number_of(loop)) continue;
    if (loop->getParentOfType<tile::RoleOp>().getRole() != tile::Role::Consumer) continue;
    scf::ForOp& chosen = steady[*number_of(loop)];
    if (!chosen || loop_depth(loop) > loop_depth(chosen)) chosen = loop;
  }
  Json pipelines = Json::array();
  for (const auto& [number, loop] : steady) pipelines.push_back(Step(marked_, loop, sources).describe());
  return pipelines;
}

}  // namespace tlc::explain
