#include "runtime/cpu/common/matmul.h"

#include <cstring>

namespace tlc::cpu {
namespace {

// Adds into `kVectors` vectors of one row of c at a time, which stay in registers for all of k. Returns the
// first column that is left.
template <int kVectors, class Number>
int64_t multiply_strips(const Matrix<Number>& a, const Matrix<Number>& b, Matrix<Number>& c, int64_t column) {
  using Vector [[gnu::vector_size(16)]] = Number;
  constexpr int64_t kWidth = sizeof(Vector) / sizeof(Number);
  for (; column + (kVectors * kWidth) <= c.columns; column += kVectors * kWidth) {
    for (int64_t row = 0; row < c.rows; ++row) {
      Number* out = &c.values[(row * c.columns) + column];
      Vector sums[kVectors];  // NOLINT(modernize-avoid-c-arrays): a template argument drops vector_size
      std::memcpy(&sums, out, sizeof sums);
      for (int64_t k = 0; k < a.columns; ++k) {
        const Number factor = a.at(row, k);
        const Number* in = &b.values[(k * b.columns) + column];
#pragma GCC unroll 8
        for (int index = 0; index < kVectors; ++index) {
          Vector vector;
          std::memcpy(&vector, in + (index * kWidth), sizeof vector);
          sums[index] += factor * vector;
        }
      }
      std::memcpy(out, &sums, sizeof sums);
    }
  }
  return column;
}

template <class Number>
void spread_poison(const Matrix<Number>& a, const Matrix<Number>& b, Matrix<Number>& c) {
  std::vector<Poison> rows(c.rows);
  std::vector<Poison> columns(c.columns);
  for (int64_t k = 0; k < a.columns; ++k) {
    for (int64_t row = 0; row < c.rows; ++row) rows[row] = rows[row] | a.poison(row, k);
    for (int64_t column = 0; column < c.columns; ++column)
      columns[column] = columns[column] | b.poison(k, column);
  }
  for (int64_t row = 0; row < c.rows; ++row)
    for (int64_t column = 0; column < c.columns; ++column)
      c.set(row, column, c.at(row, column), c.poison(row, column) | rows[row] | columns[column]);
}

template <class Number>
void multiply(const Matrix<Number>& a, const Matrix<Number>& b, Matrix<Number>& c) {
  const int64_t done = multiply_strips<2>(a, b, c, multiply_strips<8>(a, b, c, 0));
  for (int64_t row = 0; row < c.rows; ++row)
    for (int64_t column = done; column < c.columns; ++column)
      for (int64_t k = 0; k < a.columns; ++k)
        c.values[(row * c.columns) + column] += a.at(row, k) * b.at(k, column);
  if (!a.poisons.empty() || !b.poisons.empty()) spread_poison(a, b, c);
}

}  // namespace

void multiply_add(const Matrix<float>& a, const Matrix<float>& b, Matrix<float>& c) { multiply(a, b, c); }
void multiply_add(const Matrix<uint32_t>& a, const Matrix<uint32_t>& b, Matrix<uint32_t>& c) {
  multiply(a, b, c);
}

}  // namespace tlc::cpu
