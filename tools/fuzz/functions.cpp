#include "tools/fuzz/functions.h"

#include <array>
#include <cmath>

namespace tlc::fuzz {

const FunctionFacts& facts_of(Function function) {
  static constexpr std::array<FunctionFacts, 18> kFacts = {{
      {"exp", tl::exp, std::exp, 2},
      {"exp2", tl::exp2, std::exp2, 2},
      {"sigmoid", tl::sigmoid, nullptr, 0},  // bounded as 1 / (1 + exp(-x))
      {"expm1", tl::expm1, std::expm1, 1},
      {"log", tl::log, std::log, 1},
      {"log2", tl::log2, std::log2, 1},
      {"log1p", tl::log1p, std::log1p, 1},
      {"sqrt", tl::sqrt, std::sqrt, 0},
      {"rsqrt", tl::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 2},
      {"tanh", tl::tanh, std::tanh, 2},
      {"erf", tl::erf, std::erf, 2},
      {"sin", tl::sin, std::sin, 2},
      {"cos", tl::cos, std::cos, 2},
      {"floor", tl::floor, std::floor, 0},
      {"ceil", tl::ceil, std::ceil, 0},
      {"round", tl::round, std::nearbyint, 0},
      {"isnan", tl::isnan, [](double x) { return std::isnan(x) ? 1.0 : 0.0; }, 0},
      {"isinf", tl::isinf, [](double x) { return std::isinf(x) ? 1.0 : 0.0; }, 0},
  }};
  return kFacts.at(static_cast<size_t>(function));
}

}  // namespace tlc::fuzz
