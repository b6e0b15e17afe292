// A fixture that runs a few statements on a tile.
#pragma once

#include <tl/dsl.h>

#include <cmath>

#include "tests/dsl/devices.h"

namespace tl::test {

using Numbers = std::vector<double>;
using Shape = std::vector<int64_t>;

inline bool is_same(double x, double y) { return x == y || (std::isnan(x) && std::isnan(y)); }

class Applying : public OnDevice {
 protected:
  using Body = std::function<void(const Buffer& from, const Buffer& to)>;

  // Runs `body` between two fragments.
  static Numbers applied(const HostTensor& x, DType dtype, const Shape& shape, const Body& body,
                         const GridOptions& options = {}) {
    const Shape given(x.shape().begin(), x.shape().end());
    Kernel k("algorithm");
    auto X = k.input("x", x.dtype(), {given.begin(), given.end()});
    auto Y = k.output("y", dtype, {shape.begin(), shape.end()});
    k.grid(1, options);
    auto from = alloc_fragment(x.dtype(), given);
    auto to = alloc_fragment(dtype, shape);
    copy(X, from);
    body(from, to);
    copy(to, Y);
    const HostTensor y(dtype, shape);
    compile(k.finish()).run({x, y});
    return y.values();
  }

  static HostTensor integers(DType dtype, const Shape& shape) {
    HostTensor tensor(dtype, shape);
    tensor.fill_random_integers(1, -9, 9);
    return tensor;
  }
};

}  // namespace tl::test
