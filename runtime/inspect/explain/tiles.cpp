// The layouts of fragments and shared tiles, and the map of shared memory over time.
#include "runtime/inspect/explain/tiles.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/lifetimes.h"
#include "compiler/budget/registers.h"
#include "compiler/budget/shared_map.h"

namespace tlc::explain {
namespace {

// Each digit is [extent, dimension, stride].
Json describe_layout(const Layout& layout) {
  Json axes = {{"swizzle", layout.swizzle()}, {"text", layout.str()}};
  for (const Axis axis : kAxes) {
    Json& digits = axes[axis_name(axis)] = Json::array();
    for (const Digit& digit : layout.digits(axis)) digits.push_back({digit.extent, digit.dim, digit.stride});
  }
  return axes;
}

Json describe_tile(tile::AllocOp alloc, Sources& sources) {
  return {{"name", alloc.getName().str()},
          {"at", sources.at(alloc)},
          {"type", tile::describe(element_of(alloc))},
          {"element_bytes", element_bytes(alloc)},
          {"shape", shape_of(alloc).vec()},
          {"layout", describe_layout(layout_of(alloc))},
          {"reason", alloc.getReason().value_or("").str()}};
}

SmallVector<tile::AllocOp> allocations(tile::KernelOp kernel, bool (*is_in_space)(Value)) {
  SmallVector<tile::AllocOp> found = all_in<tile::AllocOp>(kernel);
  llvm::erase_if(found, [&](tile::AllocOp alloc) {
    return !is_in_space(alloc) || alloc->use_empty() || !has_layout(alloc) ||
           (is_shared(alloc) && !alloc.getOffset());
  });
  return found;
}

// Time is a list of moments: the consumers' statements that use shared memory.
class Timeline {
 public:
  Timeline(tile::KernelOp kernel, ArrayRef<tile::AllocOp> tiles, Sources& sources)
      : kernel_(kernel), tiles_(tiles), sources_(sources), intervals_(kernel) {
    for (tile::RoleOp role : kernel.getOps<tile::RoleOp>())
      if (role.getRole() == tile::Role::Consumer) walk(*role.getBody());
  }

  [[nodiscard]] const Json& moments() const { return moments_; }
  [[nodiscard]] const Json& loops() const { return loops_; }

  // The first moment at which the tile's bytes are its own, and the one after the last.
  [[nodiscard]] Json life(Value tile) const {
    const Interval interval = lifetime(tile, intervals_, contains<tile::HandoverOp>(kernel_));
    return {llvm::lower_bound(positions_, interval.begin) - positions_.begin(),
            llvm::upper_bound(positions_, interval.end) - positions_.begin()};
  }

 private:
  void walk(Block& block) {
    for (Operation& op : block) {
      if (op.getNumRegions() == 0 || isa<tile::ParallelOp>(op)) {
        add_moment(&op);
        continue;
      }
      const size_t first = moments_.size();
      for (mlir::Region& region : op.getRegions())
        for (Block& inner : region) walk(inner);
      if (isa<scf::ForOp>(op) && moments_.size() > first)
        loops_.push_back({{"at", sources_.at(&op)}, {"moments", {first, moments_.size()}}});
    }
  }

  void add_moment(Operation* op) {
    Json uses = Json::array();
    const auto use = [&](Value root, const char* how) {
      if (const auto* found = llvm::find(tiles_, root.getDefiningOp()); found != tiles_.end())
        add_once(uses, {{"tile", found - tiles_.begin()}, {"how", how}});
    };
    if (isa<tile::ReceiveOp, tile::AdvanceOp>(op)) {
      use(op->getOperand(0), "write");
    } else if (!isa<tile::ReleaseOp, tile::RotateOp>(op)) {
      for (const Access& access : accesses(op)) use(access.root, access.writes ? "write" : "read");
    }
    if (uses.empty()) return;
    moments_.push_back({{"at", sources_.at(op)}, {"uses", uses}});
    positions_.push_back(intervals_.of(op).begin);
  }

  tile::KernelOp kernel_;
  ArrayRef<tile::AllocOp> tiles_;
  Sources& sources_;
  Intervals intervals_;
  Json moments_ = Json::array();
  Json loops_ = Json::array();
  std::vector<int> positions_;
};

// Tiles may share bytes and a line may access several tiles, so both the address and the line count.
Json* tile_of(Json& tiles, int64_t address, const Json& at) {
  Json* best = nullptr;
  int best_score = 0;
  for (Json& tile : tiles) {
    const int64_t inside = address - tile["offset"].get<int64_t>();
    const int score =
        (has(tile["lines"], at) ? 2 : 0) + (inside >= 0 && inside < tile["bytes"].get<int64_t>() ? 1 : 0);
    if (score > best_score) std::tie(best, best_score) = std::pair(&tile, score);
  }
  return best;
}

}  // namespace

Json describe_fragments(tile::KernelOp kernel, Sources& sources) {
  Json fragments = Json::array();
  for (const tile::AllocOp alloc : allocations(kernel, is_fragment)) {
    Json fragment = describe_tile(alloc, sources);
    fragment["registers"] = register_count(alloc->getResult(0), point_threads(kernel));
    fragment["packed"] = is_packed(alloc->getResult(0));
    add_once(fragments, std::move(fragment));
  }
  return fragments;
}

Json describe_shared_memory(tile::KernelOp kernel, Sources& sources) {
  const SmallVector<tile::AllocOp> allocs = allocations(kernel, is_shared);
  const Timeline timeline(kernel, allocs, sources);
  Json tiles = Json::array();
  for (tile::AllocOp alloc : allocs) {
    Json& tile = tiles.emplace_back(describe_tile(alloc, sources));
    tile.update({{"offset", offset_of(alloc)},
                 {"bytes", ring_bytes(alloc)},
                 {"slots", slots_of(alloc)},
                 {"channel", is_channel(alloc)},
                 {"life", timeline.life(alloc)},
                 {"lines", Json::array()},
                 {"accesses", Json::array()}});
    for (const Access& access : accesses_to(alloc)) {
      add_once(tile["lines"], sources.at(access.op));
      if (const tile::Engine& engine = tile::engine_of(access.op); engine.has_own_proxy)
        add_once(tile["accesses"], {{"at", sources.at(access.op)}, {"by", engine.name.str()}});
    }
  }
  return {{"tiles", tiles},
          {"moments", timeline.moments()},
          {"loops", timeline.loops()},
          {"limit", target_of(kernel).shared_bytes}};
}

void add_instructions(Json& memory, ArrayRef<SharedInstruction> instructions, Sources& sources) {
  for (const SharedInstruction& instruction : instructions) {
    const Json at = sources.at(instruction.op);
    Json* tile = tile_of(memory["tiles"], instruction.address, at);
    if (tile == nullptr) continue;
    Json& listed = (*tile)["accesses"];
    const Json ways = instruction.ways ? Json(*instruction.ways) : Json();
    const auto same = llvm::find_if(
        listed, [&](const Json& access) { return access["at"] == at && access["by"] == instruction.name; });
    if (same == listed.end()) {
      listed.push_back({{"at", at}, {"by", instruction.name}, {"ways", ways}});
    } else if (Json& worst = (*same)["ways"]; !worst.is_null() && (ways.is_null() || ways > worst)) {
      worst = ways;
    }
  }
}

}  // namespace tlc::explain
