// A warp's own accesses to memory: loads, stores, tickets, ldmatrix, stmatrix and cp.async.
#include "compiler/target/target.h"
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {
namespace {

// The values of one lane's access, which lie next to each other in memory.
struct Vector {
  Vector(const Instruction& at, mlir::TypeRange types)
      : count(static_cast<int>(types.size())), part(types.empty() ? 0 : cpu::scalar_type(types[0]).bytes()) {
    if (!llvm::is_contained({1, 2, 4}, count) || size() > kVectorBytes || !llvm::all_equal(types))
      cpu::fail(at.op, "an access moves 1, 2 or 4 values of one type, and at most 16 bytes");
  }
  int size() const { return count * part; }

  int count, part;
};

struct Staging {
  Bytes bytes() { return {data.data(), poisons.data()}; }

  std::array<std::byte, kVectorBytes> data{};
  std::array<cpu::Poison, kVectorBytes> poisons;
};

}  // namespace

Probe Warp::probe(const Instruction& at, int lane, Engine engine, bool writes, Event event) {
  return {launch_.log,
          clocks_,
          engine == Engine::Wgmma ? kAllLanes : cpu::lane_bit(lane),
          {event, at.number, block_.index, static_cast<uint16_t>((index_ * kLanes) + lane), engine, writes}};
}

Probe Warp::thread_probe(const Instruction& at, int lane, bool writes) {
  return probe(at, lane, Engine::Thread, writes, clocks_.event(Stream::Thread, lane));
}

GlobalMemory& Warp::global(const Instruction& at, size_t index, int lane) const {
  return *launch_.memory_of_argument[address(at, index, cpu::lane_bit(lane)).bits[lane]];
}

void Warp::write_global(GlobalMemory& memory, int64_t offset, int size, Bytes from, Probe& probe,
                        const Instruction& at) {
  for (int byte = 0; byte < size; ++byte) {
    if (!from.poisons[byte]) continue;
    executor_.fail_undefined(
        from.poisons[byte], at,
        fmt::format("what is stored at byte {} of {}", offset + byte, memory.tensor().name));
  }
  memory.write(offset, size, from.data, probe, at);
}

void Warp::load_shared(const Instruction& at) {
  const Vector vector(at, at.op->getResultTypes());
  const Lanes& addresses = address(at, 0, active());
  for (const int lane : LanesOf{active()}) {
    const bool is_remote = at.operands.size() > 1;
    ThreadBlock& block = is_remote ? block_of_rank(address(at, 1, active()).bits[lane], at) : block_;
    if (&block != &block_) block.must_outlive(clocks_.event(Stream::Thread, lane), at);
    Probe read = thread_probe(at, lane, false);
    const Bytes bytes = block.shared.access(addresses.bits[lane], vector.size(), read, at);
    for (int index = 0; index < vector.count; ++index)
      executor_[at.results[index]].set(lane, bytes.load(index * vector.part, vector.part, at));
  }
}

void Warp::store_shared(const Instruction& at) {
  const Vector vector(at, cast<thread::StoreSharedOp>(at.op).getValues().getTypes());
  const Lanes& addresses = address(at, 0, active());
  for (const int lane : LanesOf{active()}) {
    const std::optional<uint64_t> rank = cast<thread::StoreSharedOp>(at.op).getRank();
    ThreadBlock& block = rank ? block_of_rank(*rank, at) : block_;
    if (&block != &block_) block.must_outlive(clocks_.event(Stream::Thread, lane), at);
    Probe write = thread_probe(at, lane, true);
    const Bytes bytes = block.shared.access(addresses.bits[lane], vector.size(), write, at);
    for (int index = 0; index < vector.count; ++index)
      bytes.store(index * vector.part, vector.part, operand(at, 1 + index).get(lane));
  }
}

void Warp::misalignment(const Instruction& at) {
  Lanes& low_bits = result(at);
  for (const int lane : LanesOf{active()})
    low_bits.bits[lane] = reinterpret_cast<uintptr_t>(global(at, 0, lane).tensor().data) & 3;
}

void Warp::load_global(const Instruction& at) {
  const Vector vector(at, at.op->getResultTypes());
  auto load = cast<thread::LoadGlobalOp>(at.op);
  const Engine engine = load.getReadOnly() ? Engine::ReadOnlyLoad : Engine::Thread;
  const Lanes& offsets = operand(at, 1);
  const uint64_t displacement = load.getDisplacement();
  for (const cpu::Slot slot : at.results) executor_[slot].fill({});
  Staging staging;
  for (const int lane : LanesOf{active()}) {
    if (const cpu::Poison poison = poison_of_read(at, 1, lane)) {
      for (const cpu::Slot slot : at.results) executor_[slot].set_poison(lane, poison.part(0, vector.part));
      continue;
    }
    if (operand(at, 2).bits[lane] == 0) continue;
    GlobalMemory& memory = global(at, 0, lane);
    const auto offset = static_cast<int64_t>(offsets.bits[lane] + displacement);
    memory.check_range(offset, vector.size(), at);
    Probe read = probe(at, lane, engine, false,
                       engine == Engine::Thread ? clocks_.event(Stream::Thread, lane) : kNeverDone);
    memory.read(offset, vector.size(), staging.bytes(), read);
    for (int index = 0; index < vector.count; ++index)
      executor_[at.results[index]].set(lane, staging.bytes().load(index * vector.part, vector.part, at));
  }
}

void Warp::store_global(const Instruction& at) {
  const Vector vector(at, cast<thread::StoreGlobalOp>(at.op).getValues().getTypes());
  const Mask lanes = predicate(at, 2);
  const Lanes& offsets = address(at, 1, lanes);
  Staging staging;
  for (const int lane : LanesOf{lanes}) {
    GlobalMemory& memory = global(at, 0, lane);
    const auto offset = static_cast<int64_t>(offsets.bits[lane]);
    memory.check_range(offset, vector.size(), at);
    for (int index = 0; index < vector.count; ++index)
      staging.bytes().store(index * vector.part, vector.part, operand(at, 3 + index).get(lane));
    Probe write = thread_probe(at, lane, true);
    write_global(memory, offset, vector.size(), staging.bytes(), write, at);
  }
}

void Warp::take_ticket(const Instruction& at) {
  const Lanes& last = executor_.defined(at.operands[1], active(), at, "the last ticket");
  Lanes& tickets = result(at);
  for (const int lane : LanesOf{active()}) {
    GlobalMemory& counter = global(at, 0, lane);
    counter.check_range(0, 4, at);
    const uint64_t ticket = tickets.bits[lane] = cpu::load_bits(counter.tensor().data, 4);
    cpu::store_bits(counter.tensor().data, 4, ticket >= last.bits[lane] ? 0 : ticket + 1);
  }
}

// Lane 8 m + r has the address of row r of matrix m. Lane l holds elements 2 (l % 4) and the next of row
// l / 4, or with `transpose` of that column, and the access to them counts as its own.
void Warp::move_matrices(const Instruction& at, bool stores, bool transpose) {
  constexpr int kRows = 8;
  require_converged(at);
  const ArrayRef<cpu::Slot> words = stores ? ArrayRef(at.operands).drop_front() : ArrayRef(at.results);
  const int matrices = static_cast<int>(words.size());
  if (!llvm::is_contained({1, 2, 4}, matrices))
    cpu::fail(at.op, "ldmatrix and stmatrix move 1, 2 or 4 matrices");
  const auto addressing = static_cast<Mask>(cpu::low_bits(kRows * matrices));
  const Lanes& rows = address(at, 0, addressing);
  for (const int lane : LanesOf{addressing})
    if (rows.bits[lane] % kVectorBytes != 0)
      cpu::fail(at.op,
                fmt::format("misaligned: a matrix row of 16 bytes in shared memory at {}", rows.bits[lane]));
  for (int lane = 0; lane < kLanes; ++lane) {
    Probe access = thread_probe(at, lane, stores);
    for (int matrix = 0; matrix < matrices; ++matrix) {
      Lanes& word = executor_[words[matrix]];
      cpu::Element loaded;
      for (int half = 0; half < 2; ++half) {
        int row = lane / 4;
        int column = (lane % 4 * 2) + half;
        if (transpose) std::swap(row, column);
        const Bytes bytes = block_.shared.access(
            static_cast<uint32_t>(rows.bits[(kRows * matrix) + row]) + (2 * column), 2, access, at);
        if (stores) {
          bytes.store(0, 2, {word.bits[lane] >> (16 * half), word.poison(lane).part(2 * half, 2)});
        } else {
          const auto [bits, poison] = bytes.load(0, 2, at);
          loaded = {loaded.bits | bits << (16 * half), loaded.poison | poison.moved_to(2 * half)};
        }
      }
      if (!stores) word.set(lane, loaded);
    }
  }
}

void Warp::load_matrix(const Instruction& at) {
  move_matrices(at, false, cast<thread::LoadMatrixOp>(at.op).getTranspose());
}

void Warp::store_matrix(const Instruction& at) {
  move_matrices(at, true, cast<thread::StoreMatrixOp>(at.op).getTranspose());
}

void Warp::cp_async(const Instruction& at) {
  const int size = static_cast<int>(cast<thread::CpAsyncOp>(at.op).getBytes());
  if (!llvm::is_contained({4, 8, 16}, size)) cpu::fail(at.op, "cp.async moves 4, 8 or 16 bytes");
  const Lanes& addresses = address(at, 0, active());
  const Lanes& offsets = operand(at, 2);
  for (const int lane : LanesOf{active()}) {
    const Event event = clocks_.event(Stream::CpAsync, lane);
    block_.must_outlive(event, at);
    Probe write = probe(at, lane, Engine::CpAsync, true, event);
    const Bytes bytes = block_.shared.access(addresses.bits[lane], size, write, at);
    if (const cpu::Poison poison = poison_of_read(at, 2, lane); poison || operand(at, 3).bits[lane] == 0) {
      bytes.clear(size, poison);
      continue;
    }
    GlobalMemory& memory = global(at, 1, lane);
    const auto offset = static_cast<int64_t>(offsets.bits[lane]);
    memory.check_range(offset, size, at);
    Probe read = probe(at, lane, Engine::CpAsync, false, event);
    memory.read(offset, size, bytes, read);
  }
}

}  // namespace tlc::sim
