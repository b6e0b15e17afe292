#include "compiler/layout/subscripts.h"

#include <algorithm>
#include <numeric>

namespace tlc {
namespace {

int64_t count_of(Shape shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

Coordinates row_major_weights(Shape shape) {
  Coordinates weights;
  for (size_t dim = 0; dim < shape.size(); ++dim) weights.push_back(count_of(shape.subspan(dim + 1)));
  return weights;
}

int64_t weighted(Shape point, Shape weights) {
  return std::inner_product(point.begin(), point.end(), weights.begin(), int64_t{0});
}

// Appends what becomes of one digit.
bool compose(Digit digit, const Digits& moves, Digits& result) {
  int64_t place = 1;
  for (const Digit& move : moves) {
    const int64_t end = place * move.extent;
    const bool is_last = &move == &moves.back();
    if (digit.extent > 1 && (is_last || digit.stride < end)) {
      const int64_t taken = is_last ? digit.extent : std::min(digit.extent, end / digit.stride);
      if (digit.stride % place != 0 || digit.extent % taken != 0 ||
          (!is_last && end % (digit.stride * taken) != 0))
        return false;
      result.push_back({taken, move.dim, digit.stride / place * move.stride});
      digit = {digit.extent / taken, digit.dim, digit.stride * taken};
    }
    place = end;
  }
  return digit.extent == 1;
}

}  // namespace

std::optional<Layout> compose(const Layout& layout, const Moves& moves) {
  std::array<Digits, 3> axes;
  for (const Axis axis : {Axis::Register, Axis::Lane, Axis::Warp}) {
    Digits& result = axes.at(static_cast<int>(axis));
    for (const Digit& digit : layout.digits(axis)) {
      if (digit.is_replica())
        result.push_back(digit);
      else if (!compose(digit, moves[digit.dim], result))
        return std::nullopt;
    }
  }
  std::erase_if(axes[0], std::mem_fn(&Digit::is_replica));
  return Layout::fragment(axes[0], axes[1], axes[2]);
}

std::optional<Moves> inverse(const Moves& moves, Shape shape) {
  // By their strides in the other space.
  std::vector<std::vector<std::pair<int64_t, Digit>>> arrivals(shape.size());
  for (int dim = 0; dim < std::ssize(moves); ++dim) {
    int64_t place = 1;
    for (const Digit& move : moves[dim]) {
      if (move.is_replica()) return std::nullopt;
      arrivals[move.dim].emplace_back(move.stride, Digit{move.extent, dim, place});
      place *= move.extent;
    }
  }
  Moves result(shape.size());
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    std::ranges::sort(arrivals[dim], {}, &std::pair<int64_t, Digit>::first);
    int64_t reached = 1;
    for (const auto& [stride, digit] : arrivals[dim]) {
      if (stride % reached != 0) return std::nullopt;
      if (stride > reached) result[dim].push_back({stride / reached});
      result[dim].push_back(digit);
      reached = stride * digit.extent;
    }
    if (reached < shape[dim]) result[dim].push_back({(shape[dim] + reached - 1) / reached});
  }
  return result;
}

std::optional<Layout> completed(const Layout& layout, Shape shape) {
  Digits all;
  for (const Axis axis : kAxes) std::ranges::copy(layout.digits(axis), std::back_inserter(all));
  std::ranges::sort(all, {}, &Digit::stride);
  Digits registers = layout.digits(Axis::Register);
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    int64_t reached = 1;
    for (const Digit& digit : all) {
      if (digit.dim != dim) continue;
      registers.insert(reached == 1 ? registers.begin() : registers.end(),
                       {std::max<int64_t>(digit.stride / reached, 1), dim, reached});
      reached = digit.stride * digit.extent;
    }
    registers.push_back({(shape[dim] + reached - 1) / reached, dim, reached});
  }
  Layout result = Layout::fragment(registers, layout.digits(Axis::Lane), layout.digits(Axis::Warp));
  return result.fault(shape) ? std::nullopt : std::optional(std::move(result));
}

bool next_point(std::span<int64_t> point, Shape extents) {
  for (size_t dim = point.size(); dim-- > 0;) {
    if (++point[dim] < extents[dim]) return true;
    point[dim] = 0;
  }
  return false;
}

Subscripts::Subscripts(Shape extents, Shape shape, std::vector<Table> tables)
    : extents_(extents.begin(), extents.end()),
      shape_(shape.begin(), shape.end()),
      tables_(std::move(tables)) {}

Subscripts Subscripts::plain(Shape shape) {
  std::vector<Table> tables;
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    Table& table = tables.emplace_back(Coordinates(shape.size()), std::vector<int64_t>(shape[dim]));
    table.weights[dim] = shape[dim] > 1 ? 1 : 0;
    std::iota(table.values.begin(), table.values.end(), 0);
  }
  return {shape, shape, std::move(tables)};
}

bool Subscripts::find(Shape iteration, Coordinates& element) const {
  if (!std::ranges::equal(iteration, extents_, std::less())) return false;
  element.resize(shape_.size());
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    element[dim] = tables_[dim].values[weighted(iteration, tables_[dim].weights)];
    if (element[dim] < 0 || element[dim] >= shape_[dim]) return false;
  }
  return true;
}

std::vector<int64_t> Subscripts::elements() const {
  const Coordinates weights = row_major_weights(shape_);
  std::vector<int64_t> numbers;
  Coordinates iteration(extents_.size());
  Coordinates element;
  for (bool more = true; more; more = next_point(iteration, extents_))
    numbers.push_back(find(iteration, element) ? weighted(element, weights) : -1);
  return numbers;
}

bool Subscripts::follow(int loop_dim) const {
  return std::ranges::any_of(tables_, [&](const Table& table) { return table.weights[loop_dim] != 0; });
}

std::optional<DimMap> Subscripts::as_projection() const {
  DimMap map(shape_.size(), kNoDim);
  for (size_t dim = 0; dim < shape_.size(); ++dim) {
    if (shape_[dim] == 1) continue;
    const auto& [weights, values] = tables_[dim];
    const auto followed = static_cast<int>(std::ranges::find(weights, 1) - weights.begin());
    int64_t next = 0;
    if (std::ssize(values) != shape_[dim] || extents_[followed] != shape_[dim] ||
        std::ranges::count(map, followed) > 0 ||
        !std::ranges::all_of(values, [&](int64_t value) { return value == next++; }))
      return std::nullopt;
    map[dim] = followed;
  }
  return map;
}

std::optional<Moves> Subscripts::as_moves() const {
  Moves moves(extents_.size());
  for (size_t loop_dim = 0; loop_dim < extents_.size(); ++loop_dim) {
    const auto moved = [&](int64_t index, int dim) {
      return tables_[dim].values[index * tables_[dim].weights[loop_dim]] - tables_[dim].values[0];
    };
    for (int64_t place = 1; place < extents_[loop_dim]; place *= moves[loop_dim].back().extent) {
      Digit& move = moves[loop_dim].emplace_back(Digit{.extent = 2});
      for (int dim = 0; dim < std::ssize(shape_); ++dim) {
        if (moved(place, dim) == 0) continue;
        if (!move.is_replica() || std::abs(moved(place, dim)) >= shape_[dim]) return std::nullopt;
        move = {2, dim, std::abs(moved(place, dim))};
      }
      const auto goes_on = [&](int64_t count) {
        for (int dim = 0; dim < std::ssize(shape_); ++dim)
          if (moved(count * place, dim) != count * moved(place, dim)) return false;
        return true;
      };
      while (move.extent * place < extents_[loop_dim] && goes_on(move.extent)) ++move.extent;
    }
  }
  return moves;
}

bool Subscripts::are_distinct() const {
  for (int dim = 0; dim < std::ssize(extents_); ++dim)
    if (extents_[dim] > 1 && !follow(dim)) return false;
  if (as_projection()) return true;
  std::vector<bool> is_named(count_of(shape_));
  for (const int64_t element : elements()) {
    if (element < 0) continue;
    if (is_named[element]) return false;
    is_named[element] = true;
  }
  return true;
}

Subscripts Subscripts::inverse() const {
  const Table none{row_major_weights(shape_), std::vector<int64_t>(count_of(shape_), -1)};
  std::vector<Table> tables(extents_.size(), none);
  Coordinates iteration(extents_.size());
  for (const int64_t element : elements()) {
    for (size_t dim = 0; element >= 0 && dim < tables.size(); ++dim)
      tables[dim].values[element] = iteration[dim];
    next_point(iteration, extents_);
  }
  return {shape_, extents_, std::move(tables)};
}

}  // namespace tlc
