// Random formulas of floats, for programs that round.
#include "tools/fuzz/operations.h"

namespace tlc::fuzz {

Term Operations::real_leaf(const Iterations& loop, DType dtype) {
  if (!loop.operands.empty() && percent(85)) return converted(any_of(loop.operands), dtype);
  return percent(15) ? uniform_real(dtype) : converted(leaf(loop), dtype);
}

Term Operations::real_condition(const Iterations& loop) {
  const DType dtype = any_of({tl::f16, tl::bf16, tl::f32, tl::f32});
  const Term value = formula(loop, dtype, percent(30) ? 1 : 0);
  if (percent(20)) return call(any_of({Function::kIsNan, Function::kIsInf}), value);
  return apply(
      any_of({Op::kLess, Op::kLessEqual, Op::kGreater, Op::kGreaterEqual, Op::kEqual, Op::kNotEqual}),
      {value, percent(40)   ? constant(0, dtype)
              : percent(50) ? uniform_real(dtype)
                            : real_leaf(loop, dtype)});
}

// What compilers rewrite, because it is common or because it looks simpler than it is.
Term Operations::familiar_formula(const Iterations& loop, const Term& x) {
  const DType dtype = x.dtype;
  const auto other = [&] { return percent(50) ? uniform_real(dtype) : real_leaf(loop, dtype); };
  const Term one = constant(1, dtype);
  const Term y = other();
  const Term z = other();
  const Function exponential = any_of({Function::kExp, Function::kExp, Function::kExp2});
  const Term affine = percent(50) ? x * y + z : x * y - z;
  // An ordinary x then lies around the place where an exponential, or its reciprocal, leaves f32.
  const double edge = exponential == Function::kExp ? 87 : 126;
  const Term shifted = x + real(percent(70) ? edge : -edge, dtype);
  const Term argument = any_of({x, x, -x, affine, -affine, shifted, shifted, shifted, -shifted});
  switch (percent(20) ? between(3, 5) : between(0, 13)) {
    case 0: return percent(50) ? affine : z - x * y;
    case 1: return x * y - (percent(50) ? z * other() : x * y);
    case 2: return call(exponential, any_of({argument, affine, x * y, (x - z) * y, x * y - z * y}));
    case 3: return call(exponential, argument) / (one + call(exponential, argument));
    case 4: return any_of({one, x, y}) / (call(exponential, argument) + one);
    case 5: return any_of({one, x}) * call(Function::kSigmoid, argument);
    case 6: return x / uniform_real(dtype);
    case 7: return percent(50) ? x * (one / y) : x * y / y;
    case 8: return percent(50) ? x / call(Function::kSqrt, y) : x * call(Function::kRsqrt, x * x + y);
    case 9:
      return any_of({x + y - y, x * y * z, x * y + x * z, x / y + z, apply(Op::kSubtract, {x, x}),
                     apply(Op::kDivide, {x, x}), -(x - y)});
    case 10: return call(any_of({Function::kLog, Function::kLog1p}), call(exponential, x));
    case 11: return apply(Op::kSelect, {apply(any_of({Op::kLess, Op::kGreater}), {x, y}), x, y});
    case 12: return apply(Op::kPow, {x, real(any_of({2.0, 0.5, -1.0, 3.0, -0.5, 1.0, 0.0}), dtype)});
    default:
      return apply(any_of({Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kDivide, Op::kMin, Op::kMax}),
                   {x, real(any_of({0.0, -0.0, 1.0, -1.0, tl::infinity, -tl::infinity}), dtype)});
  }
}

Term Operations::formula(const Iterations& loop, DType dtype, int depth) {
  if (is_fp8(dtype)) return converted(formula(loop, tl::f32, depth), dtype);
  if (depth == 0) return real_leaf(loop, dtype);
  const auto operand = [&] { return formula(loop, dtype, percent(60) ? 0 : depth - 1); };
  const Term x = formula(loop, dtype, depth - 1);
  if (percent(30)) return familiar_formula(loop, x);
  if (percent(30)) return call(static_cast<Function>(between(0, static_cast<int>(Function::kRound))), x);
  if (percent(12)) return converted(converted(x, percent(60) ? any_float() : any_type()), dtype);
  if (percent(10)) return apply(any_of({Op::kNegate, Op::kAbs}), {x});
  if (percent(25)) return apply(Op::kSelect, {condition(loop), x, operand()});
  if (percent(15)) return apply(any_of({Op::kFma, Op::kFma, Op::kClamp}), {x, operand(), operand()});
  return apply(any_of({Op::kAdd, Op::kAdd, Op::kSubtract, Op::kMultiply, Op::kMultiply, Op::kDivide,
                       Op::kDivide, Op::kMin, Op::kMax, Op::kPow}),
               {x, operand()});
}

}  // namespace tlc::fuzz
