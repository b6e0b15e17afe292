// Triangular systems. Substitution inverts the blocks of 16 on the diagonal. Batched products then join
// neighbouring blocks, until one is left:
//
//   | A  0 |^-1     |  A^-1         0    |
//   | C  D |     =  | -D^-1 C A^-1  D^-1 |
#include "dsl/composition.h"
#include "tl/dsl/algorithms.h"
#include "tl/dsl/math.h"

namespace tl {
using namespace detail;
namespace {

using tile::Space;

constexpr int64_t kBlock = 16;

template <class T>
std::vector<T> joined(std::vector<T> first, std::initializer_list<T> rest) {
  first.insert(first.end(), rest);
  return first;
}

// Inverts lower triangles, which are padded with an identity to a block times a power of two.
class Inverter {
 public:
  Inverter(const Buffer& a, TriangularOptions options, SourceLocation where)
      : options_(options),
        at_{where},
        batch_(a.shape().begin(), a.shape().end() - 2),
        order_(a.shape().back()),
        block_(std::min(order_, kBlock)),
        padded_(block_ * static_cast<int64_t>(std::bit_ceil<uint64_t>(ceildiv(order_, block_)))),
        matrix_(allocate_for(a, "_inverse", Space::Shared, f32, joined(batch_, {padded_, padded_}), where)) {
    for_each_index(matrix_.shape(), where, [&](const Index& index) {
      const Operand& i = index.end()[-2];
      const Operand& j = index.back();
      const auto inside = [&](const Operand& position) {
        return padded_ == order_ ? position : at_(min(position, order_ - 1));
      };
      const Expr counts = (options.unit_diagonal ? j < i : j <= i) && at_(i < order_);
      matrix_.element(index) =
          at_(if_then_else(at_(counts), cast(f32, at_(a.element(place(index, inside(i), inside(j))))),
                           cast(f32, at_(i == j))));
    });
  }

  [[nodiscard]] Buffer run() const {
    substitute();
    for (int64_t size = block_; size < padded_; size *= 2) join(size);
    std::vector<Subscript> used(batch_.size(), Range(all, at_.where));
    return matrix_.slice(joined(used, {Subscript(range(at_(0), order_)), Subscript(range(at_(0), order_))}));
  }

 private:
  [[nodiscard]] Index place(const Index& index, const Operand& row, const Operand& column) const {
    return joined(Index(index.begin(), index.begin() + std::ssize(batch_)), {row, column});
  }

  // An iteration finds one column of one block's inverse.
  void substitute() const {
    const std::vector<int64_t> columns = joined(batch_, {padded_});
    std::vector<Buffer> rows;
    for (int64_t row = 0; row < block_; ++row)
      rows.push_back(allocate_for(matrix_, "_row", Space::Fragment, f32, columns, at_.where));
    const auto start_of = [&](const Index& index) { return at_(at_(index.back() / block_) * block_); };
    for_each_index(columns, at_.where, [&](const Index& index) {
      const Operand start = start_of(index);
      const auto entry = [&](int64_t row, int64_t column) {
        return at_(matrix_.element(place(index, at_(start + row), at_(start + column))));
      };
      std::vector<Operand> x;
      for (int64_t row = 0; row < block_; ++row) {
        Operand rest = at_(cast(f32, at_(index.back() == start + row)));
        for (int64_t column = 0; column < row; ++column)
          rest = at_(fma(at_(-entry(row, column)), x[column], rest));
        const Operand value = options_.unit_diagonal ? rest : at_(rest / entry(row, row));
        x.push_back(at_(if_then_else(at_(index.back() > start + row), 0, value)));
        rows[row].element(index) = x.back();
      }
    });
    for_each_index(columns, at_.where, [&](const Index& index) {
      for (int64_t row = 0; row < block_; ++row)
        matrix_.element(place(index, at_(start_of(index) + row), index.back())) =
            at_(rows[row].element(index));
    });
  }

  // One of the four quarters of each pair of blocks.
  [[nodiscard]] Buffer quarter(int64_t size, int down, int across) const {
    const auto element = [=, this](const Index& index) {
      const Operand start = at_(index.end()[-3] * (2 * size));
      return matrix_.element(place(index, at_(at_(start + down * size) + index.end()[-2]),
                                   at_(at_(start + across * size) + index.back())));
    };
    return make_view(f32, joined(batch_, {padded_ / (2 * size), size, size}),
                     {.element = element, .base = matrix_}, at_.where);
  }

  void join(int64_t size) const {
    const Buffer corner = quarter(size, 1, 0);
    const Buffer left = allocate_for(matrix_, "_product", Space::Fragment, f32, corner.shape(), at_.where);
    const Buffer whole = allocate_for(matrix_, "_product", Space::Fragment, f32, corner.shape(), at_.where);
    const GemmOptions options{.clear = true, .tf32 = options_.tf32};
    gemm(quarter(size, 1, 1), corner, left, options, at_.where);
    gemm(left, quarter(size, 0, 0), whole, options, at_.where);
    for_each_index(corner.shape(), at_.where,
                   [&](const Index& index) { corner.element(index) = at_(-at_(whole.element(index))); });
  }

  TriangularOptions options_;
  At at_;
  std::vector<int64_t> batch_;
  int64_t order_;
  int64_t block_;
  int64_t padded_;
  Buffer matrix_;
};

void demand_square(const char* function, const Buffer& a, SourceLocation where) {
  demand_box(function, a, where);
  if (a.shape().size() < 2 || a.shape().back() != a.shape().end()[-2])
    fail(where, fmt::format("{} needs square matrices in the last two dimensions, not {}", function,
                            label(a, where)));
}

Buffer inverse_of(const Buffer& a, TriangularOptions options, SourceLocation where) {
  if (!options.upper) return Inverter(a, options, where).run();
  return Inverter(a.transposed(where), options, where).run().transposed(where);
}

}  // namespace

void invert_triangular(const Buffer& a, const Buffer& inverse, TriangularOptions options,
                       SourceLocation where) {
  demand_square("invert_triangular", a, where);
  demand_shape("invert_triangular", inverse, a.shape(), where);
  as_one_statement(where, [&] { copy(inverse_of(a, options, where), inverse, where); });
}

void solve_triangular(const Buffer& a, const Buffer& b, const Buffer& x, TriangularOptions options,
                      SourceLocation where) {
  demand_square("solve_triangular", a, where);
  demand_box("solve_triangular", b, where);
  const std::vector<int64_t> shape =
      resized(a.shape(), static_cast<int>(a.shape().size()) - 1, b.shape().back());
  for (const Buffer& operand : {b, x}) demand_shape("solve_triangular", operand, shape, where);
  as_one_statement(where, [&] {
    const Buffer inverse = inverse_of(a, options, where);
    const Buffer sides = allocate_for(b, "_stored", Space::Shared, f32, shape, where);
    const Buffer solution = allocate_for(x, "_result", Space::Fragment, f32, shape, where);
    copy(b, sides, where);
    gemm(inverse, sides, solution, {.clear = true, .tf32 = options.tf32}, where);
    copy(solution, x, where);
  });
}

}  // namespace tl
