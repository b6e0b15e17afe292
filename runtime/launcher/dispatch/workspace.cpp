// Finds memory for a launch's workspace tensors.
#include "runtime/launcher/dispatch/workspace.h"

#include "compiler/target/target.h"
#include "runtime/launcher/gpu/driver.h"
#include "runtime/launcher/support/append_list.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc {
namespace {

// Each tensor is as well aligned as the memory, up to the alignment of CUDA's own allocations.
constexpr int64_t kSpacing = 256;

int64_t room_for(const plan::Tensor& declared, const LaunchTensor& tensor) {
  if (tensor.given || declared.use != plan::Use::Workspace) return 0;
  return (byte_range(tensor.view).size() + kSpacing - 1) / kSpacing * kSpacing;
}

// CUDA's default pool gives its memory back to the system at each synchronisation, and its settings are the
// application's. The driver still takes this pool's idle memory when another allocation needs it.
CUmemoryPool create_pool(int ordinal) {
  const gpu::OutsideCaptures outside;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, ordinal};
  CUmemoryPool pool = nullptr;
  gpu::check(gpu::driver().cuMemPoolCreate(&pool, &properties), "create a pool for workspaces");
  cuuint64_t kept_bytes = UINT64_MAX;
  gpu::check(gpu::driver().cuMemPoolSetAttribute(pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes),
             "create a pool for workspaces");
  return pool;
}

// A pool belongs to a GPU, and outlives its contexts.
CUmemoryPool pool_of(int ordinal) {
  using Pool = std::pair<int, CUmemoryPool>;
  static auto* const kPools = new AppendList<Pool>;
  return kPools
      ->find_or_add([&](const Pool& pool) { return pool.first == ordinal; },
                    [&] { return Pool(ordinal, create_pool(ordinal)); })
      .second;
}

}  // namespace

int64_t workspace_bytes(const plan::Signature& signature, const Launch& launch) {
  if (!launch.sized)
    throw_error("{}: the arguments leave open a size that its workspace depends on", signature.name);
  int64_t total = 0;
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    if (__builtin_add_overflow(total, room_for(signature.tensors[index], launch.tensors[index]), &total))
      throw_error("{}: the size of its workspace overflows", signature.name);
  }
  return total;
}

void place_workspaces(const plan::Signature& signature, Launch& launch, const tl::Workspace& workspace,
                      tl::Memory memory) {
  const int64_t needed = workspace_bytes(signature, launch);
  if (needed == 0) return;
  if (workspace.data == nullptr) {
    throw_error(
        "{} needs a workspace of {} bytes for these sizes; give the launch that much memory, or let it use "
        "CUDA's pool (tl::kPooledWorkspace)",
        signature.name, needed);
  }
  if (workspace.bytes < needed) {
    throw_error("{} needs a workspace of {} bytes for these sizes, and is given {}", signature.name, needed,
                workspace.bytes);
  }
  if (reinterpret_cast<uintptr_t>(workspace.data) % kVectorBytes != 0) {
    throw_error("{}: the workspace is at address {}; expected a multiple of {}", signature.name,
                workspace.data, kVectorBytes);
  }
  auto* next = static_cast<std::byte*>(workspace.data);
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    LaunchTensor& tensor = launch.tensors[index];
    const int64_t room = room_for(signature.tensors[index], tensor);
    if (room > 0) tensor = {.view = relocated(tensor.view, memory, next), .given = true};
    next += room;
  }
}

std::vector<std::shared_ptr<void>> allocate_workspaces(Launch& launch, int ordinal, tl::Stream stream) {
  std::vector<std::shared_ptr<void>> owners;
  for (LaunchTensor& tensor : launch.tensors) {
    if (tensor.given || tensor.view.elements() == 0) continue;
    CUdeviceptr pointer = 0;
    gpu::check(gpu::driver().cuMemAllocFromPoolAsync(&pointer, byte_range(tensor.view).size(),
                                                     pool_of(ordinal), stream),
               "allocate a workspace");
    owners.emplace_back(gpu::address_of(pointer),
                        [pointer, stream](void*) { gpu::driver().cuMemFreeAsync(pointer, stream); });
    tensor.view = relocated(tensor.view, tl::Memory::gpu, owners.back().get());
  }
  return owners;
}

}  // namespace tlc
