#include "compiler/lower/posts.h"

#include "compiler/lower/rings.h"

namespace tlc {

void initialize_posts(Lowering& code) {
  SmallVector<Value> tiles(code.kernel.getOps<tile::AllocOp>());
  llvm::erase_if(tiles, std::not_fn(is_posted));
  if (tiles.empty()) return;
  code.when(code.block_warp().equals(0), [&] {
    code.when(code.lane().equals(0), [&] {
      for (const Value tile : tiles) Ring::initialize(code, code.control.mbarriers.lookup(tile), slots_of(tile), 1, 1);
      code.make<thread::FenceOp>(thread::Fence::MbarrierInit);
    });
  });
}

void prepare_posts(Lowering& code, tile::ParallelOp loop) {
  const SmallVector<Access> all = accesses(loop);
  const auto* access = llvm::find_if(all, [](const Access& each) { return is_posted(each.root); });
  if (access == all.end()) return;
  Ring ring = Ring::of(code, access->root);
  if (!access->writes) return ring.wait_until_full();
  ring.rotate();
  // The lane that posts answers for its warp's earlier reads.
  code.make<thread::SyncWarpOp>();
  const Int full = ring.full();
  code.when(code.both(code.block_warp().equals(0), code.lane().equals(0)), [&] {
    code.make<thread::MbarrierExpectOp>(full, tile::buffer_type(access->root).elements() * element_bytes(access->root));
  });
}

void post(Lowering& code, const Address& address, ValueRange words) {
  const Int full = Ring::of(code, tile::root_of(address.buffer)).full();
  for (const auto [index, word] : llvm::enumerate(words)) {
    const Value bits = code.fold<arith::BitcastOp>(code.getI32Type(), word);
    const Int place = code.integer(address.offset) + static_cast<int64_t>(4 * index);
    for (int rank = 0; rank < blocks_per_point(code.kernel); ++rank) code.make<thread::PostOp>(place, bits, full, code.i32(rank));
  }
}

}  // namespace tlc
