// Only the products that stand directly in a pipelined loop can overlap. So a serial loop of them inside one
// is pipelined too, and a loop that skips whole iterations counts the others first, and runs only those.
//
//                                count = the number of i with c(i)
//   for i in 0..n {              for t in 0..count {
//     if c(i) { body(i) }   ->     i = the next one with c(i)
//   }                              body(i)
//                                }
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/passes.h"
#include "compiler/prepare/skipping.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

bool has_products_to_overlap(Block& block) { return llvm::hasNItemsOrMore(block.getOps<tile::GemmOp>(), 2); }

bool is_planned(Operation* loop) { return pipeline_of(loop) && !has_explicit_schedule(loop); }

class Compaction {
 public:
  Compaction(scf::ForOp loop, scf::IfOp branch)
      : loop_(loop), branch_(branch), builder_(loop), location_(branch.getLoc()) {}

  void run() {
    const Value count = declare("_steps");
    const Value next = declare("_next");
    const Value zero = tile::index_constant(builder_, location_, 0);
    set(count, zero);
    set(next, loop_.getLowerBound());
    search(loop_.getLowerBound(), [&](Value, Value holds) {
      set(count, add(get(count), arith::ExtUIOp::create(builder_, location_, builder_.getI64Type(), holds)));
    });
    const Value steps = get(count);
    const Value one = tile::index_constant(builder_, location_, 1);

    auto compact = scf::ForOp::create(builder_, loop_.getLoc(), zero, steps, one);
    compact->setAttrs(loop_->getAttrs());
    builder_.setInsertionPointToStart(compact.getBody());
    search(get(next), [&](Value index, Value holds) {
      set(next, add(index, loop_.getStep()));
      const Value fails = arith::XOrIOp::create(builder_, location_, holds,
                                                arith::ConstantIntOp::create(builder_, location_, 1, 1));
      tile::RepeatIfOp::create(builder_, location_, builder_.getI1Type(), fails);
    });
    // The bounds tell later passes what the loop's own index did.
    const Value found = arith::SubIOp::create(builder_, location_, get(next), loop_.getStep());
    const Value last = arith::SubIOp::create(builder_, location_, loop_.getUpperBound(), one);
    mlir::IRMapping to = evaluate(
        arith::MaxSIOp::create(builder_, location_, arith::MinSIOp::create(builder_, location_, found, last),
                               loop_.getLowerBound()));
    for (Operation& op : branch_.thenBlock()->without_terminator()) builder_.clone(op, to);
    loop_.erase();
  }

 private:
  Value declare(const char* suffix) {
    const Value sums = tile::root_of(all_in<tile::GemmOp>(loop_).back().getC());
    return tile::allocate_for(loop_, tile::BufferType::get({}, builder_.getI64Type(), tile::Space::Variable),
                              sums, suffix);
  }
  Value get(Value variable) { return tile::load_element(builder_, location_, variable, {}); }
  void set(Value variable, Value value) { tile::store_element(builder_, location_, value, variable, {}); }
  Value add(Value a, Value b) { return arith::AddIOp::create(builder_, location_, a, b); }

  // Repeats what precedes the branch, for another index.
  mlir::IRMapping evaluate(Value index) {
    mlir::IRMapping to;
    to.map(loop_.getInductionVar(), index);
    for (Operation& op : llvm::drop_end(*loop_.getBody(), 2)) builder_.clone(op, to);
    return to;
  }

  void search(Value first, llvm::function_ref<void(Value index, Value holds)> body) {
    auto loop = scf::ForOp::create(builder_, location_, first, loop_.getUpperBound(), loop_.getStep());
    const OpBuilder::InsertionGuard guard(builder_);
    builder_.setInsertionPointToStart(loop.getBody());
    body(loop.getInductionVar(), evaluate(loop.getInductionVar()).lookupOrDefault(branch_.getCondition()));
  }

  scf::ForOp loop_;
  scf::IfOp branch_;
  OpBuilder builder_;
  Location location_;
};

}  // namespace

LogicalResult expose_products(tile::KernelOp kernel) {
  if (!kernel.getOverlap().value_or(true) || !kernel.getWgmma().value_or(true) || !chains_products(kernel))
    return success();
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    const scf::IfOp branch = skipping_branch(loop);
    if (tile::repeat_condition(loop) ||
        !has_products_to_overlap(branch ? *scf::IfOp(branch).thenBlock() : *loop.getBody()))
      continue;
    if (Operation* outer = loop->getParentOp(); !pipeline_of(loop) && is_planned(outer))
      loop->setAttr(tile::kPipeline, pipeline_of(outer));
    if (branch && is_planned(loop)) Compaction(loop, branch).run();
  }
  return success();
}

}  // namespace tlc
