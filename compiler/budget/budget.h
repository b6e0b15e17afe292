// The one answer to "does this fit, and what is left?". It takes a copy of the kernel through the passes that
// are still to come, with nothing optional in them, and asks the real allocator and the real layouts. A pass
// that would spend shared memory or registers on speed makes a claim, and so can never cause a refusal.
#pragma once

#include "compiler/budget/shared_plan.h"
#include "compiler/target/registers.h"

namespace tlc {

// What must still fit afterwards.
struct Reserve {
  int64_t slots = 2;     // for each tile that a loop loads, unless the loop says how many
  bool staging = false;  // for each store that could use TMA
  int64_t scratch_registers = kScratchRegisters;  // for ptxas, beside the matrices
  bool insists_on_scratch = false;                // even if it is short without the claim
};

struct Usage {
  int64_t shared_bytes = 0;
  int64_t shared_limit = 0;
  Concession concession = Concession::None;
  int64_t least_registers = 0;
  int64_t unspilled_registers = 0;
  int64_t register_limit = 0;

  [[nodiscard]] bool fits_shared() const { return shared_bytes <= shared_limit; }
  [[nodiscard]] bool fits() const { return fits_shared() && least_registers <= register_limit; }
};

// Changes a kernel or a copy of it. The mapping leads from the kernel's operations and values to the copy's.
using Change = std::function<void(const mlir::IRMapping&)>;

template <typename Op>
Op mapped(const mlir::IRMapping& mapping, Op op) {
  return cast<Op>(mapping.lookupOrDefault(op.getOperation()));
}

struct Claim {
  Change change;
  // For the remark if it is refused, which is `refusal`, a colon and the reason. There is none without them.
  std::optional<Location> location;
  llvm::StringLiteral technique = "";
  std::string refusal;
  // All the matrices of this operation are taken to be live at once.
  Operation* together = nullptr;
};

class Budget {
 public:
  // Takes a kernel through the passes up to the check of its budget.
  using Passes = std::function<LogicalResult(tile::KernelOp, std::optional<Reserve> closed)>;

  // A budget that is `closed` belongs to a copy, and grants nothing. `advise` says what would let the kernel
  // fit.
  Budget(tile::KernelOp kernel, Passes later_passes, std::optional<Reserve> closed,
         std::function<std::string()> advise)
      : kernel_(kernel),
        later_passes_(std::move(later_passes)),
        closed_(closed),
        advise_(std::move(advise)) {}

  [[nodiscard]] const std::optional<Reserve>& closed() const { return closed_; }

  // Nothing if a later pass refuses the kernel for another reason, which it will then do for the kernel
  // itself.
  [[nodiscard]] std::optional<Usage> usage(ArrayRef<Claim> claims, Reserve reserve) const;
  // Why the claims cannot be granted together: they would overrun a limit, or overrun it further.
  [[nodiscard]] std::optional<std::string> obstacle(ArrayRef<Claim> claims, Reserve reserve = {}) const;
  // Makes as many of the changes as can be granted, the earliest first. Whether that is all of them.
  bool grant(ArrayRef<Claim> claims, Reserve reserve = {}) const;

  [[nodiscard]] std::string advice() const { return advise_(); }

 private:
  tile::KernelOp kernel_;
  Passes later_passes_;
  std::optional<Reserve> closed_;
  std::function<std::string()> advise_;
};

// The kernel alone, in a program of its own.
mlir::OwningOpRef<tile::ProgramOp> copy_kernel(tile::KernelOp kernel, mlir::IRMapping& mapping);
// Of a kernel that has its layouts. It deepens the kernel's rings to the reserve.
Usage measure(tile::KernelOp kernel, Reserve reserve);

inline std::string in_kibibytes(int64_t bytes) {
  return fmt::format("{:.4g}", static_cast<double>(bytes) / 1024);
}

}  // namespace tlc
