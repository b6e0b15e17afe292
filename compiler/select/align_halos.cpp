// A tile with a halo starts or ends between two vectors of its tensor, and so would be loaded in small
// pieces. If only threads read it, it grows to whole vectors.
//
//   tl.copy %U[128 n - 1] [130], %u       ->     tl.copy %U[128 n - 4] [136], %u
//   tl.parallel { ... u(j + 1) }                 tl.parallel { ... u(j + 4) }
#include "compiler/analysis/linear.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"

namespace tlc {
namespace {

int64_t vector_of(Value tile) { return kVectorBytes / element_bytes(tile); }

// How far into a vector the load starts.
std::optional<int64_t> lead_of(tile::CopyOp load) {
  const View from(load.getSource());
  if (!is_global(from.root) || from.is_whole() || from.gather ||
      from.dims.back() != contiguous_dim(from.root) ||
      element_of(from.root) != element_of(load.getDestination()) || writes(kernel_of(load), from.root))
    return std::nullopt;
  Linear start = Linear::of(from.offsets[from.dims.back()]);
  const int64_t lead = llvm::mod(std::exchange(start.constant, 0), vector_of(from.root));
  return start.divisor() % vector_of(from.root) == 0 ? std::optional(lead) : std::nullopt;
}

std::optional<int64_t> common_lead(Value tile) {
  std::optional<int64_t> common;
  for (Operation* user : tile.getUsers()) {
    if (isa<tile::LoadOp>(user)) continue;
    auto load = dyn_cast<tile::CopyOp>(user);
    const std::optional<int64_t> lead = load ? lead_of(load) : std::nullopt;
    if (!lead || (common && common != lead)) return std::nullopt;
    common = lead;
  }
  return common;
}

void widen(Value tile, int64_t lead) {
  SmallVector<int64_t> shape(shape_of(tile));
  shape.back() = llvm::divideCeilSigned(lead + shape.back(), vector_of(tile)) * vector_of(tile);
  tile.setType(tile::BufferType::get(shape, element_of(tile), tile::Space::Shared));
  for (Operation* user : tile.getUsers()) {
    OpBuilder builder(user);
    const auto moved = [&](Value index, int64_t by) {
      return builder.createOrFold<arith::AddIOp>(user->getLoc(), index,
                                                 tile::index_constant(builder, user->getLoc(), by));
    };
    if (auto load = dyn_cast<tile::CopyOp>(user)) {
      View from(load.getSource());
      SmallVector<int64_t> sizes(from.offsets.size());
      for (const auto [dim, extent] : llvm::zip_equal(from.dims, shape)) sizes[dim] = extent;
      from.offsets[from.dims.back()] = moved(from.offsets[from.dims.back()], -lead);
      load.getSourceMutable().assign(
          tile::SliceOp::create(builder, user->getLoc(), from.root, from.offsets, sizes));
    } else {
      user->setOperand(user->getNumOperands() - 1, moved(user->getOperands().back(), lead));
    }
  }
}

}  // namespace

LogicalResult align_halos(tile::KernelOp kernel, const Budget& budget) {
  constexpr int64_t kLeastVectors = 4;
  SmallVector<Claim> claims;
  for (const Value tile : kernel.getOps<tile::AllocOp>()) {
    if (!is_shared(tile) || has_layout(tile) || shape_of(tile).back() < kLeastVectors * vector_of(tile))
      continue;
    const std::optional<int64_t> lead = common_lead(tile);
    if (!lead || (*lead == 0 && shape_of(tile).back() % vector_of(tile) == 0)) continue;
    claims.push_back({.change = [=](const mlir::IRMapping& to) { widen(to.lookupOrDefault(tile), *lead); },
                      .location = tile.getLoc(),
                      .technique = "layouts",
                      .refusal = "'" + tile::name_of(tile) + "' is not widened to whole vectors"});
  }
  budget.grant(claims);
  return success();
}

}  // namespace tlc
