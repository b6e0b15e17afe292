// Parses tile IR, admitting only what a program may be written in.
#include "runtime/jit/compile/module.h"

#include <thread>

#include "compiler/driver/pipeline.h"
#include "compiler/plan/extract.h"
#include "compiler/tile/remarks.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "runtime/jit/compile/text_limits.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

constexpr size_t kMaxErrors = 10;

std::string line_of(mlir::Diagnostic& diagnostic, std::string_view severity) {
  const std::string where = plan::source_line(diagnostic.getLocation());
  return fmt::format("{}{}{}: {}", where, where.empty() ? "" : ": ", severity, diagnostic.str());
}

std::string text_of(mlir::Diagnostic& diagnostic, std::string_view severity) {
  std::string text = line_of(diagnostic, severity);
  for (mlir::Diagnostic& note : diagnostic.getNotes()) text += "\n" + line_of(note, "note");
  return text;
}

bool is_program_op(Operation* op) {
  return isa<
#define GET_OP_LIST
#include "compiler/tile/ops.cpp.inc"
             >(op) ||
         isa<scf::ForOp, scf::IfOp, scf::YieldOp>(op) ||
         isa<arith::ArithDialect, math::MathDialect>(op->getDialect());
}

bool is_program_type(Type type) {
  if (auto buffer = dyn_cast<tile::BufferType>(type)) return buffer.getSpace() != tile::Space::Channel;
  return tile::is_real(type) || (type.isSignlessInteger() &&
                                 llvm::is_contained({1U, 8U, 16U, 32U, 64U}, type.getIntOrFloatBitWidth()));
}

SmallVector<StringRef> compiler_attributes(Operation* op) {
  if (isa<tile::ProgramOp>(op)) return {"target"};
  if (isa<tile::TensorOp>(op)) return {"wanted_alignment", "scratch"};
  if (isa<tile::KernelOp>(op))
    return {"phase",    "points_per_block", "persistent_by_choice", "takes_tickets", "uneven_axis",
            "descends", "derived"};
  if (isa<tile::AllocOp>(op))
    return {"layout", "reason", "slots", "offset", "multicast", "exchanged", "posted", "outlives_point"};
  if (isa<tile::CopyOp, tile::GemmOp, tile::ParallelOp>(op))
    return {"unit", "layout", "boxes", "early", "swapped", "versioned_operand"};
  return {};
}

// This runs before the verifier, so it may not rely on an operation being well formed.
LogicalResult admit(Operation* op) {
  if (!is_program_op(op)) return op->emitError() << "a program may not use " << op->getName();
  for (const Type type : op->getResultTypes())
    if (!is_program_type(type)) return op->emitError() << "a program may not use values of type " << type;
  for (const StringRef name : compiler_attributes(op)) {
    if (op->getInherentAttr(name).value_or(nullptr))
      return op->emitError() << "attribute '" << name << "' of " << op->getName()
                             << " is for the compiler to fill in";
  }
  for (const mlir::NamedAttribute attribute : op->getDiscardableAttrs()) {
    if (attribute.getName() != tile::kPipeline && attribute.getName() != tile::kRare)
      return op->emitError() << op->getName() << " has no attribute " << attribute.getName();
  }
  return success();
}

}  // namespace

ParsedModule::ParsedModule(const tl::Program& program)
    : context_(dialects(), mlir::MLIRContext::Threading::DISABLED) {
  check_text_limits(program.tile_ir, program.origin);
  context_.loadAllAvailableDialects();
  context_.printOpOnDiagnostic(false);
  context_.getDiagEngine().registerHandler([this](mlir::Diagnostic& diagnostic) { record(diagnostic); });
  module_ = mlir::parseSourceString<mlir::ModuleOp>(
      program.tile_ir, mlir::ParserConfig(&context_, /*verifyAfterParse=*/false), program.origin);
  check(success(static_cast<bool>(module_)));
  if (module()->getNumRegions() != 1 || !llvm::hasSingleElement(module()->getRegion(0)) ||
      !llvm::hasSingleElement(*module().getBody()) || !isa<tile::ProgramOp>(module().getBody()->front()))
    throw_error("{}: error: expected a module with exactly one tl.program", program.origin);
  const mlir::WalkResult admitted = this->program()->walk<mlir::WalkOrder::PreOrder>(
      [](Operation* op) { return mlir::WalkResult(admit(op)); });
  check(failure(admitted.wasInterrupted()));
  check(mlir::verify(module()));
}

std::unique_lock<ProcessMutex> ParsedModule::lock(llvm::function_ref<void()> while_waiting) {
  while (!mutex_.try_lock()) {
    while_waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return {mutex_, std::adopt_lock};
}

void ParsedModule::check(LogicalResult step) {
  if (succeeded(step) && errors_.empty()) return;
  if (errors_.empty()) throw_error("internal error: the compiler failed without saying why");
  throw_error("{}", fmt::join(std::exchange(errors_, {}), "\n"));
}

void ParsedModule::record(mlir::Diagnostic& diagnostic) {
  using Severity = tl::Diagnostic::Severity;
  if (diagnostic.getSeverity() == mlir::DiagnosticSeverity::Error) {
    std::string text = text_of(diagnostic, "error");
    if (errors_.size() < kMaxErrors && !llvm::is_contained(errors_, text)) errors_.push_back(std::move(text));
    return;
  }
  const bool warns = diagnostic.getSeverity() == mlir::DiagnosticSeverity::Warning;
  const auto origin = diagnostic.getLocation()->findInstanceOf<mlir::FileLineColLoc>();
  diagnostics_.push_back({.severity = warns ? Severity::warning : Severity::remark,
                          .text = text_of(diagnostic, warns ? "warning" : "remark"),
                          .message = diagnostic.str(),
                          .file = origin ? origin.getFilename().str() : "",
                          .line = origin ? static_cast<int>(origin.getLine()) : 0,
                          .technique = technique_of(diagnostic).str()});
}

}  // namespace tlc
