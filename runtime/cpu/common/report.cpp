#include "runtime/cpu/common/report.h"

#include "dsl/include/tl/types.h"

namespace tlc::cpu {

std::string line_of(Operation* op) {
  for (; op != nullptr; op = op->getParentOp())
    if (auto line = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>())
      return fmt::format("{}:{}", line.getFilename().str(), line.getLine());
  return "<unknown line>";
}

std::string error_text(Operation* op, const std::string& message) {
  return fmt::format("{}: error: {}", line_of(op), message);
}

void fail(Operation* op, const std::string& message) { throw tl::Error(error_text(op, message)); }

void fail(Operation* op, const std::string& message, Operation* other, const std::string& note) {
  fail(op, fmt::format("{}\n{}: note: {}", message, line_of(other), note));
}

}  // namespace tlc::cpu
