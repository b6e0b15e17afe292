// Prints the scalar operations of `arith` and `math`, without undefined behaviour for any operand.
//
// Integers narrower than 32 bits are extended, worked on and cut back; so are narrow floats, through float.
#include "compiler/emit/printer.h"
#include "compiler/tile/dialect.h"

namespace tlc::emit {
namespace {

using Table = std::map<StringRef, StringRef>;

// CUDA's precise functions. The leading `::` keeps a variable of the same name out of the way.
const Table& float_functions() {
  static const Table table = {
      {"arith.maxnumf", "::fmaxf"},     {"arith.minnumf", "::fminf"},  {"arith.remf", "::fmodf"},
      {"arith.divf", "__fdiv_rn"},      {"math.sqrt", "__fsqrt_rn"},   {"math.absf", "::fabsf"},
      {"math.acos", "::acosf"},         {"math.acosh", "::acoshf"},    {"math.asin", "::asinf"},
      {"math.asinh", "::asinhf"},       {"math.atan", "::atanf"},      {"math.atan2", "::atan2f"},
      {"math.atanh", "::atanhf"},       {"math.cbrt", "::cbrtf"},      {"math.ceil", "::ceilf"},
      {"math.copysign", "::copysignf"}, {"math.cos", "::cosf"},        {"math.cosh", "::coshf"},
      {"math.erf", "::erff"},           {"math.erfc", "::erfcf"},      {"math.exp", "::expf"},
      {"math.exp2", "::exp2f"},         {"math.expm1", "::expm1f"},    {"math.floor", "::floorf"},
      {"math.fma", "::fmaf"},           {"math.log", "::logf"},        {"math.log10", "::log10f"},
      {"math.log1p", "::log1pf"},       {"math.log2", "::log2f"},      {"math.powf", "::powf"},
      {"math.round", "::roundf"},       {"math.roundeven", "::rintf"}, {"math.rsqrt", "::rsqrtf"},
      {"math.sin", "::sinf"},           {"math.sinh", "::sinhf"},      {"math.tan", "::tanf"},
      {"math.tanh", "::tanhf"},         {"math.trunc", "::truncf"},    {"math.isfinite", "::isfinite"},
      {"math.isinf", "::isinf"},        {"math.isnan", "::isnan"}};
  return table;
}

// A wrapper, and the one that it calls.
struct Helper {
  StringRef definition;
  StringRef needs;
};

const std::map<StringRef, Helper>& helpers() {
  static const std::map<StringRef, Helper> table = {
      {"select",
       {"template <class T> TL_INLINE T select(bool condition, T a, T b) { return condition ? a : b; }"}},
      {"divide", {R"(// Defined for all operands: a / 0 is 0, and the lowest integer over -1 wraps.
template <class T> TL_INLINE T divide(T a, T b) {
  const bool special = (b == 0) | (i64(b) == -1 & T(-1) < T(1));
  const T quotient = a / (special ? T(1) : b);
  return special ? T(u64(a) * u64(b)) : quotient;
})"}},
      {"remainder",
       {R"(template <class T> TL_INLINE T remainder(T a, T b) {
  return T(u64(a) - u64(divide(a, b)) * u64(b));
})",
        "divide"}},
      {"floor_divide",
       {R"(template <class T> TL_INLINE T floor_divide(T a, T b) {
  return divide(a, b) - ((b != 0) & (remainder(a, b) != 0) & ((a > 0) != (b > 0)));
})",
        "remainder"}},
      {"ceil_divide",
       {R"(template <class T> TL_INLINE T ceil_divide(T a, T b) {
  return divide(a, b) + ((b != 0) & (remainder(a, b) != 0) & ((a > 0) == (b > 0)));
})",
        "remainder"}},
      {"shift_left", {R"(template <class T> TL_INLINE T shift_left(T a, T count) {
  return count < 8 * sizeof(T) ? a << count : 0;
})"}},
      {"shift_right", {R"(template <class T> TL_INLINE T shift_right(T a, u64 count) {
  return count < 8 * sizeof(T) ? a >> count : a >> (8 * sizeof(T) - 1) >> 1;
})"}},
      {"magnitude", {"template <class T> TL_INLINE T magnitude(T a) { return a < 0 ? T(0 - u64(a)) : a; }"}},
      {"power", {R"(template <class T> TL_INLINE T power(T base, T exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  u64 result = 1;
  for (u64 square = base, rest = exponent; rest != 0; square *= square, rest >>= 1)
    if (rest & 1) result *= square;
  return T(result);
})"}},
      {"ordered", {"TL_INLINE bool ordered(float a, float b) { return (a == a) & (b == b); }"}},
      {"differ", {"TL_INLINE bool differ(float a, float b) { return (a < b) | (a > b); }"}},
      {"is_normal",
       {"TL_INLINE bool is_normal(float a) { return isfinite(a) & (fabsf(a) >= 1.17549435e-38f); }"}},
      {"maximum", {R"(TL_INLINE float maximum(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
})"}},
      {"minimum", {R"(TL_INLINE float minimum(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
})"}},
      {"from_f16", {R"(TL_INLINE float from_f16(u16 a) {
  float result;
  asm("cvt.f32.f16 %0, %1;" : "=f"(result) : "h"(a));
  return result;
})"}},
      {"from_e4m3",
       {R"(TL_INLINE float from_e4m3(u8 a) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"(u16(a)));
  return from_f16(pair);
})",
        "from_f16"}},
      {"from_e5m2", {"TL_INLINE float from_e5m2(u8 a) { return from_f16(a << 8); }", "from_f16"}},
      {"to_e4m3", {R"(TL_INLINE u8 to_e4m3(float a) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(a));
  return pair;
})"}},
      {"to_e5m2", {R"(TL_INLINE u8 to_e5m2(float a) {
  u16 pair;
  asm("cvt.rn.satfinite.e5m2x2.f32 %0, 0f00000000, %1;" : "=h"(pair) : "f"(a));
  return pair + isinf(a);  // the code after the greatest number is infinity
})"}},
      {"from_bf16", {"TL_INLINE float from_bf16(u16 a) { return __uint_as_float(u32(a) << 16); }"}}};
  return table;
}

class Arithmetic {
 public:
  Arithmetic(Printer& printer, Operation* op)
      : printer_(printer), op_(op), name_(op->getName().getStringRef()), type_(op->getResult(0).getType()) {}

  LogicalResult print() {
    if (print_pair()) return success();
    const std::optional<Expression> result = expression();
    if (!result) return op_->emitOpError("cannot be printed as CUDA");
    printer_.define(op_->getResult(0), *result);
    return success();
  }

 private:
  static int word_width(Type type) { return std::max(bit_width(type), 32); }

  std::optional<Expression> expression() {
    if (auto result = moved()) return result;
    if (auto result = real_result()) return rounded(*result);
    if (auto result = integer_result()) return narrowed(*result, type_);
    return std::nullopt;
  }

  std::string helper(StringRef name) {
    const Helper& found = helpers().at(name);
    if (!found.needs.empty()) helper(found.needs);
    return printer_.wrapper(name, found.definition);
  }

  // A helper that is a template over the integer type.
  Expression call_helper(StringRef name, ArrayRef<Expression> arguments, bool is_signed) {
    return call(fmt::format("{}<{}>", helper(name), integer_type(word_width(type_), is_signed)), arguments,
                is_signed);
  }

  std::optional<llvm::APInt> constant(int operand) {
    llvm::APInt value;
    if (!mlir::matchPattern(op_->getOperand(operand), mlir::m_ConstantInt(&value))) return std::nullopt;
    return value;
  }

  const Expression& raw(int operand) { return printer_[op_->getOperand(operand)]; }

  // An operand as an i32, u32, i64 or u64.
  Expression integer(int operand, bool is_signed) {
    const Type type = op_->getOperand(operand).getType();
    const int width = bit_width(type);
    const int word = word_width(type);
    if (auto value = constant(operand))
      return integer_literal(is_signed ? value->sext(word) : value->zext(word), is_signed);
    Expression result = raw(operand);
    if (width > 1 && result.is_signed != is_signed)
      result = call(integer_type(width, is_signed), result, is_signed);
    if (width < word) result = call(integer_type(word, is_signed), result, is_signed);
    return width == 1 && is_signed ? unary("-", result) : result;
  }

  static Expression narrowed(const Expression& word, Type type) {
    const int width = bit_width(type);
    if (width == 1) return call("bool", binary(word, "&", {"1"}));
    return width < 32 ? call(integer_type(width, word.is_signed), word, word.is_signed) : word;
  }

  // An operand as a float.
  Expression real(int operand) {
    const Type type = op_->getOperand(operand).getType();
    return type.isF32() ? raw(operand)
                        : call(helper(fmt::format("from_{}", element_name(type))), raw(operand));
  }

  Expression rounded(const Expression& real) {
    if (tile::is_fp8(type_)) return call(helper(fmt::format("to_{}", element_name(type_))), real);
    if (!type_.isF16() && !type_.isBF16()) return real;
    const char* element = element_name(type_);
    // Alone, a number is rounded to bf16 at a quarter of the rate of a pair.
    return call(
        printer_.wrapper(fmt::format("to_{}", element), fmt::format(R"(TL_INLINE u16 to_{0}(float a) {{
  u32 pair;
  asm("cvt.rn.{0}x2.f32 %0, 0f00000000, %1;" : "=r"(pair) : "f"(a));
  return u16(pair);
}})",
                                                                    element)),
        real);
  }

  // The operations that need no arithmetic in a wider type.
  std::optional<Expression> moved() {
    if (isa<arith::SelectOp>(op_)) return select();
    if (auto compare = dyn_cast<arith::CmpIOp>(op_)) return compare_integers(compare.getPredicate());
    if (isa<arith::BitcastOp>(op_)) {
      const Type source = op_->getOperand(0).getType();
      if (source.isF32() != type_.isF32())
        return call(type_.isF32() ? "__uint_as_float" : "__float_as_uint", raw(0));
      return raw(0).is_signed && !type_.isInteger() ? call(scalar_type(type_), raw(0)) : raw(0);
    }
    if (!type_.isInteger(1)) return std::nullopt;
    // Not && and ||, which would ask for branches.
    if (isa<arith::AndIOp>(op_)) return binary(raw(0), "&", raw(1));
    if (isa<arith::OrIOp>(op_)) return binary(raw(0), "|", raw(1));
    if (isa<arith::XOrIOp>(op_))
      return raw(1).text == "true" ? unary("!", raw(0)) : binary(raw(0), "!=", raw(1));
    return std::nullopt;
  }

  // A function, as `?:` would put its operands behind a branch.
  Expression select() {
    const bool is_signed = raw(constant(1) ? 2 : 1).is_signed;
    return call(fmt::format("{}<{}>", helper("select"), scalar_type(type_, is_signed)),
                {raw(0), raw(1), raw(2)}, is_signed);
  }

  // For an operation that does not care, the signedness that needs the fewest casts.
  bool either_sign() { return raw(constant(0) ? 1 : 0).is_signed; }

  Expression infix(StringRef symbol, bool is_signed) {
    const Expression left = integer(0, is_signed);
    return binary(left, symbol, integer(1, is_signed));
  }

  Expression compare_integers(arith::CmpIPredicate predicate) {
    static const Table symbols = {{"eq", "=="}, {"ne", "!="}, {"lt", "<"},
                                  {"le", "<="}, {"gt", ">"},  {"ge", ">="}};
    const StringRef name = arith::stringifyCmpIPredicate(predicate);
    const bool is_signed = name.size() == 2 ? either_sign() : name[0] == 's';
    const Expression left = integer(0, is_signed);
    Expression result = binary(left, symbols.at(name.take_back(2)), integer(1, is_signed));
    result.is_signed = false;
    return result;
  }

  Expression compare_floats(arith::CmpFPredicate predicate) {
    using enum arith::CmpFPredicate;
    const Expression a = real(0);
    const Expression b = real(1);
    switch (predicate) {
      case OEQ: return binary(a, "==", b);
      case OGT: return binary(a, ">", b);
      case OGE: return binary(a, ">=", b);
      case OLT: return binary(a, "<", b);
      case OLE: return binary(a, "<=", b);
      case ONE: return call(helper("differ"), {a, b});
      case ORD: return call(helper("ordered"), {a, b});
      case UEQ: return unary("!", compare_floats(ONE));
      case UGT: return unary("!", compare_floats(OLE));
      case UGE: return unary("!", compare_floats(OLT));
      case ULT: return unary("!", compare_floats(OGE));
      case ULE: return unary("!", compare_floats(OGT));
      case UNE: return binary(a, "!=", b);
      case UNO: return unary("!", compare_floats(ORD));
      case AlwaysTrue: return {"true"};
      case AlwaysFalse: break;
    }
    return {"false"};
  }

  // The operations that give a float, or a truth about floats.
  std::optional<Expression> real_result() {
    if (isa<arith::SIToFPOp, arith::UIToFPOp>(op_))
      return call("float", integer(0, isa<arith::SIToFPOp>(op_)));
    if (!isa<mlir::FloatType>(op_->getOperand(0).getType())) return std::nullopt;
    if (isa<math::FPowIOp>(op_)) return call("::powf", {real(0), call("float", integer(1, true))});
    SmallVector<Expression> x;
    for (unsigned operand = 0; operand < op_->getNumOperands(); ++operand)
      x.push_back(real(static_cast<int>(operand)));

    if (auto function = float_functions().find(name_); function != float_functions().end())
      return call(function->second, x);
    if (auto compare = dyn_cast<arith::CmpFOp>(op_)) return compare_floats(compare.getPredicate());
    if (isa<arith::AddFOp>(op_)) return binary(x[0], "+", x[1]);
    if (isa<arith::SubFOp>(op_)) return binary(x[0], "-", x[1]);
    if (isa<arith::MulFOp>(op_)) return binary(x[0], "*", x[1]);
    if (isa<arith::NegFOp>(op_)) return unary("-", x[0]);
    if (isa<arith::MaximumFOp>(op_)) return call(helper("maximum"), x);
    if (isa<arith::MinimumFOp>(op_)) return call(helper("minimum"), x);
    if (isa<math::IsNormalOp>(op_) && !op_->getOperand(0).getType().isF16())
      return call(helper("is_normal"), x);
    if (isa<math::ClampFOp>(op_)) {
      const Expression capped = call(helper("minimum"), {x[0], x[2]});
      return call(helper("maximum"), {capped, x[1]});
    }
    if (isa<arith::ExtFOp>(op_)) return x[0];
    auto truncation = dyn_cast<arith::TruncFOp>(op_);
    constexpr auto kNearest = arith::RoundingMode::to_nearest_even;
    if (truncation && truncation.getRoundingmode().value_or(kNearest) == kNearest) return x[0];
    return std::nullopt;
  }

  // cvt saturates. It turns NaN into 0 only for 32 bits.
  Expression saturated(bool is_signed) {
    const int width = bit_width(type_);
    const int word = word_width(type_);
    const std::string type = integer_type(word, is_signed);
    const std::string function =
        printer_.wrapper("to_" + type, fmt::format(R"(TL_INLINE {0} to_{0}(float a) {{
  {0} result;
  asm("cvt.rzi.{1}{2}.f32 %0, %1;" : "={3}"(result) : "f"(a));
  return {4};
}})",
                                                   type, is_signed ? 's' : 'u', word, word == 64 ? 'l' : 'r',
                                                   word == 64 ? "a == a ? result : 0" : "result"));
    Expression result = call(function, real(0), is_signed);
    if (width == word) return result;
    using llvm::APInt;
    const APInt highest = is_signed ? APInt::getSignedMaxValue(width) : APInt::getMaxValue(width);
    result = call("::min", {result, integer_literal(highest.zext(word), is_signed)}, is_signed);
    if (!is_signed) return result;
    return call("::max", {result, integer_literal(APInt::getSignedMinValue(width).sext(word), true)}, true);
  }

  Expression resized(bool is_signed) {
    const int from = bit_width(op_->getOperand(0).getType());
    Expression word = integer(0, from > bit_width(type_) ? raw(0).is_signed : is_signed);
    if (std::max(from, 32) == word_width(type_)) return word;
    return call(integer_type(word_width(type_), word.is_signed), word, word.is_signed);
  }

  // Signed overflow is undefined in C++, which is what `nsw` allows.
  Expression wrapping(StringRef symbol) {
    return infix(symbol, bit_width(type_) >= 32 &&
                             cast<arith::ArithIntegerOverflowFlagsInterface>(op_).hasNoSignedWrap());
  }

  Expression divided(StringRef symbol, StringRef function, bool is_signed) {
    const auto divisor = constant(1);
    if (!symbol.empty() && divisor && divisor->isStrictlyPositive()) return infix(symbol, is_signed);
    if (isa<arith::FloorDivSIOp>(op_) && divisor && divisor->isStrictlyPositive() && divisor->isPowerOf2())
      return binary(integer(0, true), ">>", {std::to_string(divisor->logBase2())});
    return call_helper(function, {integer(0, is_signed), integer(1, is_signed)}, is_signed);
  }

  Expression shifted(StringRef symbol, StringRef function, bool is_signed) {
    if (auto count = constant(1); count && count->ult(word_width(type_)))
      return binary(integer(0, is_signed), symbol, {std::to_string(count->getZExtValue())});
    return call_helper(function, {integer(0, is_signed), integer(1, false)}, is_signed);
  }

  Expression extremum(StringRef function, bool is_signed) {
    return call(function, {integer(0, is_signed), integer(1, is_signed)}, is_signed);
  }

  Expression counted_bits() {
    const int width = bit_width(type_);
    const std::string size = width == 64 ? "ll" : "";
    const Expression bits = integer(0, false);
    Expression count = call("__popc" + size, bits, true);
    if (isa<math::CountLeadingZerosOp>(op_)) {
      count = call("__clz" + size, bits, true);
      if (width < 32) count = binary(count, "-", {std::to_string(32 - width)});
    } else if (isa<math::CountTrailingZerosOp>(op_)) {
      count =
          call("::min", {call("__clz" + size, call("__brev" + size, bits)), {std::to_string(width)}}, true);
    }
    return width == 64 ? call("i64", count, true) : count;
  }

  // The operations that give an integer, as a word of 32 or 64 bits.
  std::optional<Expression> integer_result() {
    if (isa<arith::AddIOp>(op_)) return wrapping("+");
    if (isa<arith::SubIOp>(op_)) return wrapping("-");
    if (isa<arith::MulIOp>(op_)) return wrapping("*");
    if (isa<arith::AndIOp>(op_)) return infix("&", either_sign());
    if (isa<arith::OrIOp>(op_)) return infix("|", either_sign());
    if (isa<arith::XOrIOp>(op_)) return infix("^", either_sign());
    const bool is_signed = name_.ends_with("si");
    if (isa<arith::DivSIOp, arith::DivUIOp>(op_)) return divided("/", "divide", is_signed);
    if (isa<arith::RemSIOp, arith::RemUIOp>(op_)) return divided("%", "remainder", is_signed);
    if (isa<arith::CeilDivSIOp, arith::CeilDivUIOp>(op_)) return divided("", "ceil_divide", is_signed);
    if (isa<arith::FloorDivSIOp>(op_)) return divided("", "floor_divide", true);
    if (isa<arith::ShLIOp>(op_)) return shifted("<<", "shift_left", false);
    if (isa<arith::ShRSIOp, arith::ShRUIOp>(op_)) return shifted(">>", "shift_right", is_signed);
    if (isa<arith::MinSIOp, arith::MinUIOp>(op_)) return extremum("::min", is_signed);
    if (isa<arith::MaxSIOp, arith::MaxUIOp>(op_)) return extremum("::max", is_signed);
    if (isa<arith::FPToSIOp, arith::FPToUIOp>(op_)) return saturated(is_signed);
    if (isa<arith::ExtSIOp, arith::IndexCastOp, arith::TruncIOp>(op_)) return resized(true);
    if (isa<arith::ExtUIOp, arith::IndexCastUIOp>(op_)) return resized(false);
    if (isa<math::AbsIOp>(op_)) return call_helper("magnitude", integer(0, true), true);
    if (isa<math::IPowIOp>(op_)) return call_helper("power", {integer(0, true), integer(1, true)}, true);
    if (isa<math::CtPopOp, math::CountLeadingZerosOp, math::CountTrailingZerosOp>(op_)) return counted_bits();
    return std::nullopt;
  }

  // The operations with two results, which are evaluated at once as both read the operands.
  bool print_pair() {
    const auto give = [&](const Expression& first, const Expression& second) {
      printer_.evaluate(op_->getResult(0), first);
      printer_.evaluate(op_->getResult(1), second);
      return true;
    };
    if (isa<math::SincosOp>(op_)) {
      const Expression sine = rounded(call("::sinf", real(0)));
      return give(sine, rounded(call("::cosf", real(0))));
    }
    if (isa<arith::AddUIExtendedOp>(op_)) {
      const Expression sum = narrowed(infix("+", false), type_);
      return give(sum, binary(sum, "<", integer(0, false)));
    }
    if (!isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op_)) return false;
    const bool is_signed = isa<arith::MulSIExtendedOp>(op_);
    const int width = bit_width(type_);
    const std::string function = fmt::format("__{}mul{}hi", is_signed ? "" : "u", width == 64 ? "64" : "");
    const Expression high = width < 32 ? binary(infix("*", is_signed), ">>", {std::to_string(width)})
                                       : extremum(function, is_signed);
    return give(narrowed(infix("*", false), type_), narrowed(high, type_));
  }

  Printer& printer_;
  Operation* op_;
  StringRef name_;
  Type type_;
};

}  // namespace

LogicalResult print_arithmetic(Printer& printer, Operation* op) { return Arithmetic(printer, op).print(); }

}  // namespace tlc::emit
