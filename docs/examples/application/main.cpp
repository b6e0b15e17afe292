// Defines a kernel, runs it on the GPU or else on the simulator, and checks the result.
#include <tl/dsl.h>
#include <tl/runtime.h>

#include <iostream>

using namespace tl;

// y[i] is the sum of the squares of row i of x.
Program squared_norms() {
  Kernel k("squared_norms");
  auto [M, N] = k.dims("M", "N");
  auto X = k.input("x", f16, {M, N});
  auto Y = k.output("y", f32, {M});
  const Expr m = k.grid(ceildiv(M, 32));

  auto x = alloc_fragment(f32, {32, 64});
  auto sums = alloc_fragment(f32, {32});
  clear(sums);
  for (const Expr n : pipelined(ceildiv(N, 64))) {
    copy(X(block(m, 32), block(n, 64)), x);
    for (auto [i, j] : parallel(32, 64)) x(i, j) *= x(i, j);
    reduce_sum(x, sums, 1, {.clear = false});
  }
  copy(sums, Y(block(m, 32)));
  return k.finish();
}

int main() {
  const CompiledProgram program(squared_norms(), {.device = has_gpu() ? Device::gpu : Device::sim});
  const HostTensor x = HostTensor::random(f16, {100, 200}, 1);
  const HostTensor y(f32, {100});
  program.run({x, y});

  const HostTensor expected(f32, {100});
  for (int64_t i = 0; i < 100; ++i) {
    double sum = 0;
    for (const double value : x.slice(0, i, 1).values()) sum += value * value;
    expected.set({i}, sum);
  }
  const Comparison comparison = compare(y, expected);
  std::cout << "squared_norms on " << device_name(program.device()) << ": " << comparison.message << '\n'
            << "its PTX has " << program.emit(Form::ptx, {x, y}).size() << " bytes\n";
  return comparison.ok ? 0 : 1;
}
