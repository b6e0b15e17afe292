// A product does not care in which order it takes its depth. In an accumulator a lane has columns 0, 1, 8 and
// 9 of each 16, where a first factor of 8 bits needs four neighbours. If the second factor is turned on its
// way anyway, both take the accumulator's order, and no element changes lanes.
//
//   tl.copy %V[n], %v                  tl.parallel { v(k, d) = V(n + order(k), d) }
//   tl.gemm %p, %v, %o by wgmma   ->   tl.parallel { p_reordered(i, k) = p(i, order(k)) }
//                                      tl.gemm %p_reordered, %v, %o by wgmma
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/analysis/vectors.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using tile::GemmOp;

int depth_dim_of_b(GemmOp gemm) { return gemm.getTransposeB() ? 1 : 0; }

// Bit 1 of `k` becomes bit 3, and bits 2 and 3 move down.
Value order(OpBuilder& builder, Location location, Value k) {
  const auto bits = [&](int64_t mask) -> Value {
    return arith::AndIOp::create(builder, location, k, tile::index_constant(builder, location, mask));
  };
  const Value up =
      arith::ShLIOp::create(builder, location, bits(2), tile::index_constant(builder, location, 2));
  const Value down =
      arith::ShRSIOp::create(builder, location, bits(12), tile::index_constant(builder, location, 1));
  return arith::AddIOp::create(builder, location, bits(~14),
                               arith::AddIOp::create(builder, location, up, down));
}

Operation* build_reordering(OpBuilder& builder, Location location, Value source, Value destination, int dim) {
  const View from(source);
  return tile::build_parallel(builder, location, from.shape, [&](ValueRange indices) {
    SmallVector<Value> at = indices;
    at[dim] = order(builder, location, at[dim]);
    tile::store_element(builder, location, tile::load_element(builder, location, source, at), destination,
                        indices);
  });
}

void reorder_loop(tile::StoreOp store, int dim) {
  const Value index = store.getIndices()[dim];
  const SmallVector<mlir::OpOperand*> uses = llvm::to_vector(llvm::make_pointer_range(index.getUses()));
  auto builder = OpBuilder::atBlockBegin(store->getBlock());
  const Value reordered = order(builder, store.getLoc(), index);
  for (mlir::OpOperand* use : uses)
    if (use->getOwner() != store) use->set(reordered);
}

bool comes_from_accumulator(Value fragment) {
  const auto is_accumulator = [](const Access& access) {
    return llvm::any_of(accesses_to(access.root),
                        [](const Access& use) { return use.writes && isa<GemmOp>(use.op); });
  };
  return llvm::all_of(accesses_to(fragment), [&](const Access& access) {
    Operation* statement = isa<tile::StoreOp>(access.op) ? access.op->getParentOp() : access.op;
    return !access.writes || llvm::any_of(accesses(statement), is_accumulator);
  });
}

// Whether it stores each element of a whole tile at the loop's own indices, and does nothing else with them.
bool fills_from_tensor(tile::StoreOp store, int depth_dim) {
  auto loop = dyn_cast<tile::ParallelOp>(store->getParentOp());
  if (!loop || shape_of(store.getBuffer()) != loop.getExtents() ||
      !llvm::equal(store.getIndices(), loop.getBody()->getArguments()))
    return false;
  const SmallVector<Access> all = accesses(loop);
  return llvm::all_of(all,
                      [&](const Access& access) {
                        return access.op == store || (!access.writes && is_global(access.root));
                      }) &&
         llvm::any_of(all, [&](const Access& access) {
           return access.op != store && is_contiguous_along(access, store.getIndices()[1 - depth_dim]);
         });
}

bool suits(GemmOp gemm) {
  const Value b = gemm.getB();
  if (!tile::is_asynchronous_product(gemm) || element_bytes(b) != 1 || shape_of(gemm.getC()).size() != 2 ||
      gemm.getTransposeA() || !is_fragment(gemm.getA()) || !View(gemm.getA()).is_whole() ||
      !View(b).is_whole() || has_layout(b) || !comes_from_accumulator(gemm.getA()))
    return false;
  return llvm::all_of(b.getUsers(), [&](Operation* user) {
    if (auto store = dyn_cast<tile::StoreOp>(user)) return fills_from_tensor(store, depth_dim_of_b(gemm));
    auto load = dyn_cast<tile::CopyOp>(user);
    if (!load) return user == gemm;
    const View from(load.getSource());
    return is_global(from.root) && from.dims[1 - depth_dim_of_b(gemm)] == contiguous_dim(from.root) &&
           element_of(from.root) == element_of(b) && !writes(kernel_of(gemm), from.root);
  });
}

void reorder(GemmOp gemm) {
  for (Operation* user : llvm::to_vector(gemm.getB().getUsers())) {
    if (auto store = dyn_cast<tile::StoreOp>(user)) reorder_loop(store, depth_dim_of_b(gemm));
    auto load = dyn_cast<tile::CopyOp>(user);
    if (!load) continue;
    OpBuilder builder(load);
    place_like(build_reordering(builder, load.getLoc(), load.getSource(), gemm.getB(), depth_dim_of_b(gemm)),
               load);
    load.erase();
  }
  const Value reordered = tile::allocate_like(gemm, gemm.getA(), tile::Space::Fragment, "_reordered");
  OpBuilder builder(gemm);
  place_like(build_reordering(builder, gemm.getLoc(), gemm.getA(), reordered, 1), gemm);
  gemm.getAMutable().assign(reordered);
}

}  // namespace

LogicalResult reorder_depths(tile::KernelOp kernel, const Budget& budget) {
  SmallVector<Claim> claims;
  for (GemmOp gemm : all_in<GemmOp>(kernel)) {
    if (!suits(gemm) || llvm::any_of(gemm.getB().getUsers(), is_for_producer)) continue;
    claims.push_back({.change = [=](const mlir::IRMapping& to) { reorder(mapped(to, gemm)); },
                      .location = gemm.getLoc(),
                      .technique = "layouts",
                      .refusal = "this product does not take its depth in the order of an accumulator"});
  }
  budget.grant(claims);
  return success();
}

}  // namespace tlc
