// The ways to print one operation of the thread dialect.
#pragma once

#include "compiler/emit/assembly.h"

namespace tlc::emit {

class Instruction {
 protected:
  Instruction(Printer& printer, Operation* op) : printer_(printer), op_(op) {}

  const std::string& text(Value value) { return printer_[value].text; }

  LogicalResult assembly(const Assembly& assembly) {
    print_assembly(printer_, op_, assembly);
    return success();
  }
  LogicalResult statement(const std::string& text) {
    printer_.statement(op_->getLoc(), text);
    return success();
  }
  LogicalResult define(const Expression& expression, StringRef wish = "") {
    printer_.define(op_->getResult(0), expression, wish);
    return success();
  }
  LogicalResult evaluate(const Expression& expression) {
    printer_.evaluate(op_->getResult(0), expression);
    return success();
  }

  // Predicates the instruction that `@$active ` stands before. A branch would end ptxas's basic block,
  // and with it the batching of loads.
  LogicalResult predicated(Value active, Assembly form) {
    constexpr std::string_view kGuard = "@$active ";
    if (mlir::matchPattern(active, mlir::m_One())) {
      form.ptx.erase(form.ptx.find(kGuard), kGuard.size());
    } else {
      form.name += "_if";
      form.operands.insert(form.operands.begin(), {"active", active});
      form.zeroed = true;
    }
    return assembly(form);
  }

  Printer& printer_;
  Operation* op_;
};

}  // namespace tlc::emit
