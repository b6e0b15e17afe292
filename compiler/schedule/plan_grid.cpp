// Decides how grid points reach thread blocks, where the program does not say.
//
//  - A kernel that fills a multiprocessor with one block becomes persistent, so that its producer loads
//    the next point during this one's epilogue. Points come from a queue, since they may differ in length,
//    and another kernel may hold some multiprocessors.
//  - If some loads follow only the first axis and others only the second, as in a matrix product, points
//    run in bands, so that those in flight share both in L2.
//  - In a cluster, the blocks take neighbouring points of the first axis and share the loads that do not
//    depend on it. Pairs form by themselves where L2 could not keep the tensor cores busy.
#include "compiler/analysis/channels.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/products.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/registers.h"
#include "compiler/passes.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/copies.h"

namespace tlc {
namespace {

using tile::Persistence;

// Of so many, one point that idles is no great loss.
constexpr int64_t kManyPoints = 16;
// What L2 can deliver to each multiprocessor when all of them ask.
constexpr int64_t kL2BytesPerCycle = 52;

ValueRange point_of(tile::KernelOp kernel) { return points_of(kernel).getBody()->getArguments(); }

// The points in flight load the fewest bytes if they cover as much of the first axis's tiles as of the
// second's.
void choose_band(tile::KernelOp kernel) {
  if (kernel.getGroup() || kernel.getGrid().size() < 2) return;
  std::array<double, 2> bytes = {};  // of the loads that follow that axis alone
  for (tile::CopyOp copy : all_in<tile::CopyOp>(kernel)) {
    if (!is_global(copy.getSource()) || !copy->getParentOfType<scf::ForOp>()) continue;
    const bool first = depends_on(copy.getSource(), point_of(kernel)[0]);
    if (first != depends_on(copy.getSource(), point_of(kernel)[1]))
      bytes[first ? 0 : 1] += static_cast<double>(tile::buffer_type(copy.getSource()).elements() *
                                                  element_bytes(copy.getSource()));
  }
  if (bytes[0] == 0 || bytes[1] == 0) return;
  const double best = std::sqrt(target_of(kernel).multiprocessors * bytes[1] / bytes[0]);
  OpBuilder builder(kernel);
  kernel.getGroupMutable().assign(tile::index_constant(
      builder, kernel.getLoc(), int64_t{1} << std::max(std::lround(std::log2(best)), 1L)));
}

bool can_multicast(Value channel, tile::KernelOp kernel, int blocks) {
  return is_filled_by_tma(channel) && llvm::all_of(copies_into(channel), [&](tile::CopyOp load) {
           return !control_of(load).contains(point_of(kernel)[0]) && plan_tma(load, blocks).boxes;
         });
}

// A cluster past the end of the first axis repeats a point with its stores turned off.
std::optional<std::string> cluster_obstacle(tile::KernelOp kernel, int blocks) {
  for (const Access& access : accesses(kernel))
    if (is_global(access.root) && !access.writes && writes(kernel, access.root))
      return fmt::format("the kernel both reads and writes '{}'", tile::name_of(access.root));
  if (llvm::none_of(channels_of(kernel),
                    [&](Value channel) { return can_multicast(channel, kernel, blocks); }))
    return "no TMA load is the same for neighbouring points of the first axis";
  return std::nullopt;
}

// Whether a loop would wait for L2, and pairs of blocks would cure that without idling.
bool gains_from_pairs(tile::KernelOp kernel) {
  const int64_t extent = Ranges::typical(kernel.getGrid()[0]).value_or(1);
  if (!register_plan(kernel).rebalances() || (extent % 2 != 0 && extent < kManyPoints) ||
      cluster_obstacle(kernel, 2))
    return false;
  return llvm::any_of(all_in<scf::ForOp>(kernel), [&](scf::ForOp loop) {
    int64_t flops = 0;  // on 16-bit floats, that take as long
    for (tile::GemmOp gemm : loop.getOps<tile::GemmOp>())
      flops += gemm.batches() * gemm.m() * gemm.n() * gemm.k() * element_bytes(gemm.getA());
    int64_t bytes = 0;
    int64_t shared_bytes = 0;
    for (tile::CopyOp load : loop.getOps<tile::CopyOp>()) {
      if (!is_channel_load(load)) continue;
      bytes += slot_bytes(load.getDestination());
      if (can_multicast(load.getDestination(), kernel, 2)) shared_bytes += slot_bytes(load.getDestination());
    }
    // Blocks that each walk many tiles drift apart, and then find less of what they share in L2.
    const int64_t rate = loop->getParentOfType<scf::ForOp>() ? kL2BytesPerCycle * 3 / 4 : kL2BytesPerCycle;
    return flops > 0 && 2 * shared_bytes >= bytes &&
           bytes > rate * flops / target_of(kernel).tensor_flops_per_cycle;
  });
}

void form_clusters(tile::KernelOp kernel) {
  const int blocks = cluster_points(kernel);
  if (blocks == 1) return;
  if (const std::optional<std::string> reason = cluster_obstacle(kernel, blocks)) {
    remark(kernel.getLoc(), "cluster") << "blocks do not form clusters: " << *reason;
    kernel.setCluster(1);
    return;
  }
  for (const Value channel : channels_of(kernel)) {
    if (!can_multicast(channel, kernel, blocks)) continue;
    alloc_of(channel).setMulticast(true);
    for (const tile::CopyOp load : copies_into(channel))
      assign_unit(load, tile::CopyUnit::Tma, plan_tma(load, blocks).boxes.value_or(Boxes()));
  }
}

void choose_persistence(tile::KernelOp kernel) {
  // Clusters of more than two do not fit every multiprocessor, so how many are resident is not known.
  if (kernel.getPersistence() || !register_plan(kernel).rebalances() || cluster_size(kernel) > 2 ||
      (is_one_wave(kernel) && contains<tile::GemmOp>(kernel) && !chains_products(kernel)))
    return;
  kernel.setPersistence(Persistence::Queue);
  kernel.setPersistentByChoice(true);
}

}  // namespace

LogicalResult plan_grid(tile::KernelOp kernel) {
  choose_band(kernel);
  if (!kernel.getCluster() && gains_from_pairs(kernel)) kernel.setCluster(2);
  form_clusters(kernel);
  choose_persistence(kernel);
  return success();
}

}  // namespace tlc
