#include "tools/fuzz/bounds.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "tools/fuzz/sums.h"
#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

struct Undecided : std::exception {};

constexpr int64_t kOutside = -1;
using Numbers = std::vector<Number>;

// Visits the indices of a shape in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, const Visit& visit) {
  Shape index(shape.size());
  for (int64_t left = elements(shape); left > 0; --left) {
    visit(index);
    for (size_t dim = shape.size(); dim-- > 0;) {
      if (++index[dim] < shape[dim]) break;
      index[dim] = 0;
    }
  }
}

// Extends the row-major position of an element by one more subscript.
int64_t descend(int64_t position, int64_t index, int64_t extent) {
  return position == kOutside || index < 0 || index >= extent ? kOutside : position * extent + index;
}

// The elements along an axis.
struct Lines {
  Lines(const Shape& shape, int axis)
      : length(shape[axis]),
        stride(elements({shape.begin() + axis + 1, shape.end()})),
        count(elements(shape) / length) {}

  [[nodiscard]] int64_t at(int64_t line, int64_t step) const {
    return (line / stride * length + step) * stride + line % stride;
  }

  int64_t length;
  int64_t stride;
  int64_t count;
};

// The first greatest element, or the first NaN.
Enclosure argmax(const std::vector<Enclosure>& line) {
  double bar = -INFINITY;
  for (const Enclosure& x : line) bar = std::max(bar, x.low);
  const bool has_nan = std::ranges::any_of(line, [](const Enclosure& x) { return !x.has_numbers(); });
  Enclosure winners;
  bool is_beaten = has_nan;  // whether no further number can win
  for (size_t index = 0; index < line.size(); ++index) {
    const Enclosure& x = line[index];
    if (x.nan || (!is_beaten && x.high >= bar)) winners.add(static_cast<double>(index));
    if (!x.has_numbers()) break;
    is_beaten |= x.low == bar && std::ranges::none_of(line, [&](const Enclosure& y) { return y.high > bar; });
  }
  return winners;
}

class Interpreter {
 public:
  Interpreter(const Sketch& sketch, const Contents& before)
      : sketch_(sketch),
        arithmetic_(sketch.options.fused_math.value_or(true)),
        memory_(sketch.buffers.size()),
        written_(sketch.buffers.size()) {
    for (const Name& name : sketch.names) names_.push_back(name.real.value_or(name.value));
    for (const auto& [id, access] : accesses(sketch.body)) {
      memory_[id].resize(elements(sketch.buffers[id].shape));
      written_[id].resize(memory_[id].size());
    }
    for (const auto& [id, values] : before) {
      std::ranges::transform(values, memory_[id].begin(),
                             [&](double value) { return arithmetic_.number(Enclosure::of(value)); });
    }
  }

  void launch() {
    Shape grid;
    for (const Term& extent : sketch_.grid) grid.push_back(decided(extent));
    for_each_index(grid, [&](const Shape& point) {
      bind(sketch_.point, point);
      run(sketch_.body);
    });
  }

  [[nodiscard]] std::optional<Enclosure> result(int64_t buffer, size_t position) const {
    return written_[buffer][position] ? std::optional(memory_[buffer][position].value) : std::nullopt;
  }

 private:
  // ---- Memory

  [[nodiscard]] DType type_of(int64_t buffer) const { return sketch_.buffers[buffer].dtype; }

  [[nodiscard]] Number load(int64_t buffer, int64_t position) const {
    return position == kOutside ? Arithmetic::known(0) : memory_[buffer][position];
  }

  void store(int64_t buffer, int64_t position, const Number& value) {
    if (position == kOutside) return;
    Number& element = memory_[buffer][position];
    element = is_in_doubt_ ? arithmetic_.either(element, value) : value;
    written_[buffer][position] = true;
  }

  static int64_t decided(const Enclosure& index) {
    if (!index.is_single() || index.magnitude() >= 0x1p53) throw Undecided();
    return static_cast<int64_t>(index.low);
  }
  int64_t decided(const Term& term) { return decided(value(term).value); }

  // Nothing if a rounding decides it.
  std::optional<int64_t> position_of(const Term& element) {
    int64_t position = 0;
    for (size_t dim = 0; dim < element.operands.size(); ++dim) {
      const Enclosure index = value(element.operands[dim]).value;
      if (!index.is_single()) return std::nullopt;
      position = descend(position, decided(index), sketch_.buffers[element.number].shape[dim]);
    }
    return position;
  }

  int64_t target_of(const Term& element) {
    const std::optional<int64_t> position = position_of(element);
    if (!position) throw Undecided();
    return *position;
  }

  Shape positions_of(const View& view) {
    const Shape& whole = sketch_.buffers[view.buffer].shape;
    Shape offsets(whole.size());
    Shape sizes = whole;
    for (size_t dim = 0; dim < view.subscripts.size(); ++dim) {
      offsets[dim] = decided(view.subscripts[dim].offset);
      sizes[dim] = std::max<int64_t>(view.subscripts[dim].size, 1);
    }
    Shape positions;
    for_each_index(sizes, [&](const Shape& index) {
      int64_t& position = positions.emplace_back(0);
      for (size_t dim = 0; dim < whole.size(); ++dim)
        position = descend(position, offsets[dim] + index[dim], whole[dim]);
    });
    return positions;
  }

  Numbers read(const View& view, DType dtype) {
    Numbers numbers;
    for (const int64_t position : positions_of(view))
      numbers.push_back(Arithmetic::cast(load(view.buffer, position), type_of(view.buffer), dtype));
    return numbers;
  }

  void write(const View& view, const Numbers& numbers, DType dtype) {
    auto number = numbers.begin();
    for (const int64_t position : positions_of(view))
      store(view.buffer, position, Arithmetic::cast(*number++, dtype, type_of(view.buffer)));
  }

  // ---- Scalars

  void bind(const std::vector<int64_t>& names, const Shape& values) {
    for (size_t dim = 0; dim < names.size(); ++dim) names_[names[dim]] = static_cast<double>(values[dim]);
  }

  // A hash of a term's text, whatever its parallel loop calls its indices.
  uint64_t text_of(const Term& term) {
    const auto [entry, is_new] = texts_.try_emplace(&term);
    if (!is_new) return entry->second;
    uint64_t& text = entry->second;
    walk_term(term, [&](const Term& part) {
      int64_t number = part.number;
      if (part.op == Op::kName && parallel_ != nullptr) {
        const auto index = std::ranges::find(parallel_->indices, number);
        if (index != parallel_->indices.end()) number = parallel_->indices.begin() - index - 1;
      }
      text = mixed(mixed(text, number),
                   mixed(static_cast<uint64_t>(part.op), static_cast<uint64_t>(part.dtype)));
    });
    return text;
  }

  Number value(const Term& term) {
    switch (term.op) {
      case Op::kConstant: return Arithmetic::known(static_cast<double>(term.number));
      case Op::kReal: return Arithmetic::known(real_of(term));
      case Op::kName: return Arithmetic::known(names_[term.number]);
      case Op::kElement: {
        const std::optional<int64_t> position = position_of(term);
        return position ? load(term.number, *position) : arithmetic_.number(Enclosure::anything(term.dtype));
      }
      default: break;
    }
    std::array<Number, 3> operands;
    std::ranges::transform(term.operands, operands.begin(),
                           [&](const Term& operand) { return value(operand); });
    Number result = arithmetic_.apply(term, std::span(operands).first(term.operands.size()));
    // The same product of the same elements is one value, wherever it is written.
    if (term.op == Op::kMultiply && is_float(term.dtype))
      result.identity =
          mixed(mixed(text_of(term), iteration_), mixed(operands[0].identity, operands[1].identity));
    return result;
  }

  Number value_as(const Term& term, DType dtype) { return Arithmetic::cast(value(term), term.dtype, dtype); }

  void assign(const Term& target, const Number& value, DType dtype) {
    store(target.number, target_of(target), Arithmetic::cast(value, dtype, target.dtype));
  }

  // ---- Sums

  Number total(const Sum& sum, const Adder& adder) {
    Number result = arithmetic_.number(sum.total(adder));
    if (arithmetic_.in_loop && adder.dtype == tl::f32)
      result.mass = std::max<double>(sum.weight(), FLT_TRUE_MIN);
    return result;
  }

  // The sums that reach an element, from any point or iteration, come in no order.
  void add_atomically(int64_t buffer, int64_t position, Number term) {
    if (position == kOutside) return;
    Number& element = memory_[buffer][position];
    auto& [sum, identity] = atomic_sums_[mixed(buffer, position)];
    if (identity != element.identity) (sum = Sum()).add(element);
    sum.add(is_in_doubt_ ? arithmetic_.either(term, Arithmetic::known(0)) : term);
    Adder adder = Adder::of(type_of(buffer));
    // The operand, the old value and the result may each be flushed.
    if (adder.dtype == tl::f32 && sketch_.buffers[buffer].space == Space::kTensor)
      adder.absolute = 3 * FLT_MIN;
    store(buffer, position, arithmetic_.number(sum.total(adder)));
    identity = element.identity;
  }

  void run_atomic(const Statement& atomic) {
    const Term& target = atomic.terms[0];
    const Number operand = value_as(atomic.terms[1], target.dtype);
    const int64_t position = target_of(target);
    const Number old = load(target.number, position);
    const Op op = atomic.reduction == Reduction::kMax ? Op::kMax : Op::kMin;
    if (atomic.reduction == Reduction::kSum)
      add_atomically(target.number, position, operand);
    else
      store(target.number, position, arithmetic_.apply(op, target.dtype, std::array{old, operand}));
    if (atomic.terms.size() > 2) assign(atomic.terms[2], old, target.dtype);
  }

  Factor factor(const View& view, bool depth_first) {
    const Numbers numbers = read(view, type_of(view.buffer));
    const Lines lines(sketch_.shape_of(view), depth_first ? 0 : 1);
    Factor factor = {.depth = lines.length};
    for (int64_t line = 0; line < lines.count; ++line)
      for (int64_t k = 0; k < lines.length; ++k) factor.elements.push_back(numbers[lines.at(line, k)].value);
    return factor;
  }

  void run_gemm(const Statement& gemm) {
    const View& c = gemm.views[2];
    Numbers numbers = read(c, type_of(c.buffer));
    std::vector<Sum> sums(numbers.size());
    for (size_t index = 0; index < sums.size(); ++index)
      sums[index].add(gemm.gemm.clear ? Arithmetic::known(0) : numbers[index]);
    Adder adder = add_products(factor(gemm.views[0], gemm.gemm.transpose_a),
                               factor(gemm.views[1], !gemm.gemm.transpose_b), type_of(gemm.views[0].buffer),
                               gemm.gemm.tf32, suits_tensor_cores(sketch_, gemm), sums);
    adder.regroups = arithmetic_.in_loop && !gemm.gemm.clear && sketch_.options.split_k != 1;
    std::ranges::transform(sums, numbers.begin(), [&](const Sum& sum) { return total(sum, adder); });
    write(c, numbers, adder.dtype);
  }

  Number combined(Reduction kind, DType dtype, const Numbers& terms) {
    if (terms.size() == 1 && !(terms[0].value.low <= 0 && terms[0].value.high >= 0)) return terms[0];
    if (kind == Reduction::kSum || kind == Reduction::kAbsSum || kind == Reduction::kOwnSum) {
      Sum sum;
      for (const Number& term : terms) sum.add(term);
      return total(sum, Adder::of(dtype));
    }
    Number best = terms[0];
    for (const Number& term : terms)
      best = arithmetic_.apply(kind == Reduction::kMin ? Op::kMin : Op::kMax, dtype, std::array{best, term});
    return best;
  }

  void run_search(const Statement& search) {
    const Numbers source = read(search.views[0], type_of(search.views[0].buffer));
    const Lines lines(sketch_.shape_of(search.views[0]), search.axis);
    Numbers results;
    for (int64_t line = 0; line < lines.count; ++line) {
      std::vector<Enclosure> values;
      for (int64_t step = 0; step < lines.length; ++step) {
        const Enclosure& x = source[lines.at(line, step)].value;
        values.push_back(search.reduction == Reduction::kArgMax ? x : Enclosure{-x.high, -x.low, x.nan});
      }
      results.push_back(arithmetic_.number(argmax(values)));
    }
    write(search.views[1], results, tl::i32);
  }

  // Terms take the destination's type, and floats are then combined in f32.
  void run_reduce(const Statement& reduce) {
    const Reduction kind = reduce.reduction;
    if (kind == Reduction::kArgMax || kind == Reduction::kArgMin) return run_search(reduce);
    const DType stored = type_of(reduce.views[1].buffer);
    const DType working = is_float(stored) ? tl::f32 : stored;
    Numbers source = read(reduce.views[0], kind == Reduction::kOwnSum ? working : stored);
    if (kind == Reduction::kAbsSum || kind == Reduction::kAbsMax)
      for (Number& term : source) term = arithmetic_.apply(Op::kAbs, working, std::array{term});
    Numbers results = read(reduce.views[1], working);
    const Lines lines(sketch_.reduced_shape(reduce), reduce.axis);
    for (int64_t line = 0; line < lines.count; ++line) {
      Numbers terms;
      if (reduce.accumulate) terms.push_back(results[line]);
      for (int64_t step = 0; step < lines.length; ++step) terms.push_back(source[lines.at(line, step)]);
      results[line] = combined(kind, working, terms);
    }
    write(reduce.views[1], results, working);
  }

  void run_scan(const Statement& scan) {
    const DType stored = type_of(scan.views[1].buffer);
    const Adder adder = Adder::of(is_float(stored) ? tl::f32 : stored);
    Numbers numbers = read(scan.views[0], adder.dtype);
    const Lines lines(sketch_.shape_of(scan.views[0]), scan.axis);
    for (int64_t line = 0; line < lines.count; ++line) {
      Sum sum;
      for (int64_t step = 0; step < lines.length; ++step) {
        Number& number = numbers[lines.at(line, scan.reverse ? lines.length - 1 - step : step)];
        sum.add(number);
        if (step > 0) number = total(sum, adder);
      }
    }
    write(scan.views[1], numbers, adder.dtype);
  }

  // ---- Statements

  void run_copy(const Statement& copy) {
    const View& to = copy.views[1];
    const DType dtype = type_of(to.buffer);
    Numbers numbers = read(copy.views[0], dtype);
    if (copy.kind == Kind::kPermute) {
      const Shape shape = sketch_.shape_of(to);
      const Numbers source = std::exchange(numbers, {});
      for_each_index(shape, [&](const Shape& index) {
        int64_t position = 0;
        for (size_t dim = shape.size(); dim-- > 0;) position = descend(position, index[dim], shape[dim]);
        numbers.push_back(source[position]);
      });
    }
    if (!copy.accumulate) return write(to, numbers, dtype);
    auto number = numbers.begin();
    for (const int64_t position : positions_of(to)) add_atomically(to.buffer, position, *number++);
  }

  void run_parallel(const Statement& loop) {
    parallel_ = &loop;
    for_each_index(loop.extents, [&](const Shape& index) {
      bind(loop.indices, index);
      iteration_ = std::accumulate(index.begin(), index.end(), uint64_t{0}, mixed);
      run(loop.body);
    });
    parallel_ = nullptr;
    iteration_ = 0;
  }

  void run_loop(const Statement& loop) {
    const bool was_in_loop = std::exchange(arithmetic_.in_loop, true);
    const int64_t stop = decided(loop.terms[1]);
    for (int64_t index = decided(loop.terms[0]); index < stop; index += loop.step) {
      bind(loop.indices, {index});
      run(loop.body);
    }
    arithmetic_.in_loop = was_in_loop;
  }

  void run_branch(const Statement& branch) {
    const Enclosure condition = value(branch.terms[0]).value;
    const bool was_in_doubt = std::exchange(is_in_doubt_, is_in_doubt_ || !condition.is_single());
    if (!condition.is(0)) run(branch.body);
    if (!condition.is(1)) run(branch.otherwise);
    is_in_doubt_ = was_in_doubt;
  }

  void run(const Block& block) {
    for (const Statement& statement : block) {
      const std::vector<Term>& terms = statement.terms;
      switch (statement.kind) {
        case Kind::kDeclare: std::ranges::fill(memory_[statement.views[0].buffer], Number()); break;
        case Kind::kVariable:
        case Kind::kAssign: assign(terms[0], value(terms[1]), terms[1].dtype); break;
        case Kind::kAtomic: run_atomic(statement); break;
        case Kind::kCopy:
        case Kind::kPermute:
        case Kind::kReshape: run_copy(statement); break;
        case Kind::kScan: run_scan(statement); break;
        case Kind::kSort:
        case Kind::kInvert:
        case Kind::kNarrow: throw Undecided();  // only sketches that do not round have these
        case Kind::kFill:
          write(statement.views[0], Numbers(elements(sketch_.shape_of(statement.views[0])), value(terms[0])),
                terms[0].dtype);
          break;
        case Kind::kGemm: run_gemm(statement); break;
        case Kind::kReduce: run_reduce(statement); break;
        case Kind::kParallel: run_parallel(statement); break;
        case Kind::kSerial:
        case Kind::kPipelined: run_loop(statement); break;
        case Kind::kWhen: run_branch(statement); break;
      }
    }
  }

  const Sketch& sketch_;
  Arithmetic arithmetic_;
  std::vector<double> names_;
  std::vector<Numbers> memory_;
  std::vector<std::vector<bool>> written_;
  // For an element: the terms that atomics have added, and the identity of the number that they left in it.
  std::unordered_map<uint64_t, std::pair<Sum, uint64_t>> atomic_sums_;
  std::unordered_map<const Term*, uint64_t> texts_;
  const Statement* parallel_ = nullptr;
  uint64_t iteration_ = 0;    // a hash of its indices
  bool is_in_doubt_ = false;  // whether a rounding decides if the current statement runs
};

}  // namespace

Bounds bounds_after(const Sketch& sketch, const Contents& before) {
  Interpreter interpreter(sketch, before);
  bool is_decided = true;
  try {
    interpreter.launch();
  } catch (const Undecided&) {
    is_decided = false;
  }
  Bounds bounds;
  for (const auto& [id, access] : accesses(sketch.body)) {
    if (!access.writes || !before.contains(id)) continue;
    std::vector<std::optional<Enclosure>>& tensor = bounds[id];
    for (size_t position = 0; position < before.at(id).size(); ++position)
      tensor.push_back(is_decided ? interpreter.result(id, position)
                                  : Enclosure::anything(sketch.buffers[id].dtype));
  }
  return bounds;
}

}  // namespace tlc::fuzz
