// Carries out the placements of each pipelined loop. With stages 0..S, step t runs iteration t - s of the
// statements at stage s. The first and last S steps are peeled, so the steady loop has no guards:
//
//   for i in 0..n {               if n > 0 {
//     A(i)  stage 0                 A(0)
//     B(i)  stage 1       ->        for t in 1..n { A(t); B(t - 1) }
//   }                               B(n - 1)
//                                 }
//
// A versioned shared tile becomes a ring that rotates at each step. A versioned fragment or variable gets
// a copy for each stage, and its contents move on by one at each step.
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/schedule/dependences.h"

namespace tlc {
namespace {

class Expansion {
 public:
  Expansion(scf::ForOp loop, const DependenceGraph& graph)
      : loop_(loop), builder_(loop), location_(loop.getLoc()) {
    statements_ = graph.in_order();
    first_stage_ = stages_of({}).first;
    depth_ = stages_of({}).second - first_stage_;
    for (const Value buffer : graph.versioned()) make_versions(buffer);
  }

  [[nodiscard]] int64_t depth() const { return depth_; }

  void run() {
    const Value span =
        builder_.createOrFold<arith::SubIOp>(location_, loop_.getUpperBound(), loop_.getLowerBound());
    count_ = builder_.createOrFold<arith::CeilDivSIOp>(location_, span, loop_.getStep());
    if (depth_ > 0) enter_if(has_iteration(constant(0)));
    for (int64_t step = 0; step < depth_; ++step)
      emit_step(constant(step), 0, step, [&](int64_t stage) { return step > stage; });

    auto steady = scf::ForOp::create(builder_, location_, constant(depth_), count_, constant(1));
    steady->setAttr(tile::kPipeline, tile::PipelineAttr::get(loop_.getContext(),
                                                             pipeline_of(loop_).getNumStages(), {}, {}, {}));
    builder_.setInsertionPointToStart(steady.getBody());
    emit_step(steady.getInductionVar(), 0, depth_, [](int64_t) { return false; });
    builder_.setInsertionPointAfter(steady);

    const Value end =
        depth_ > 1 ? builder_.createOrFold<arith::MaxSIOp>(location_, count_, constant(depth_)) : count_;
    for (int64_t step = 0; step < depth_; ++step)
      emit_step(add(end, step), step + 1, depth_, [&](int64_t stage) { return step > 0 || stage < depth_; });

    Operation* replacement = depth_ > 0 ? steady->getParentOp() : steady;
    place_like(replacement, loop_);
    loop_.erase();
  }

 private:
  struct Versions {
    Value original;
    int64_t first_stage;
    SmallVector<Value> buffers;  // one for each stage from the first on
  };

  // The least and greatest stage of the statements that access `buffer`, or of all of them.
  std::pair<int64_t, int64_t> stages_of(Value buffer) const {
    SmallVector<int64_t> stages;
    for (const Statement* statement : statements_)
      if (!buffer || statement->buffers.contains(buffer)) stages.push_back(statement->placement.stage);
    return stages.empty() ? std::pair<int64_t, int64_t>()
                          : std::pair(*llvm::min_element(stages), *llvm::max_element(stages));
  }

  void make_versions(Value buffer) {
    const auto [first, last] = stages_of(buffer);
    Versions& versions = versions_.emplace_back(Versions{buffer, first, {}});
    OpBuilder declarations(buffer.getDefiningOp());
    auto declare = [&] { return cast<tile::AllocOp>(declarations.clone(*buffer.getDefiningOp())); };
    tile::AllocOp ring = is_shared(buffer) ? declare() : nullptr;
    if (ring) ring.setSlots(last - first + 1);
    for (int64_t age = 0; age <= last - first; ++age)
      versions.buffers.push_back(
          ring ? Value(tile::SlotOp::create(declarations, location_, ring.getType(), ring, age))
               : Value(declare()));
  }

  Value constant(int64_t value) { return tile::index_constant(builder_, location_, value); }
  Value add(Value value, int64_t offset) {
    return builder_.createOrFold<arith::AddIOp>(location_, value, constant(offset));
  }
  Value has_iteration(Value iteration) {
    return builder_.createOrFold<arith::CmpIOp>(location_, arith::CmpIPredicate::slt, iteration, count_);
  }
  void enter_if(Value condition) {
    builder_.setInsertionPointToStart(scf::IfOp::create(builder_, location_, condition, false).thenBlock());
  }

  // Clones, ahead of a statement, the scalar work and the views that it needs.
  void materialize(Value value, mlir::IRMapping& mapping) {
    Operation* op = value.getDefiningOp();
    if (op == nullptr || mapping.contains(value)) return;
    if (op->getBlock() != loop_.getBody() && !(isa<tile::SliceOp>(op) && mapping.contains(op->getOperand(0))))
      return;
    for (const Value operand : op->getOperands()) materialize(operand, mapping);
    builder_.clone(*op, mapping);
  }

  void emit_statement(const Statement& statement, Value iteration) {
    mlir::IRMapping mapping;
    const Value travelled = builder_.createOrFold<arith::MulIOp>(location_, iteration, loop_.getStep());
    mapping.map(loop_.getInductionVar(),
                builder_.createOrFold<arith::AddIOp>(location_, travelled, loop_.getLowerBound()));
    for (const Versions& versions : versions_) {
      if (statement.buffers.contains(versions.original))
        mapping.map(versions.original, versions.buffers[statement.placement.stage - versions.first_stage]);
    }
    for (const Value input : inputs_of(statement.op)) materialize(input, mapping);
    builder_.clone(*statement.op, mapping)->removeAttr(tile::kPlacement);
  }

  // Stages count from the first. A guarded one may have run out of iterations.
  void emit_step(Value step, int64_t lowest, int64_t highest, llvm::function_ref<bool(int64_t)> is_guarded) {
    for (const Versions& versions : versions_)
      if (is_shared(versions.original))
        tile::RotateOp::create(builder_, location_, tile::root_of(versions.buffers[0]));
    for (const Statement* statement : statements_) {
      const int64_t stage = statement->placement.stage - first_stage_;
      if (stage < lowest || stage > highest) continue;
      const Value iteration = add(step, -stage);
      const OpBuilder::InsertionGuard guard(builder_);
      if (is_guarded(stage)) enter_if(has_iteration(iteration));
      emit_statement(*statement, iteration);
    }
    for (const Versions& versions : versions_)
      if (!is_shared(versions.original)) shift(versions.buffers);
  }

  void shift(ArrayRef<Value> buffers) {
    for (size_t to = buffers.size() - 1; to > 0; --to) {
      if (is_fragment(buffers[to]))
        tile::CopyOp::create(builder_, location_, buffers[to - 1], buffers[to]);
      else
        tile::store_element(builder_, location_, tile::load_element(builder_, location_, buffers[to - 1], {}),
                            buffers[to], {});
    }
  }

  scf::ForOp loop_;
  OpBuilder builder_;
  Location location_;
  SmallVector<const Statement*> statements_;
  SmallVector<Versions> versions_;
  int64_t first_stage_ = 0;
  int64_t depth_ = 0;
  Value count_;
};

}  // namespace

LogicalResult expand_pipelines(tile::KernelOp kernel) {
  // Each stage is one more copy of the body, so nested loops multiply.
  constexpr int64_t kMostAddedOperations = 20'000;
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    if (!pipeline_of(loop)) continue;
    const DependenceGraph graph(loop);
    Expansion expansion(loop, graph);
    if (const int64_t added = expansion.depth() * std::ssize(all_in<Operation*>(loop));
        added > kMostAddedOperations) {
      return mlir::emitError(loop.getLoc())
             << "the " << expansion.depth() + 1 << " stages of this loop would add " << added
             << " operations, and the limit is " << kMostAddedOperations
             << "; lower num_stages, or make outer loops serial";
    }
    expansion.run();
  }
  return success();
}

}  // namespace tlc
