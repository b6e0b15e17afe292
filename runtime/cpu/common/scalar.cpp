#include "runtime/cpu/common/scalar.h"

#include <type_traits>
#include <unordered_map>

namespace tlc::cpu {
namespace {

using Flow = ScalarFunction::Flow;
using Table = std::unordered_map<std::string_view, ScalarFunction>;
using Unsigned = uint64_t;
using Signed = int64_t;

// One lane's operands, in each of their readings.
struct Operands {
  Unsigned a, b, c;
  int width, result_width;

  Signed signed_a() const { return sign_extend(a, width); }
  Signed signed_b() const { return sign_extend(b, width); }
  float x() const { return as_float(a); }
  float y() const { return as_float(b); }
  float z() const { return as_float(c); }
  bool shifts_all_out() const { return b >= static_cast<Unsigned>(width); }
};

template <class Function>
void loop(Lanes& result, const ScalarOperands& operands, int lanes, int width, int result_width) {
  const auto [a, b, c] = operands;
  const Unsigned kept = low_bits(result_width);
  for (int lane = 0; lane < lanes; ++lane) {
    const auto value = Function{}(Operands{a->bits[lane], b->bits[lane], c->bits[lane], width, result_width});
    if constexpr (std::is_same_v<decltype(value), const float>) {
      result.bits[lane] = bits_of(value);
    } else {
      result.bits[lane] = static_cast<Unsigned>(value) & kept;
    }
  }
}

template <class Function>
constexpr ScalarFunction each(Function /*stateless*/, Flow flow = Flow::All) {
  return {loop<Function>, flow};
}

template <float (*Function)(float)>
constexpr ScalarFunction kLibm = each([](Operands o) { return Function(o.x()); });

// Rounds toward zero, or toward the infinity that has the sign of `direction`. The host would trap on a
// divisor of 0, and on one of -1 where the quotient wraps.
Unsigned divide(Operands o, int direction) {
  const Signed a = o.signed_a();
  const Signed b = o.signed_b();
  if (b == 0 || b == -1) return 0 - o.a;
  const bool away = a % b != 0 && ((a < 0) == (b < 0)) == (direction > 0);
  return (a / b) + (away ? direction : 0);
}

Unsigned integer_power(Operands o) {
  if (o.signed_b() < 0 && o.signed_a() != 1 && o.signed_a() != -1) return 0;
  Unsigned result = 1;
  for (Unsigned base = o.a, exponent = o.b; exponent != 0; exponent /= 2, base *= base)
    if (exponent % 2 != 0) result *= base;
  return result;
}

Table integer_functions() {
  const ScalarFunction add = each([](Operands o) { return o.a + o.b; });
  const ScalarFunction multiply = each([](Operands o) { return o.a * o.b; });
  const ScalarFunction keep = each([](Operands o) { return o.a; }, Flow::Bytewise);
  const ScalarFunction extend = each([](Operands o) { return o.signed_a(); });
  return {
      {"arith.addi", add},
      {"arith.subi", each([](Operands o) { return o.a - o.b; })},
      {"arith.muli", multiply},
      {"arith.addui_extended", add},
      {"arith.addui_extended.1", each([](Operands o) { return ((o.a + o.b) & low_bits(o.width)) < o.a; })},
      {"arith.mului_extended", multiply},
      {"arith.mului_extended.1", each([](Operands o) { return __uint128_t{o.a} * o.b >> o.width; })},
      {"arith.mulsi_extended", multiply},
      {"arith.mulsi_extended.1",
       each([](Operands o) { return __int128_t{o.signed_a()} * o.signed_b() >> o.width; })},
      {"arith.divui", each([](Operands o) { return o.b == 0 ? 0 : o.a / o.b; }, Flow::Division)},
      {"arith.remui", each([](Operands o) { return o.b == 0 ? 0 : o.a % o.b; }, Flow::Division)},
      {"arith.ceildivui",
       each([](Operands o) { return o.a == 0 || o.b == 0 ? 0 : ((o.a - 1) / o.b) + 1; }, Flow::Division)},
      {"arith.divsi", each([](Operands o) { return divide(o, 0); }, Flow::Division)},
      {"arith.floordivsi", each([](Operands o) { return divide(o, -1); }, Flow::Division)},
      {"arith.ceildivsi", each([](Operands o) { return divide(o, 1); }, Flow::Division)},
      {"arith.remsi", each([](Operands o) { return o.a - (divide(o, 0) * o.b); }, Flow::Division)},
      {"arith.andi", each([](Operands o) { return o.a & o.b; }, Flow::And)},
      {"arith.ori", each([](Operands o) { return o.a | o.b; }, Flow::Or)},
      {"arith.xori", each([](Operands o) { return o.a ^ o.b; }, Flow::Bytewise)},
      {"arith.shli", each([](Operands o) { return o.shifts_all_out() ? 0 : o.a << o.b; }, Flow::ShiftLeft)},
      {"arith.shrui", each([](Operands o) { return o.shifts_all_out() ? 0 : o.a >> o.b; }, Flow::ShiftRight)},
      {"arith.shrsi", each([](Operands o) { return o.signed_a() >> std::min<Unsigned>(o.b, 63); })},
      {"arith.maxsi", each([](Operands o) { return std::max(o.signed_a(), o.signed_b()); })},
      {"arith.minsi", each([](Operands o) { return std::min(o.signed_a(), o.signed_b()); })},
      {"arith.maxui", each([](Operands o) { return std::max(o.a, o.b); })},
      {"arith.minui", each([](Operands o) { return std::min(o.a, o.b); })},
      {"arith.select", each([](Operands o) { return o.a != 0 ? o.b : o.c; }, Flow::Select)},
      {"arith.bitcast", keep},
      {"arith.trunci", keep},
      {"arith.extui", keep},
      {"arith.index_castui", keep},
      {"arith.extsi", extend},
      {"arith.index_cast", extend},
      {"arith.cmpi.eq", each([](Operands o) { return o.a == o.b; })},
      {"arith.cmpi.ne", each([](Operands o) { return o.a != o.b; })},
      {"arith.cmpi.ult", each([](Operands o) { return o.a < o.b; })},
      {"arith.cmpi.ule", each([](Operands o) { return o.a <= o.b; })},
      {"arith.cmpi.ugt", each([](Operands o) { return o.a > o.b; })},
      {"arith.cmpi.uge", each([](Operands o) { return o.a >= o.b; })},
      {"arith.cmpi.slt", each([](Operands o) { return o.signed_a() < o.signed_b(); })},
      {"arith.cmpi.sle", each([](Operands o) { return o.signed_a() <= o.signed_b(); })},
      {"arith.cmpi.sgt", each([](Operands o) { return o.signed_a() > o.signed_b(); })},
      {"arith.cmpi.sge", each([](Operands o) { return o.signed_a() >= o.signed_b(); })},
      {"math.absi", each([](Operands o) { return o.signed_a() < 0 ? 0 - o.a : o.a; })},
      {"math.ctlz", each([](Operands o) { return std::countl_zero(o.a) - (64 - o.width); })},
      {"math.cttz", each([](Operands o) { return std::min(std::countr_zero(o.a), o.width); })},
      {"math.ctpop", each([](Operands o) { return std::popcount(o.a); })},
      {"math.ipowi", each([](Operands o) { return integer_power(o); })},
  };
}

Table float_functions() {
  // Widening and rounding happen around every float function, so a conversion has nothing left to do.
  const ScalarFunction convert = each([](Operands o) { return o.x(); });
  return {
      {"arith.addf", each([](Operands o) { return o.x() + o.y(); })},
      {"arith.subf", each([](Operands o) { return o.x() - o.y(); })},
      {"arith.mulf", each([](Operands o) { return o.x() * o.y(); })},
      {"arith.divf", each([](Operands o) { return o.x() / o.y(); })},
      {"arith.remf", each([](Operands o) { return std::fmod(o.x(), o.y()); })},
      {"arith.negf", each([](Operands o) { return -o.x(); })},
      {"arith.maximumf", each([](Operands o) { return maximum(o.x(), o.y()); })},
      {"arith.minimumf", each([](Operands o) { return minimum(o.x(), o.y()); })},
      {"arith.maxnumf", each([](Operands o) {
         return std::isunordered(o.x(), o.y()) ? std::fmax(o.x(), o.y()) : maximum(o.x(), o.y());
       })},
      {"arith.minnumf", each([](Operands o) {
         return std::isunordered(o.x(), o.y()) ? std::fmin(o.x(), o.y()) : minimum(o.x(), o.y());
       })},
      {"arith.extf", convert},
      {"arith.truncf", convert},
      {"arith.sitofp", each([](Operands o) { return static_cast<float>(o.signed_a()); })},
      {"arith.uitofp", each([](Operands o) { return static_cast<float>(o.a); })},
      {"arith.fptosi", each([](Operands o) { return float_to_integer(o.x(), o.result_width, false); })},
      {"arith.fptoui", each([](Operands o) { return float_to_integer(o.x(), o.result_width, true); })},
      {"arith.cmpf.false", each([](Operands) { return false; })},
      {"arith.cmpf.true", each([](Operands) { return true; })},
      {"arith.cmpf.oeq", each([](Operands o) { return o.x() == o.y(); })},
      {"arith.cmpf.one", each([](Operands o) { return std::islessgreater(o.x(), o.y()); })},
      {"arith.cmpf.olt", each([](Operands o) { return o.x() < o.y(); })},
      {"arith.cmpf.ole", each([](Operands o) { return o.x() <= o.y(); })},
      {"arith.cmpf.ogt", each([](Operands o) { return o.x() > o.y(); })},
      {"arith.cmpf.oge", each([](Operands o) { return o.x() >= o.y(); })},
      {"arith.cmpf.ord", each([](Operands o) { return !std::isunordered(o.x(), o.y()); })},
      {"arith.cmpf.ueq", each([](Operands o) { return !std::islessgreater(o.x(), o.y()); })},
      {"arith.cmpf.une", each([](Operands o) { return o.x() != o.y(); })},
      {"arith.cmpf.ult", each([](Operands o) { return !std::isgreaterequal(o.x(), o.y()); })},
      {"arith.cmpf.ule", each([](Operands o) { return !std::isgreater(o.x(), o.y()); })},
      {"arith.cmpf.ugt", each([](Operands o) { return !std::islessequal(o.x(), o.y()); })},
      {"arith.cmpf.uge", each([](Operands o) { return !std::isless(o.x(), o.y()); })},
      {"arith.cmpf.uno", each([](Operands o) { return std::isunordered(o.x(), o.y()); })},
      {"math.absf", each([](Operands o) { return std::fabs(o.x()); })},
      {"math.atan2", each([](Operands o) { return std::atan2(o.x(), o.y()); })},
      {"math.clampf", each([](Operands o) { return maximum(minimum(o.x(), o.z()), o.y()); })},
      {"math.copysign", each([](Operands o) { return std::copysign(o.x(), o.y()); })},
      {"math.fma", each([](Operands o) { return std::fma(o.x(), o.y(), o.z()); })},
      {"math.powf", each([](Operands o) { return std::pow(o.x(), o.y()); })},
      {"math.rsqrt", each([](Operands o) { return 1 / std::sqrt(o.x()); })},
      {"math.isfinite", each([](Operands o) { return std::isfinite(o.x()); })},
      {"math.isinf", each([](Operands o) { return std::isinf(o.x()); })},
      {"math.isnan", each([](Operands o) { return std::isnan(o.x()); })},
      {"math.acos", kLibm<acosf>},
      {"math.acosh", kLibm<acoshf>},
      {"math.asin", kLibm<asinf>},
      {"math.asinh", kLibm<asinhf>},
      {"math.atan", kLibm<atanf>},
      {"math.atanh", kLibm<atanhf>},
      {"math.cbrt", kLibm<cbrtf>},
      {"math.ceil", kLibm<ceilf>},
      {"math.cos", kLibm<cosf>},
      {"math.cosh", kLibm<coshf>},
      {"math.erf", kLibm<erff>},
      {"math.erfc", kLibm<erfcf>},
      {"math.exp", kLibm<expf>},
      {"math.exp2", kLibm<exp2f>},
      {"math.expm1", kLibm<expm1f>},
      {"math.floor", kLibm<floorf>},
      {"math.log", kLibm<logf>},
      {"math.log10", kLibm<log10f>},
      {"math.log1p", kLibm<log1pf>},
      {"math.log2", kLibm<log2f>},
      {"math.round", kLibm<roundf>},
      {"math.roundeven", kLibm<nearbyintf>},
      {"math.sin", kLibm<sinf>},
      {"math.sincos", kLibm<sinf>},
      {"math.sincos.1", kLibm<cosf>},
      {"math.sinh", kLibm<sinhf>},
      {"math.sqrt", kLibm<sqrtf>},
      {"math.tan", kLibm<tanf>},
      {"math.tanh", kLibm<tanhf>},
      {"math.trunc", kLibm<truncf>},
  };
}

// The bytes of an operand of `and` or `or` that fix the result whatever the other operand holds.
uint32_t deciding_bytes(Element operand, Unsigned deciding) {
  uint32_t bytes = 0;
  for (int byte = 0; byte < 8; ++byte)
    if (((operand.bits ^ deciding) >> (8 * byte) & 0xff) == 0) bytes |= 1U << byte;
  return bytes & ~operand.poison.bytes();
}

Poison propagate(Flow flow, Element a, Element b, Element c, int width) {
  const Poison any = a.poison | b.poison | c.poison;
  switch (flow) {
    case Flow::Bytewise: return any;
    case Flow::Select: return a.poison ? a.poison.spread() : (a.bits != 0 ? b : c).poison;
    case Flow::And:
    case Flow::Or: {
      const Unsigned deciding = flow == Flow::And ? 0 : low_bits(width);
      return Poison(any.origin(), any.bytes() & ~deciding_bytes(a, deciding) & ~deciding_bytes(b, deciding));
    }
    case Flow::ShiftLeft:
    case Flow::ShiftRight: {
      if (b.poison || b.bits % 8 != 0 || b.bits >= static_cast<Unsigned>(width)) return any.spread();
      const int bytes = static_cast<int>(b.bits / 8);
      return flow == Flow::ShiftLeft ? a.poison.moved_to(bytes) : a.poison.part(bytes, (width / 8) - bytes);
    }
    default: return any.spread();
  }
}

bool is_half(ScalarType type) { return type.is_float() && type.format != Format::F32; }

void evaluate_in_f32(const ScalarOperation& operation, Lanes& result, ScalarOperands operands, int lanes) {
  std::array<Lanes, 3> widened;
  const ScalarOperands given = operands;
  for (size_t index = 0; index < operands.size(); ++index) {
    const ScalarType type = operation.operand_types[index];
    if (!is_half(type)) continue;
    if (index > 0 && given[index] == given[0]) {
      operands[index] = operands[0];
      continue;
    }
    for (int lane = 0; lane < lanes; ++lane)
      widened[index].bits[lane] = bits_of(to_float(given[index]->bits[lane], type.format));
    operands[index] = &widened[index];
  }
  const ScalarType type = operation.result_type;
  operation.function->loop(result, operands, lanes, operation.operand_types[0].width, type.width);
  if (!is_half(type)) return;
  for (int lane = 0; lane < lanes; ++lane)
    result.bits[lane] = from_float(as_float(result.bits[lane]), type.format);
}

}  // namespace

const ScalarFunction* find_scalar_function(std::string_view name) {
  static const Table kTable = [] {
    Table table = integer_functions();
    table.merge(float_functions());
    return table;
  }();
  const auto found = kTable.find(name);
  return found == kTable.end() ? nullptr : &found->second;
}

Mask ScalarOperation::evaluate(Lanes& result, const ScalarOperands& operands, Mask active) const {
  const int lanes = kLanes - std::countl_zero(active);
  const Flow flow = function->flow;
  const int width = operand_types[0].width;
  if (flow == Flow::All && (is_half(operand_types[0]) || is_half(result_type))) {
    evaluate_in_f32(*this, result, operands, lanes);
  } else {
    function->loop(result, operands, lanes, width, result_type.width);
  }
  const auto [a, b, c] = operands;
  result.poisoned = 0;
  for (const int lane : LanesOf{(a->poisoned | b->poisoned | c->poisoned) & active}) {
    const Poison poison = propagate(flow, a->get(lane), b->get(lane), c->get(lane), width);
    result.set_poison(lane, poison.part(0, result_type.bytes()));
  }
  return flow == Flow::Division ? active & ~b->nonzero() & ~b->poisoned : 0;
}

}  // namespace tlc::cpu
