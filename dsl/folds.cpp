// Scans, argmax, and reductions by the user's function.
//
// A scan or reduction is a binary tree of fragments: element j of a level combines elements 2j and 2j + 1 of
// the one below. A scan then goes down again, and leaves in each node what comes before it. So the function
// needs no identity and need not commute, and the layouts decide which levels take registers alone, shuffles
// or shared memory.
#include "dsl/composition.h"
#include "dsl/nibbles.h"
#include "tl/dsl/algorithms.h"
#include "tl/dsl/math.h"

namespace tl {
using namespace detail;
namespace {

using Buffers = std::vector<Buffer>;

class Folder {
 public:
  Folder(const char* function, const Buffers& sources, const Buffers& destinations, int axis,
         const CombineTuples& combine, SourceLocation where)
      : function_(function),
        sources_(sources),
        destinations_(destinations),
        axis_(axis),
        combine_(combine),
        at_{where} {
    if (sources.empty() || sources.size() != destinations.size()) {
      fail(where, fmt::format("{} needs a destination for each of its sources, and has {} for {}", function,
                              destinations.size(), sources.size()));
    }
    demand_axis(function, sources.front(), axis, where);
    for (const Buffer& source : sources) demand_shape(function, source, shape(), where);
  }

  void reduce() {
    for (const Buffer& destination : destinations_)
      with_kept_dims(function_, destination, sources_.front(), axis_, at_.where);
    as_one_statement(at_.where, [&] {
      Buffers level = leaves();
      while (length(level) > 1) level = Buffers(parents(level, std::nullopt));
      for (const auto [total, destination] : llvm::zip_equal(level, destinations_))
        reshape(total, destination, at_.where);
    });
  }

  void scan(bool reverse) {
    for (const Buffer& destination : destinations_) demand_shape(function_, destination, shape(), at_.where);
    reverse_ = reverse;
    as_one_statement(at_.where, [&] {
      const Buffers level = leaves();
      if (length(level) > 1) descend(level, true);
      for (const auto [result, destination] : llvm::zip_equal(level, destinations_))
        copy(result, destination, at_.where);
    });
  }

 private:
  [[nodiscard]] const std::vector<int64_t>& shape() const { return sources_.front().shape(); }
  [[nodiscard]] int64_t length(const Buffers& level) const { return level.front().shape()[axis_]; }

  static Tuple read(const Buffers& buffers, const Index& index) {
    Tuple values;
    for (const Buffer& buffer : buffers) values.push_back(buffer.element(index));
    return values;
  }
  void write(const Buffers& buffers, const Index& index, const Tuple& values) const {
    for (const auto [buffer, value] : llvm::zip_equal(buffers, values)) buffer.element(index) = at_(value);
  }

  [[nodiscard]] Tuple combined(const Tuple& earlier, const Tuple& later) const {
    const Tuple values = combine_(earlier, later);
    if (values.size() != earlier.size())
      fail(at_.where, fmt::format("the function of this {} gives {} values, not {}", function_, values.size(),
                                  earlier.size()));
    Tuple converted;
    for (const auto [value, like] : llvm::zip_equal(values, earlier))
      converted.push_back(cast(like.dtype(), at_(value)));
    return converted;
  }
  [[nodiscard]] Tuple choose(const Expr& condition, const Tuple& then, const Tuple& otherwise) const {
    Tuple chosen;
    for (const auto [first, second] : llvm::zip_equal(then, otherwise))
      chosen.push_back(if_then_else(at_(condition), first, second));
    return chosen;
  }

  [[nodiscard]] Buffers new_level(int64_t length) const {
    Buffers level;
    for (const Buffer& destination : destinations_) {
      const DType dtype = unpacked_type(destination.dtype());
      level.push_back(allocate_for(destination, "_level", tile::Space::Fragment,
                                   is_float(dtype) ? f32 : dtype, resized(shape(), axis_, length),
                                   at_.where));
    }
    return level;
  }

  [[nodiscard]] Buffers leaves() const {
    Buffers level = new_level(shape()[axis_]);
    for_each_index(shape(), at_.where,
                   [&](const Index& index) { write(level, index, read(sources_, index)); });
    return level;
  }

  // The level above. `earlier` gets the child of each node that comes first.
  [[nodiscard]] Buffers parents(const Buffers& level, const std::optional<Buffers>& earlier) const {
    const int64_t count = length(level);
    Buffers above = new_level(ceildiv(count, 2));
    for_each_index(above.front().shape(), at_.where, [&](const Index& index) {
      const Operand left = at_(index[axis_] * 2);
      const Operand right = at_(left + 1);
      Tuple first = read(level, at_.moved(index, axis_, Expr(left.node())));
      Tuple second =
          read(level, at_.moved(index, axis_, count % 2 == 0 ? Expr(right.node()) : min(right, count - 1)));
      if (reverse_) std::swap(first, second);
      if (earlier) write(*earlier, index, first);
      write(above, index,
            count % 2 == 0 ? combined(first, second) : choose(right < count, combined(first, second), first));
    });
    return above;
  }

  // Replaces each node with all that comes before it, and with its own value too if `inclusive`. The first
  // node has nothing before it, and keeps a value that nothing uses.
  void descend(const Buffers& level, bool inclusive) const {
    const int64_t count = length(level);
    const Buffers earlier = new_level(ceildiv(count, 2));
    const Buffers above = parents(level, earlier);
    if (length(above) > 1) descend(above, false);
    for_each_index(level.front().shape(), at_.where, [&](const Index& index) {
      const Operand& node = index[axis_];
      const Index parent = at_.moved(index, axis_, node / 2);
      const auto is_first = [&](const Operand& position, int64_t of) {
        return position == (reverse_ ? of - 1 : 0);
      };
      const Expr is_second =
          reverse_ ? (at_(node % 2) == 0) && at_(!is_first(node, count)) : at_(node % 2) == 1;
      const Tuple sibling = read(earlier, parent);
      const Tuple outer = length(above) > 1 ? read(above, parent) : sibling;
      const Tuple both = length(above) > 1 ? choose(is_first(parent[axis_], length(above)), sibling,
                                                    combined(outer, sibling))
                                           : sibling;
      const Tuple before = choose(is_second, both, outer);
      const Tuple own = read(level, index);
      write(level, index, inclusive ? choose(is_first(node, count), own, combined(before, own)) : before);
    });
  }

  const char* function_;
  const Buffers& sources_;
  const Buffers& destinations_;
  int axis_;
  const CombineTuples& combine_;
  At at_;
  bool reverse_ = false;
};

CombineTuples on_tuples(const Combine& combine) {
  return
      [&combine](const Tuple& earlier, const Tuple& later) { return Tuple{combine(earlier[0], later[0])}; };
}

// Two of the built-in reductions, which stay in registers whatever the source's layout.
void find_extreme(const char* function, decltype(&reduce_max) reduction, const Buffer& source,
                  const Buffer& destination, int axis, SourceLocation where) {
  with_kept_dims(function, destination, source, axis, where);
  const int64_t count = source.shape()[axis];
  demand_indices(function, destination, count, where);
  as_one_statement(where, [&] {
    const std::string name = name_of(source, where);
    const std::vector<int64_t> kept = resized(source.shape(), axis, 1);
    const Buffer best = alloc_fragment(source.dtype() == boolean ? u8 : unpacked_type(source.dtype()), kept,
                                       name + "_best", where);
    const Buffer places = alloc_fragment(i32, source.shape(), name + "_places", where);
    const Buffer first = alloc_fragment(i32, kept, name + "_first", where);
    reduction(source, best, axis, {}, where);
    for_each_index(source.shape(), where, [&](const Index& index) {
      Index row = index;
      row[axis] = {0, where};
      const Operand value(source.element(index), where);
      const Operand wins((value == best.element(row)) || Operand(isnan(value), where), where);
      places.element(index) = {if_then_else(wins, index[axis], count), where};
    });
    reduce_min(places, first, axis, {}, where);
    reshape(first, destination, where);
  });
}

}  // namespace

void reduce_argmax(const Buffer& source, const Buffer& destination, int axis, SourceLocation where) {
  find_extreme("reduce_argmax", reduce_max, source, destination, axis, where);
}

void reduce_argmin(const Buffer& source, const Buffer& destination, int axis, SourceLocation where) {
  find_extreme("reduce_argmin", reduce_min, source, destination, axis, where);
}

void reduce_with(const Buffers& sources, const Buffers& destinations, int axis, const CombineTuples& combine,
                 SourceLocation where) {
  Folder("reduce_with", sources, destinations, axis, combine, where).reduce();
}

void reduce_with(const Buffer& source, const Buffer& destination, int axis, const Combine& combine,
                 SourceLocation where) {
  reduce_with(Buffers{source}, Buffers{destination}, axis, on_tuples(combine), where);
}

void scan(const Buffers& sources, const Buffers& destinations, int axis, const CombineTuples& combine,
          ScanOptions options, SourceLocation where) {
  Folder("scan", sources, destinations, axis, combine, where).scan(options.reverse);
}

void scan(const Buffer& source, const Buffer& destination, int axis, const Combine& combine,
          ScanOptions options, SourceLocation where) {
  scan(Buffers{source}, Buffers{destination}, axis, on_tuples(combine), options, where);
}

void cumsum(const Buffer& source, const Buffer& destination, int axis, ScanOptions options,
            SourceLocation where) {
  const Combine add = [where](const Expr& a, const Expr& b) { return Operand(a, where) + b; };
  Folder("cumsum", {source}, {destination}, axis, on_tuples(add), where).scan(options.reverse);
}

}  // namespace tl
