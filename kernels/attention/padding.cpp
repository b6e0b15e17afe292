// Between padded sequences [B, S, ...] and packed ones [T, ...].
#include <algorithm>

#include "kernels/host/parameters.h"
#include "kernels/sequences.h"
#include "tl/kernels/attention.h"

namespace tl::kernels {
namespace {

// A block moves this many rows, each this far along its last dimension.
constexpr int64_t kRows = 32;
constexpr int64_t kColumns = 128;

enum class Direction : uint8_t { pad, unpad };

std::vector<Operand> joined(std::vector<Operand> leading, const std::vector<Operand>& trailing) {
  for (const Operand& operand : trailing) leading.push_back(operand);
  return leading;
}

Program move_rows(Direction direction, const PaddingConfig& config) {
  const bool pads = direction == Direction::pad;
  const std::string name = pads ? "pad" : "unpad";
  if (config.trailing_dims < 0 || config.trailing_dims > TensorView::kMaxRank - 2)
    throw Error(name + ": a row must have from 0 to 6 dimensions, not " +
                std::to_string(config.trailing_dims));

  Kernel k(name);
  auto [entries, S, T] = k.dims(Size{"bounds", 5}, Size{"S", 4096}, Size{"T", 8192});
  const Expr B = entries - 1;
  k.require(B >= 0, "'cu_seqlens' must hold at least its first 0");
  std::vector<Operand> row;
  std::optional<Expr> vectors = 1;  // of a row, each along its last dimension
  for (int dim = 0; dim < config.trailing_dims; ++dim) {
    if (dim > 0) vectors.emplace(*vectors * row.back());
    row.emplace_back(
        k.dims(Size{("D" + std::to_string(dim)).c_str(), dim + 1 == config.trailing_dims ? 128 : 16}));
  }
  auto from =
      k.input(pads ? "packed" : "padded", config.dtype, pads ? joined({T}, row) : joined({B, S}, row));
  auto bounds =
      k.input("cu_seqlens", index_type(name.c_str(), "cu_seqlens", config.cu_seqlens_dtype), {entries});
  auto to = k.output(pads ? "padded" : "packed", config.dtype, pads ? joined({B, S}, row) : joined({T}, row));
  const int64_t columns = row.empty() ? 1 : kColumns;

  const Expr b = k.grid(ceildiv(B + 1, kColumns));
  for (const Expr i : parallel(kColumns)) check_bounds("cu_seqlens", bounds, b * kColumns + i, B, T, S);

  // To unpad, sequence B stands for the rows after the last one, and reads zeros.
  auto [part, vector, m, sequence] = k.grid(row.empty() ? Expr(1) : ceildiv(row.back(), columns), *vectors,
                                            max(ceildiv(S, kRows), 1), pads ? B : B + 1);
  const Rows rows = rows_of(bounds, sequence, B, T);
  std::vector<Operand> at;
  for (std::optional<Expr> rest = vector; at.size() + 1 < row.size();
       rest.emplace(*rest / max(row[at.size() - 1], 1)))
    at.emplace_back(*rest % max(row[at.size()], 1));
  // The rows after the last sequence may be more than S.
  const Expr rounds = pads ? Expr(1) : ceildiv(rows.count, max(ceildiv(S, kRows), 1) * kRows);
  const Expr first = m * rounds * kRows;
  auto tile = alloc_fragment(config.dtype, {kRows, columns}, "tile");
  for (const Expr round : serial(rounds)) {
    const auto token = [&](const Expr& i) { return first + round * kRows + i; };
    const auto element = [&, part = part](std::vector<Operand> leading, const Expr& j) {
      return joined(std::move(leading), row.empty() ? at : joined(at, {part * columns + j}));
    };
    for (auto [i, j] : parallel(kRows, columns)) {
      const Expr t = token(i);
      tile(i, j) = from.element(pads ? element({if_then_else(t < rows.count, rows.start + t, -1)}, j)
                                     : element({sequence, t}, j));
    }
    for (auto [i, j] : parallel(kRows, columns)) {
      const Expr t = token(i);
      const std::vector<Operand> place = pads ? element({sequence, t}, j) : element({rows.start + t}, j);
      when(pads ? Expr(true) : t < rows.count, [&, i = i, j = j] { to.element(place) = tile(i, j); });
    }
  }
  return k.finish();
}

}  // namespace

Program pad(const PaddingConfig& config) { return move_rows(Direction::pad, config); }
Program unpad(const PaddingConfig& config) { return move_rows(Direction::unpad, config); }

}  // namespace tl::kernels
