// Inputs of linear attention, and its results and gradients token by token in float64.
#pragma once

#include <map>

#include "tests/kernels/calls.h"

namespace tl::test {

struct LinearShape {
  std::vector<int64_t> lengths;  // all alike, unless the sequences are packed
  int64_t heads = 2;
  int64_t key_heads = heads;
  int64_t spare_rows = 0;  // after the last packed sequence
};

enum class Slope : uint8_t { gentle, steep, mixed };

class LinearProblem {
 public:
  // Keys are a common vector and `key_spread` times one of their own.
  LinearProblem(const kernels::LinearAttentionConfig& config, LinearShape shape, uint64_t seed,
                Slope slope = Slope::gentle, double key_spread = 100);

  const HostTensor& operator[](const std::string& name) const { return tensors_.at(name); }
  [[nodiscard]] std::optional<TensorView> find(const std::string& name) const;
  [[nodiscard]] std::vector<Argument> arguments(const CompiledProgram& program) const;

  // The root mean square of the error over that of the reference, for o, new_state or a gradient.
  [[nodiscard]] double error(const std::string& name) const;

 private:
  using Values = std::map<std::string, std::vector<double>>;
  struct Head;

  void add_gates(const std::vector<int64_t>& shape, uint64_t seed, Slope slope);
  [[nodiscard]] Values reference() const;

  kernels::LinearAttentionConfig config_;
  LinearShape shape_;
  std::map<std::string, HostTensor> tensors_;
  mutable Values wanted_;
};

}  // namespace tl::test
