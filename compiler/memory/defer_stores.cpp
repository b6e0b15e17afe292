// Overlap across tiles. In a persistent kernel, a point only rounds its result into spare registers. The
// next point stores one piece of it in each iteration of its loop, while the tensor cores are busy.
//
//   tl.points {                             tl.points {
//     scf.for { tl.gemm ..., %c }             scf.for { tl.gemm ..., %c;  store the next piece of %held }
//     tl.staged_store %c, %C[...]     ->      store the pieces that are left
//   }                                         tl.copy %c, %held
//                                           }
//                                           store the pieces that are left
#include "compiler/analysis/products.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/budget/shared_map.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

class Deferral {
 public:
  explicit Deferral(tile::StagedStoreOp store)
      : store_(store),
        location_(store.getLoc()),
        slice_(store.getDestination().getDefiningOp<tile::SliceOp>()),
        pieces_(store.getPiecesAttr().getInt()) {
    const Layout layout = layout_of(store.getSource());
    held_ =
        declare(tile::BufferType::get(shape_of(store.getSource()), element_of(slice_), tile::Space::Fragment),
                "_held");
    set_layout(held_, layout, "waits to be stored during the next point");
    auto variable = [&](int bits) {
      return tile::BufferType::get({}, mlir::IntegerType::get(store.getContext(), bits),
                                   tile::Space::Variable);
    };
    next_ = declare(variable(32), "_next_piece");
    Ranges ranges;
    for (const Value offset : slice_.getOffsets())
      offsets_.push_back(declare(variable(ranges.of(offset).fits_i32() ? 32 : 64), "_offset"));
  }

  void run(Operation* product) {
    Operation* points = store_->getParentOp();
    OpBuilder builder(points);
    set(builder, next_, constant(builder, pieces_));
    for (const Value offset : offsets_) set(builder, offset, constant(builder, 0));

    builder.setInsertionPointAfter(product);
    const Value piece = get(builder, next_);
    const Value is_left = arith::CmpIOp::create(builder, location_, arith::CmpIPredicate::slt, piece,
                                                constant(builder, pieces_));
    builder.setInsertionPointToStart(scf::IfOp::create(builder, location_, is_left, false).thenBlock());
    store_piece(builder, piece);
    set(builder, next_, arith::AddIOp::create(builder, location_, piece, constant(builder, 1)));

    // The sooner the registers are free, the more the point's own epilogue has.
    Operation* loop = store_->getBlock()->findAncestorOpInBlock(*product);
    builder.setInsertionPoint(loop->isBeforeInBlock(store_) ? loop->getNextNode() : store_);
    store_rest(builder);
    builder.setInsertionPoint(store_);
    tile::build_copy_loop(builder, location_, store_.getSource(), held_)
        .setLayoutAttr(alloc_of(held_).getLayoutAttr());
    set(builder, next_, first_piece(builder, cast<tile::PointsOp>(points)));
    for (auto [variable, offset] : llvm::zip_equal(offsets_, slice_.getOffsets()))
      set(builder, variable, offset);

    builder.setInsertionPointAfter(points);
    store_rest(builder);
    store_.erase();
  }

 private:
  Value declare(tile::BufferType type, const char* suffix) {
    const Value buffer = tile::allocate_for(store_, type, store_.getSource(), suffix);
    alloc_of(buffer).setOutlivesPoint(true);
    return buffer;
  }
  Value constant(OpBuilder& builder, int64_t value) {
    return tile::index_constant(builder, location_, value);
  }
  Value get(OpBuilder& builder, Value variable) {
    return tile::convert(builder, location_, tile::load_element(builder, location_, variable, {}),
                         element_of(variable), builder.getI64Type());
  }
  void set(OpBuilder& builder, Value variable, Value value) {
    tile::store_element(builder, location_,
                        tile::convert(builder, location_, value, value.getType(), element_of(variable)),
                        variable, {});
  }

  // A block that only makes up the numbers of a cluster has the first one's point, and nothing to store.
  Value first_piece(OpBuilder& builder, tile::PointsOp points) {
    const Value zero = constant(builder, 0);
    const int blocks = cluster_points(kernel_of(points));
    if (blocks == 1) return zero;
    const Value own = arith::RemUIOp::create(builder, location_, points.getBody()->getArgument(0),
                                             constant(builder, blocks));
    const Value rank = tile::ClusterRankOp::create(builder, location_, builder.getI64Type());
    const Value is_real = arith::CmpIOp::create(builder, location_, arith::CmpIPredicate::eq, own, rank);
    return arith::SelectOp::create(builder, location_, is_real, zero, constant(builder, pieces_));
  }

  void store_piece(OpBuilder& builder, Value piece) {
    const auto offsets =
        llvm::map_to_vector(offsets_, [&](Value variable) { return get(builder, variable); });
    const Value slice =
        tile::SliceOp::create(builder, location_, slice_.getSource(), offsets, slice_.getSizes());
    tile::StagedStoreOp::create(builder, location_, held_, store_.getStaging(), slice, pieces_, piece,
                                store_.getAdd());
  }

  void store_rest(OpBuilder builder) {
    const Value first = get(builder, next_);
    const Value end = constant(builder, pieces_);
    auto loop = scf::ForOp::create(builder, location_, first, end, constant(builder, 1));
    builder.setInsertionPointToStart(loop.getBody());
    store_piece(builder, loop.getInductionVar());
  }

  tile::StagedStoreOp store_;
  Location location_;
  tile::SliceOp slice_;
  int64_t pieces_;
  Value held_;
  Value next_;
  SmallVector<Value> offsets_;
};

// The last asynchronous product of the first pipelined loop that has one.
Operation* covering_product(Operation* points) {
  for (scf::ForOp loop : all_in<scf::ForOp>(points)) {
    for (Operation& op : llvm::reverse(*loop.getBody()))
      if (pipeline_of(loop) && tile::is_asynchronous_product(&op)) return &op;
  }
  return nullptr;
}

std::optional<std::string> obstacle(tile::StagedStoreOp store, tile::KernelOp kernel) {
  if (!store.getStaging().hasOneUse()) return "another store has the same staging";
  for (tile::AllocOp alloc : kernel.getOps<tile::AllocOp>())
    if (alloc.getOffset() && alloc.getResult() != store.getStaging() &&
        share_bytes(alloc, store.getStaging()))
      return "its staging shares memory with other tiles";
  return std::nullopt;
}

}  // namespace

LogicalResult defer_stores(tile::KernelOp kernel, const Budget& budget) {
  // Warpgroups that drift apart cover each other's stores.
  if (!is_persistent(kernel) || !kernel.getDeferStores().value_or(!chains_products(kernel))) return success();
  const std::string refusal = "this store does not overlap the next point";
  SmallVector<Claim> claims;
  for (tile::StagedStoreOp store : all_in<tile::StagedStoreOp>(kernel)) {
    if (!isa<tile::PointsOp>(store->getParentOp()) || View(store.getDestination()).is_whole()) continue;
    Operation* product = covering_product(store->getParentOp());
    if (product == nullptr) continue;
    if (const std::optional<std::string> reason = obstacle(store, kernel)) {
      remark(store.getLoc(), "defer_stores") << refusal << ": " << *reason;
      continue;
    }
    claims.push_back(
        {.change =
             [=](const mlir::IRMapping& to) { Deferral(mapped(to, store)).run(to.lookupOrDefault(product)); },
         .location = store.getLoc(),
         .technique = "defer_stores",
         .refusal = refusal,
         .together = store->getParentOp()});
  }
  budget.grant(claims);
  return success();
}

}  // namespace tlc
