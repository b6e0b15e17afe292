// Lesson 7: y = x sigmoid(beta x) gate, and its gradients.
#include <tl/dsl.h>

using namespace tl;

namespace {

Expr swish(const Expr& x, const Expr& beta) { return x * sigmoid(beta * x); }

// The inputs that both programs have.
struct Inputs {
  Inputs(Kernel& k, Parameters& parameters)
      : dtype(parameters.dtype("dtype", bf16, "x")),
        M(k.dims(Size{"M", 512})),
        N(k.dims(Size{"N", 2048})),
        X(k.input("x", dtype, {M, N})),
        Gate(k.input("gate", dtype, {M, N})),
        beta(k.scalar("beta", f32, 1.0)) {}

  DType dtype;
  Expr M, N;
  Buffer X, Gate;
  Expr beta;
};

}  // namespace

Program swiglu(Parameters& parameters) {
  Kernel k("swiglu");
  const auto [dtype, M, N, X, Gate, beta] = Inputs(k, parameters);
  auto Y = k.output("y", dtype, {M, N});
  auto [part, row] = k.grid(ceildiv(N, 1024), M);
  for (const Expr i : parallel(1024)) {
    const Expr at = part * 1024 + i;
    Y(row, at) = swish(X(row, at), beta) * Gate(row, at);
  }
  return k.finish();
}
TL_PROGRAM(swiglu, "lesson 7: a gated activation", swiglu);

Program swiglu_backward(Parameters& parameters) {
  Kernel k("swiglu_backward");
  const auto [dtype, M, N, X, Gate, beta] = Inputs(k, parameters);
  auto dY = k.input("d_y", dtype, {M, N});
  auto dX = k.output("d_x", dtype, {M, N});
  auto dGate = k.output("d_gate", dtype, {M, N});
  auto [part, row] = k.grid(ceildiv(N, 1024), M);
  for (const Expr i : parallel(1024)) {
    const Expr at = part * 1024 + i;
    const Expr slope = derivative([&](const Expr& x) { return swish(x, beta); }, X(row, at));
    dX(row, at) = slope * dY(row, at) * Gate(row, at);
    dGate(row, at) = swish(X(row, at), beta) * dY(row, at);
  }
  return k.finish();
}
TL_PROGRAM(swiglu_backward, "lesson 7: its gradients", swiglu_backward);
