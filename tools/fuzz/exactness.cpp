// Runs a sketch on intervals: one for all the elements of each buffer, and every loop as often as it may.
#include <algorithm>

#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

struct Interval {
  int64_t low = 0;
  int64_t high = 0;

  [[nodiscard]] Interval with(Interval other) const {
    return {std::min(low, other.low), std::max(high, other.high)};
  }
  [[nodiscard]] Interval magnitude() const { return {0, std::max(high, -low)}; }
  Interval operator+(Interval other) const { return {low + other.low, high + other.high}; }
  Interval operator-() const { return {-high, -low}; }
  Interval operator*(Interval other) const {
    const auto [least, most] =
        std::minmax({low * other.low, low * other.high, high * other.low, high * other.high});
    return {least, most};
  }
};

Interval exact_range(DType dtype) {
  // Two bits short of f32's, as tensor cores align their addends before they round.
  constexpr int64_t kWide = int64_t{1} << 22;
  switch (dtype) {
    case tl::boolean: return {0, 1};
    case tl::i8: return {INT8_MIN + 1, INT8_MAX};
    case tl::u8: return {0, UINT8_MAX};
    case tl::i16: return {INT16_MIN + 1, INT16_MAX};
    case tl::u16: return {0, UINT16_MAX};
    case tl::f16: return {-2048, 2048};
    case tl::bf16: return {-256, 256};
    case tl::e4m3: return {-16, 16};
    case tl::e5m2: return {-8, 8};
    default: return {is_signed(dtype) ? -kWide : 0, kWide};
  }
}

// Nothing for a buffer of which some element may be unwritten.
using State = std::vector<std::optional<Interval>>;

State merged(State a, const State& b) {
  for (size_t buffer = 0; buffer < a.size(); ++buffer)
    a[buffer] = a[buffer] && b[buffer] ? std::optional(a[buffer]->with(*b[buffer])) : std::nullopt;
  return a;
}

class Interpreter {
 public:
  explicit Interpreter(const Sketch& sketch) : sketch_(sketch) {
    for (const Name& name : sketch.names) names_.push_back({name.value, name.value});
    for (const Buffer& buffer : sketch.buffers) {
      const Interval start = {is_signed(buffer.dtype) ? -buffer.magnitude : 0, buffer.magnitude};
      state_.push_back(buffer.space == Space::kTensor ? std::optional(as(buffer.dtype, start))
                                                      : std::nullopt);
    }
  }

  std::optional<int64_t> work() {
    for (size_t axis = 0; axis < sketch_.grid.size(); ++axis) {
      const int64_t extent = std::max<int64_t>(value(sketch_.grid[axis]).high, 1);
      names_[sketch_.point[axis]] = {0, extent - 1};
      copies_ *= extent;
    }
    run(sketch_.body);
    return exact_ ? std::optional(work_) : std::nullopt;
  }

 private:
  Interval as(DType dtype, Interval value) {
    const Interval range = exact_range(dtype);
    if (sketch_.rounds && is_float(dtype)) return range;
    if (dtype != tl::boolean && value.low >= range.low && value.high <= range.high) return value;
    exact_ &= dtype == tl::boolean || sketch_.rounds;
    return range;
  }

  Interval read(int64_t buffer) {
    exact_ &= state_[buffer].has_value();
    return state_[buffer].value_or(Interval());
  }

  void write(int64_t buffer, Interval value, bool whole) {
    value = as(sketch_.buffers[buffer].dtype, value);
    if (whole)
      state_[buffer] = value;
    else if (state_[buffer])
      state_[buffer] = state_[buffer]->with(value);
  }

  void write(const View& view, Interval value) {
    const bool whole = view.subscripts.empty() && sketch_.buffers[view.buffer].space != Space::kTensor;
    write(view.buffer, value, whole);
  }

  Interval unchecked(const Term& term, const std::vector<Interval>& x) {
    switch (term.op) {
      case Op::kConstant: return {term.number, term.number};
      case Op::kName: return names_[term.number];
      case Op::kElement: return read(term.number);
      case Op::kCast: return x[0];
      case Op::kNegate: return -x[0];
      case Op::kAbs: return x[0].magnitude();
      case Op::kUnpack:
        return {is_signed(term.operands[0].dtype) ? -(1 << term.number) / 2 : 0, (1 << term.number) - 1};
      case Op::kPtxAdd:
      case Op::kAdd: return x[0] + x[1];
      case Op::kSubtract: return x[0] + -x[1];
      case Op::kMultiply: return x[0] * x[1];
      case Op::kDivide: return x[0].with({});
      case Op::kModulo: return {0, x[1].high - 1};
      case Op::kMin: return {std::min(x[0].low, x[1].low), std::min(x[0].high, x[1].high)};
      case Op::kMax: return {std::max(x[0].low, x[1].low), std::max(x[0].high, x[1].high)};
      case Op::kSelect: return x[1].with(x[2]);
      default: return {0, 1};
    }
  }

  Interval value(const Term& term) {
    std::vector<Interval> operands;
    for (const Term& operand : term.operands) operands.push_back(value(operand));
    work_ += term.op == Op::kElement ? copies_ : 0;
    return as(term.dtype, unchecked(term, operands));
  }

  // Whether the parallel loop that is running reaches every element of a tile through these subscripts.
  [[nodiscard]] bool covers(const Term& target) const {
    const Buffer& buffer = sketch_.buffers[target.number];
    if (buffer.space == Space::kVariable) return true;
    if (buffer.space == Space::kTensor || parallel_ == nullptr) return false;
    for (size_t dim = 0; dim < buffer.shape.size(); ++dim) {
      const Term& subscript = target.operands[dim];
      if (subscript.op != Op::kName || std::ranges::count(parallel_->indices, subscript.number) == 0 ||
          names_[subscript.number].high + 1 != buffer.shape[dim])
        return false;
    }
    return true;
  }

  void run_gemm(const Statement& gemm) {
    const int64_t depth = sketch_.shape_of(gemm.views[0])[gemm.gemm.transpose_a ? 0 : 1];
    const View& c = gemm.views[2];
    const Interval sum =
        (read(gemm.views[0].buffer) * read(gemm.views[1].buffer)).with({}) * Interval{depth, depth};
    const Interval result = gemm.gemm.clear ? sum : sum + read(c.buffer);
    write(c, result);
    // Tensor cores keep fewer bits of a sum of 8-bit floats.
    if (is_fp8(sketch_.buffers[gemm.views[0].buffer].dtype)) as(tl::f16, result);
    constexpr int64_t kTensorCoreGain = 32;
    work_ += copies_ * elements(sketch_.shape_of(c)) * depth /
             (suits_tensor_cores(sketch_, gemm) ? kTensorCoreGain : 2);
  }

  void run_reduce(const Statement& reduce) {
    const View& destination = reduce.views[1];
    const int64_t count = sketch_.reduced_shape(reduce)[reduce.axis];
    if (reduce.reduction == Reduction::kArgMax || reduce.reduction == Reduction::kArgMin) {
      read(reduce.views[0].buffer);
      return write(destination, {0, count - 1});
    }
    Interval result = as(sketch_.buffers[destination.buffer].dtype, read(reduce.views[0].buffer));
    if (reduce.reduction == Reduction::kAbsSum || reduce.reduction == Reduction::kAbsMax)
      result = result.magnitude();
    const bool sums = reduce.reduction == Reduction::kSum || reduce.reduction == Reduction::kAbsSum ||
                      reduce.reduction == Reduction::kOwnSum;
    if (sums) result = result.with({}) * Interval{count, count};
    if (reduce.accumulate)
      result = sums ? result + read(destination.buffer) : result.with(read(destination.buffer));
    write(destination, result);
  }

  void run_library(const Statement& statement) {
    constexpr int64_t kWorkOfAnElement = 16;
    const Shape shape = sketch_.shape_of(statement.views[0]);
    Interval x = read(statement.views[0].buffer);
    if (statement.kind == Kind::kNarrow) {
      const Interval range = statement.narrow == tl::i4   ? Interval{-8, 7}
                             : statement.narrow == tl::u4 ? Interval{0, 15}
                                                          : Interval{-4, 4};
      x = x.low >= range.low && x.high <= range.high ? x
          : statement.narrow == tl::e2m1             ? Interval{-6, 6}
                                                     : range;
    } else if (statement.kind == Kind::kInvert) {
      // The inverse is 1 - n + n n.
      const Interval size =
          x.magnitude() * x.magnitude() * Interval{0, shape.back()} + x.magnitude() + Interval{0, 1};
      x = as(tl::f32, size.with(-size));
    } else if (statement.reduction == Reduction::kArgMax) {
      x = {0, shape[statement.axis] - 1};
    }
    write(statement.views[1], x);
    work_ += copies_ * elements(shape) * kWorkOfAnElement;
  }

  // Every grid point and parallel iteration may add to the same element.
  Interval run_atomic(int64_t buffer, Interval operand, Reduction kind) {
    operand = as(sketch_.buffers[buffer].dtype, operand);
    write(buffer,
          kind == Reduction::kSum ? read(buffer) + operand.with({}) * Interval{copies_, copies_}
                                  : operand.with(read(buffer)),
          false);
    work_ += copies_;
    return read(buffer);
  }

  void run_atomic(const Statement& atomic) {
    value(atomic.terms[0]);
    const Interval old = run_atomic(atomic.terms[0].number, value(atomic.terms[1]), atomic.reduction);
    if (atomic.terms.size() > 2) write(atomic.terms[2].number, old, covers(atomic.terms[2]));
  }

  void run_parallel(const Statement& loop) {
    for (size_t dim = 0; dim < loop.extents.size(); ++dim)
      names_[loop.indices[dim]] = {0, loop.extents[dim] - 1};
    parallel_ = &loop;
    copies_ *= elements(loop.extents);
    run(loop.body);
    copies_ /= elements(loop.extents);
    parallel_ = nullptr;
  }

  // The body is run at least once, so that even a loop of no trips holds sensible statements.
  void run_loop(const Statement& loop) {
    constexpr int64_t kMostTrips = 16;
    const Interval start = value(loop.terms[0]);
    const Interval stop = value(loop.terms[1]);
    names_[loop.indices[0]] = {start.low, std::max(start.low, stop.high - 1)};
    const int64_t fewest = tl::ceildiv(stop.low - start.high, loop.step);
    const int64_t most = std::max<int64_t>(tl::ceildiv(stop.high - start.low, loop.step), 1);
    exact_ &= most <= kMostTrips;
    State after = state_;
    for (int64_t trip = 1; trip <= most && exact_; ++trip) {
      run(loop.body);
      after = trip <= fewest ? state_ : merged(after, state_);
    }
    state_ = after;
  }

  void run_branch(const Statement& branch) {
    value(branch.terms[0]);
    State other = state_;
    run(branch.body);
    std::swap(other, state_);
    run(branch.otherwise);
    state_ = merged(state_, other);
  }

  void run(const Block& block) {
    for (const Statement& statement : block) {
      const std::vector<View>& views = statement.views;
      for (const View& view : views)
        for (const Subscript& subscript : view.subscripts) value(subscript.offset);
      if (!views.empty() && statement.kind != Kind::kDeclare)
        work_ += copies_ * elements(sketch_.shape_of(views[0]));
      switch (statement.kind) {
        case Kind::kDeclare: state_[views[0].buffer].reset(); break;
        case Kind::kVariable:
        case Kind::kAssign:
          for (const Term& subscript : statement.terms[0].operands) value(subscript);
          write(statement.terms[0].number, value(statement.terms[1]), covers(statement.terms[0]));
          work_ += copies_;
          break;
        case Kind::kAtomic: run_atomic(statement); break;
        case Kind::kCopy:
        case Kind::kPermute:
        case Kind::kReshape:
          if (statement.accumulate)
            run_atomic(views[1].buffer, read(views[0].buffer), Reduction::kSum);
          else
            write(views[1], read(views[0].buffer));
          break;
        case Kind::kFill: write(views[0], value(statement.terms[0])); break;
        case Kind::kGemm: run_gemm(statement); break;
        case Kind::kSort:
        case Kind::kInvert:
        case Kind::kNarrow: run_library(statement); break;
        case Kind::kScan:
        case Kind::kReduce: run_reduce(statement); break;
        case Kind::kParallel: run_parallel(statement); break;
        case Kind::kSerial:
        case Kind::kPipelined: run_loop(statement); break;
        case Kind::kWhen: run_branch(statement); break;
      }
    }
  }

  const Sketch& sketch_;
  std::vector<Interval> names_;
  State state_;
  const Statement* parallel_ = nullptr;
  int64_t copies_ = 1;  // of the statement that is running: grid points times parallel iterations
  int64_t work_ = 0;
  bool exact_ = true;
};

}  // namespace

std::optional<int64_t> exact_work(const Sketch& sketch) { return Interpreter(sketch).work(); }

}  // namespace tlc::fuzz
