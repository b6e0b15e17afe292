// A warp, with a handler for each operation of thread IR.
//
// Asynchronous work is checked, recorded and given its data when it is issued; it is over only for those who
// have waited for it. No program can tell that the data came early without racing.
#pragma once

#include "runtime/cpu/common/executor.h"
#include "runtime/cpu/common/matmul.h"
#include "runtime/cpu/common/report.h"
#include "runtime/cpu/sim/cluster.h"

namespace tlc::sim {

using cpu::Instruction;
using cpu::kAllLanes;
using cpu::kLanes;
using cpu::Lanes;
using cpu::LanesOf;
using cpu::Mask;

class Warp {
 public:
  // The operations that have handlers, as `cpu::Code` takes them.
  static std::vector<StringRef> operations();

  // The executor may have served another warp before.
  Warp(Cluster& cluster, ThreadBlock& block, int index, cpu::Executor& executor);

  bool runnable() const { return !exited_ && waiting_at_ == nullptr; }
  // Runs up to and including one operation of the thread dialect.
  void step();
  // Ends a wait, in which `lanes` have learned `clock`.
  void wake(Mask lanes, const Clock& clock);

  std::string name() const { return fmt::format("warp {} of block {}", index_, block_.index); }
  const Instruction* waiting_at() const { return waiting_at_; }
  std::string describe_wait() const;
  // Throws tl::Error if it exited without a step that the rest of its warpgroup took.
  void check_warpgroup_finished() const;

 private:
  using Handler = void (Warp::*)(const Instruction&);
  static std::span<const std::pair<StringRef, Handler>> handlers();

  struct Register {
    Lanes value;
    // The last wgmma that used it, and if as an accumulator, its first register and columns.
    const Instruction* wgmma = nullptr;
    Time wgmma_number = 0;
    std::optional<std::pair<int64_t, int64_t>> accumulator;
    // The last use, and how many wgmma fences came before it.
    const Instruction* used_at = nullptr;
    uint32_t fences = 0;
  };
  struct RegisterArray {
    StringRef name;
    std::vector<Register> registers;
  };

  // warp.cpp: operands, values, registers, and what lanes do together
  Mask active() const { return executor_.active(); }
  const Lanes& operand(const Instruction& at, size_t index) const { return executor_[at.operands[index]]; }
  const Lanes& address(const Instruction& at, size_t index, Mask lanes) const;
  Mask predicate(const Instruction& at, size_t index) const;
  // A read of a tensor stays inside it whatever its index is. So if the operands that place it are undefined,
  // that only makes its value undefined.
  cpu::Poison poison_of(const Instruction& at, size_t first, size_t count, int lane) const;
  // The same for the operand `offset`, and the predicate after it that says whether that is inside.
  cpu::Poison poison_of_read(const Instruction& at, size_t offset, int lane) const;
  uint64_t uniform(const Instruction& at, size_t index, std::string_view use) const;
  Lanes& result(const Instruction& at, size_t index = 0);
  void require_converged(const Instruction& at) const;
  void step_with_warpgroup(const Instruction& at, uint64_t operands);
  std::span<Register> registers(const Instruction& at, size_t array, int64_t count);
  void require_idle(const Register& reg, const Instruction& at, size_t array) const;
  Lanes& use_register(const Instruction& at, size_t array);
  void special(const Instruction& at);
  void approximate(const Instruction& at);
  void declare_registers(const Instruction& at);
  void get(const Instruction& at);
  void set(const Instruction& at);
  void pack(const Instruction& at);
  void unpack(const Instruction& at);
  void pick_bytes(const Instruction& at);
  void round_pair(const Instruction& at);
  void widen_bytes(const Instruction& at);
  void pair(const Instruction& at);
  void shuffle(const Instruction& at);
  void vote_any(const Instruction& at);
  void elect(const Instruction& at);
  void print(const Instruction& at);
  void clock(const Instruction& at);
  void check(const Instruction& at);
  void ignore(const Instruction& at) {}

  // loads_and_stores.cpp
  Probe probe(const Instruction& at, int lane, Engine engine, bool writes, Event event);
  Probe thread_probe(const Instruction& at, int lane, bool writes);
  GlobalMemory& global(const Instruction& at, size_t index, int lane) const;
  void write_global(GlobalMemory& memory, int64_t offset, int size, Bytes from, Probe& probe,
                    const Instruction& at);
  void load_shared(const Instruction& at);
  void store_shared(const Instruction& at);
  void post(const Instruction& at);
  void misalignment(const Instruction& at);
  void load_global(const Instruction& at);
  void store_global(const Instruction& at);
  void take_ticket(const Instruction& at);
  void move_matrices(const Instruction& at, bool stores, bool transpose);
  void load_matrix(const Instruction& at);
  void store_matrix(const Instruction& at);
  void cp_async(const Instruction& at);

  // atomics.cpp
  cpu::Element update_global(GlobalMemory& memory, int64_t offset, int size, Probe& probe,
                             const Instruction& at, llvm::function_ref<cpu::Element(cpu::Element)> update);
  void atomic_shared(const Instruction& at);
  void atomic_global(const Instruction& at);

  // tma.cpp
  SmallVector<int64_t> coordinates(const Instruction& at, size_t first, int lane) const;
  void tma_load(const Instruction& at);
  void tma_store(const Instruction& at);

  // tensor_cores.cpp
  void mma_sync(const Instruction& at);
  template <class Number>
  void mma_sync_in(const Instruction& at);
  void claim(std::span<Register> claimed, const Instruction& at, size_t array,
             std::optional<std::pair<int64_t, int64_t>> accumulator);
  void wgmma(const Instruction& at);
  template <class Number>
  void wgmma_in(const Instruction& at);

  // barriers.cpp
  void sync_warp(const Instruction& at);
  void arrive_at(Barrier& barrier, int64_t threads, bool waits, const Instruction& at);
  void barrier(const Instruction& at);
  void cluster_sync(const Instruction& at);
  void fence(const Instruction& at);
  void commit(const Instruction& at);
  void wait(const Instruction& at);
  bool take_registers();
  void set_max_registers(const Instruction& at);

  // mbarriers.cpp
  ThreadBlock& block_of_rank(uint64_t rank, const Instruction& at) const;
  Mbarrier& find_mbarrier(ThreadBlock& block, uint32_t address, Mask lanes, const Instruction& at) const;
  Mbarrier& mbarrier_to_signal(ThreadBlock& block, uint32_t address, Mask lanes, const Instruction& at) const;
  void send(const Signal& signal, Mask lanes);
  void arrive(const Instruction& at, Mask lanes, const Lanes* ranks, int64_t bytes);
  void mbarrier_init(const Instruction& at);
  void mbarrier_arrive(const Instruction& at);
  void mbarrier_expect(const Instruction& at);
  void cp_async_arrive(const Instruction& at);
  void mbarrier_wait(const Instruction& at);

  Launch& launch_;
  Cluster& cluster_;
  ThreadBlock& block_;
  int index_;
  cpu::Executor& executor_;
  WarpClocks clocks_;
  bool exited_ = false;
  uint32_t steps_ = 0;
  const Instruction* waiting_at_ = nullptr;

  std::vector<RegisterArray> arrays_;  // a value of type registers is an index into these
  DenseMap<uint32_t, size_t> array_of_instruction_;
  int64_t register_budget_;
  Time cluster_rounds_ = 0;  // at which it has arrived
  size_t warpgroup_steps_ = 0;

  Agent wgmma_agent_;
  Time wgmmas_issued_ = 0;
  Time wgmmas_done_ = 0;
  uint32_t wgmma_fences_ = 0;
  // When each group that has not been waited for was committed, oldest first.
  std::vector<Time> wgmma_groups_;
  std::array<std::vector<Time>, kLanes> cp_async_groups_, tma_store_groups_;
};

}  // namespace tlc::sim
