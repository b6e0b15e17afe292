// Matches the arguments of a call to a program's signature, and checks them. Nothing here needs the compiler.
#pragma once

#include <tl/executable.h>

#include "compiler/plan/plan.h"

namespace tlc {

struct LaunchTensor {
  tl::TensorView view;  // if it was not given, dense and at address 0
  bool given = false;
};

// Memory on the stack for all that one launch works out. Only a very large program spills to the heap.
class Arena : public std::pmr::monotonic_buffer_resource {
 public:
  Arena() : monotonic_buffer_resource(bytes_, sizeof bytes_) {}

 private:
  std::byte bytes_[24 << 10];  // NOLINT(modernize-avoid-c-arrays): used before it is constructed
};

// The arguments in the order of the signature.
struct Launch {
  std::pmr::vector<LaunchTensor> tensors;
  plan::Numbers sizes;
  plan::Numbers scalars;
  bool idle = false;  // every grid is empty
  bool sized = true;  // no workspace that is left out has an extent that is unknown

  [[nodiscard]] std::pmr::memory_resource* memory() const { return tensors.get_allocator().resource(); }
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
Launch bind(const plan::Signature& signature, tl::Arguments arguments, Omissions omissions = {},
            std::pmr::memory_resource* memory = std::pmr::get_default_resource());

// Checks that each given tensor is aligned, may be written if it is to be, and then overlaps nothing.
void check_memory(const plan::Signature& signature, const Launch& launch);

// Appends the plan's scratch tensors, which have no memory yet.
void add_scratch(const plan::Plan& plan, Launch& launch);

// The value of each formula of the plan, for a launch that has its scratch. Checks that every kernel's grid
// and arguments have one.
plan::Numbers evaluate_plan(const plan::Plan& plan, const Launch& launch, int multiprocessors);

// For the code in a kernel's status word.
std::string check_message(const plan::Kernel& kernel, uint32_t code);

// A scalar as users write it.
std::string scalar_text(tl::DType dtype, int64_t bits);

}  // namespace tlc
