// A program compiled for one target and one kind of tensors, taken as far as has been needed.
#pragma once

#include <list>

#include "runtime/compile/module.h"
#include "runtime/compile/nvrtc.h"
#include "runtime/gpu/loaded_plan.h"

namespace tlc {

// All that a launch says about the code that it needs.
struct Specialization {
  std::string_view target;
  bool wide;
  std::vector<plan::Facts> facts;  // of each tensor

  Specialization(std::string_view target, const Launch& launch);
};

// States it on the program, for the compiler.
void specialize(tile::ProgramOp program, const Specialization& specialization);

// Safe to use from several threads.
class Variant {
 public:
  // Compiles to thread IR.
  Variant(const tl::Program& program, const Specialization& specialization);

  [[nodiscard]] bool suits(const Specialization& specialization) const;
  [[nodiscard]] const plan::Plan& plan() const { return plan_; }
  ParsedModule& lowered() { return lowered_; }

  std::string thread_ir();
  std::string cuda();
  const Binary& binary();
  // `context` is current.
  gpu::LoadedPlan& loaded(gpu::Context& context);

  void report_failed_check();
  std::vector<tl::Diagnostic> diagnostics();

 private:
  ParsedModule lowered_;
  plan::Plan plan_;

  std::mutex binary_mutex_;
  std::optional<Binary> binary_;
  // Apart from the other, so that launches of other variants do not wait for NVRTC.
  std::mutex loaded_mutex_;
  std::list<gpu::LoadedPlan> loaded_;
};

}  // namespace tlc
