// Refuses a kernel that does not fit the registers or shared memory even with nothing optional in it. The
// error lists the user's tiles that are live where the need is greatest, each with the compiler's copies of
// it.
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/budget/registers.h"
#include "compiler/budget/shared_map.h"
#include "compiler/passes.h"
#include "compiler/tile/remarks.h"

namespace tlc {
namespace {

// The tiles that have, or serve, one name.
struct Entry {
  std::string name;
  SmallVector<Value> tiles;
  int64_t size = 0;
};

// The largest first.
SmallVector<Entry> by_name(ArrayRef<Value> tiles, llvm::function_ref<int64_t(Value)> size_of) {
  std::map<std::string, size_t> places;
  SmallVector<Entry> entries;
  for (const Value tile : tiles) {
    const auto [place, is_new] = places.try_emplace(tile::origin_of(tile), entries.size());
    if (is_new) entries.push_back({.name = place->first});
    entries[place->second].tiles.push_back(tile);
    entries[place->second].size += size_of(tile);
  }
  llvm::stable_sort(entries, [](const Entry& a, const Entry& b) { return a.size > b.size; });
  return entries;
}

std::string list(ArrayRef<Entry> entries, llvm::function_ref<std::string(const Entry&)> amount) {
  constexpr size_t kListed = 6;
  std::vector<std::string> parts;
  for (const Entry& entry : entries.take_front(kListed)) {
    const auto added =
        llvm::count_if(entry.tiles, [](Value tile) { return alloc_of(tile).getOrigin().has_value(); });
    parts.push_back(fmt::format("{}{}: {}", entry.name,
                                added == 0                        ? ""
                                : added < std::ssize(entry.tiles) ? " with the compiler's copies"
                                                                  : " as the compiler copies it",
                                amount(entry)));
  }
  if (entries.size() > kListed) parts.push_back(fmt::format("and {} more", entries.size() - kListed));
  return fmt::to_string(fmt::join(parts, ", "));
}

LogicalResult refuse_registers(tile::KernelOp kernel, const Pressure& peak, const Budget& budget) {
  const int threads = point_threads(kernel);
  const auto entries =
      by_name(peak.fragments, [&](Value fragment) { return register_count(fragment, threads); });
  const std::string message = fmt::format(
      "this needs {} registers a thread ({}), and {} threads{} have {} each; {}use smaller tiles",
      peak.weight, list(entries, [](const Entry& entry) { return std::to_string(entry.size); }), threads,
      blocks_per_sm(kernel) > 1 ? fmt::format(" at {} blocks a multiprocessor", blocks_per_sm(kernel)) : "",
      register_plan(kernel).consumer, budget.advice());
  return mlir::emitError(peak.statement->getLoc(), message);
}

SmallVector<Value> tiles_at_peak(ArrayRef<SharedPlan::Piece> pieces) {
  SmallVector<Value> peak;
  int64_t most = 0;
  for (const SharedPlan::Piece& starting : pieces) {
    SmallVector<Value> live;
    int64_t bytes = 0;
    for (const SharedPlan::Piece& piece : pieces) {
      if (!piece.interval.overlaps({starting.interval.begin, starting.interval.begin})) continue;
      live.push_back(piece.tile);
      bytes += piece.bytes;
    }
    if (bytes > most) std::tie(peak, most) = std::pair(live, bytes);
  }
  return peak;
}

LogicalResult refuse_shared(tile::KernelOp kernel, SharedPlan& plan, const Budget& budget) {
  const int64_t needed = plan.place();
  const SmallVector<Entry> entries = by_name(tiles_at_peak(plan.pieces), ring_bytes);
  const auto amount = [](const Entry& entry) {
    const int64_t each = slot_bytes(entry.tiles.front());
    const bool are_alike = llvm::all_of(entry.tiles, [&](Value tile) { return slot_bytes(tile) == each; });
    return are_alike && entry.size > each ? fmt::format("{} x {} KiB", entry.size / each, in_kibibytes(each))
                                          : in_kibibytes(entry.size) + " KiB";
  };
  const std::string message =
      fmt::format("shared memory needs {} KiB, {} has {}{} ({}); {}use smaller tiles", in_kibibytes(needed),
                  target_of(kernel).name, in_kibibytes(plan.limit),
                  blocks_per_sm(kernel) > 1 ? " for each block" : "", list(entries, amount), budget.advice());
  return mlir::emitError(entries.front().tiles.front().getLoc(), message);
}

}  // namespace

LogicalResult check_budget(tile::KernelOp kernel, const Budget& budget) {
  if (const Pressure peak = least_registers(kernel); peak.weight > register_plan(kernel).consumer) {
    // What a cluster would hold must still run on a target that has none.
    if (target_of(kernel).has(kClusters) || contains<tile::GemmOp>(kernel) ||
        peak.weight > int64_t{kMaxClusterBlocks} * register_plan(kernel).consumer)
      return refuse_registers(kernel, peak, budget);
    remark(peak.statement->getLoc(), "blocks_per_point")
        << "fragments spill to local memory here: they need " << peak.weight
        << " registers a thread, and tlc uses no clusters on this target";
  }
  SharedPlan plan(kernel);
  return plan.fits() ? success() : refuse_shared(kernel, plan, budget);
}

}  // namespace tlc
