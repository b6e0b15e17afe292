// Specialises a program and takes it through the compiler.
#include "runtime/jit/compile/variant.h"

#include "compiler/driver/pipeline.h"
#include "compiler/emit/emitter.h"
#include "compiler/plan/extract.h"
#include "compiler/target/target.h"
#include "runtime/jit/compile/machine_code.h"
#include "runtime/jit/compile/nvrtc.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {

std::string_view checked_architecture(std::string_view name) {
  if (find_target(name) == nullptr) {
    throw_error("there is no architecture '{}'; tlc compiles for {}", name,
                fmt::join(tl::architectures(), ", "));
  }
  return name;
}

void specialize(tile::ProgramOp program, const Specialization& specialization) {
  program.setTarget(StringRef(specialization.target));
  program.setWide(specialization.wide);
  mlir::Builder builder(program.getContext());
  for (auto [tensor, facts] : llvm::zip(program.getBody()->getOps<tile::TensorOp>(), specialization.facts)) {
    tensor.setContiguousDimAttr(builder.getI64IntegerAttr(facts.contiguous_dim));
    tensor.setAlignmentAttr(builder.getI64IntegerAttr(facts.alignment));
  }
}

Variant::Variant(const tl::Program& program, const Specialization& specialization) : lowered_(program) {
  const plan::Signature signature = lowered_.take(plan::extract_signature(lowered_.program()));
  specialize(lowered_.program(), specialization);
  lowered_.check(lower_to_threads(lowered_.module(), {nvrtc_workarounds()}));
  plan_ = lowered_.take(plan::extract_plan(lowered_.program()));
  if (!plan::same_arguments(signature, plan_.signature))
    throw_error("internal error: compiling '{}' changed its arguments", signature.name);
}

bool Variant::suits(const Specialization& specialization) const {
  return plan_.target == specialization.target && specialization.gives(plan_);
}

std::string Variant::thread_ir() {
  const auto lock = lowered_.lock();
  std::string text;
  llvm::raw_string_ostream stream(text);
  lowered_.module().print(stream);
  return text;
}

std::string Variant::cuda() {
  const auto lock = lowered_.lock();
  return lowered_.take(emit_cuda(lowered_.module())).text();
}

Binary Variant::compile() {
  Binary binary = compile_threads(lowered_, plan_).binary;
  const std::vector<tl::Diagnostic> earlier = diagnostics();
  binary.diagnostics.insert(binary.diagnostics.begin(), earlier.begin(), earlier.end());
  return binary;
}

std::vector<tl::Diagnostic> Variant::diagnostics() {
  const auto lock = lowered_.lock();
  return lowered_.diagnostics();
}

}  // namespace tlc
