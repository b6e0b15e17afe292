// Programs whose plain translation NVRTC or ptxas gets wrong or makes slow. Only a GPU shows the wrong
// results.
#pragma once

#include <tl/dsl.h>

namespace tl::test {

// Those of one row of the table in compiler/errata/errata.cpp.
std::vector<Program> reproducers(std::string_view erratum);

using Maximum = std::function<Expr(const Expr&, const Expr&)>;
// maximum(maximum(a, -b), c)
Program maximum_of_three(const Maximum& maximum);

}  // namespace tl::test
