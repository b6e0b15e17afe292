// Specialises a program and takes it through the compiler.
#include "runtime/compile/variant.h"

#include "compiler/driver/pipeline.h"
#include "compiler/emit/emitter.h"
#include "compiler/plan/extract.h"
#include "runtime/fail.h"

namespace tlc {
namespace {

// Launches are bound to the signature before lowering, and passed on by position.
bool same_arguments(const plan::Signature& before, const plan::Signature& after) {
  return before.sizes == after.sizes && before.scalars == after.scalars &&
         std::ranges::equal(before.tensors, after.tensors, {}, &plan::Tensor::name, &plan::Tensor::name);
}

}  // namespace

void specialize(tile::ProgramOp program, const Specialization& specialization) {
  program.setTarget(StringRef(specialization.target));
  program.setWide(specialization.wide);
  mlir::Builder builder(program.getContext());
  for (auto [tensor, facts] : llvm::zip(program.getBody()->getOps<tile::TensorOp>(), specialization.facts)) {
    tensor.setContiguousDimAttr(builder.getI64IntegerAttr(facts.contiguous_dim));
    tensor.setAlignmentAttr(builder.getI64IntegerAttr(facts.alignment));
  }
}

Specialization::Specialization(std::string_view target, const Launch& launch)
    : target(target), wide(is_wide(launch)) {
  facts.reserve(launch.tensors.size());
  for (const LaunchTensor& tensor : launch.tensors) facts.push_back(facts_of(tensor.view));
}

Variant::Variant(const tl::Program& program, const Specialization& specialization) : lowered_(program) {
  const plan::Signature signature = lowered_.take(plan::extract_signature(lowered_.program()));
  specialize(lowered_.program(), specialization);
  lowered_.check(lower_to_threads(lowered_.module()));
  plan_ = lowered_.take(plan::extract_plan(lowered_.program()));
  if (!same_arguments(signature, plan_.signature))
    throw_error("internal error: compiling '{}' changed its arguments", signature.name);
}

bool Variant::suits(const Specialization& specialization) const {
  return plan_.target == specialization.target && plan_.wide == specialization.wide &&
         std::ranges::equal(plan_.assumptions, specialization.facts, &plan::Assumption::admits);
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
  return lowered_.take(emit_cuda(lowered_.module()));
}

const Binary& Variant::binary() {
  const std::scoped_lock lock(binary_mutex_);
  if (!binary_) binary_ = compile_cuda(cuda(), plan_);
  return *binary_;
}

gpu::LoadedPlan& Variant::loaded(gpu::Context& context) {
  const std::string& cubin = binary().cubin;
  const std::scoped_lock lock(loaded_mutex_);
  for (gpu::LoadedPlan& loaded : loaded_)
    if (&loaded.context() == &context) return loaded;
  return loaded_.emplace_back(context, plan_, cubin);
}

void Variant::report_failed_check() {
  const std::scoped_lock lock(loaded_mutex_);
  for (gpu::LoadedPlan& loaded : loaded_) loaded.report_failed_check();
}

std::vector<tl::Diagnostic> Variant::diagnostics() {
  const std::scoped_lock binary_lock(binary_mutex_);
  const auto lock = lowered_.lock();
  std::vector<tl::Diagnostic> diagnostics = lowered_.diagnostics();
  if (binary_) llvm::append_range(diagnostics, binary_->diagnostics);
  return diagnostics;
}

}  // namespace tlc
