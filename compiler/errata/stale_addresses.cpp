#include "compiler/errata/stale_addresses.h"

#include "compiler/errata/idle_move.h"
#include "compiler/errata/ptx.h"
#include "llvm/ADT/BitVector.h"
#include "llvm/ADT/StringExtras.h"

namespace tlc {
namespace {

bool is_any_of(const ptx::Instruction& instruction, ArrayRef<StringRef> names) {
  return llvm::is_contained(names, instruction.opcode.split('.').first);
}

bool is_number(StringRef operand) { return llvm::isDigit(operand.front()) || operand.front() == '-'; }

// Instructions are named by their positions.
class Flow {
 public:
  explicit Flow(const ptx::Function& code) : code_(code) {
    for (auto [at, instruction] : llvm::enumerate(code)) {
      for (const StringRef label : instruction.labels) labelled_[label].push_back(at);
      for (const StringRef result : instruction.results) writers_[result].push_back(at);
      for (const StringRef operand : instruction.operands)
        readers_[operand.trim("[]").split('+').first].push_back(at);
    }
  }

  // Whether it adds a constant to a register that may change before the sum, in a multiply-add, has become
  // a shared address.
  [[nodiscard]] bool is_endangered(size_t sum) const {
    const ArrayRef<StringRef> terms = code_[sum].operands;
    if (!is_any_of(code_[sum], {"add", "sub", "or"}) || !has_own_register(sum) ||
        llvm::none_of(terms, is_number))
      return false;
    return llvm::any_of(terms, [&](StringRef term) {
      const SmallVector<size_t> writers = writers_.lookup(term);
      return writers.size() > 1 && becomes_address(sum, reached_without(sum, writers));
    });
  }

 private:
  // ptxas does not look through a register that several instructions write.
  [[nodiscard]] bool has_own_register(size_t at) const {
    return code_[at].results.size() == 1 && writers_.find(code_[at].results[0])->second.size() == 1;
  }

  [[nodiscard]] SmallVector<size_t> successors(size_t at) const {
    const ptx::Instruction& instruction = code_[at];
    SmallVector<size_t> next;
    if (is_any_of(instruction, {"bra"})) next = labelled_.lookup(instruction.results.front());
    if (is_any_of(instruction, {"brx"}))
      for (const auto& label : labelled_) llvm::append_range(next, label.second);
    if (at + 1 < code_.size() && (instruction.is_predicated || !is_any_of(instruction, {"bra", "ret"})))
      next.push_back(at + 1);
    return next;
  }

  // What can follow one of `starts` while `avoided` does not run.
  [[nodiscard]] llvm::BitVector reached_without(size_t avoided, SmallVector<size_t> starts) const {
    llvm::BitVector reached(code_.size());
    while (!starts.empty()) {
      for (const size_t next : successors(starts.pop_back_val())) {
        if (next == avoided || reached[next]) continue;
        reached.set(next);
        starts.push_back(next);
      }
    }
    return reached;
  }

  [[nodiscard]] bool becomes_address(size_t sum, const llvm::BitVector& is_late) const {
    // An instruction, and as bits whether the way to it has a product and a late step.
    constexpr int kScaled = 1;
    constexpr int kLate = 2;
    llvm::SetVector<std::pair<size_t, int>> found;
    found.insert({sum, 0});
    for (size_t next = 0; next < found.size(); ++next) {
      const auto [at, way] = found[next];
      for (const size_t reader : readers_.lookup(code_[at].results[0])) {
        const ptx::Instruction& user = code_[reader];
        if (way == (kScaled | kLate) && is_shared_address(code_[at].results[0], user)) return true;
        const bool scales = is_any_of(user, {"mad", "mul", "shl"});
        if ((scales || is_any_of(user, {"add", "sub", "or", "mov"})) && has_own_register(reader))
          found.insert({reader, way | (scales ? kScaled : 0) | (is_late[reader] ? kLate : 0)});
      }
    }
    return false;
  }

  // Global addresses have 64 bits, and NVRTC names those registers %rd.
  static bool is_shared_address(StringRef name, const ptx::Instruction& user) {
    return !name.starts_with("%rd") && llvm::any_of(user.operands, [&](StringRef operand) {
      return operand.starts_with("[") && operand.trim("[]").split('+').first == name;
    });
  }

  const ptx::Function& code_;
  llvm::StringMap<SmallVector<size_t>> labelled_;
  llvm::StringMap<SmallVector<size_t>> writers_;
  llvm::StringMap<SmallVector<size_t>> readers_;
};

}  // namespace

bool may_use_stale_address(StringRef ptx) {
  return llvm::any_of(ptx::functions_of(ptx), [](const ptx::Function& function) {
    const Flow flow(function);
    return llvm::any_of(llvm::seq(function.size()), [&](size_t at) { return flow.is_endangered(at); });
  });
}

LogicalResult hide_addresses(thread::KernelOp kernel) {
  using namespace thread;
  kernel.walk([](Operation* op) {
    OpBuilder builder(op);
    const auto hide = [&](mlir::OpOperand& address) {
      address.set(through_idle_move(builder, address.get()));
    };
    llvm::TypeSwitch<Operation*>(op)
        .Case<LoadSharedOp, StoreSharedOp, PostOp, AtomicSharedOp, LoadMatrixOp, StoreMatrixOp, CpAsyncOp,
              TmaLoadOp, TmaStoreOp>([&](auto access) { hide(access.getAddressMutable()); });
    llvm::TypeSwitch<Operation*>(op)
        .Case<CpAsyncArriveOp, PostOp, TmaLoadOp, MbarrierInitOp, MbarrierArriveOp, MbarrierExpectOp,
              MbarrierWaitOp>([&](auto access) { hide(access.getMbarrierMutable()); });
  });
  return success();
}

}  // namespace tlc
