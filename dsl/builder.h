// Turns the calls of a user's function into tile IR.
//
// C++ evaluates arguments in an order of its own choosing, so an expression, a load or a slice emits
// nothing when it is made. It is a Node that remembers the gap between two statements in which it was
// made. The first statement to need it emits it into that gap, operands from left to right. So a load
// reads memory as it was at its own statement, and what nothing uses never appears.
#pragma once

#include <variant>

#include "compiler/tile/verifiers.h"
#include "llvm/Support/SaveAndRestore.h"
#include "tl/dsl.h"

namespace tl::detail {

using namespace tlc;  // Only the language's own files see this.

// A block that takes statements: the program, a kernel, or the body of a loop or branch.
struct Scope {
  enum class Kind : uint8_t { program, kernel, loop, branch };

  Kind kind;
  Builder* builder;  // null once the scope has ended
  SourceLocation where;
  Operation* op;
  // A placeholder that marks the end of the newest gap.
  Operation* gap;
};

// A C++ number that has no type yet. A uint64_t is one that int64_t cannot hold.
using Literal = std::variant<bool, int64_t, uint64_t, double>;
using Emit = std::function<Value(OpBuilder&, Location, ValueRange)>;

struct Mapping;

// A scalar or a buffer.
struct Node {
  DType dtype;
  std::optional<Literal> literal;  // if set, nothing below is
  std::vector<int64_t> shape;      // of a buffer
  SourceLocation where;
  std::shared_ptr<Scope> scope;
  Operation* gap = nullptr;
  std::vector<Handle> operands;
  int depth = 0;
  Emit emit;
  mutable Value value;
  std::shared_ptr<const Mapping> mapping;  // of a view, which has no value
  const char* unwritable = nullptr;        // why an element that is no load cannot be written
  mutable bool refuses_floats = false;     // of a variable that has its type from a C++ integer
};

struct LayoutValue {
  tlc::Layout layout;
};

// True of a call that `emplace_back` or `std::accumulate` makes for the user.
bool is_in_standard_library(SourceLocation where);

[[noreturn]] void fail(SourceLocation where, const std::string& message);

Handle allocate(tile::Space space, DType dtype, const std::vector<int64_t>& shape, const std::string& name,
                SourceLocation where);
// `operands` is a buffer and its indices.
Handle load(std::vector<Handle> operands, SourceLocation where);
// Those of an element that is to be written.
const std::vector<Handle>& place_of(const Node& element);

class Builder {
 public:
  // Makes a builder that is the current one of this thread until it finishes or dies.
  static std::shared_ptr<Builder> start(const std::string& name, SourceLocation where);
  static Builder& current(SourceLocation where);

  Builder(const std::string& name, SourceLocation where);
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;
  ~Builder();

  mlir::MLIRContext* context() { return &context_; }
  mlir::Builder attributes() { return mlir::Builder(&context_); }
  // A call from the standard library counts for the user's latest one.
  [[nodiscard]] SourceLocation attributed(SourceLocation where) const {
    return caller_.value_or(is_in_standard_library(where) ? latest_ : where);
  }
  // While one lives, all that is built counts for the line that has called a function of the library.
  [[nodiscard]] llvm::SaveAndRestore<std::optional<SourceLocation>> on_behalf_of(SourceLocation caller) {
    return {caller_, attributed(caller)};
  }
  Location location(SourceLocation where);
  Type element_type(DType dtype);
  Type scalar_type(DType dtype) { return tile::scalar_type(element_type(dtype)); }
  // Calls a `getChecked` of a type or attribute, and throws what it reports.
  template <class T, class... Args>
  T checked(SourceLocation where, const Args&... args) {
    const T result = T::getChecked([&] { return mlir::emitError(location(where)); }, &context_, args...);
    if (!result) fail(where, diagnostic_);
    return result;
  }

  // A node in the current gap. With `pure`, one that needs no value of a kernel goes to program level.
  std::shared_ptr<Node> defer(DType dtype, SourceLocation where, std::vector<Handle> operands, Emit emit,
                              bool pure);
  // A node for a value that `scope` already has.
  static std::shared_ptr<Node> bind(DType dtype, SourceLocation where, Value value,
                                    std::shared_ptr<Scope> scope);
  // Emits nodes that are not yet emitted, for a use at `where`.
  SmallVector<Value> values(SourceLocation where, ArrayRef<Handle> nodes);

  // Each of these emits and verifies one operation. A statement ends the current gap; a declaration
  // stands in it; a host operation stands at program level, ahead of the open kernel.
  using Make = llvm::function_ref<Operation*(OpBuilder&, Location)>;
  Operation* statement(SourceLocation where, Make make);
  template <class Op, class... Args>
  Op statement(SourceLocation where, const Args&... args) {
    return llvm::cast<Op>(statement(where, maker<Op>(args...)));
  }
  template <class Op, class... Args>
  Op declaration(SourceLocation where, const Args&... args) {
    return llvm::cast<Op>(create(*scopes_.back(), where, maker<Op>(args...)));
  }
  template <class Op, class... Args>
  Op host(SourceLocation where, const Args&... args) {
    return llvm::cast<Op>(create(*scopes_.front(), where, maker<Op>(args...)));
  }

  [[nodiscard]] bool is_open() const { return !scopes_.empty(); }
  [[nodiscard]] const std::shared_ptr<Scope>& scope() const { return scopes_.back(); }
  [[nodiscard]] const std::shared_ptr<Scope>& program_scope() const { return scopes_.front(); }
  // Whether statements here may run more or less often than once a grid point.
  [[nodiscard]] bool in_control_flow() const { return scope()->kind >= Scope::Kind::loop; }
  std::shared_ptr<Scope> open(Scope::Kind kind, SourceLocation where, Block& block);
  // Ends `scope` and any scope inside it.
  void close(const Scope& scope);
  // Ends the open kernel, if there is one, so that host operations follow it.
  void end_kernel();
  std::shared_ptr<Scope> begin_kernel(SourceLocation where, Make make);

  // The C++ variable that the call of `function` at `where` initialises, or else a numbered name.
  std::string variable_name(SourceLocation where, StringRef function, StringRef stem);

  Program finish(SourceLocation where);

  // Tensors that are to start at zero, with their extents.
  std::vector<std::pair<Buffer, std::vector<Operand>>> zeroed;

 private:
  template <class Op, class... Args>
  static auto maker(const Args&... args) {
    return [&](OpBuilder& builder, Location location) { return Op::create(builder, location, args...); };
  }
  Operation* create(const Scope& scope, SourceLocation where, Make make);
  // Erases an operation that is not valid, and throws.
  void verify(Operation* op, SourceLocation where);
  void check_visible(const Node& node, SourceLocation where) const;
  Value emit(const Node& node);

  mlir::MLIRContext context_;
  SourceLocation latest_;
  std::optional<SourceLocation> caller_;
  mlir::OwningOpRef<mlir::ModuleOp> module_;
  std::string diagnostic_;
  tile::PlacementVerifier placement_;
  std::vector<std::shared_ptr<Scope>> scopes_;
  std::map<std::string, std::vector<std::string>> source_lines_;
  int numbered_names_ = 0;
};

}  // namespace tl::detail
