// Walks the thread IR of each warp without any data. What follows from the thread's index is computed, at the
// first, second and last trip of the loops. What only a launch would tell, but is the same for a whole warp
// (sizes, the slot of a ring), is tried with a few values, and a count stands only if they all agree.
#include "runtime/inspect/explain/bank_conflicts.h"

#include "runtime/cpu/common/code.h"

namespace tlc::explain {
namespace {

using cpu::kLanes;
using cpu::LanesOf;
using cpu::Mask;

constexpr int kBanks = 32;
constexpr int kBankBytes = 4;
constexpr int kMatrixRows = 8;
constexpr int kMatrixRowBytes = 16;
constexpr std::array<uint64_t, 3> kGuesses = {0, 1, 64};
constexpr std::array<int64_t, 3> kTrips = {0, 1, INT64_MAX};

enum class Certainty : uint8_t { Known, Guessed, Unknown };

struct Sample {
  cpu::Lanes lanes;
  Certainty certainty = Certainty::Known;

  [[nodiscard]] bool is_uniform() const {
    return certainty != Certainty::Unknown && llvm::all_equal(lanes.bits);
  }
};

struct Footprint {
  std::string name;
  int bytes;  // of each lane
  Mask lanes = cpu::kAllLanes;
};

int total_bytes(mlir::TypeRange types) {
  return static_cast<int>(types.size()) * cpu::scalar_type(types.front()).bytes();
}

// The address is the first operand of each.
std::optional<Footprint> footprint_of(Operation* op) {
  const auto plain = [](StringRef name, int bytes) {
    return Footprint{fmt::format("{}, {} byte{} a thread", name.str(), bytes, bytes == 1 ? "" : "s"), bytes};
  };
  const auto matrices = [](StringRef name, size_t count) {
    return Footprint{name.str(), kMatrixRowBytes, static_cast<Mask>(cpu::low_bits(kMatrixRows * count))};
  };
  if (isa<thread::LoadSharedOp>(op)) return plain("ld.shared", total_bytes(op->getResultTypes()));
  if (auto store = dyn_cast<thread::StoreSharedOp>(op))
    return plain("st.shared", total_bytes(store.getValues().getTypes()));
  if (auto atomic = dyn_cast<thread::AtomicSharedOp>(op)) {
    const Type type = atomic.getOld() ? atomic.getOld().getType() : atomic.getValues().front().getType();
    return plain("atom.shared", total_bytes(type));
  }
  if (auto copy = dyn_cast<thread::CpAsyncOp>(op)) return plain("cp.async", copy.getBytes());
  if (isa<thread::LoadMatrixOp>(op)) return matrices("ldmatrix", op->getNumResults());
  if (auto store = dyn_cast<thread::StoreMatrixOp>(op)) return matrices("stmatrix", store.getValues().size());
  return std::nullopt;
}

// The hardware serves as many lanes at a time as ask for 128 bytes between them.
int ways_of(const cpu::Lanes& addresses, int bytes, Mask active) {
  const int words = std::max(bytes / kBankBytes, 1);
  const int together = kLanes / words;
  size_t ways = 1;
  for (int first = 0; first < kLanes; first += together) {
    std::array<llvm::SmallSetVector<uint64_t, 2>, kBanks> banks;
    for (const int lane : LanesOf{active & static_cast<Mask>(cpu::low_bits(together) << first)}) {
      for (int index = 0; index < words; ++index) {
        const uint64_t word = addresses.bits[lane] / kBankBytes + index;
        banks[word % kBanks].insert(word);
        ways = std::max(ways, banks[word % kBanks].size());
      }
    }
  }
  return static_cast<int>(ways);
}

cpu::Code translate(thread::KernelOp kernel) {
  llvm::SetVector<StringRef> instructions;
  kernel.getBody()->walk([&](Operation* op) {
    if (isa<thread::ThreadDialect>(op->getDialect())) instructions.insert(op->getName().getStringRef());
  });
  return {*kernel.getBody(), instructions.getArrayRef()};
}

class Walker {
 public:
  explicit Walker(thread::KernelOp kernel)
      : kernel_(kernel), code_(translate(kernel)), samples_(code_.slot_count()) {
    for (const cpu::Instruction& instruction : code_.instructions())
      if (instruction.opcode == cpu::Opcode::Scalar || instruction.opcode == cpu::Opcode::Constant)
        arithmetic_[instruction.op].push_back(&instruction);
  }

  std::vector<SharedInstruction> run() {
    // A loop can carry a value back to a place that was passed before the value turned out to vary.
    for (size_t before = SIZE_MAX; std::exchange(before, varying_.size()) != varying_.size();) walk_all();
    std::vector<SharedInstruction> instructions;
    for (auto& [op, count] : counts_) {
      if (!count.unknown && llvm::all_equal(count.ways)) count.instruction.ways = count.ways[0];
      instructions.push_back(count.instruction);
    }
    return instructions;
  }

 private:
  struct Count {
    SharedInstruction instruction;
    std::array<int, kGuesses.size()> ways{};
    bool unknown = false;
  };

  void walk_all() {
    for (guess_ = 0; guess_ < kGuesses.size(); ++guess_) {
      for (warp_ = 0; warp_ < kernel_.getThreads() / kLanes; ++warp_) {
        for (const int64_t trip : kTrips) {
          trip_ = trip;
          walk(*kernel_.getBody(), cpu::kAllLanes);
        }
      }
    }
  }

  Sample& sample(Value value) { return samples_[code_.slot(value)]; }

  void guess(Value value, bool uniform) {
    Sample& result = sample(value);
    result.lanes.fill({kGuesses[guess_] & cpu::low_bits(cpu::scalar_type(value.getType()).width)});
    result.certainty = uniform ? Certainty::Guessed : Certainty::Unknown;
  }

  bool are_uniform(ValueRange values) {
    return llvm::all_of(values, [&](Value value) { return sample(value).is_uniform(); });
  }

  // `holder` is an array of registers, or a loop or branch with all that it carries.
  void note_flow(Operation* holder, ValueRange values) {
    if (!are_uniform(values)) varying_.insert(holder);
  }

  void walk(Block& block, Mask active) {
    if (active == 0) return;
    Operation* parent = block.getParentOp();
    auto loop = dyn_cast<scf::ForOp>(parent);
    for (const Value argument : block.getArguments().drop_front(loop ? 1 : 0))
      guess(argument, !varying_.contains(parent));
    for (Operation& op : block) {
      if (op.hasTrait<mlir::OpTrait::IsTerminator>()) {
        note_flow(parent, op.getOperands());
      } else if (op.getNumRegions() > 0) {
        walk_control(&op, active);
      } else if (const auto found = arithmetic_.find(&op); found != arithmetic_.end()) {
        for (const cpu::Instruction* instruction : found->second) compute(*instruction);
      } else {
        walk_instruction(&op, active);
      }
    }
  }

  void compute(const cpu::Instruction& instruction) {
    Sample result;
    if (instruction.opcode == cpu::Opcode::Constant) {
      result.lanes.fill({instruction.immediate});
    } else {
      cpu::ScalarOperands operands{};
      for (auto [operand, slot] : llvm::zip(operands, instruction.operands)) {
        operand = &samples_[slot].lanes;
        result.certainty = std::max(result.certainty, samples_[slot].certainty);
      }
      instruction.scalar.evaluate(result.lanes, operands, cpu::kAllLanes);
    }
    samples_[instruction.results[0]] = result;
  }

  void walk_control(Operation* op, Mask active) {
    note_flow(op, op->getOperands());
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      const Sample condition = sample(branch.getCondition());
      const bool known = condition.certainty == Certainty::Known;
      walk(*branch.thenBlock(), known ? active & condition.lanes.nonzero() : active);
      if (branch.elseBlock()) walk(*branch.elseBlock(), known ? active & ~condition.lanes.nonzero() : active);
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      walk_loop(loop, active);
    } else {
      for (mlir::Region& region : op->getRegions()) walk(region.front(), active);
    }
    for (const Value result : op->getResults()) guess(result, !varying_.contains(op));
  }

  void walk_loop(scf::ForOp loop, Mask active) {
    Sample index = sample(loop.getLowerBound());
    const Sample end = sample(loop.getUpperBound());
    const Sample step = sample(loop.getStep());
    const int width = cpu::scalar_type(loop.getStep().getType()).width;
    const bool known = std::max({index.certainty, end.certainty, step.certainty}) == Certainty::Known;
    for (const int lane : LanesOf{active}) {
      uint64_t& bits = index.lanes.bits[lane];
      const int64_t span = cpu::sign_extend(end.lanes.bits[lane] - bits, width);
      const int64_t stride = std::max<int64_t>(cpu::sign_extend(step.lanes.bits[lane], width), 1);
      if (known && span <= 0) active &= ~cpu::lane_bit(lane);
      const uint64_t trip = std::min(trip_, known && span > 0 ? (span - 1) / stride : 2);
      bits = (bits + trip * stride) & cpu::low_bits(width);
    }
    if (!known) index.certainty = std::max({index.certainty, step.certainty, Certainty::Guessed});
    sample(loop.getInductionVar()) = index;
    walk(*loop.getBody(), active);
  }

  void walk_instruction(Operation* op, Mask active) {
    if (const std::optional<Footprint> footprint = footprint_of(op)) record(op, *footprint, active);
    if (auto special = dyn_cast<thread::SpecialOp>(op)) return read_special(special);
    if (isa<thread::ElectOp>(op)) {
      sample(op->getResult(0)) = {.lanes = {.bits = {1}}};
    } else if (auto get = dyn_cast<thread::GetOp>(op)) {
      guess(get, !varying_.contains(get.getRegisters().getDefiningOp()));
    } else if (auto set = dyn_cast<thread::SetOp>(op)) {
      note_flow(set.getRegisters().getDefiningOp(), set.getValue());
      for (Operation* outer = op; outer != kernel_; outer = outer->getParentOp())
        if (varying_.contains(outer)) varying_.insert(set.getRegisters().getDefiningOp());
    } else if (auto shuffle = dyn_cast<thread::ShuffleOp>(op); shuffle && are_uniform(shuffle.getValue())) {
      sample(shuffle) = sample(shuffle.getValue());
    } else {
      const bool uniform = isa<thread::VoteAnyOp>(op) || are_uniform(op->getOperands());
      for (const Value result : op->getResults()) guess(result, uniform);
      // Tensor cores write registers directly.
      for (const Value operand : op->getOperands())
        if (isa<thread::RegistersType>(operand.getType())) varying_.insert(operand.getDefiningOp());
    }
  }

  void read_special(thread::SpecialOp op) {
    using thread::Special;
    if (op.getKind() == Special::BlockIndex || op.getKind() == Special::BlockCount) return guess(op, true);
    Sample& result = sample(op) = {};
    if (op.getKind() == Special::ThreadIndex)
      std::iota(result.lanes.bits.begin(), result.lanes.bits.end(), warp_ * kLanes);
  }

  void record(Operation* op, const Footprint& footprint, Mask active) {
    const Sample& address = sample(op->getOperand(0));
    Count& count = counts_[op];
    if (count.instruction.op == nullptr)
      count.instruction = {op, footprint.name, static_cast<int64_t>(address.lanes.bits[*LanesOf{active}])};
    count.unknown |= address.certainty == Certainty::Unknown;
    int& ways = count.ways[guess_];
    ways = std::max(ways, ways_of(address.lanes, footprint.bytes, active & footprint.lanes));
  }

  thread::KernelOp kernel_;
  cpu::Code code_;
  std::vector<Sample> samples_;  // by slot
  DenseMap<Operation*, SmallVector<const cpu::Instruction*, 1>> arithmetic_;
  DenseSet<Operation*> varying_;
  llvm::MapVector<Operation*, Count> counts_;
  size_t guess_ = 0;
  uint64_t warp_ = 0;
  int64_t trip_ = 0;
};

}  // namespace

std::vector<SharedInstruction> count_bank_conflicts(thread::KernelOp kernel) { return Walker(kernel).run(); }

}  // namespace tlc::explain
