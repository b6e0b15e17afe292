// A program lowered for one target and one kind of tensors.
#pragma once

#include "runtime/jit/compile/module.h"
#include "runtime/jit/compile/nvrtc.h"
#include "runtime/launcher/binding/specialization.h"

namespace tlc {

// Where no GPU is involved.
inline constexpr std::string_view kDefaultTarget = "sm_90a";

// Gives the name back, unless no target has it.
std::string_view checked_architecture(std::string_view name);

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
  // Runs NVRTC. The result has the diagnostics of lowering too.
  Binary compile();
  std::vector<tl::Diagnostic> diagnostics();

 private:
  ParsedModule lowered_;
  plan::Plan plan_;
};

}  // namespace tlc
