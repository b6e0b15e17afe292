#include "tools/fuzz/arithmetic.h"

#include <tl/tensor.h>

#include <algorithm>
#include <bit>
#include <numbers>

namespace tlc::fuzz {
namespace {

constexpr double kRounding = FLT_EPSILON / 2;  // the relative error of one rounding to f32
constexpr int kPowUlps = 8;
constexpr int kMostParts = 32;  // of a running sum: one for each lane

// Rounded to an odd last bit, so that rounding it again to f32 is as good as rounding once.
double sticky_sum(double a, double b) {
  const double sum = a + b;
  if (!std::isfinite(sum)) return sum;
  const double from_b = sum - a;
  const double error = (a - (sum - from_b)) + (b - from_b);
  return error == 0 || std::bit_cast<uint64_t>(sum) % 2 == 1 ? sum : std::nextafter(sum, error * INFINITY);
}

// With a relative error, which is at least as many of f32's least steps. Signs, zeros and infinities stay.
Enclosure with_error(const Enclosure& exact, double relative) {
  const auto moved = [&](double x, double direction) {
    if (x == 0 || !std::isfinite(x)) return x;
    const double result = x + direction * relative * std::max<double>(std::abs(x), FLT_MIN);
    return std::signbit(result) == std::signbit(x) ? result : std::copysign(0.0, x);
  };
  return {moved(exact.low, -1), moved(exact.high, 1), exact.nan};
}

Enclosure within_ulps(const Enclosure& exact, int ulps) {
  return with_error(exact, ulps * double{FLT_EPSILON});
}

Enclosure negated(const Enclosure& x) { return {-x.high, -x.low, x.nan}; }

Number negated(Number x) {
  x.value = negated(x.value);
  x.addend = negated(x.addend);
  x.identity = mixed(x.identity, static_cast<uint64_t>(Op::kNegate));
  return x;
}

Enclosure flushed(Enclosure x) {
  if (x.low > 0 && x.low < FLT_MIN) x.low = 0;
  return x;
}

// By the special function unit. exp(x) is exp2(x log2(e)), with the constant and the product rounded to f32.
// Where it `may_fold`, each step to the argument rounds a slope and a shift instead.
Enclosure fast_exponential(Function function, const Number& argument, bool may_fold) {
  Enclosure x = argument.value;
  if (may_fold && argument.affine_steps > 0) {
    constexpr double kGreatestShift = 96;
    const double relative = (2 * argument.affine_steps + 1) * kRounding;
    const double slack = relative * std::min(argument.affine_mass, 2 * kGreatestShift);
    x = with_error({x.low - slack, x.high + slack, x.nan}, relative);
  }
  if (function == Function::kExp) {
    constexpr double kScaling = kRounding + (1 - std::numbers::log2e_v<float> / std::numbers::log2e);
    x = with_error({x.low * std::numbers::log2e, x.high * std::numbers::log2e, x.nan}, kScaling);
  }
  if (x.is(0.0) || x.is(-0.0)) return Enclosure::of(1);
  return flushed(within_ulps(image(facts_of(Function::kExp2).exact, x), facts_of(function).ulps));
}

Number as_sum(Number result, const Number& a, const Number& b) {
  result.affine_steps = std::max(a.affine_steps, b.affine_steps) + 1;
  result.affine_mass =
      std::max(a.affine_mass, a.value.magnitude()) + std::max(b.affine_mass, b.value.magnitude());
  return result;
}

Number as_product(Number result, const Number& a, const Number& b) {
  result.affine_steps = std::max(a.affine_steps, b.affine_steps) + 1;
  result.affine_mass = std::min<double>(
      std::max(a.affine_mass * b.value.magnitude(), b.affine_mass * a.value.magnitude()), FLT_MAX);
  return result;
}

// What a sine or cosine reaches between the ends of an interval, beyond its values there.
Enclosure crests(Function function, const Enclosure& x) {
  if (!(x.low < x.high)) return {};
  if (x.high - x.low > 3) return {-1, 1};
  const auto rises = [&](double y) { return (function == Function::kSin ? std::cos(y) : -std::sin(y)) > 0; };
  return rises(x.low) == rises(x.high) ? Enclosure() : Enclosure::of(rises(x.low) ? 1 : -1);
}

Enclosure power(const Enclosure& base, const Enclosure& exponent) {
  // Under a negative base, the sign and the existence of a power change from one exponent to the next.
  if (precedes(base.low, 0) && exponent.low < exponent.high) return Enclosure::anything(tl::f32);
  return within_ulps(image([](double x, double y) { return std::pow(x, y); }, base, exponent), kPowUlps);
}

Enclosure comparison(Op op, const Enclosure& a, const Enclosure& b) {
  Enclosure result = image(
      [op](double x, double y) -> double {
        switch (op) {
          case Op::kLess: return x < y;
          case Op::kLessEqual: return x <= y;
          case Op::kGreater: return x > y;
          case Op::kGreaterEqual: return x >= y;
          case Op::kEqual: return x == y;
          default: return x != y;
        }
      },
      a, b);
  if ((op == Op::kEqual || op == Op::kNotEqual) && std::max(a.low, b.low) <= std::min(a.high, b.high))
    result.add(op == Op::kEqual ? 1 : 0);
  return result;
}

// For a positive divisor.
Enclosure remainder(const Enclosure& x, double divisor) {
  const auto one = [&](double y) { return std::fmod(std::fmod(y, divisor) + divisor, divisor); };
  const bool is_precise = x.magnitude() < (x.is_single() ? 0x1p63 : 0x1p53);
  return is_precise && x.high - x.low < divisor && one(x.low) <= one(x.high)
             ? Enclosure{one(x.low), one(x.high)}
             : Enclosure{0, divisor - 1};
}

Enclosure field(const Term& unpack, const Enclosure& word, const Enclosure& index) {
  const DType packed = unpack.operands[0].dtype;
  const int64_t bits = unpack.number;
  const int64_t count = int64_t{1} << bits;
  const int64_t least = is_signed(packed) ? -count / 2 : 0;
  if (!word.is_single() || !index.is_single())
    return {static_cast<double>(least), static_cast<double>(least + count - 1)};
  const int64_t place = static_cast<int64_t>(index.low) & (int64_t{8} * tl::dtype_bytes(packed) / bits - 1);
  const int64_t shifted = static_cast<int64_t>(word.low) >> (place * bits);
  return Enclosure::of(static_cast<double>(((shifted - least) & (count - 1)) + least));
}

double mass_of(const Number& x) { return std::max(x.mass, x.addend.magnitude()); }

}  // namespace

uint64_t mixed(uint64_t a, uint64_t b) {
  constexpr uint64_t kOdd = 0x9e3779b97f4a7c15;
  const auto stirred = [](uint64_t x) { return (x ^ x >> 32) * kOdd; };
  return stirred(stirred(stirred(a + kOdd) + b));
}

Number Arithmetic::known(double value) {
  return {Enclosure::of(value), Enclosure::of(value), mixed(0, std::bit_cast<uint64_t>(value))};
}

Number Arithmetic::either(const Number& a, const Number& b) {
  Number result = number(a.value);
  result.value.add(b.value);
  result.addend = a.addend;
  result.addend.add(b.addend);
  result.mass = std::max(a.mass, b.mass);
  result.affine_steps = std::max(a.affine_steps, b.affine_steps);
  result.affine_mass = std::max(a.affine_mass, b.affine_mass);
  result.is_product = a.is_product || b.is_product;
  result.has_exponential = a.has_exponential || b.has_exponential;
  return result;
}

Number Arithmetic::cast(const Number& x, DType from, DType to) {
  if (from == to) return x;
  const Enclosure value = fuzz::cast(x.value, from, to);
  return {value, value, mixed(static_cast<uint64_t>(to), x.identity)};
}

Number Arithmetic::apply(const Term& term, std::span<const Number> x) {
  const DType first = term.operands[0].dtype;
  switch (term.op) {
    case Op::kCast: return cast(x[0], first, term.dtype);
    case Op::kFunction: return call(static_cast<Function>(term.number), x[0], first);
    case Op::kUnpack: return number(fuzz::cast(field(term, x[0].value, x[1].value), tl::i32, term.dtype));
    default: return apply(term.op, term.dtype, x);
  }
}

Number Arithmetic::apply(Op op, DType dtype, std::span<const Number> x) {
  if (is_comparison(op)) return number(comparison(op, x[0].value, x[1].value));
  switch (op) {
    case Op::kSelect: return x[0].value.is(1) ? x[1] : x[0].value.is(0) ? x[2] : either(x[1], x[2]);
    case Op::kMin:
    case Op::kMax: return extremum(op, x[0], x[1]);
    case Op::kAnd: return extremum(Op::kMin, x[0], x[1]);
    case Op::kOr: return extremum(Op::kMax, x[0], x[1]);
    case Op::kClamp: return extremum(Op::kMin, extremum(Op::kMax, x[0], x[1]), x[2]);
    case Op::kAbs: return number(fitted(image([](double y) { return std::abs(y); }, x[0].value), dtype));
    default: return is_float(dtype) ? on_floats(op, dtype, x) : on_integers(op, dtype, x);
  }
}

Number Arithmetic::on_integers(Op op, DType dtype, std::span<const Number> x) {
  const Enclosure& a = x.front().value;
  const Enclosure& b = x.back().value;
  if (op == Op::kModulo) return number(remainder(a, b.low));
  if (std::max(a.magnitude(), b.magnitude()) >= 0x1p52) return number(Enclosure::anything(dtype));
  const auto exact = [op](double y, double z) {
    switch (op) {
      case Op::kNegate: return -y;
      case Op::kNot: return 1 - y;
      case Op::kSubtract: return y - z;
      case Op::kMultiply: return y * z;
      case Op::kDivide: return std::floor(y / z);
      default: return y + z;
    }
  };
  Enclosure corners;
  for (const double y : {a.low, a.high})
    for (const double z : {b.low, b.high}) corners.add(exact(y, z));
  return number(a.has_numbers() && b.has_numbers() ? fitted(corners, dtype) : Enclosure());
}

Number Arithmetic::on_floats(Op op, DType dtype, std::span<const Number> x) {
  switch (op) {
    case Op::kNegate: return negated(x[0]);
    case Op::kAdd: return sum(x[0], x[1], dtype);
    case Op::kSubtract:
      if (x[0].identity == x[1].identity)
        return as_sum(number(image([](double y) { return std::isfinite(y) ? 0.0 : NAN; }, x[0].value)), x[0],
                      x[1]);
      return sum(x[0], negated(x[1]), dtype);
    case Op::kMultiply: return product(x[0], x[1], dtype);
    case Op::kDivide: return quotient(x[0], x[1], dtype);
    case Op::kPow: return number(fitted(power(x[0].value, x[1].value), dtype));
    default: {
      const auto fused = [](double a, double b, double c) { return sticky_sum(a * b, c); };
      const Number result = linear(image(fused, x[0].value, x[1].value, x[2].value), dtype, x,
                                   mass_of(x[0]) * mass_of(x[1]) + mass_of(x[2]));
      return as_sum(result, product(x[0], x[1], dtype), x[2]);
    }
  }
}

// An operand that is sure to win keeps its identity, which makes x - max(x) zero at the maximum.
Number Arithmetic::extremum(Op op, const Number& a, const Number& b) {
  const auto beats = [op](double x, double y) { return op == Op::kMax ? precedes(y, x) : precedes(x, y); };
  const auto wins = [&](const Enclosure& x, const Enclosure& y) {
    return !y.nan && !(op == Op::kMax ? beats(y.high, x.low) : beats(y.low, x.high));
  };
  if (a.identity == b.identity || wins(a.value, b.value)) return a;
  if (wins(b.value, a.value)) return b;
  return number(
      image([&](double x, double y) { return std::isnan(y) || beats(y, x) ? y : x; }, a.value, b.value));
}

Number Arithmetic::linear(Enclosure exact, DType dtype, std::span<const Number> operands, double mass) {
  if (!in_loop || std::ranges::none_of(operands, [](const Number& x) { return x.mass > 0; }))
    return number(fitted(exact, dtype));
  constexpr double kMostMass = 1e100;  // beyond f32, and far from the end of a double
  mass = std::clamp<double>(mass, FLT_TRUE_MIN, kMostMass);
  const double error = kRounding * mass + kMostParts * double{FLT_TRUE_MIN};
  Number result = number(fitted({exact.low - error, exact.high + error, exact.nan}, dtype));
  result.mass = mass;
  return result;
}

// The compiler may drop an operation that changes nothing, and then fuse across it. So do the next two.
Number Arithmetic::sum(const Number& a, const Number& b, DType dtype) {
  Number result =
      linear(image(sticky_sum, a.addend, b.addend), dtype, std::array{a, b}, mass_of(a) + mass_of(b));
  if (a.value.is(-0.0)) result.addend.add(b.addend);
  if (b.value.is(-0.0)) result.addend.add(a.addend);
  result.has_exponential = a.has_exponential || b.has_exponential;
  return as_sum(result, a, b);
}

Number Arithmetic::product(const Number& a, const Number& b, DType dtype) {
  const Enclosure exact = image(std::multiplies(), a.value, b.value);
  Number result = linear(exact, dtype, std::array{a, b}, mass_of(a) * mass_of(b));
  result.is_product = fused_math_ && dtype == tl::f32;
  if (result.is_product) result.addend.add(exact);
  for (const auto& [one, other] : {std::tie(a, b), std::tie(b, a)}) {
    if (!one.value.is(1)) continue;
    result.addend.add(other.addend);
    result.has_exponential |= other.has_exponential;
  }
  return as_product(result, a, b);
}

Number Arithmetic::quotient(const Number& a, const Number& b, DType dtype) {
  const bool is_sigmoid = b.has_exponential && a.value.is(1);
  const int ulps = !fused_math_ ? 0 : b.has_exponential && !is_sigmoid ? 4 : 1;
  const Enclosure near = within_ulps(image(std::divides(), a.value, b.value), ulps);
  Number result = number(fitted(is_sigmoid ? flushed(near) : near, dtype));
  if (b.value.is(1)) result.addend.add(a.addend);
  return as_product(result, a, {.value = image([](double y) { return 1 / y; }, b.value)});
}

Number Arithmetic::call(Function function, const Number& x, DType dtype) {
  if (function == Function::kSigmoid) {
    const Number decay = call(Function::kExp, negated(x), tl::f32);
    return cast(quotient(known(1), sum(known(1), decay, tl::f32), tl::f32), tl::f32, dtype);
  }
  if (fused_math_ && (function == Function::kExp || function == Function::kExp2)) {
    Number result = number(fitted(fast_exponential(function, x, in_loop), dtype));
    result.has_exponential = true;
    return result;
  }
  const FunctionFacts& facts = facts_of(function);
  Enclosure exact = image(facts.exact, x.value);
  if (function == Function::kSin || function == Function::kCos) exact.add(crests(function, x.value));
  return number(fitted(within_ulps(exact, facts.ulps), dtype));
}

}  // namespace tlc::fuzz
