// The language's functions of one float: how each is written, built and bounded.
#pragma once

#include <tl/dsl.h>

#include <string_view>

namespace tlc::fuzz {

enum class Function : uint8_t {
  kExp,
  kExp2,
  kSigmoid,
  kExpm1,
  kLog,
  kLog2,
  kLog1p,
  kSqrt,
  kRsqrt,
  kTanh,
  kErf,
  kSin,
  kCos,
  kFloor,
  kCeil,
  kRound,
  kIsNan,  // these two give a bool
  kIsInf,
};

struct FunctionFacts {
  std::string_view name;
  tl::Expr (*build)(const tl::Operand&);
  double (*exact)(double);
  int ulps;  // the error in f32 by CUDA's table, which covers the C library's
};

const FunctionFacts& facts_of(Function function);

}  // namespace tlc::fuzz
