// Matches the arguments of a call to a program's signature, and checks them. Nothing here needs the compiler.
#pragma once

#include <tl/runtime.h>

#include "compiler/plan/plan.h"

namespace tlc {

struct LaunchTensor {
  tl::TensorView view;  // if it was not given, dense and at address 0
  bool given = false;
};

// The arguments in the order of the signature.
struct Launch {
  std::vector<LaunchTensor> tensors;
  std::vector<plan::Number> sizes;
  std::vector<plan::Number> scalars;
};

// What may be left out of the arguments.
struct Omissions {
  enum class Sizes : uint8_t {
    Refused,  // and so are tensors and scalars: this is a real launch
    Examples,
    Unknown,  // an extent that depends on one counts as 16
  };

  Sizes sizes = Sizes::Refused;
  std::optional<int64_t> example_limit;
};

// For a size that has no example.
inline constexpr int64_t kDefaultExample = 64;

// Checks names, types, shapes and requirements.
Launch bind(const plan::Signature& signature, tl::Arguments arguments, Omissions omissions = {});

// Checks that each given tensor is aligned, may be written if it is to be, and then overlaps nothing.
void check_memory(const plan::Signature& signature, const Launch& launch);

plan::Facts facts_of(const tl::TensorView& tensor);
bool is_wide(const Launch& launch);

// The value of each formula of the plan. Checks that every kernel's grid and arguments have one.
std::vector<plan::Number> evaluate_plan(const plan::Plan& plan, const Launch& launch, int multiprocessors);

// For the code in a kernel's status word.
std::string check_message(const plan::Kernel& kernel, uint32_t code);

// A scalar as users write it.
std::string scalar_text(tl::DType dtype, int64_t bits);

}  // namespace tlc
