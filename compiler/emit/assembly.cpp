// Turns a line of PTX into a call of a small generated function that holds it.
#include "compiler/emit/assembly.h"

#include "llvm/ADT/StringExtras.h"

namespace tlc::emit {
namespace {

std::string numbered(StringRef name, size_t index, size_t count) {
  return count == 1 ? name.str() : fmt::format("{}{}", name.str(), index);
}

// The type of the PTX register that holds a value: there are none of 8 bits, and C++ has no predicates.
std::string register_type(Type type) {
  return type.isInteger(1) ? "u32" : bit_width(type) == 8 ? "u16" : scalar_type(type);
}

// The text of one wrapper, built up operand by operand, results first.
class Wrapper {
 public:
  Wrapper(const Assembly& assembly, mlir::TypeRange results) : assembly_(assembly) {
    for (auto [index, type] : llvm::enumerate(results)) add_result(type, index, results.size());
    for (const Operand& operand : assembly.operands)
      for (auto [index, value] : llvm::enumerate(operand.values))
        add_input(operand.name, numbered(operand.name, index, operand.values.size()), value.getType());
  }

  std::string definition() const {
    std::string ptx = before_ + substituted() + after_;
    if (StringRef(ptx).contains(".reg")) ptx = "{ " + ptx + " }";
    const auto section = [](ArrayRef<std::string> list) {
      return (list.empty() ? ":" : ": ") + llvm::join(list, ", ");
    };
    const std::string operands = section(outputs_) + " " + section(inputs_) +
                                 (assembly_.effects == Effects::kMemory ? R"( : "memory")" : "");
    constexpr size_t kOneLine = 90;
    return fmt::format("TL_INLINE {} {}({}) {{\n{}  asm{}(\"{}\"{}{});\n{}}}", return_type_, assembly_.name,
                       fmt::join(parameters_, ", "), head_,
                       assembly_.effects == Effects::kNone ? "" : " volatile", ptx,
                       ptx.size() + operands.size() > kOneLine ? "\n      " : " ", operands, tail_);
  }

 private:
  std::string next_register() const { return fmt::format("%{}", outputs_.size() + inputs_.size()); }

  void add_result(Type type, size_t index, size_t count) {
    const std::string name = numbered("result", index, count);
    const std::string held = count == 1 || bit_width(type) != 8 ? name : name + "_held";
    if (count == 1) {
      return_type_ = scalar_type(type);
      tail_ = "  return result;\n";
    } else {
      parameters_.push_back(fmt::format("{}& {}", scalar_type(type), name));
      if (held != name) tail_ += fmt::format("  {} = {};\n", name, held);
    }
    if (count == 1 || held != name)
      head_ += fmt::format("  {} {}{};\n", register_type(type), held, assembly_.zeroed ? " = 0" : "");
    else if (assembly_.zeroed)
      head_ += fmt::format("  {} = 0;\n", name);

    if (type.isInteger(1)) {
      before_ += fmt::format(".reg .pred {}; ", name);
      after_ += fmt::format(" selp.u32 {}, 1, 0, {};", next_register(), name);
    }
    registers_["result"].push_back(type.isInteger(1) ? name : next_register());
    outputs_.push_back(fmt::format(R"("{}{}"({}))", assembly_.zeroed ? '+' : '=', constraint(type), held));
  }

  void add_input(StringRef operand, const std::string& name, Type type) {
    const bool is_map = isa<thread::TensorMapType>(type);
    parameters_.push_back((is_map ? "const TensorMap&" : scalar_type(type)) + " " + name);
    if (type.isInteger(1))
      before_ += fmt::format(".reg .pred {0}; setp.ne.u32 {0}, {1}, 0; ", name, next_register());
    registers_[operand].push_back(type.isInteger(1) ? name : next_register());
    std::string value = is_map ? "&" + name : name;
    if (bit_width(type) < 16) value = fmt::format("{}({})", register_type(type), name);
    inputs_.push_back(fmt::format(R"("{}"({}))", constraint(type), value));
  }

  std::string substituted() const {
    std::string text;
    for (StringRef rest = assembly_.ptx; !rest.empty();) {
      const auto [plain, tail] = rest.split('$');
      const StringRef name = tail.take_while(llvm::isAlpha);
      text += plain.str() + llvm::join(registers_.lookup(name), ", ");
      rest = tail.drop_front(name.size());
    }
    return text;
  }

  const Assembly& assembly_;
  llvm::StringMap<SmallVector<std::string>> registers_;
  SmallVector<std::string> parameters_, outputs_, inputs_;
  std::string return_type_ = "void";
  std::string head_, tail_;     // C++ around the asm statement
  std::string before_, after_;  // PTX around the instruction
};

}  // namespace

char constraint(Type type) {
  if (type.isF32()) return 'f';
  const int width = bit_width(type);
  return width == 64 ? 'l' : width == 8 || width == 16 ? 'h' : 'r';
}

void print_assembly(Printer& printer, Operation* op, const Assembly& assembly) {
  const Wrapper wrapper(assembly, op->getResultTypes());
  const std::string function = printer.wrapper(assembly.name, wrapper.definition());
  SmallVector<Expression> arguments;
  if (op->getNumResults() > 1) {
    SmallVector<std::string> names;
    for (const Value result : op->getResults()) {
      names.push_back(printer.name(result));
      arguments.push_back(printer[result]);
    }
    printer.statement(op->getLoc(),
                      fmt::format("{} {};", scalar_type(op->getResult(0).getType()), fmt::join(names, ", ")));
  }
  for (const Operand& operand : assembly.operands)
    for (const Value value : operand.values) arguments.push_back(printer[value]);

  const Expression result = call(function, arguments);
  if (op->getNumResults() != 1)
    printer.statement(op->getLoc(), result.text + ";");
  else if (assembly.effects == Effects::kNone)
    printer.define(op->getResult(0), result);
  else
    printer.evaluate(op->getResult(0), result);
}

}  // namespace tlc::emit
