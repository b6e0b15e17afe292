// The tile language. Running a function that uses it builds a tl::Program; see docs/language.md.
#pragma once

#include "tl/dsl/algorithms.h"    // IWYU pragma: export
#include "tl/dsl/atomics.h"       // IWYU pragma: export
#include "tl/dsl/control.h"       // IWYU pragma: export
#include "tl/dsl/derivatives.h"   // IWYU pragma: export
#include "tl/dsl/expr.h"          // IWYU pragma: export
#include "tl/dsl/kernel.h"        // IWYU pragma: export
#include "tl/dsl/math.h"          // IWYU pragma: export
#include "tl/dsl/product_plan.h"  // IWYU pragma: export
#include "tl/dsl/softmax.h"       // IWYU pragma: export
#include "tl/dsl/tiles.h"         // IWYU pragma: export
#include "tl/registry.h"          // IWYU pragma: export
