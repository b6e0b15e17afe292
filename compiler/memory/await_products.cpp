// A wgmma runs on while the threads continue. This pass makes a token of each, and waits for it just
// before the first statement that conflicts with it, leaving later ones running. A release sinks below
// the wait for the products that read its slot.
//
//   tl.gemm %q, %k, %s                 tl.gemm %q, %k, %s;  %first = tl.commit
//   tl.channel_release %k              tl.gemm %p, %v, %o;  %second = tl.commit
//   tl.gemm %p, %v, %o          ->     tl.await wgmma pending 1 frees %s for %first
//   tl.parallel { ... s ... }          tl.channel_release %k
//                                      tl.parallel { ... s ... }
//
// A product of shared operands may run on into the next iteration of a loop that only accumulates. No other
// token leaves its block or enters a loop: ptxas serialises every wgmma when it loses track of one.
#include <deque>

#include "compiler/analysis/resources.h"
#include "compiler/budget/shared_map.h"
#include "compiler/passes.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using tile::is_asynchronous_product;

struct Token {
  tile::GemmOp gemm;
  tile::CommitOp commit;
  tile::Queue queue = commit.getQueue();
  bool is_counted = false;  // by a wait, among the pending
  SmallVector<Operation*> releases;
};

bool conflicts(tile::GemmOp running, const Access& access) {
  // The tensor cores chain products on one accumulator by themselves.
  if (access.root == running.getC())
    return !is_asynchronous_product(access.op) || cast<tile::GemmOp>(access.op).getC() != access.root;
  // Nothing else may even read the registers of a running product.
  if (access.root == running.getA() && is_fragment(access.root)) return !is_asynchronous_product(access.op);
  return access.writes &&
         llvm::any_of(std::array<Value, 2>{running.getA(), running.getB()}, [&](Value operand) {
           if (tile::root_of(operand) == access.root) return View(operand).age == View(access.buffer).age;
           return (is_shared(operand) && is_shared(access.root) && share_bytes(operand, access.root));
         });
}

bool reads_tile(tile::GemmOp gemm, Value tile) {
  return tile::root_of(gemm.getA()) == tile || tile::root_of(gemm.getB()) == tile;
}

bool must_finish_before(tile::GemmOp running, Operation* op, ArrayRef<Access> accessed) {
  if (isa<tile::ReceiveOp, tile::RotateOp>(op)) return reads_tile(running, op->getOperand(0));
  if (isa<tile::HandoverOp>(op)) return true;
  const bool is_control = isa<scf::ForOp, scf::IfOp>(op);
  if (is_control && contains<scf::ForOp, tile::GemmOp, tile::ReceiveOp, tile::ReleaseOp, tile::RotateOp>(op))
    return true;
  return llvm::any_of(accessed, [&](const Access& access) { return conflicts(running, access); });
}

void await_oldest(std::deque<Token>& tokens, size_t count, OpBuilder builder, Location location) {
  if (count == 0) return;
  llvm::SetVector<Value> freed;
  for (Token& token : llvm::drop_end(tokens, tokens.size() - count)) {
    freed.insert(token.gemm.getC());
    if (is_fragment(token.gemm.getA())) freed.insert(token.gemm.getA());
  }
  for (Token& token : llvm::drop_begin(tokens, count)) {
    freed.remove_if([&](Value fragment) { return llvm::is_contained(token.gemm->getOperands(), fragment); });
    token.is_counted = true;
  }
  // Products that end together are one group.
  for (const Token& token : llvm::drop_end(tokens, tokens.size() - count + 1))
    if (!token.is_counted) token.commit->erase();
  tile::AwaitOp::create(builder, location, tokens.front().queue, tokens.size() - count,
                        tokens[count - 1].commit, freed.getArrayRef());
  for (; count > 0; --count, tokens.pop_front())
    for (Operation* release : tokens.front().releases)
      release->moveBefore(builder.getBlock(), builder.getInsertionPoint());
}

// Waits, in the next iteration, for the tokens that are running at the end of a loop's body, if a newer
// product can be issued first.
bool carry_over(scf::ForOp loop, std::deque<Token>& tokens) {
  SmallVector<Operation*> releases;
  llvm::SetVector<Value> accumulators;
  for (Token& token : tokens) {
    releases.append(token.releases);
    accumulators.insert(token.gemm.getC());
  }
  int64_t newer = 0;
  DenseMap<Value, int64_t> ages;

  Operation* op = &loop.getBody()->front();
  for (; !isa<scf::YieldOp, tile::AwaitOp>(op); op = op->getNextNode()) {
    // Holding a slot while waiting for the next pays only if the producer has a third to fill.
    auto receive = dyn_cast<tile::ReceiveOp>(op);
    if (receive && ages[receive.getTile()] + 2 < slots_of(receive.getTile())) {
      ++ages[receive.getTile()];
      continue;
    }
    const SmallVector<Access> accessed = accesses(op);
    if (llvm::any_of(tokens,
                     [&](const Token& token) { return must_finish_before(token.gemm, op, accessed); }))
      break;

    if (isa<tile::CommitOp>(op)) ++newer;
  }

  if (newer == 0) return false;

  const Location location = tokens.back().gemm.getLoc();
  auto if_past_start = [&](OpBuilder builder, Value position) {
    const Value is_past =
        arith::CmpIOp::create(builder, location, arith::CmpIPredicate::sgt, position, loop.getLowerBound());
    return scf::IfOp::create(builder, location, is_past, false);
  };
  auto release_all = [&](OpBuilder builder) {
    for (Operation* release : releases) {
      const Value channel = release->getOperand(0);
      tile::ReleaseOp::create(builder, release->getLoc(), channel, ages.lookup(channel));
    }
  };
  OpBuilder builder(op);
  tile::AwaitOp::create(builder, location, tokens.front().queue, newer);
  release_all(if_past_start(builder, loop.getInductionVar()).getThenBodyBuilder());

  // A path that skips the loop must skip the last wait too, or ptxas loses track of the accumulators.
  scf::IfOp runs = if_past_start(OpBuilder(loop), loop.getUpperBound());
  loop->moveBefore(runs.thenYield());
  builder.setInsertionPointAfter(loop);
  tile::AwaitOp::create(builder, location, tokens.front().queue, 0, Value(), accumulators.getArrayRef());
  ages.clear();
  release_all(builder);
  for (Operation* release : releases) release->erase();
  return true;
}

bool can_carry_over(Block& block, const std::deque<Token>& tokens) {
  Operation* loop = block.getParentOp();
  auto only_accumulates = [&](Token token) {
    return !is_fragment(token.gemm.getA()) &&
           llvm::all_of(accesses_to(token.gemm.getC()), [&](const Access& access) {
             return !loop->isAncestor(access.op) ||
                    (is_asynchronous_product(access.op) && !cast<tile::GemmOp>(access.op).getClear());
           });
  };
  return pipeline_of(loop) && kernel_of(loop).getOverlap().value_or(true) &&
         llvm::all_of(tokens, only_accumulates);
}

void await_in(Block& block) {
  std::deque<Token> tokens;
  for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
    if (auto release = dyn_cast<tile::ReleaseOp>(op)) {
      const auto reader = std::find_if(tokens.rbegin(), tokens.rend(), [&](const Token& token) {
        return reads_tile(token.gemm, release.getTile());
      });
      if (reader != tokens.rend()) reader->releases.push_back(release);
      continue;
    }
    const SmallVector<Access> accessed = tokens.empty() ? SmallVector<Access>() : accesses(op);
    size_t count = tokens.size();
    while (count > 0 && !must_finish_before(tokens[count - 1].gemm, op, accessed)) --count;
    await_oldest(tokens, count, OpBuilder(op), op->getLoc());
    const std::optional<tile::Queue> queue = tile::queue_of(op);
    if (!queue || !isa<tile::GemmOp>(op)) continue;
    OpBuilder builder(&block, std::next(op->getIterator()));
    tokens.push_back({cast<tile::GemmOp>(op), tile::CommitOp::create(builder, op->getLoc(), *queue)});
  }
  if (tokens.empty()) return;
  if (can_carry_over(block, tokens) && carry_over(cast<scf::ForOp>(block.getParentOp()), tokens)) return;
  const OpBuilder end =
      isa<scf::YieldOp>(block.back()) ? OpBuilder(&block.back()) : OpBuilder::atBlockEnd(&block);
  await_oldest(tokens, tokens.size(), end, tokens.back().gemm.getLoc());
}

}  // namespace

LogicalResult await_products(tile::KernelOp kernel) {
  llvm::SetVector<Block*> blocks;
  for (const tile::GemmOp gemm : all_in<tile::GemmOp>(kernel))
    if (is_asynchronous_product(gemm)) blocks.insert(gemm->getBlock());
  for (Block* block : blocks) await_in(*block);
  return success();
}

}  // namespace tlc
