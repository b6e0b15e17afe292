// Reads the choices off a kernel that is ready to be lowered.
#include "runtime/inspect/explain/choices.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"

namespace tlc::explain {
namespace {

struct Choice {
  std::string unit;
  std::string text;
};

Choice of_product(tile::GemmOp gemm) {
  const auto operand = [](Value buffer) {
    return fmt::format("{} ({})", tile::name_of(buffer), is_shared(buffer) ? "shared" : "registers");
  };
  return {gemm.engine().name.str(),
          fmt::format("multiplies {} by {} into {}, {} x {} x {} in {}{}", operand(gemm.getA()),
                      operand(gemm.getB()), tile::name_of(gemm.getC()), gemm.m(), gemm.n(), gemm.k(),
                      gemm.getTf32() ? "tf32" : tile::describe(element_of(gemm.getA())),
                      gemm.getSwapped() ? ", as its transpose" : "")};
}

Choice of_tensor_access(const Access& access) {
  Operation* op = access.op;
  const std::string tensor = tile::name_of(access.root);
  if (auto atomic = dyn_cast<tile::AtomicOp>(op)) {
    return {"threads", fmt::format("atomic {} on {}", stringifyEnum(atomic.getKind()).str(),
                                   tile::name_of(atomic.getBuffer()))};
  }
  const char* action = !access.writes ? "loads from " : commutes(op) ? "adds to " : "stores to ";
  if (auto store = dyn_cast<tile::StagedStoreOp>(op)) {
    return {"TMA", fmt::format("{}{} through {}{}", action, tensor, tile::name_of(store.getStaging()),
                               store.getPiece() ? ", during the next grid point" : "")};
  }
  auto copy = dyn_cast<tile::CopyOp>(op);
  Choice choice{tile::engine_of(op).name.str(), action + tensor};
  if (copy && !access.writes) {
    const Value tile = copy.getDestination();
    choice.text += " into " + tile::name_of(tile);
    if (slots_of(tile) > 1) choice.text += fmt::format(", a ring of {} slots", slots_of(tile));
    if (is_multicast(tile)) choice.text += ", multicast to the cluster";
  }
  if (op->getParentOfType<tile::RoleOp>().getRole() == tile::Role::Producer)
    choice.text += ", on the producer";
  return choice;
}

}  // namespace

Json describe_choices(tile::KernelOp kernel, Sources& sources) {
  std::set<Json> choices;
  const auto add = [&](Operation* op, const Choice& choice) {
    choices.insert(Json{{"at", sources.at(op)}, {"unit", choice.unit}, {"text", choice.text}});
  };
  kernel.walk([&](tile::GemmOp gemm) { add(gemm, of_product(gemm)); });
  for (const Access& access : accesses(kernel))
    if (is_global(access.root)) add(access.op, of_tensor_access(access));
  return choices;
}

std::string describe_grid(tile::KernelOp kernel) {
  std::string text = split_parts(kernel) > 1
                         ? fmt::format("{} blocks share each grid point (split-K)", split_parts(kernel))
                     : !is_persistent(kernel) ? "one block for each grid point"
                     : kernel.getPersistence() == tile::Persistence::Queue
                         ? "persistent blocks take grid points from a queue"
                         : "persistent blocks take grid points in turn";
  if (blocks_per_point(kernel) > 1)
    text = fmt::format("{} blocks share each grid point's fragments", blocks_per_point(kernel));
  if (points_per_block(kernel) > 1)
    text = fmt::format("A warp for each grid point, and {} to a block", points_per_block(kernel));
  if (cluster_size(kernel) > 1) text += fmt::format(", in clusters of {}", cluster_size(kernel));
  if (kernel.getUnevenAxis()) text += ", the longest first";
  return text;
}

Json describe_roles(tile::KernelOp kernel) {
  Json roles = Json::array();
  for (tile::RoleOp role : kernel.getOps<tile::RoleOp>()) {
    roles.push_back({{"role", stringifyEnum(role.getRole()).str()},
                     {"threads", role.getThreads()},
                     {"registers", role.getRegisters() ? Json(*role.getRegisters()) : Json()}});
  }
  return roles;
}

}  // namespace tlc::explain
