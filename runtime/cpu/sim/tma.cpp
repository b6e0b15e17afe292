// TMA loads and stores: boxes of a tensor, swizzled in shared memory and clipped at the tensor's edges.
#include "compiler/target/target.h"
#include "runtime/cpu/common/atomics.h"
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {
namespace {

// TMA moves, aligns and swizzles in units of this many bytes.
constexpr int kChunk = 16;
constexpr int kSharedAlignment = 128;

// Why the driver would refuse to encode the map; null if it would not.
const char* fault_of(const TensorMapArgument& map) {
  const BoundTensor& tensor = *map.tensor;
  if (map.dims.empty() || map.dims.size() > kTmaMaxRank || map.dims.size() != tensor.shape.size() ||
      map.box.size() != map.dims.size())
    return "it needs one box extent for each of the tensor's 1 to 5 dimensions";
  if (reinterpret_cast<uintptr_t>(tensor.data) % kChunk != 0) return "its address is no multiple of 16";
  for (auto [position, dim] : llvm::enumerate(map.dims)) {
    if (map.box[position] < 1 || map.box[position] > kTmaMaxBox) return "a box extent is not from 1 to 256";
    if (map.extent_of(dim) < 1 || map.extent_of(dim) > int64_t{1} << 32)
      return "an extent is not from 1 to 2^32";
    if (tensor.shape[dim] == 1) continue;
    const int64_t stride = tensor.strides[dim] * tensor.element_bytes;
    if (position == 0 && tensor.strides[dim] != 1) return "its first dimension is not contiguous";
    if (position > 0 && (stride < 0 || stride % kChunk != 0 || stride >= int64_t{1} << 40))
      return "a stride is no multiple of 16 bytes below 2^40";
  }
  const int64_t line = map.box[0] * tensor.element_bytes;
  if (line % kChunk != 0) return "a line of its box is no multiple of 16 bytes";
  if (!llvm::is_contained({0, 32, 64, 128}, map.swizzle)) return "its swizzle is not 0, 32, 64 or 128";
  // The driver takes a shorter line too, but its place in shared memory is not documented.
  if (map.swizzle != 0 && line != map.swizzle) return "a line of its box is not as long as its swizzle";
  return nullptr;
}

class Box {
 public:
  Box(const TensorMapArgument& map, ArrayRef<int64_t> corner, uint32_t address, const Instruction& at)
      : map_(map), tensor_(*map.tensor), corner_(corner), address_(address) {
    if (const char* fault = fault_of(map))
      cpu::fail(at.op, fmt::format("the tensor map of {} is invalid: {}", tensor_.name, fault));
    if (corner.size() != map.dims.size())
      cpu::fail(at.op,
                fmt::format("the tensor map of {} takes {} coordinates", tensor_.name, map.dims.size()));
    if (address % kSharedAlignment != 0)
      cpu::fail(at.op,
                fmt::format("misaligned: TMA needs a multiple of 128 in shared memory, not {}", address));
    if (corner[0] * tensor_.element_bytes % kChunk != 0) {
      cpu::fail(at.op, fmt::format("misaligned: a TMA box starts at element {} of a line of {}, which is no "
                                   "multiple of 16 bytes",
                                   corner[0], tensor_.name));
    }
  }

  int64_t bytes() const { return mlir::ShapedType::getNumElements(map_.box) * tensor_.element_bytes; }

  // Calls visit(shared address, byte offset in the tensor, how many of the 16 bytes lie inside the tensor).
  void for_each_chunk(llvm::function_ref<void(uint32_t, int64_t, int)> visit) const {
    const int64_t line_bytes = map_.box[0] * tensor_.element_bytes;
    const int64_t extent_bytes = tensor_.shape[map_.dims[0]] * tensor_.element_bytes;
    uint32_t address = address_;
    for (int64_t line = 0, lines = bytes() / line_bytes; line < lines; ++line) {
      int64_t offset =
          map_.clipped_dim < 0 ? 0 : map_.start * tensor_.strides[map_.clipped_dim] * tensor_.element_bytes;
      bool inside = true;
      int64_t rest = line;
      for (size_t position = 1; position < corner_.size(); rest /= map_.box[position++]) {
        const int64_t index = corner_[position] + (rest % map_.box[position]);
        inside = inside && index >= 0 && index < map_.extent_of(map_.dims[position]);
        if (inside) offset += index * tensor_.strides[map_.dims[position]] * tensor_.element_bytes;
      }
      const int64_t first = corner_[0] * tensor_.element_bytes;
      for (int64_t byte = first; byte < first + line_bytes; byte += kChunk, address += kChunk) {
        const int64_t size = inside && byte >= 0 ? std::clamp<int64_t>(extent_bytes - byte, 0, kChunk) : 0;
        visit(swizzled(address, map_.swizzle), offset + byte, static_cast<int>(size));
      }
    }
  }

 private:
  const TensorMapArgument& map_;
  const BoundTensor& tensor_;
  SmallVector<int64_t> corner_;
  uint32_t address_;
};

}  // namespace

SmallVector<int64_t> Warp::coordinates(const Instruction& at, size_t first, int lane) const {
  SmallVector<int64_t> corner;
  for (size_t index = first; index < at.operands.size(); ++index)
    corner.push_back(cpu::sign_extend(address(at, index, cpu::lane_bit(lane)).bits[lane], 32));
  return corner;
}

void Warp::tma_load(const Instruction& at) {
  SmallVector<ThreadBlock*> destinations;
  if (const std::optional<uint64_t> ranks = cast<thread::TmaLoadOp>(at.op).getMulticast()) {
    for (const int rank : LanesOf{static_cast<Mask>(*ranks)})
      destinations.push_back(&block_of_rank(rank, at));
  } else {
    destinations.push_back(&block_);
  }
  for (const int lane : LanesOf{active()}) {
    GlobalMemory& memory = global(at, 1, lane);
    const size_t rank = at.operands.size() - 3;
    const cpu::Poison poison = poison_of(at, 3, rank, lane);
    const Box box(std::get<TensorMapArgument>(launch_.arguments[operand(at, 1).bits[lane]]),
                  poison ? SmallVector<int64_t>(rank) : coordinates(at, 3, lane),
                  address(at, 0, active()).bits[lane], at);
    for (ThreadBlock* destination : destinations) {
      Mbarrier& mbarrier =
          mbarrier_to_signal(*destination, address(at, 2, active()).bits[lane], cpu::lane_bit(lane), at);
      const Event landed = {mbarrier.agent, mbarrier.phases + 1};
      destination->must_outlive(landed, at);
      Probe write = probe(at, lane, Engine::Tma, true, landed);
      Probe read = probe(at, lane, Engine::Tma, false, landed);
      box.for_each_chunk([&](uint32_t address, int64_t offset, int size) {
        const Bytes bytes = destination->shared.access(address, kChunk, write, at);
        if (size < kChunk || poison) bytes.clear(kChunk, poison);
        if (size > 0 && !poison) memory.read(offset, size, bytes, read);
      });
      send({&mbarrier, &at, 0, box.bytes()}, cpu::lane_bit(lane));
    }
  }
}

void Warp::tma_store(const Instruction& at) {
  const std::optional<Type> summed = cast<thread::TmaStoreOp>(at.op).getAdd();
  for (const int lane : LanesOf{active()}) {
    GlobalMemory& memory = global(at, 1, lane);
    const SmallVector<int64_t> corner = coordinates(at, 2, lane);
    const Box box(std::get<TensorMapArgument>(launch_.arguments[operand(at, 1).bits[lane]]), corner,
                  address(at, 0, active()).bits[lane], at);
    if (*llvm::min_element(corner) < 0) {
      cpu::fail(at.op, fmt::format("out of bounds: a TMA store to {} starts at the negative coordinates [{}]",
                                   memory.tensor().name, fmt::join(corner, ", ")));
    }
    const Event source_read = clocks_.event(Stream::TmaStore, lane);
    block_.must_outlive(source_read, at);
    Probe read = probe(at, lane, Engine::Tma, false, source_read);
    // The wait for a store says only that its source has been read.
    Probe write = probe(at, lane, Engine::Tma, true, kNeverDone);
    box.for_each_chunk([&](uint32_t address, int64_t offset, int size) {
      const Bytes bytes = block_.shared.access(address, kChunk, read, at);
      if (size > 0 && !summed) write_global(memory, offset, size, bytes, write, at);
      if (!summed) return;
      const cpu::ScalarType type = cpu::scalar_type(*summed);
      for (int byte = 0; byte < size; byte += type.bytes()) {
        update_global(memory, offset + byte, type.bytes(), write, at, [&](cpu::Element found) {
          return cpu::after_atomic(tile::Atomic::Add, type, false, found, bytes.load(byte, type.bytes(), at));
        });
      }
    });
  }
}

}  // namespace tlc::sim
