// The state of printing one kernel: its lines, the C++ form of each value, and the wrappers it calls.
#pragma once

#include "compiler/emit/emitter.h"
#include "compiler/emit/source_lines.h"
#include "compiler/emit/syntax.h"

namespace tlc::emit {

// The definitions of namespace `tl` in the output, by name, in the order of their first use.
using Wrappers = llvm::MapVector<std::string, std::string, std::map<std::string, unsigned>>;

class Printer {
 public:
  Printer(Wrappers& wrappers, Listing& listing) : wrappers_(wrappers), listing_(listing) {}

  // Defines the wrapper if this is its first use, and gives the name to call it by.
  std::string wrapper(StringRef name, StringRef definition);

  const Expression& operator[](Value value) const { return values_.find(value)->second; }
  void bind(Value value, Expression expression) { values_[value] = std::move(expression); }
  // Binds the value to a new name, which the caller declares.
  std::string name(Value value, StringRef wish = "", bool is_signed = false);

  // Gives the value an expression without side effects, which its only user may take in place.
  void define(Value value, Expression expression, StringRef wish = "");
  // Evaluates the expression here.
  void evaluate(Value value, const Expression& expression, StringRef wish = "");
  // Starts an operation: the expressions that waited for it are now its to print.
  void take_operands(Operation* op);
  // Evaluates every expression that still waits for its user. Called before anything with an effect, so
  // that no read of a register moves past a write.
  void settle();

  // A line, after a comment that names the source line if that has changed.
  void statement(Location location, const std::string& text);
  void line(const std::string& text);
  void indent(int levels) { depth_ += levels; }

 private:
  Wrappers& wrappers_;
  Listing& listing_;
  Names names_;
  DenseMap<Value, Expression> values_;
  // Expressions that wait for their user, with the source lines that they are made from.
  SmallVector<std::pair<Value, Origins>> waiting_;
  Origins parts_;  // of those that the current operation has taken

  mlir::FileLineColLoc statement_;  // of the last one that had a line
  int depth_ = 0;
};

// Each prints one operation without regions, or reports why it cannot.
LogicalResult print_arithmetic(Printer& printer, Operation* op);
LogicalResult print_instruction(Printer& printer, Operation* op);
LogicalResult print_access(Printer& printer, Operation* op);
LogicalResult print_wgmma(Printer& printer, thread::WgmmaOp op);
LogicalResult print_inline_ptx(Printer& printer, Operation* op);

}  // namespace tlc::emit
