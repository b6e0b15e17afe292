// A wgmma runs on while the threads continue. This pass makes a token of each, and waits for it just
// before the first statement that conflicts with it, leaving later ones running. A release sinks below
// the wait for the products that read its slot.
//
//   tl.gemm %q, %k, %s                 tl.gemm %q, %k, %s;  tl.commit wgmma
//   tl.channel_release %k              tl.gemm %p, %v, %o;  tl.commit wgmma
//   tl.gemm %p, %v, %o          ->     tl.await wgmma pending 1 frees %s
//   tl.parallel { ... s ... }          tl.channel_release %k
//                                      tl.parallel { ... s ... }
//
// No token outlives its block or enters a loop: ptxas serialises every wgmma when it loses track of one.
#include <deque>

#include "compiler/analysis/resources.h"
#include "compiler/memory/shared_map.h"
#include "compiler/passes.h"

namespace tlc {
namespace {

struct Token {
  tile::GemmOp gemm;
  SmallVector<Operation*> releases;
};

bool conflicts(tile::GemmOp running, const Access& access) {
  // The tensor cores chain products on one accumulator by themselves.
  if (access.root == running.getC())
    return !is_wgmma(access.op) || cast<tile::GemmOp>(access.op).getC() != access.root;
  // Nothing else may even read the registers of a running product.
  if (access.root == running.getA() && is_fragment(access.root)) return !is_wgmma(access.op);
  return access.writes &&
         llvm::any_of(std::array<Value, 2>{running.getA(), running.getB()}, [&](Value operand) {
           return tile::root_of(operand) == access.root ||
                  (is_shared(operand) && is_shared(access.root) && share_bytes(operand, access.root));
         });
}

bool reads_tile(tile::GemmOp gemm, Value tile) {
  return tile::root_of(gemm.getA()) == tile || tile::root_of(gemm.getB()) == tile;
}

bool must_finish_before(tile::GemmOp running, Operation* op, ArrayRef<Access> accessed) {
  if (isa<tile::ReceiveOp, tile::RotateOp>(op)) return reads_tile(running, op->getOperand(0));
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
  for (Token& token : llvm::drop_begin(tokens, count))
    freed.remove_if([&](Value fragment) { return llvm::is_contained(token.gemm->getOperands(), fragment); });
  tile::AwaitOp::create(builder, location, tile::Queue::Wgmma, tokens.size() - count, freed.getArrayRef());
  for (; count > 0; --count, tokens.pop_front())
    for (Operation* release : tokens.front().releases)
      release->moveBefore(builder.getBlock(), builder.getInsertionPoint());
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
    if (!is_wgmma(op)) continue;
    OpBuilder builder(&block, std::next(op->getIterator()));
    tile::CommitOp::create(builder, op->getLoc(), tile::Queue::Wgmma);
    tokens.push_back({cast<tile::GemmOp>(op)});
  }
  if (tokens.empty()) return;
  const OpBuilder end =
      isa<scf::YieldOp>(block.back()) ? OpBuilder(&block.back()) : OpBuilder::atBlockEnd(&block);
  await_oldest(tokens, tokens.size(), end, tokens.back().gemm.getLoc());
}

}  // namespace

LogicalResult await_products(tile::KernelOp kernel) {
  llvm::SetVector<Block*> blocks;
  for (const tile::GemmOp gemm : all_in<tile::GemmOp>(kernel))
    if (is_wgmma(gemm)) blocks.insert(gemm->getBlock());
  for (Block* block : blocks) await_in(*block);
  return success();
}

}  // namespace tlc
