// The matrix product behind gemm on `ref` and the tensor cores on `sim`.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/cpu/common/lanes.h"

namespace tlc::cpu {

// Dense and row-major.
template <class Number>
struct Matrix {
  int64_t rows, columns;
  std::vector<Number> values;
  std::vector<Poison> poisons;  // empty while every value is defined

  Matrix(int64_t rows, int64_t columns) : rows(rows), columns(columns), values(rows * columns) {}

  Number at(int64_t row, int64_t column) const { return values[(row * columns) + column]; }
  Poison poison(int64_t row, int64_t column) const {
    return poisons.empty() ? Poison() : poisons[(row * columns) + column];
  }
  void set(int64_t row, int64_t column, Number value, Poison poison) {
    values[(row * columns) + column] = value;
    if (!poison) return;
    poisons.resize(values.size());
    poisons[(row * columns) + column] = poison.spread();
  }
};

// c += a b, adding in the order of k. An undefined value spoils its row or column of c, even against a zero,
// since it may be a NaN.
void multiply_add(const Matrix<float>& a, const Matrix<float>& b, Matrix<float>& c);
void multiply_add(const Matrix<uint32_t>& a, const Matrix<uint32_t>& b, Matrix<uint32_t>& c);

}  // namespace tlc::cpu
