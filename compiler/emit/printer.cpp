// The state of printing one kernel, and the choice of which expressions get a variable.
#include "compiler/emit/printer.h"

#include "llvm/Support/Path.h"

namespace tlc::emit {
namespace {

constexpr size_t kLongestInlined = 64;

bool has_one_place(Value value) {
  if (!value.hasOneUse()) return false;
  Operation* user = *value.user_begin();
  if (user->getBlock() != value.getParentBlock()) return false;
  // A loop evaluates its bounds on every trip, and assigns its carried values one after another.
  const bool next_trip = isa<scf::YieldOp>(user) && isa<scf::ForOp>(user->getParentOp());
  return !isa<scf::ForOp>(user) && !(next_trip && user->getNumOperands() > 1);
}

}  // namespace

std::string Printer::wrapper(StringRef name, StringRef definition) {
  wrappers_.try_emplace(name.str(), definition.str());
  return "tl::" + name.str();
}

std::string Printer::name(Value value, StringRef wish, bool is_signed) {
  if (auto named = dyn_cast<mlir::NameLoc>(value.getLoc()); named && wish.empty()) wish = named.getName();
  std::string result = names_.claim(wish);
  bind(value, {result, Precedence::kPrimary, is_signed && value.getType().isIntOrIndex()});
  return result;
}

void Printer::define(Value value, Expression expression, StringRef wish) {
  if (!has_one_place(value) || expression.text.size() > kLongestInlined) {
    evaluate(value, expression, wish);
    return;
  }
  bind(value, std::move(expression));
  parts_.push_back(origin_of(value.getLoc()));
  waiting_.emplace_back(value, std::exchange(parts_, {}));
}

void Printer::evaluate(Value value, const Expression& expression, StringRef wish) {
  const std::string type = scalar_type(value.getType(), expression.is_signed);
  statement(value.getLoc(),
            fmt::format("const {} {} = {};", type, name(value, wish, expression.is_signed), expression.text));
}

void Printer::take_operands(Operation* op) {
  const auto is_taken = [&](const auto& entry) { return *entry.first.user_begin() == op; };
  for (const auto& [value, parts] : llvm::make_filter_range(waiting_, is_taken)) parts_.append(parts);
  llvm::erase_if(waiting_, is_taken);
}

void Printer::settle() {
  Origins taken = std::move(parts_);
  for (auto& [value, parts] : std::exchange(waiting_, {})) {
    parts_ = std::move(parts);
    evaluate(value, Expression((*this)[value]));
  }
  parts_ = std::move(taken);
}

void Printer::statement(Location location, const std::string& text) {
  if (const mlir::FileLineColLoc origin = origin_of(location)) {
    const mlir::FileLineColLoc last = std::exchange(statement_, origin);
    if (!last || last.getFilename() != origin.getFilename() || last.getLine() != origin.getLine())
      line(fmt::format("// {}:{}", escaped(llvm::sys::path::filename(origin.getFilename())),
                       origin.getLine()));
  }
  line(text);
  listing_.lines.back().parts = std::exchange(parts_, {});
}

void Printer::line(const std::string& text) {
  listing_.add(std::string(2 * static_cast<size_t>(depth_), ' ') + text, statement_);
}

}  // namespace tlc::emit
