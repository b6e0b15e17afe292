#include "compiler/tile/engines.h"

namespace tlc::tile {
namespace {

constexpr Engine kThreads{.name = "threads"};
constexpr Engine kMmaSync{.name = "mma.sync"};
constexpr Engine kWgmmaEngine{
    .name = "wgmma", .is_asynchronous = true, .queue = Queue::Wgmma, .has_own_proxy = true};
constexpr Engine kCpAsync{.name = "cp.async", .is_asynchronous = true, .queue = Queue::CpAsync};
constexpr Engine kTmaLoad{
    .name = "TMA", .is_asynchronous = true, .has_own_proxy = true, .has_one_issuer = true};
constexpr Engine kTmaStore{.name = "TMA",
                           .is_asynchronous = true,
                           .queue = Queue::TmaStore,
                           .has_own_proxy = true,
                           .has_one_issuer = true};

}  // namespace

const Engine& GemmOp::engine() {
  if (!getUnit()) return kThreads;
  return getUnit() == GemmUnit::Wgmma ? kWgmmaEngine : kMmaSync;
}

const Engine& CopyOp::engine() {
  if (getUnit() == CopyUnit::CpAsync) return kCpAsync;
  if (getUnit() != CopyUnit::Tma) return kThreads;
  return space_of(getDestination()) == Space::Global ? kTmaStore : kTmaLoad;
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the interface declares it.
const Engine& StagedStoreOp::engine() { return kTmaStore; }

const Engine& engine_of(Operation* op) {
  auto asynchronous = dyn_cast<AsynchronousOpInterface>(op);
  return asynchronous ? asynchronous.engine() : kThreads;
}

}  // namespace tlc::tile
