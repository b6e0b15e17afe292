// Removes the control flow that constants decide. The later passes assume that a loop may run any number of
// times and a branch either way, and would find registers, shared memory and barriers for code that is dead.
//
//   scf.for %i = 0 to 1 { A(%i) }               A(0)
//   scf.for %i = 1 to 1 { B }          ->
//   scf.if %false { C } else { D }              D
#include "compiler/analysis/accesses.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace tlc {
namespace {

bool is_constant(Value value) { return mlir::matchPattern(value, mlir::m_Constant()); }

// A variable that only ever gets one integer.
LogicalResult fold_variable(tile::AllocOp variable, mlir::PatternRewriter& rewriter) {
  if (!is_in(variable, tile::Space::Variable)) return failure();
  std::optional<int64_t> only;
  SmallVector<tile::LoadOp> loads;
  for (Operation* user : variable->getUsers()) {
    if (auto load = dyn_cast<tile::LoadOp>(user)) {
      loads.push_back(load);
      continue;
    }
    auto store = dyn_cast<tile::StoreOp>(user);
    const std::optional<int64_t> stored = store ? mlir::getConstantIntValue(store.getValue()) : std::nullopt;
    if (!stored || stored != only.value_or(*stored)) return failure();
    only = stored;
  }
  if (!only) return failure();
  for (tile::LoadOp load : loads) {
    rewriter.setInsertionPoint(load);
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(load, rewriter.getIntegerAttr(load.getType(), *only));
  }
  return success(!loads.empty());
}

// Floats are left alone, since fuse_products has yet to decide their roundings.
struct FoldIntegers : mlir::RewritePattern {
  explicit FoldIntegers(mlir::MLIRContext* context) : RewritePattern(MatchAnyOpTypeTag(), 1, context) {}

  LogicalResult matchAndRewrite(Operation* op, mlir::PatternRewriter& rewriter) const override {
    SmallVector<Value> results;
    if (!isa<arith::ArithDialect>(op->getDialect()) || op->getNumOperands() == 0 ||
        !llvm::all_of(op->getOperands(), is_constant) ||
        !llvm::all_of(op->getOperandTypes(), llvm::IsaPred<mlir::IntegerType>) ||
        failed(rewriter.tryFold(op, results)) || results.empty())
      return failure();
    rewriter.replaceOp(op, results);
    return success();
  }
};

// A statement of an explicit schedule keeps its place in it.
LogicalResult replace(Operation* op, Block* statements, ValueRange arguments,
                      mlir::PatternRewriter& rewriter) {
  if (placement_of(op)) return failure();
  if (statements != nullptr) {
    rewriter.eraseOp(statements->getTerminator());
    rewriter.inlineBlockBefore(statements, op, arguments);
  }
  rewriter.eraseOp(op);
  return success();
}

LogicalResult fold_branch(scf::IfOp branch, mlir::PatternRewriter& rewriter) {
  const Value condition = branch.getCondition();
  if (!is_constant(condition)) return failure();
  return replace(branch, mlir::isZeroInteger(condition) ? branch.elseBlock() : branch.thenBlock(), {},
                 rewriter);
}

LogicalResult fold_loop(scf::ForOp loop, mlir::PatternRewriter& rewriter) {
  const std::optional<llvm::APInt> trips = loop.getStaticTripCount();
  const bool is_plain = !pipeline_of(loop) && !tile::repeat_condition(loop);
  if (!trips || trips->ugt(is_plain ? 1 : 0)) return failure();
  return replace(loop, trips->isZero() ? nullptr : loop.getBody(), loop.getLowerBound(), rewriter);
}

}  // namespace

LogicalResult fold_control(tile::ProgramOp program) {
  mlir::RewritePatternSet patterns(program.getContext());
  patterns.add(fold_variable).add(fold_branch).add(fold_loop).add<FoldIntegers>(program.getContext());
  const auto only_these = mlir::GreedyRewriteConfig()
                              .setUseTopDownTraversal()
                              .enableFolding(false)
                              .enableConstantCSE(false)
                              .setRegionSimplificationLevel(mlir::GreedySimplifyRegionLevel::Disabled);
  // If the driver stops before the last change, the program is still right.
  std::ignore = mlir::applyPatternsGreedily(program, std::move(patterns), only_these);
  return success();
}

}  // namespace tlc
