// Gives each product a tensor-core unit and an accumulator layout. `partition_products` goes by shapes;
// once shared tiles have layouts, `confirm_products` steps down from wgmma to mma.sync to plain FMA
// wherever the unit could not read its operands.
//
//   tl.gemm %a, %b, %c   ->   tl.gemm %a, %b, %c by wgmma {layout = #tl.layout<...>}
#include "compiler/analysis/products.h"
#include "compiler/analysis/resources.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

using tile::GemmOp;
using tile::GemmUnit;
using tile::WarpPolicy;

// Busy teams come first, and the policy chooses among the partitions that have the most.
Partition best_partition(GemmOp gemm, int64_t team_warps, WarpPolicy policy) {
  // Teams first take whole products of a batch.
  const int64_t all_teams = consumer_threads(kernel_of(gemm)) / kWarpSize / team_warps;
  const int64_t batch_teams = std::gcd(all_teams, gemm.batches());
  const int64_t teams = all_teams / batch_teams;
  const int64_t m = gemm.getSwapped() ? gemm.n() : gemm.m();
  const int64_t n = gemm.getSwapped() ? gemm.m() : gemm.n();
  auto score = [&](const Partition& partition) {
    const int64_t lopsided = std::abs(m / partition.row_teams - n / partition.column_teams);
    const int64_t preference = policy == WarpPolicy::FullRow      ? partition.row_teams
                               : policy == WarpPolicy::FullColumn ? partition.column_teams
                                                                  : -lopsided;
    return std::tuple(-partition.replicas, preference, partition.row_teams);
  };
  Partition best{team_warps, 1, 1, teams};
  for (int64_t rows = 1; rows <= teams; ++rows) {
    for (int64_t columns = 1; rows * columns <= teams; ++columns) {
      if (teams % (rows * columns) != 0 || m % (rows * team_warps * kMmaRows) != 0 ||
          n % (columns * kMmaColumns) != 0)
        continue;
      const Partition candidate{team_warps, rows, columns, teams / (rows * columns)};
      if (score(candidate) > score(best)) best = candidate;
    }
  }
  best.batch_teams = batch_teams;
  return best;
}

std::optional<std::string> why_not_wgmma(GemmOp gemm) {
  const tile::KernelOp kernel = kernel_of(gemm);
  if (!target_of(gemm).has(kWgmma)) return "the target has none";
  if (gemm.m() % kWgmmaRows != 0) return fmt::format("{} rows are no multiple of {}", gemm.m(), kWgmmaRows);
  if (consumer_threads(kernel) % kWarpgroupSize != 0)
    return fmt::format("{} threads are no whole warpgroups", consumer_threads(kernel));
  return std::nullopt;
}

void partition_swapped(GemmOp gemm) {
  gemm.setSwapped(true);
  gemm.setUnit(GemmUnit::Wgmma);
  const Partition chosen = best_partition(gemm, kWarpgroupSize / kWarpSize, WarpPolicy::FullRow);
  const std::array shape = {gemm.n(), gemm.m()};
  gemm.setLayoutAttr(
      tile::LayoutAttr::get(gemm.getContext(), accumulator_layout(shape, chosen).project({1, 0})));
}

void partition(GemmOp gemm) {
  if (wants_swap(gemm)) return partition_swapped(gemm);
  if (!suits_tensor_cores(gemm)) {
    // split_factors has spoken for f32.
    if (element_of(gemm.getA()).isF32() && !gemm.getTf32()) return;
    remark(gemm.getLoc(), "tensor_cores")
        << "this product does not use tensor cores, which need "
        << (has_tensor_core_type(gemm) ? fmt::format("M, N, K in multiples of 16, 8, {}", mma_depth(gemm))
                                       : "integers of 8 bits")
        << "; it is " << tile::describe(element_of(gemm.getA())) << " " << gemm.m() << " x " << gemm.n()
        << " x " << gemm.k();
    return;
  }
  bool wgmma = kernel_of(gemm).getWgmma().value_or(target_of(gemm).has(kWgmma));
  if (const std::optional<std::string> reason = wgmma ? why_not_wgmma(gemm) : std::nullopt) {
    remark(gemm.getLoc(), "wgmma") << "this product uses mma.sync, not wgmma: " << *reason;
    wgmma = false;
  }
  // Whole rows keep softmax and a chained product inside each warp.
  const bool chained = all_in<GemmOp>(kernel_of(gemm)).size() > 1;
  const WarpPolicy policy =
      gemm.getPolicy().value_or(wgmma || chained ? WarpPolicy::FullRow : WarpPolicy::Square);
  const Partition chosen = best_partition(gemm, wgmma ? kWarpgroupSize / kWarpSize : 1, policy);
  if (gemm.getPolicy() && policy != WarpPolicy::Square &&
      (policy == WarpPolicy::FullRow ? chosen.column_teams : chosen.row_teams) > 1) {
    remark(gemm.getLoc(), "policy") << "the policy cannot keep every warp busy on " << gemm.m() << " x "
                                    << gemm.n() << ", so the accumulator is cut " << chosen.row_teams << " x "
                                    << chosen.column_teams;
  }
  gemm.setUnit(wgmma ? GemmUnit::Wgmma : GemmUnit::MmaSync);
  gemm.setLayoutAttr(
      tile::LayoutAttr::get(gemm.getContext(), accumulator_layout(shape_of(gemm.getC()), chosen)));
}

void stage_in_shared(GemmOp gemm, mlir::OpOperand& operand) {
  OpBuilder builder(gemm);
  const Value staged = tile::allocate_like(gemm, operand.get(), tile::Space::Shared, "_staged");
  place_like(tile::CopyOp::create(builder, gemm.getLoc(), operand.get(), staged), gemm);
  operand.set(staged);
}

// Whether A is made from an accumulator whose rows are spread over several teams.
bool needs_exchange(GemmOp gemm) {
  auto splits_rows = [](const Access& access) {
    auto source = dyn_cast<GemmOp>(access.op);
    return access.writes && source && source.getLayout() &&
           llvm::is_contained(llvm::map_range(source.getLayoutAttr().getValue().digits(Axis::Warp),
                                              std::mem_fn(&Digit::dim)),
                              column_dim(source));
  };
  return llvm::any_of(accesses_to(gemm.getA()), [&](const Access& write) {
    Operation* loop = write.op->getParentOfType<tile::ParallelOp>();
    return write.writes && llvm::any_of(accesses(loop != nullptr ? loop : write.op), [&](const Access& read) {
             return !read.writes && llvm::any_of(accesses_to(read.root), splits_rows);
           });
  });
}

// Only a whole A can stay in registers, and only on the tensor cores. One that would have to pass through
// shared memory anyway is read from there.
void stage_operands(GemmOp gemm) {
  if (is_fragment(gemm.getA()) && (!gemm.getUnit() || !View(gemm.getA()).is_whole() ||
                                   shape_of(gemm.getA()).size() != shape_of(gemm.getC()).size())) {
    stage_in_shared(gemm, gemm.getAMutable());
  } else if (is_fragment(gemm.getA()) && needs_exchange(gemm)) {
    remark(gemm.getLoc(), "register_operands")
        << "'" << tile::name_of(gemm.getA())
        << "' goes through shared memory here: several warps hold each of its rows";
    stage_in_shared(gemm, gemm.getAMutable());
  }
  if (is_fragment(gemm.getB())) stage_in_shared(gemm, gemm.getBMutable());
}

bool wgmma_can_read(GemmOp gemm, const Operand& operand) {
  const View& view = operand.view;
  const Layout layout = layout_of(view.root);
  const ArrayRef<int64_t> shape = shape_of(view.root);
  const std::optional<Panels> panels = as_panels(layout, shape, element_bytes(view.root));
  if (!panels || layout.swizzle() == 0) return false;
  const bool depth_major = panels->inner_dim == operand.depth_dim;
  if (!depth_major && (panels->inner_dim != operand.outer_dim || !can_transpose(gemm))) return false;
  // Lines must be adjacent, and start where the swizzle does.
  const int line_dim = depth_major ? operand.outer_dim : operand.depth_dim;
  Coordinates next_line(shape.size());
  next_line[line_dim] = 1;
  if (layout.index(Axis::Offset, next_line) != panels->width || shape[line_dim] % 8 != 0 ||
      !view.offset_is_multiple(line_dim, 8))
    return false;
  if (depth_major) return view.offset_is_multiple(operand.depth_dim, mma_depth(gemm));
  return view.offset_is_multiple(operand.outer_dim, panels->width) &&
         (operand.is_a ? kWgmmaRows : wgmma_columns(gemm)) % panels->width == 0;
}

void confirm(GemmOp gemm) {
  for (const Operand& operand : shared_operands(gemm)) {
    const std::string name = tile::name_of(operand.view.root);
    if (gemm.getUnit() == GemmUnit::Wgmma && !wgmma_can_read(gemm, operand)) {
      const bool across = !can_transpose(gemm) && contiguous_dim(operand.view.root) != operand.depth_dim;
      remark(gemm.getLoc(), "wgmma")
          << "this product uses mma.sync, not wgmma: "
          << (across
                  ? fmt::format("the lines of '{}' must run along the depth, unless it has 16-bit elements",
                                name)
                  : fmt::format("each warpgroup's part of '{}' is not made of whole swizzled panels", name));
      gemm.setUnit(GemmUnit::MmaSync);
    }
    // Other factors are then read an element at a time.
    if (gemm.getUnit() == GemmUnit::MmaSync && can_transpose(gemm) && !ldmatrix_can_read(operand)) {
      remark(gemm.getLoc(), "tensor_cores") << "this product does not use tensor cores: '" << name
                                            << "' is not read in aligned runs of 16 bytes";
      gemm.removeUnitAttr();
      gemm.setSwapped(false);
      gemm.removeLayoutAttr();
      stage_operands(gemm);
    }
  }
}

}  // namespace

LogicalResult partition_products(tile::KernelOp kernel) {
  for (const GemmOp gemm : all_in<GemmOp>(kernel)) {
    partition(gemm);
    stage_operands(gemm);
  }
  return success();
}

LogicalResult confirm_products(tile::KernelOp kernel) {
  for (const GemmOp gemm : all_in<GemmOp>(kernel)) confirm(gemm);
  return choose_shared_layouts(kernel);
}

}  // namespace tlc
