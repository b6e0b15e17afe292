#include "compiler/lower/posts.h"

#include "compiler/lower/rings.h"

namespace tlc {
namespace {

int64_t posters(Lowering& code, const Layout& layout) {
  return std::gcd<int64_t>(layout.replicas(), blocks_per_point(code.kernel));
}

// Numbers the lanes that hold the same elements.
Int replica_number(Lowering& code, const Layout& layout) {
  Digits lanes = layout.digits(Axis::Lane);
  int64_t stride = 1;
  for (Digit& digit : lanes)
    if (digit.is_replica()) digit.stride = std::exchange(stride, stride * digit.extent);
  return digit_sum(code, lanes, code.lane(), Digit::kReplica);
}

}  // namespace

void initialize_posts(Lowering& code) {
  SmallVector<Value> tiles(code.kernel.getOps<tile::AllocOp>());
  llvm::erase_if(tiles, std::not_fn(is_posted));
  if (tiles.empty()) return;
  code.when(code.block_warp().equals(0), [&] {
    code.when(code.lane().equals(0), [&] {
      for (const Value tile : tiles)
        Ring::initialize(code, code.control.mbarriers.lookup(tile), slots_of(tile), 1, 1);
      code.make<thread::FenceOp>(thread::Fence::MbarrierInit);
    });
  });
}

bool fills_post(Operation* statement) {
  return llvm::isa_and_present<tile::ParallelOp>(statement) &&
         llvm::any_of(accesses(statement),
                      [](const Access& access) { return access.writes && is_posted(access.root); });
}

void prepare_posts(Lowering& code, tile::ParallelOp loop) {
  const SmallVector<Access> all = accesses(loop);
  const auto* access = llvm::find_if(all, [](const Access& each) { return is_posted(each.root); });
  if (access == all.end()) return;
  Ring ring = Ring::of(code, access->root);
  if (!access->writes) return ring.wait_until_full();
  ring.rotate();
  // A lane that posts answers for its warp's earlier reads.
  if (!fills_post(loop->getPrevNode())) code.make<thread::SyncWarpOp>();
  const Int full = ring.full();
  code.when(code.both(code.block_warp().equals(0), code.lane().equals(0)), [&] {
    code.make<thread::MbarrierExpectOp>(
        full, tile::buffer_type(access->root).elements() * element_bytes(access->root));
  });
}

Value is_poster(Lowering& code, const Layout& layout) {
  return replica_number(code, layout).below(posters(code, layout));
}

void post(Lowering& code, const Layout& layout, const Address& address, ValueRange words) {
  const Int first = replica_number(code, layout);
  const Int full = Ring::of(code, tile::root_of(address.buffer)).full();
  for (const auto [index, word] : llvm::enumerate(words)) {
    const Value bits = code.fold<arith::BitcastOp>(code.getI32Type(), word);
    const Int place = code.integer(address.offset) + static_cast<int64_t>(4 * index);
    for (int64_t rank = 0; rank < blocks_per_point(code.kernel); rank += posters(code, layout))
      code.make<thread::PostOp>(place, bits, full, first + rank);
  }
}

}  // namespace tlc
