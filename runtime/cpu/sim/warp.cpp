// A warp's dispatch and operands, and its operations on values and registers.
#include "runtime/cpu/sim/warp.h"

namespace tlc::sim {

using cpu::Element;
using cpu::Poison;

std::span<const std::pair<StringRef, Warp::Handler>> Warp::handlers() {
  static constexpr auto kHandlers = std::to_array<std::pair<StringRef, Handler>>({
      {thread::SpecialOp::getOperationName(), &Warp::special},
      {thread::ApproximateOp::getOperationName(), &Warp::approximate},
      {thread::RegistersOp::getOperationName(), &Warp::declare_registers},
      {thread::GetOp::getOperationName(), &Warp::get},
      {thread::SetOp::getOperationName(), &Warp::set},
      {thread::PinOp::getOperationName(), &Warp::ignore},
      {thread::PackOp::getOperationName(), &Warp::pack},
      {thread::UnpackOp::getOperationName(), &Warp::unpack},
      {thread::RoundPairOp::getOperationName(), &Warp::round_pair},
      {thread::RoundBytesOp::getOperationName(), &Warp::round_pair},
      {thread::WidenBytesOp::getOperationName(), &Warp::widen_bytes},
      {thread::PickBytesOp::getOperationName(), &Warp::pick_bytes},
      {thread::PairOp::getOperationName(), &Warp::pair},
      {thread::ShuffleOp::getOperationName(), &Warp::shuffle},
      {thread::VoteAnyOp::getOperationName(), &Warp::vote_any},
      {thread::ElectOp::getOperationName(), &Warp::elect},
      {thread::SyncWarpOp::getOperationName(), &Warp::sync_warp},
      {thread::LoadSharedOp::getOperationName(), &Warp::load_shared},
      {thread::StoreSharedOp::getOperationName(), &Warp::store_shared},
      {thread::PostOp::getOperationName(), &Warp::post},
      {thread::PrefetchOp::getOperationName(), &Warp::ignore},
      {thread::MisalignmentOp::getOperationName(), &Warp::misalignment},
      {thread::LoadGlobalOp::getOperationName(), &Warp::load_global},
      {thread::StoreGlobalOp::getOperationName(), &Warp::store_global},
      {thread::AtomicSharedOp::getOperationName(), &Warp::atomic_shared},
      {thread::AtomicGlobalOp::getOperationName(), &Warp::atomic_global},
      {thread::TakeTicketOp::getOperationName(), &Warp::take_ticket},
      {thread::LoadMatrixOp::getOperationName(), &Warp::load_matrix},
      {thread::StoreMatrixOp::getOperationName(), &Warp::store_matrix},
      {thread::CpAsyncOp::getOperationName(), &Warp::cp_async},
      {thread::CpAsyncArriveOp::getOperationName(), &Warp::cp_async_arrive},
      {thread::TmaLoadOp::getOperationName(), &Warp::tma_load},
      {thread::TmaStoreOp::getOperationName(), &Warp::tma_store},
      {thread::TmaPrefetchOp::getOperationName(), &Warp::ignore},
      {thread::CommitOp::getOperationName(), &Warp::commit},
      {thread::WaitOp::getOperationName(), &Warp::wait},
      {thread::MmaSyncOp::getOperationName(), &Warp::mma_sync},
      {thread::WgmmaOp::getOperationName(), &Warp::wgmma},
      {thread::BarrierOp::getOperationName(), &Warp::barrier},
      {thread::ClusterSyncOp::getOperationName(), &Warp::cluster_sync},
      {thread::FenceOp::getOperationName(), &Warp::fence},
      {thread::MbarrierInitOp::getOperationName(), &Warp::mbarrier_init},
      {thread::MbarrierArriveOp::getOperationName(), &Warp::mbarrier_arrive},
      {thread::MbarrierExpectOp::getOperationName(), &Warp::mbarrier_expect},
      {thread::MbarrierWaitOp::getOperationName(), &Warp::mbarrier_wait},
      {thread::SetMaxRegistersOp::getOperationName(), &Warp::set_max_registers},
      {thread::PrintOp::getOperationName(), &Warp::print},
      {thread::ClockOp::getOperationName(), &Warp::clock},
      {thread::CheckOp::getOperationName(), &Warp::check},
  });
  return kHandlers;
}

std::vector<StringRef> Warp::operations() {
  std::vector<StringRef> names;
  for (const auto& [name, handler] : handlers()) names.push_back(name);
  return names;
}

Warp::Warp(Cluster& cluster, ThreadBlock& block, int index, cpu::Executor& executor)
    : launch_(cluster.launch),
      cluster_(cluster),
      block_(block),
      index_(index),
      executor_(executor),
      clocks_(cluster.agents),
      register_budget_(static_cast<int64_t>(launch_.kernel.getEntryRegisters().value_or(0))),
      wgmma_agent_(cluster.agents.add()) {
  for (const mlir::BlockArgument argument : launch_.kernel.getBody()->getArguments()) {
    uint64_t bits = argument.getArgNumber();
    if (const auto* value = std::get_if<ScalarValue>(&launch_.arguments[bits]))
      bits = cpu::scalar_bits(*value, cpu::scalar_type(argument.getType()));
    executor_[launch_.code.slot(argument)].fill({bits});
  }
  executor_.go_to(0, kAllLanes);
}

void Warp::step() {
  if (const Instruction* instruction = executor_.advance(launch_.code.size())) {
    ++steps_;
    (this->*handlers()[instruction->immediate].second)(*instruction);
  } else {
    exited_ = true;
    clocks_.release(kAllLanes, block_.at_exit);
  }
}

void Warp::wake(Mask lanes, const Clock& clock) {
  clocks_.acquire(lanes, clock);
  waiting_at_ = nullptr;
}

// ---- Operands

const Lanes& Warp::address(const Instruction& at, size_t index, Mask lanes) const {
  return executor_.defined(at.operands[index], lanes, at, "an address");
}

Mask Warp::predicate(const Instruction& at, size_t index) const {
  return active() & executor_.defined(at.operands[index], active(), at, "a predicate").nonzero();
}

Poison Warp::poison_of(const Instruction& at, size_t first, size_t count, int lane) const {
  Poison poison;
  for (size_t index = first; index < first + count; ++index)
    poison = poison | operand(at, index).poison(lane);
  return poison.spread();
}

Poison Warp::poison_of_read(const Instruction& at, size_t offset, int lane) const {
  const Element inside = operand(at, offset + 1).get(lane);
  return inside.bits == 0 && !inside.poison ? Poison() : poison_of(at, offset, 2, lane);
}

uint64_t Warp::uniform(const Instruction& at, size_t index, std::string_view use) const {
  const Lanes& value = executor_.defined(at.operands[index], active(), at, use);
  const uint64_t first = value.bits[*LanesOf{active()}];
  for (const int lane : LanesOf{active()})
    if (value.bits[lane] != first)
      cpu::fail(at.op, fmt::format("{} differs between the lanes of {}", use, name()));
  return first;
}

Lanes& Warp::result(const Instruction& at, size_t index) {
  Lanes& value = executor_[at.results[index]];
  value.poisoned = 0;
  return value;
}

void Warp::require_converged(const Instruction& at) const {
  if (active() == kAllLanes) return;
  cpu::fail(at.op, fmt::format("divergence: {} needs all lanes, and {} reaches it with lanes {:#010x}",
                               at.op->getName().getStringRef().str(), name(), active()));
}

void Warp::step_with_warpgroup(const Instruction& at, uint64_t operands) {
  require_converged(at);
  const int warpgroup = index_ / ThreadBlock::kWarpgroupWarps;
  if (uint64_t{kLanes} * ThreadBlock::kWarpgroupWarps * (warpgroup + 1) > launch_.kernel.getThreads())
    cpu::fail(at.op, fmt::format("divergence: this needs a whole warpgroup, and {} is in none", name()));
  std::vector<WarpgroupStep>& steps = block_.warpgroup_steps[warpgroup];
  if (warpgroup_steps_ == steps.size()) steps.push_back({&at, operands});
  const WarpgroupStep& step = steps[warpgroup_steps_++];
  if (step.at == &at && step.operands == operands) return;
  cpu::fail(at.op,
            fmt::format("divergence: {} and the rest of its warpgroup {}", name(),
                        step.at == &at ? "give different descriptors" : "run different instructions"),
            step.at->op, "another of its warps ran this");
}

void Warp::check_warpgroup_finished() const {
  const auto steps = block_.warpgroup_steps.find(index_ / ThreadBlock::kWarpgroupWarps);
  if (steps == block_.warpgroup_steps.end() || warpgroup_steps_ == steps->second.size()) return;
  cpu::fail(steps->second[warpgroup_steps_].at->op,
            fmt::format("divergence: this needs a whole warpgroup, and {} never runs it", name()));
}

// ---- Registers

void Warp::declare_registers(const Instruction& at) {
  auto op = cast<thread::RegistersOp>(at.op);
  const auto [entry, is_new] = array_of_instruction_.try_emplace(at.number, arrays_.size());
  if (is_new) arrays_.push_back({op.getName(), std::vector<Register>(op.getType().getCount())});
  result(at).fill({entry->second});
  for (Register& reg : arrays_[entry->second].registers) reg.value.fill({0, Poison(Poison::kUnread)});
}

// Operand `array` is followed by the index of the first register.
std::span<Warp::Register> Warp::registers(const Instruction& at, size_t array, int64_t count) {
  auto& [array_name, all] = arrays_[operand(at, array).bits[*LanesOf{active()}]];
  const int64_t first = cpu::sign_extend(uniform(at, array + 1, "a register's index"), 32);
  if (first < 0 || first + count > std::ssize(all)) {
    cpu::fail(at.op, fmt::format("out of bounds: {} registers from number {} of {}, which has {}", count,
                                 first, array_name.str(), all.size()));
  }
  return std::span(all).subspan(first, count);
}

void Warp::require_idle(const Register& reg, const Instruction& at, size_t array) const {
  if (reg.wgmma_number <= wgmmas_done_) return;
  cpu::fail(
      at.op,
      fmt::format("race on the registers of {}: {} uses them while a wgmma that it has not waited for does",
                  arrays_[operand(at, array).bits[*LanesOf{active()}]].name.str(), name()),
      reg.wgmma->op, "the wgmma is here");
}

Lanes& Warp::use_register(const Instruction& at, size_t array) {
  Register& reg = registers(at, array, 1)[0];
  require_idle(reg, at, array);
  reg.used_at = &at;
  reg.fences = wgmma_fences_;
  return reg.value;
}

void Warp::get(const Instruction& at) {
  Lanes& value = result(at);
  value.assign(use_register(at, 0), kAllLanes);
  for (const int lane : LanesOf{value.poisoned}) value.poisons[lane] = value.poisons[lane].read_by(at.number);
}

void Warp::set(const Instruction& at) { use_register(at, 1).assign(operand(at, 0), active()); }

// ---- Values

void Warp::special(const Instruction& at) {
  Lanes& value = result(at);
  switch (cast<thread::SpecialOp>(at.op).getKind()) {
    case thread::Special::ThreadIndex:
      std::iota(value.bits.begin(), value.bits.end(), index_ * kLanes);
      break;
    case thread::Special::BlockIndex: value.bits.fill(block_.index); break;
    case thread::Special::BlockCount: value.bits.fill(launch_.blocks); break;
    case thread::Special::BlockRow: value.bits.fill(0); break;
    case thread::Special::SharedBase: value.bits.fill(kSharedBase); break;
  }
}

void Warp::approximate(const Instruction& at) {
  const auto flush = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; };
  const thread::Approximation function = cast<thread::ApproximateOp>(at.op).getFunction();
  Lanes& value = result(at);
  for (const int lane : LanesOf{active()}) {
    const Element in = operand(at, 0).get(lane);
    float x = flush(cpu::as_float(in.bits));
    switch (function) {
      case thread::Approximation::Exp2: x = std::exp2(x); break;
      case thread::Approximation::Log2: x = std::log2(x); break;
      case thread::Approximation::Reciprocal: x = 1 / x; break;
      case thread::Approximation::Tanh: x = std::tanh(x); break;
    }
    value.set(lane, {cpu::bits_of(flush(x)), in.poison.spread()});
  }
}

void Warp::pack(const Instruction& at) {
  const int parts = static_cast<int>(at.operands.size());
  const int bytes = 4 / parts;
  Lanes& word = result(at);
  for (const int lane : LanesOf{active()}) {
    Element packed;
    for (int part = 0; part < parts; ++part) {
      const auto [bits, poison] = operand(at, part).get(lane);
      packed = {packed.bits | bits << (8 * bytes * part),
                packed.poison | poison.part(0, bytes).moved_to(bytes * part)};
    }
    word.set(lane, packed);
  }
}

void Warp::unpack(const Instruction& at) {
  const int bytes = at.scalar.result_type.bytes();
  const uint64_t index = cast<thread::UnpackOp>(at.op).getIndex();
  if (index >= 4U / bytes) cpu::fail(at.op, fmt::format("out of bounds: a word has no part {}", index));
  const int first = bytes * static_cast<int>(index);
  Lanes& value = result(at);
  for (const int lane : LanesOf{active()}) {
    const auto [bits, poison] = operand(at, 0).get(lane);
    value.set(lane, {bits >> (8 * first) & cpu::low_bits(8 * bytes), poison.part(first, bytes)});
  }
}

void Warp::pick_bytes(const Instruction& at) {
  const uint64_t choice = cast<thread::PickBytesOp>(at.op).getChoice();
  Lanes& word = result(at);
  for (const int lane : LanesOf{active()}) {
    Element picked;
    for (int byte = 0; byte < 4; ++byte) {
      const auto from = static_cast<int>(choice >> (4 * byte) & 7);
      const auto [bits, poison] = operand(at, from / 4).get(lane);
      picked = {picked.bits | (bits >> (8 * (from % 4)) & 0xff) << (8 * byte),
                picked.poison | poison.part(from % 4, 1).moved_to(byte)};
    }
    word.set(lane, picked);
  }
}

void Warp::round_pair(const Instruction& at) {
  auto halves = dyn_cast<thread::RoundPairOp>(at.op);
  const cpu::Format format =
      cpu::scalar_type(halves ? halves.getElement() : mlir::Float8E4M3FNType::get(at.op->getContext()))
          .format;
  const int bytes = halves ? 2 : 1;
  const auto round = [&](Element element) { return cpu::from_float(cpu::as_float(element.bits), format); };
  Lanes& word = result(at);
  for (const int lane : LanesOf{active()}) {
    Element parts;
    for (int part = 0; part < 4 / bytes; ++part) {
      const Element real = operand(at, part).get(lane);
      parts.bits |= round(real) << (8 * bytes * part);
      parts.poison = parts.poison | real.poison.spread().part(0, bytes).moved_to(bytes * part);
    }
    word.set(lane, parts);
  }
}

void Warp::widen_bytes(const Instruction& at) {
  Lanes& word = result(at);
  for (const int lane : LanesOf{active()}) {
    const auto [bits, poison] = operand(at, 0).get(lane);
    const auto half = [&](int byte) {
      return cpu::from_float(cpu::to_float(bits >> (8 * byte) & 0xff, cpu::Format::E4M3), cpu::Format::F16);
    };
    word.set(lane, {half(0) | half(1) << 16, poison.part(0, 1).spread().part(0, 2) |
                                                 poison.part(1, 1).spread().part(0, 2).moved_to(2)});
  }
}

void Warp::pair(const Instruction& at) {
  auto op = cast<thread::PairOp>(at.op);
  const cpu::Format format = cpu::scalar_type(op.getElement()).format;
  const auto compute = [&](float a, float b) {
    switch (op.getFunction()) {
      case thread::PairOperation::Add: return a + b;
      case thread::PairOperation::Subtract: return a - b;
      case thread::PairOperation::Multiply: return a * b;
      case thread::PairOperation::Maximum:
        return llvm::maximum(llvm::APFloat(a), llvm::APFloat(b)).convertToFloat();
      case thread::PairOperation::Minimum:
        return llvm::minimum(llvm::APFloat(a), llvm::APFloat(b)).convertToFloat();
    }
    llvm_unreachable("every function is named above");
  };
  Lanes& word = result(at);
  for (const int lane : LanesOf{active()}) {
    const Element lhs = operand(at, 0).get(lane);
    const Element rhs = operand(at, 1).get(lane);
    const auto half = [&](int shift) {
      const auto read = [&](Element from) {
        return cpu::to_float(from.bits >> shift & cpu::low_bits(16), format);
      };
      return cpu::from_float(compute(read(lhs), read(rhs)), format) << shift;
    };
    word.set(lane, {half(0) | half(16), lhs.poison | rhs.poison});
  }
}

// ---- Lanes together. None of these orders memory.

void Warp::shuffle(const Instruction& at) {
  require_converged(at);
  const bool butterfly = cast<thread::ShuffleOp>(at.op).getButterfly();
  const Lanes& lanes = executor_.defined(at.operands[1], kAllLanes, at, "a shuffle's lane");
  Lanes& value = result(at);
  for (int lane = 0; lane < kLanes; ++lane) {
    const int given = static_cast<int>(lanes.bits[lane] % kLanes);
    value.set(lane, operand(at, 0).get(butterfly ? lane ^ given : given));
  }
}

void Warp::vote_any(const Instruction& at) {
  require_converged(at);
  const Lanes& votes = operand(at, 0);
  // One defined vote in favour settles it.
  const bool any = (votes.nonzero() & ~votes.poisoned) != 0;
  const bool undefined = !any && votes.poisoned != 0;
  result(at).fill({any ? 1U : 0U, undefined ? votes.poison(*LanesOf{votes.poisoned}) : Poison()});
}

void Warp::elect(const Instruction& at) {
  require_converged(at);
  Lanes& elected = result(at);
  elected.fill({});
  elected.bits[launch_.elected_lane] = 1;
}

// ---- Debugging

void Warp::print(const Instruction& at) {
  executor_.print(at, cast<thread::PrintOp>(at.op).getText(), active());
}

// There is no time here: a cycle and a nanosecond are one operation of the thread dialect by this warp.
void Warp::clock(const Instruction& at) { result(at).fill({steps_}); }

void Warp::check(const Instruction& at) {
  for (const int lane :
       LanesOf{active() & ~executor_.defined(at.operands[0], active(), at, "a check").nonzero()})
    cpu::store_bits(global(at, 1, lane).tensor().data, 4, cast<thread::CheckOp>(at.op).getCode());
}

}  // namespace tlc::sim
