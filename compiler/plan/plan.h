// What a program takes and how its kernels are launched: all that a launcher needs besides the cubin.
// Nothing here depends on MLIR. Types are named as users write them ("f16", "u8", "bool"), and a location
// is "file:line", or empty.
#pragma once

#include <optional>

#include "compiler/plan/formula.h"

namespace tlc::plan {

// Version 2 adds scratch, and kinds of arguments. A plan that has none of them is written as version 1.
inline constexpr int kPlanVersion = 2;
inline constexpr int kMaxCounters = 8;  // of one kernel

// Scratch is the compiler's own workspace. It has constant extents, and follows the program's tensors.
enum class Use : uint8_t { Input, Output, InOut, Workspace, Scratch };

struct Tensor {
  std::string name;
  Use use = Use::Input;
  std::string type;
  std::vector<FormulaId> extents;

  bool operator==(const Tensor&) const = default;
};

struct Size {
  std::string name;
  std::optional<int64_t> example;

  bool operator==(const Size&) const = default;
};

struct Scalar {
  std::string name;
  std::string type;
  std::optional<int64_t> fallback;  // as a Number holds it

  bool operator==(const Scalar&) const = default;
};

struct Requirement {
  FormulaId condition = 0;
  std::string message;
  std::string location;

  bool operator==(const Requirement&) const = default;
};

struct Signature {
  std::string name;
  std::vector<Formula> formulas;
  std::vector<Tensor> tensors;
  std::vector<Size> sizes;
  std::vector<Scalar> scalars;
  std::vector<Requirement> requirements;
  // For each kernel that has not been lowered, the axes of its grid.
  std::vector<std::vector<FormulaId>> grids;

  bool operator==(const Signature&) const = default;
  // For messages: "(N * 2)". Deep formulas are cut short.
  [[nodiscard]] std::string describe(FormulaId id, int depth = 4) const;
};

// What is true of a tensor of a launch; see tl.tensor.
struct Facts {
  int contiguous_dim = -1;
  int alignment = 1;

  bool operator==(const Facts&) const = default;
};

// The tensors that compiled code suits.
struct Assumption {
  Facts facts;
  int wanted_alignment = 1;

  bool operator==(const Assumption&) const = default;
  // Whether the compiler would make the same code for such a tensor.
  [[nodiscard]] bool admits(Facts other) const;
  // Whether the code is right for such a tensor, though other code may be faster.
  [[nodiscard]] bool holds_for(Facts other) const;
};

struct Argument {
  enum class Kind : uint8_t {
    Value,
    Address,
    TensorMap,
    Counter,
    Status,
    ClippedMap,
    FailureMark,
    CallNumber
  };
  // The part of one dimension that a clipped map covers.
  struct Clip {
    int dim = 0;
    FormulaId start = 0;
    FormulaId extent = 0;

    bool operator==(const Clip&) const = default;
  };

  Kind kind = Kind::Value;
  int index = 0;     // of a value's formula, of the tensor, or among the kernel's counters
  std::string type;  // of a value, or of the elements of a tensor map through which TMA adds
  // Of a tensor map, as on thread.make_tensor_map.
  std::vector<int64_t> dims;
  std::vector<int64_t> box;
  int swizzle = 0;
  Clip clip;

  bool operator==(const Argument&) const = default;
  [[nodiscard]] bool is_map() const { return kind == Kind::TensorMap || kind == Kind::ClippedMap; }
};

// See thread.kernel.
struct Kernel {
  std::string name;
  std::string location;
  FormulaId points = 0;
  FormulaId blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  int cluster = 1;
  int blocks_per_sm = 1;
  std::optional<int64_t> entry_registers;
  std::vector<std::string> checks;
  std::vector<Argument> arguments;

  bool operator==(const Kernel&) const = default;
};

struct Plan {
  Signature signature;  // its formulas include those of the kernels
  std::string target;
  bool wide = false;
  std::vector<Assumption> assumptions;  // one for each tensor
  std::vector<Kernel> kernels;

  bool operator==(const Plan&) const = default;
};

// Whether a launch that is bound to the first can be passed on to the second by position.
bool same_arguments(const Signature& first, const Signature& second);

// One line of ASCII. Bundles store these, so every later release must read them.
std::string to_json(const Plan& plan);
std::string to_json(const Signature& signature);
// These throw std::runtime_error for text of another version, or whose numbers refer to nothing.
Plan plan_from_json(std::string_view text);
Signature signature_from_json(std::string_view text);

}  // namespace tlc::plan
