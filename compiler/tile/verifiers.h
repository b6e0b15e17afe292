// The rules of tile IR that concern where an operation stands, rather than its own operands.
#pragma once

#include "compiler/tile/ops.h"
#include "llvm/ADT/StringSet.h"

namespace tlc::tile {

// Limits on a program as it is written. The compiler's own results may exceed them.
inline constexpr int64_t kMaxOperations = 100'000;
inline constexpr int kMaxNesting = 32;
inline constexpr int kMaxChain =
    10'000;  // of operations that each use the one before; analyses recurse along it
inline constexpr int kMaxArguments = 256;

// Setting `target` hands a program to the compiler, which may then use forms that a user may not.
bool is_compiled(Operation* op);

// Operands are checked before dominance is, so in malformed text a chain of views may end anywhere, or
// never. This must pass before `root_of` or `name_of` is called.
LogicalResult verify_buffers(Operation* op);

// Sees each operation of one program once, after those that it uses and those that it stands in. The
// language calls it as it builds, and the verifier of tl.program for a whole text.
class PlacementVerifier {
 public:
  LogicalResult verify(Operation* op);

 private:
  LogicalResult verify_host(Operation* op);
  LogicalResult verify_name(Operation* op, StringRef name);
  LogicalResult verify_formulas(Operation* op, StringRef what);

  int64_t operations_ = 0;
  DenseMap<Value, int> depths_;
  llvm::StringSet<> names_;
  DenseSet<Value> integer_formulas_;
};

}  // namespace tlc::tile
