// What may stand at program level, in a kernel and in a parallel loop, and the limits on a program's size.
#include "compiler/thread/ops.h"
#include "compiler/tile/schedule_ops.h"
#include "compiler/tile/verifiers.h"

namespace tlc::tile {
namespace {

LogicalResult reject(Operation* op, const std::string& message) {
  return mlir::emitError(op->getLoc(), message);
}

// An operation as a user of the language knows it.
std::string noun(Operation* op) {
  return llvm::TypeSwitch<Operation*, std::string>(op)
      .Case([](AllocOp alloc) {
        return fmt::format("the {} '{}'", alloc.getType().rank() == 0 ? "variable" : "tile",
                           alloc.getName().str());
      })
      .Case([](LoadOp) { return "reading an element"; })
      .Case([](StoreOp) { return "writing an element"; })
      .Case([](AtomicOp) { return "an atomic"; })
      .Case([](InlinePtxOp) { return "inline_ptx"; })
      .Case([](SliceOp) { return "a slice"; })
      .Case([](ReduceOp) { return "a reduction"; })
      .Case([](ParallelOp) { return "a parallel loop"; })
      .Case([](scf::ForOp loop) { return loop->hasAttr(kPipeline) ? "a pipelined loop" : "a serial loop"; })
      .Case([](scf::IfOp) { return "a branch"; })
      .Case<CopyOp, FillOp, GemmOp, PrintOp, CheckOp, AnnotateLayoutOp>(
          [](Operation* other) { return other->getName().stripDialect().str(); })
      .Default([](Operation* other) { return other->getName().getStringRef().str(); });
}

bool is_arithmetic(Operation* op) {
  return llvm::isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect());
}

bool is_scalar(Type type) {
  if (type.isSignlessInteger())
    return llvm::is_contained({1U, 8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth());
  return is_real(type);
}

bool is_written_in_kernels(Operation* op) {
  return is_arithmetic(op) ||
         isa<AllocOp, AnnotateLayoutOp, SliceOp, LoadOp, StoreOp, AtomicOp, CopyOp, FillOp, GemmOp, ReduceOp,
             ParallelOp, RepeatIfOp, InlinePtxOp, PrintOp, CheckOp, scf::ForOp, scf::IfOp, scf::YieldOp>(op);
}

bool is_scalar_work(Operation* op) {
  if (auto alloc = dyn_cast<AllocOp>(op)) return alloc.getType().getSpace() == Space::Variable;
  return !op->hasAttr(kPipeline) && !isa<AnnotateLayoutOp, CopyOp, FillOp, GemmOp, ReduceOp, ParallelOp>(op);
}

LogicalResult verify_types(Operation* op, bool compiled) {
  if (!is_arithmetic(op) && !llvm::isa_and_present<scf::SCFDialect>(op->getDialect())) return success();
  SmallVector<Type> types(op->getOperandTypes());
  llvm::append_range(types, op->getResultTypes());
  for (const Type type : types) {
    if (isa<BufferType>(type))
      return reject(op, fmt::format("a buffer cannot pass through {}", op->getName().getStringRef().str()));
    if (!compiled && !is_scalar(type)) {
      return reject(op, fmt::format("{} is no scalar type; use i1, i8, i16, i32, i64, f16, bf16 or f32",
                                    describe(type)));
    }
    if (is_fp8(type) &&
        !isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp, arith::ExtFOp, arith::TruncFOp>(op) &&
        !compiled)
      return reject(op, fmt::format("there is no arithmetic on {}; convert it to f32", describe(type)));
  }
  return success();
}

LogicalResult verify_loop(scf::ForOp loop) {
  if (!loop.getStep().getType().isSignlessInteger(64) || loop.getUnsignedCmp())
    return reject(loop, "a loop counts in signed i64");
  const std::optional<int64_t> step = mlir::getConstantIntValue(loop.getStep());
  if (!step) return reject(loop, "the step of a loop must be a constant");
  if (*step < 1) return reject(loop, fmt::format("the step of a loop must be positive, not {}", *step));
  return success();
}

LogicalResult verify_in_kernel(Operation* op, bool compiled) {
  if (op->getParentOfType<ParallelOp>() && !is_scalar_work(op)) {
    return reject(
        op, fmt::format("{} cannot stand in a parallel loop, which holds only scalar work; {}", noun(op),
                        isa<ParallelOp>(op) ? "use one loop of more dimensions" : "move it outside"));
  }
  if (compiled) return success();
  if (!is_written_in_kernels(op)) return reject(op, noun(op) + " cannot stand in a kernel");
  if (isa<scf::ForOp, scf::IfOp>(op) && op->getNumResults() > 0)
    return reject(op, noun(op) + " cannot have results; keep the value in a variable");
  int depth = 0;
  for (Operation* parent = op->getParentOp(); !isa<KernelOp>(parent); parent = parent->getParentOp()) ++depth;
  if (op->getNumRegions() > 0 && depth >= kMaxNesting)
    return reject(op, fmt::format("loops and branches nest more than {} deep", kMaxNesting));
  if (auto loop = dyn_cast<scf::ForOp>(op)) return verify_loop(loop);
  return success();
}

}  // namespace

bool is_compiled(Operation* op) {
  auto program = op->getParentOfType<ProgramOp>();
  return program && program.getTargetAttr();
}

LogicalResult PlacementVerifier::verify(Operation* op) {
  const bool compiled = is_compiled(op);
  if (++operations_ > kMaxOperations && !compiled) {
    return reject(op, fmt::format("the program has more than {} operations; use a staged loop instead of "
                                  "unrolling one in C++",
                                  kMaxOperations));
  }
  if (failed(verify_types(op, compiled))) return failure();
  if (!compiled && op->getNumResults() > 0) {
    int depth = 0;
    for (const Value operand : op->getOperands()) depth = std::max(depth, depths_.lookup(operand));
    if (depth >= kMaxChain)
      return reject(
          op,
          fmt::format(
              "a value is computed by a chain of more than {} operations; keep a part of it in a variable",
              kMaxChain));
    for (const Value result : op->getResults()) depths_[result] = depth + 1;
  }
  return isa<ProgramOp>(op->getParentOp()) ? verify_host(op) : verify_in_kernel(op, compiled);
}

LogicalResult PlacementVerifier::verify_host(Operation* op) {
  if (is_arithmetic(op)) return success();
  return llvm::TypeSwitch<Operation*, LogicalResult>(op)
      .Case([&](SizeOp size) {
        if (auto example = size.getExampleAttr(); example && example.getInt() < 0) {
          return reject(op, fmt::format("the example of size '{}' is {}; a size is never negative",
                                        size.getName().str(), example.getInt()));
        }
        return verify_name(op, size.getName());
      })
      .Case([&](ScalarOp scalar) {
        if (is_fp8(scalar.getType()))
          return reject(op, fmt::format("'{}' cannot be {}; pass it as f32 and cast it",
                                        scalar.getName().str(), describe(scalar.getType())));
        return verify_name(op, scalar.getName());
      })
      .Case([&](TensorOp tensor) {
        return failure(failed(verify_formulas(op, "the extents of a tensor")) ||
                       failed(verify_name(op, tensor.getName())));
      })
      .Case([&](RequireOp) { return verify_formulas(op, "a requirement"); })
      .Case([&](KernelOp) { return verify_formulas(op, "a grid"); })
      .Case<thread::AddressOp, thread::StrideOp, thread::MakeTensorMapOp, thread::MultiprocessorsOp,
            thread::CounterOp, thread::StatusOp, thread::FailureMarkOp, thread::CallNumberOp,
            thread::KernelOp>([](Operation*) { return success(); })
      .Default([](Operation* other) {
        return reject(other, noun(other) + " must stand in a kernel; call grid first");
      });
}

LogicalResult PlacementVerifier::verify_name(Operation* op, StringRef name) {
  if (name.empty()) return reject(op, "a size, scalar or tensor needs a name");
  if (names_.size() >= kMaxArguments)
    return reject(op, fmt::format("a program has at most {} sizes, scalars and tensors", kMaxArguments));
  if (!names_.insert(name).second)
    return reject(op, fmt::format("'{}' is already the name of a size, scalar or tensor", name.str()));
  return success();
}

LogicalResult PlacementVerifier::verify_formulas(Operation* op, StringRef what) {
  llvm::SetVector<Value> values(op->operand_begin(), op->operand_end());
  for (size_t next = 0; next < values.size(); ++next) {
    const Value value = values[next];
    if (integer_formulas_.contains(value)) continue;
    // A launch knows the bits of a float argument, and so its sign.
    auto bits = value.getDefiningOp<arith::BitcastOp>();
    if (bits && bits.getType().isInteger() && bits.getIn().getDefiningOp<ScalarOp>()) continue;
    if (isa<mlir::FloatType>(value.getType()))
      return reject(op, what.str() + " may use only integer arithmetic on sizes and integer arguments");
    if (Operation* source = value.getDefiningOp(); source != nullptr && is_arithmetic(source))
      values.insert(source->operand_begin(), source->operand_end());
  }
  integer_formulas_.insert(values.begin(), values.end());
  return success();
}

LogicalResult ProgramOp::verifyRegions() {
  if (getVersionAttr().getInt() != kFormatVersion) {
    return reject(*this, fmt::format("this is tile IR of version {}, and tlc reads version {}",
                                     getVersionAttr().getInt(), kFormatVersion));
  }
  if (getName().empty()) return reject(*this, "a program needs a name");
  PlacementVerifier placement;
  const auto visit = [&](Operation* op) {
    if (failed(placement.verify(op))) return mlir::WalkResult::interrupt();
    return isa<thread::KernelOp>(op) ? mlir::WalkResult::skip() : mlir::WalkResult::advance();
  };
  return failure(getBody()->walk<mlir::WalkOrder::PreOrder>(visit).wasInterrupted());
}

}  // namespace tlc::tile
