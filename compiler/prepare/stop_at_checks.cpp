// Makes a failed check stop its grid point. The threads cannot simply leave, since others wait for them. So
// the point runs on, and skips each statement that could do harm. Loads from inputs and work on whole tiles
// can do none, so they keep their producer and their schedule.
//
//   tl.check %ok                          tl.check %ok
//   scf.for 0 to %length {                scf.for 0 to (%ok ? %length : 0) {
//     tl.copy %X[...], %x;  ...    ->       tl.copy %X[...], %x;  ...
//   }                                     }
//   tl.copy %y, %Y[...]                   scf.if %ok { tl.copy %y, %Y[...] }
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/prepare/harm.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

// What tells a statement whether the checks before it have passed.
struct Passed {
  // Of the checks that always precede it and that a producer can repeat. Null if there are none.
  Value condition;
  // Whether there are others, which leave their outcome in the scope's variable.
  bool in_variable = false;

  [[nodiscard]] bool is_certain() const { return !condition && !in_variable; }
};

Value truth(OpBuilder& builder, Location location, bool value) {
  return arith::ConstantIntOp::create(builder, location, value ? 1 : 0, 1);
}

// A choice, since `second` may be undefined where `first` is false.
Value and_then(OpBuilder& builder, Location location, Value first, Value second) {
  if (!first || !second) return first ? first : second;
  return arith::SelectOp::create(builder, location, first, second, truth(builder, location, false));
}

void drop_schedule(scf::ForOp loop, StringRef reason) {
  if (!has_explicit_schedule(loop)) return;
  remark(loop.getLoc(), "num_stages") << "this loop does not follow its order and stages: " << reason;
  for (Operation& op : *loop.getBody()) op.removeAttr(tile::kPlacement);
  loop->setAttr(tile::kPipeline,
                tile::PipelineAttr::get(loop.getContext(), pipeline_of(loop).getNumStages(), {}, {}, {}));
}

// A grid point, or an iteration of a parallel loop.
class Scope {
 public:
  Scope(Block& body, Harm& harm, Scope* point = nullptr) : body_(body), harm_(harm), point_(point) {}

  void run() {
    visit(body_, {});
    if (is_read_) return;
    for (Operation* update : updates_) update->erase();
    for (const Value buffer : {variable_, failures_})
      if (buffer) erase_with_users(buffer.getDefiningOp());
  }

 private:
  static void erase_with_users(Operation* op) {
    while (!op->use_empty()) erase_with_users(*op->user_begin());
    op->erase();
  }

  Value declare(tile::BufferType type, StringRef name, int64_t start) {
    const Location location = body_.getParentOp()->getLoc();
    auto builder = OpBuilder::atBlockBegin(&body_);
    const Value buffer = tile::AllocOp::create(builder, location, type, name);
    const SmallVector<Value> indices(type.rank(), tile::index_constant(builder, location, 0));
    tile::store_element(builder, location,
                        arith::ConstantIntOp::create(builder, location, type.getElement(), start), buffer,
                        indices);
    return buffer;
  }

  Value variable() {
    const Type boolean = mlir::IntegerType::get(body_.getParentOp()->getContext(), 1);
    if (!variable_)
      variable_ = declare(tile::BufferType::get({}, boolean, tile::Space::Variable), "checks_passed", 1);
    return variable_;
  }

  // Through this word, the iterations of a parallel loop tell all threads of a failure.
  Value failures() {
    const Type word = mlir::IntegerType::get(body_.getParentOp()->getContext(), 32);
    if (!failures_)
      failures_ = declare(tile::BufferType::get({1}, word, tile::Space::Shared), "checks_failed", 0);
    return failures_;
  }

  Value read(OpBuilder& builder, Location location, Passed passed) {
    is_read_ |= passed.in_variable;
    return and_then(builder, location, passed.condition,
                    passed.in_variable ? tile::load_element(builder, location, variable(), {}) : Value());
  }

  void record(OpBuilder& builder, Operation* statement, Value holds) {
    const Location location = statement->getLoc();
    const Value before = tile::load_element(builder, location, variable(), {});
    tile::store_element(builder, location, and_then(builder, location, before, holds), variable(), {});
    place_like(&*std::prev(builder.getInsertionPoint()), statement);
  }

  void choose(mlir::OpOperand& operand, Passed passed, llvm::function_ref<Value(OpBuilder&)> otherwise) {
    OpBuilder builder(operand.getOwner());
    const Location location = operand.getOwner()->getLoc();
    const Value condition = read(builder, location, passed);
    operand.set(arith::SelectOp::create(builder, location, condition, operand.get(), otherwise(builder)));
  }

  Operation* guard(Operation* statement, Passed passed) {
    if (passed.in_variable) {
      for (const scf::ForOp loop : all_in<scf::ForOp>(statement))
        if (llvm::any_of(all_in<Operation*>(loop), is_for_producer))
          drop_schedule(loop, "whether it runs depends on a check that a producer cannot repeat");
    }
    OpBuilder builder(statement);
    auto branch =
        scf::IfOp::create(builder, statement->getLoc(), read(builder, statement->getLoc(), passed), false);
    place_like(branch, statement);
    statement->removeAttr(tile::kPlacement);
    statement->moveBefore(branch.thenYield());
    return branch;
  }

  void visit(Block& block, Passed passed) {
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (auto check = dyn_cast<tile::CheckOp>(op)) {
        visit_check(check, passed);
      } else if (op->getNumRegions() > 0) {
        const bool has_checks = contains<tile::CheckOp>(op);
        visit_nest(op, passed, has_checks);
        passed.in_variable |= has_checks;
      } else if (!passed.is_certain() && harm_.can_do(op)) {
        disarm(op, passed);
      }
    }
  }

  void disarm(Operation* op, Passed passed) {
    const Location location = op->getLoc();
    if (auto load = dyn_cast<tile::LoadOp>(op)) {
      // Outside a tensor, nothing is read.
      const int64_t safe = is_global(load.getBuffer()) ? -1 : 0;
      for (mlir::OpOperand& index : load.getIndicesMutable())
        choose(index, passed,
               [&](OpBuilder& builder) { return tile::index_constant(builder, location, safe); });
    } else if (isa<tile::RepeatIfOp>(op)) {
      choose(op->getOpOperand(0), passed,
             [&](OpBuilder& builder) { return truth(builder, location, false); });
    } else {
      guard(op, passed);
    }
  }

  void visit_check(tile::CheckOp check, Passed& passed) {
    const Location location = check.getLoc();
    const Value condition = check.getCondition();
    const bool is_repeatable = point_ != nullptr || harm_.follows_from_inputs(condition);
    // Only the first failure is reported.
    if (!passed.is_certain())
      choose(check.getConditionMutable(), passed,
             [&](OpBuilder& builder) { return truth(builder, location, true); });
    OpBuilder builder(check->getBlock(), std::next(check->getIterator()));
    if (is_repeatable) passed.condition = and_then(builder, location, passed.condition, condition);
    if (!is_repeatable || check->getBlock() != &body_) record(builder, check, check.getCondition());
    passed.in_variable |= !is_repeatable;
    if (point_ == nullptr) return;

    const Value fails =
        arith::XOrIOp::create(builder, location, check.getCondition(), truth(builder, location, true));
    auto branch = scf::IfOp::create(builder, location, fails, false);
    point_->updates_.push_back(branch);
    builder.setInsertionPoint(branch.thenYield());
    const Value one = arith::ConstantIntOp::create(builder, location, 1, 32);
    tile::AtomicOp::create(builder, location, tile::Atomic::Or, tile::Order::Relaxed, point_->failures(), one,
                           tile::index_constant(builder, location, 0), Value(), ValueRange());
  }

  void visit_nest(Operation* op, Passed passed, bool has_checks) {
    if (passed.is_certain() && !has_checks) return;
    if (auto loop = dyn_cast<tile::ParallelOp>(op)) return visit_parallel(loop, passed, has_checks);
    auto loop = dyn_cast<scf::ForOp>(op);
    const bool is_counted = loop && !tile::repeat_condition(loop);
    const bool is_short = is_counted && harm_.is_bounded_by_sizes(loop);
    if (!passed.is_certain() && harm_.can_do(op)) {
      if (is_counted && !passed.in_variable && harm_.has_control_from_inputs(loop)) {
        choose(loop.getUpperBoundMutable(), passed, [&](OpBuilder&) { return loop.getLowerBound(); });
      } else {
        guard(op, std::exchange(passed, {}));
      }
    }
    // An earlier iteration may have failed.
    passed.in_variable |= loop && has_checks;
    for (mlir::Region& region : op->getRegions())
      for (Block& block : region) visit(block, passed);
    if (is_counted && has_checks) is_short ? keep_order(loop) : end_at_failure(loop);
  }

  void visit_parallel(tile::ParallelOp loop, Passed passed, bool has_checks) {
    const bool is_harmful =
        llvm::any_of(all_in<Operation*>(loop), [&](Operation* op) { return harm_.can_do(op); });
    Operation* statement = is_harmful && !passed.is_certain() ? guard(loop, passed) : loop;
    if (!has_checks) return;
    Scope(*loop.getBody(), harm_, this).run();
    const Location location = loop.getLoc();
    OpBuilder builder(statement->getBlock(), std::next(statement->getIterator()));
    const Value count =
        tile::load_element(builder, location, failures(), tile::index_constant(builder, location, 0));
    const Value none = arith::ConstantIntOp::create(builder, location, 0, 32);
    record(builder, statement,
           arith::CmpIOp::create(builder, location, arith::CmpIPredicate::eq, count, none));
  }

  void keep_order(scf::ForOp loop) {
    SmallVector<Placement> placements;
    for (Operation& op : *loop.getBody())
      if (const std::optional<Placement> placement = placement_of(&op); placement && needs_variable(&op))
        placements.push_back(*placement);
    const auto is_out_of_turn = [](Placement first, Placement second) {
      return first.stage != second.stage || first.order > second.order;
    };
    if (std::ranges::adjacent_find(placements, is_out_of_turn) != placements.end())
      drop_schedule(loop, "its checks and the statements that they guard must run in turn");
  }

  bool needs_variable(Operation* statement) {
    return touches(statement, variable()) || isa<tile::CheckOp>(statement) ||
           (isa<scf::IfOp>(statement) && !harm_.has_control_from_inputs(statement));
  }

  void end_at_failure(scf::ForOp loop) {
    if (pipeline_of(loop)) {
      remark(loop.getLoc(), "num_stages")
          << "this loop is not pipelined: a failed check must end it, since no size "
             "bounds its length; take the minimum of its end and a size";
      for (Operation& op : *loop.getBody()) op.removeAttr(tile::kPlacement);
      loop->removeAttr(tile::kPipeline);
    }
    for (const scf::ForOp inner : all_in<scf::ForOp>(loop))
      drop_schedule(inner, "a failed check must end the loop around it");
    OpBuilder builder(loop.getBody()->getTerminator());
    tile::RepeatIfOp::create(builder, loop.getLoc(), builder.getI1Type(),
                             read(builder, loop.getLoc(), {.in_variable = true}));
  }

  Block& body_;
  Harm& harm_;
  Scope* point_;  // null if this is the point
  Value variable_;
  Value failures_;
  bool is_read_ = false;
  SmallVector<Operation*> updates_;  // of `failures_`
};

// A point that has failed never does what another may be waiting for. So a waiting loop gets a check that no
// point has failed.
tile::CheckOp watch_other_points(tile::RepeatIfOp repeat) {
  const Location location = repeat.getLoc();
  OpBuilder builder(repeat->getBlock(), std::next(repeat->getIterator()));
  builder.setInsertionPointToStart(scf::IfOp::create(builder, location, repeat, false).thenBlock());
  // One thread looks, so that all get the same answer.
  if (!repeat->getParentOfType<tile::ParallelOp>())
    builder.setInsertionPointToStart(tile::ParallelOp::create(builder, location, {1}).getBody());
  return tile::CheckOp::create(builder, location,
                               tile::NoPointFailedOp::create(builder, location, builder.getI1Type()), "");
}

}  // namespace

LogicalResult stop_at_checks(tile::KernelOp kernel) {
  if (!contains<tile::CheckOp>(kernel)) return success();
  SmallVector<tile::CheckOp> watches;
  for (const scf::ForOp loop : all_in<scf::ForOp>(kernel))
    if (tile::repeat_condition(loop) && waits_for_points(loop))
      watches.push_back(watch_other_points(tile::repeat_condition(loop)));
  Harm harm(kernel);
  Scope(*kernel.getBody(), harm).run();
  // The point that failed reports it.
  for (tile::CheckOp watch : watches) watch.erase();
  return success();
}

}  // namespace tlc
