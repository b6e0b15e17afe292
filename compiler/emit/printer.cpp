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
  waiting_.push_back(value);
}

void Printer::evaluate(Value value, const Expression& expression, StringRef wish) {
  const std::string type = scalar_type(value.getType(), expression.is_signed);
  statement(value.getLoc(),
            fmt::format("const {} {} = {};", type, name(value, wish, expression.is_signed), expression.text));
}

void Printer::take_operands(Operation* op) {
  llvm::erase_if(waiting_, [&](Value value) { return *value.user_begin() == op; });
}

void Printer::settle() {
  for (const Value value : std::exchange(waiting_, {})) evaluate(value, Expression((*this)[value]));
}

void Printer::statement(Location location, const std::string& text) {
  if (auto place = location->findInstanceOf<mlir::FileLineColLoc>()) {
    const std::pair source(llvm::sys::path::filename(place.getFilename()), place.getLine());
    if (std::exchange(source_, source) != source)
      line(fmt::format("// {}:{}", escaped(source.first), source.second));
  }
  line(text);
}

void Printer::line(const std::string& text) {
  text_.append(2 * static_cast<size_t>(depth_), ' ').append(text).push_back('\n');
}

}  // namespace tlc::emit
