#include "runtime/launcher/gpu/scratch.h"

#include <memory>

namespace tlc::gpu {
namespace {

// On a stream of its own: the default one would wait for the application's work, and break its captures.
void zero_apart(CUdeviceptr memory, int64_t bytes) {
  const Driver& cuda = driver();
  CUstream stream = nullptr;
  check(cuda.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
  const std::unique_ptr<CUstream_st, decltype(cuda.cuStreamDestroy)> owner(stream, cuda.cuStreamDestroy);
  check(cuda.cuMemsetD8Async(memory, 0, bytes, stream), "fill GPU memory");
  check(cuda.cuStreamSynchronize(stream), "fill GPU memory");
}

}  // namespace

void ScratchPool::reserve() {
  const std::scoped_lock lock(mutex_);
  refill();
}

void ScratchPool::refill() {
  constexpr int64_t kAtOnce = 8192;
  if (unused_.empty()) {
    const std::scoped_lock lock(returned_mutex_);
    unused_.swap(returned_);
  }
  if (!unused_.empty()) return;
  const OutsideCaptures outside;
  CUdeviceptr memory = 0;
  check(driver().cuMemAlloc(&memory, kAtOnce * Scratch::kBytes), "allocate work-queue counters");
  zero_apart(memory, kAtOnce * Scratch::kBytes);
  for (int64_t index = 0; index < kAtOnce; ++index) unused_.push_back({memory + (index * Scratch::kBytes)});
}

Scratch ScratchPool::take() {
  refill();
  const Scratch scratch = unused_.back();
  unused_.pop_back();
  return scratch;
}

// A graph may be replayed on any stream, so a captured launch keeps its scratch for as long as the graph, or
// any instance or copy of it, lives.
Scratch ScratchPool::take_for_graph(CUgraph graph) {
  using Held = std::pair<ScratchPool*, Scratch>;
  auto held = std::make_unique<Held>(this, take());
  const auto give_back = [](void* pointer) {
    const std::unique_ptr<Held> ended(static_cast<Held*>(pointer));
    const std::scoped_lock lock(ended->first->returned_mutex_);
    ended->first->returned_.push_back(ended->second);
  };
  CUuserObject object = nullptr;
  check(driver().cuUserObjectCreate(&object, held.get(), give_back, 1, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC),
        "tie work-queue counters to a graph");
  const Scratch scratch = held.release()->second;
  check(driver().cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE),
        "tie work-queue counters to a graph");
  return scratch;
}

// One that is still running goes to the back, so that a slow stream holds up no other's scratch.
ScratchPool::Loan ScratchPool::borrow() {
  const OutsideCaptures outside;
  for (size_t tries = std::min<size_t>(loans_.size(), 2); tries > 0; --tries) {
    const Loan oldest = loans_.front();
    loans_.pop_front();
    if (driver().cuEventQuery(oldest.finished) == CUDA_SUCCESS) return oldest;
    loans_.push_back(oldest);
  }
  Loan loan{.scratch = take()};
  check(driver().cuEventCreate(&loan.finished, CU_EVENT_DISABLE_TIMING), "create an event");
  return loan;
}

void ScratchPool::lend(const Destination& destination, const std::function<void(Scratch)>& enqueue) {
  std::unique_lock lock(mutex_);
  Loan loan;
  if (!destination.stream_id)
    loan.scratch = take_for_graph(destination.graph);
  else if (const auto found = owned_.find(*destination.stream_id); found != owned_.end())
    loan.scratch = found->second;
  else if (owned_.size() < kOwningStreams)
    loan.scratch = owned_.emplace(*destination.stream_id, take()).first->second;
  else
    loan = borrow();
  lock.unlock();
  enqueue(loan.scratch);
  if (loan.finished == nullptr) return;
  check(driver().cuEventRecord(loan.finished, destination.stream), "record an event");
  lock.lock();
  loans_.push_back(loan);
}

}  // namespace tlc::gpu
