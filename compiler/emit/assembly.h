// Turns a line of PTX into a call of a small generated function that holds it.
#pragma once

#include "compiler/emit/printer.h"

namespace tlc::emit {

// What `$name` stands for in the PTX: a register, a list of registers, or a predicate for an i1.
struct Operand {
  StringRef name;
  SmallVector<Value, 4> values;

  Operand(StringRef name, Value value) : name(name), values{value} {}
  Operand(StringRef name, ValueRange values) : name(name), values(values) {}
};

enum class Effects {
  kNone,     // a function of its operands
  kInPlace,  // runs where it stands, and no write can change its result
  kMemory,
};

struct Assembly {
  // Equal names must mean equal functions.
  std::string name;
  // `$result` stands for the operation's results.
  std::string ptx;
  SmallVector<Operand, 4> operands;
  Effects effects = Effects::kMemory;
  // The results are zero unless the PTX writes them.
  bool zeroed = false;
};

void print_assembly(Printer& printer, Operation* op, const Assembly& assembly);

// The letter that binds a value of this type to a PTX register.
char constraint(Type type);

}  // namespace tlc::emit
