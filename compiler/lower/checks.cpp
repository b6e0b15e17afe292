// Lowers prints and checks, and the failure mark through which a check stops the rest of its call.
#include "compiler/analysis/accesses.h"
#include "compiler/lower/lowering.h"

namespace tlc {
namespace {

// The kernels before this one have been lowered, and those after it have not.
auto earlier_kernels(Lowering& code) { return code.kernel.getParentOp().getOps<thread::KernelOp>(); }

Int own_number(Lowering& code) {
  return code.call_number() + static_cast<int64_t>(llvm::range_size(earlier_kernels(code)));
}

bool needs_mark(Lowering& code) {
  return !llvm::hasSingleElement(code.kernel.getParentOp().getOps<tile::KernelOp>()) ||
         waits_for_points(code.kernel);
}

Int access_mark(Lowering& code, thread::Atomic kind, Value active, ValueRange values) {
  const Value mark = code.failure_mark();
  return code.integer(code.make<thread::AtomicGlobalOp>(code.getI64Type(), mark, code.i64(0), active, values,
                                                        kind, /*is_unsigned=*/true, thread::Order::Relaxed)
                          .getOld());
}

Int load_changing_mark(Lowering& code) {
  return access_mark(code, thread::Atomic::Load, code.boolean(true), {});
}

}  // namespace

void lower_debug(Lowering& code, Operation* op, ValueRange operands, Value active) {
  active = code.both(active, code.point_is_real);
  if (auto print = dyn_cast<tile::PrintOp>(op)) {
    code.when(active, [&] { code.make<thread::PrintOp>(print.getText(), operands); });
    return;
  }
  std::string message = cast<tile::CheckOp>(op).getMessage().str();
  if (auto line = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>())
    message =
        fmt::format("{}:{}: error: check failed: {}", line.getFilename().str(), line.getLine(), message);
  auto known = llvm::find(code.checks, message);
  if (known == code.checks.end()) known = code.checks.insert(known, message);
  code.when(active, [&] {
    code.make<thread::CheckOp>(operands[0], code.status(), known - code.checks.begin() + 1);
    if (!needs_mark(code)) return;
    const Value number = own_number(code);
    access_mark(code, thread::Atomic::Exchange, code.negate(operands[0]), number);
  });
}

Value lower_no_point_failed(Lowering& code) {
  const Int mark = load_changing_mark(code);
  return code.negate(mark.equals(own_number(code)));
}

// This kernel's own number does not count, so all threads of all blocks give the same answer.
Value call_goes_on(Lowering& code) {
  if (llvm::all_of(earlier_kernels(code), [](thread::KernelOp kernel) { return kernel.getChecks().empty(); }))
    return code.boolean(true);
  const auto load_fixed_mark = [&] {
    const Value mark = code.failure_mark();
    const Value start = code.i64(0);
    return code.integer(code.make<thread::LoadGlobalOp>(code.getI64Type(), mark, start, code.boolean(true),
                                                        /*read_only=*/true)
                            .getValues()[0]);
  };
  const Int mark = contains<tile::CheckOp>(code.kernel) ? load_changing_mark(code) : load_fixed_mark();
  const Int failed_kernel = mark - Value(code.call_number());
  return code.negate(failed_kernel.below(static_cast<int64_t>(llvm::range_size(earlier_kernels(code)))));
}

}  // namespace tlc
