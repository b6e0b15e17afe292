// Runs the language on a sketch.
#include "tools/fuzz/phrases.h"
#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {
namespace {

constexpr size_t kMaxRank = 4;

class Builder {
 public:
  explicit Builder(const Sketch& sketch) : sketch_(sketch) {}

  tl::Program build() {
    for (const int64_t id : arguments(sketch_)) {
      const Name& name = sketch_.names[id];
      const std::string text = sketch_.scalar_name(id);
      names_.emplace(id, name.kind == Name::Kind::kSize
                             ? kernel_.dims(tl::Size(text.c_str(), name.example.value_or(name.value)))
                             : kernel_.scalar(text, name.dtype,
                                              name.real ? tl::Expr(*name.real) : tl::Expr(name.value)));
    }
    for (const auto& [id, access] : accesses(sketch_.body))
      if (sketch_.buffers[id].space == Space::kTensor) declare_tensor(id, access);
    for (const auto& [id, given] : relayed_) relay(id, given, buffers_.at(id));
    const std::map<int64_t, tl::Buffer> scalars = relay_scalars();
    begin_grid();
    for (const auto& [id, scalar] : scalars) {
      names_.erase(id);
      names_.emplace(id, scalar());
    }
    for (const int64_t id : outermost_tiles(sketch_)) declare_tile(id);
    run(sketch_.body);
    for (const auto& [id, access] : accesses(sketch_.body))
      if (access.writes && relayed_.contains(id)) relay(id, buffers_.at(id), relayed_.at(id));
    return kernel_.finish();
  }

 private:
  void declare_tensor(int64_t id, Access access) {
    const Buffer& tensor = sketch_.buffers[id];
    std::vector<tl::Operand> shape;
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      const std::string size = sketch_.extent_name(id, dim);
      shape.emplace_back(tensor.is_dynamic(dim) ? kernel_.dims(tl::Size(size.c_str(), tensor.shape[dim]))
                                                : tl::Expr(tensor.shape[dim]));
    }
    const std::string name = sketch_.buffer_name(id);
    (tensor.relay ? relayed_ : buffers_)
        .emplace(id, !access.writes ? kernel_.input(name, tensor.dtype, shape)
                     : access.reads || tensor.relay
                         ? kernel_.inout(name, tensor.dtype, shape)
                         : kernel_.output(name, tensor.dtype, shape, {.zeroed = tensor.zeroed}));
    if (tensor.relay) buffers_.emplace(id, kernel_.workspace(name + "_copy", tensor.dtype, shape));
  }

  void relay(int64_t id, const tl::Buffer& from, const tl::Buffer& to) {
    const Buffer& tensor = sketch_.buffers[id];
    const int64_t point = tensor.relay.value_or(0);
    names_.emplace(point, kernel_.grid(relay_points(tensor)));
    const View part = relay_part(sketch_, id);
    const tl::Buffer source = slice(from, part);
    tl::copy(source, slice(to, part));
    names_.erase(point);
  }

  std::map<int64_t, tl::Buffer> relay_scalars() {
    std::map<int64_t, tl::Buffer> scalars;
    for (const int64_t id : arguments(sketch_)) {
      if (!sketch_.names[id].relayed) continue;
      const tl::Buffer scalar =
          kernel_.workspace(sketch_.scalar_name(id) + "_copy", sketch_.names[id].dtype, {});
      kernel_.grid(1);
      scalar() = names_.at(id);
      scalars.emplace(id, scalar);
    }
    return scalars;
  }

  void declare_tile(int64_t id) {
    const Buffer& tile = sketch_.buffers[id];
    const std::string name = sketch_.buffer_name(id);
    const tl::Buffer made = tile.space == Space::kShared ? tl::alloc_shared(tile.dtype, tile.shape, name)
                                                         : tl::alloc_fragment(tile.dtype, tile.shape, name);
    if (tile.annotation == Annotation::kSwizzled) tl::annotate_layout(made, tl::make_swizzled_layout(made));
    if (tile.annotation == Annotation::kLinear) tl::annotate_layout(made, tl::make_linear_layout(made));
    if (tile.annotation == Annotation::kDigits) {
      tl::annotate_layout(made,
                          tile.space == Space::kShared
                              ? tl::make_layout(tile.digits[0], tile.swizzle)
                              : tl::make_fragment_layout(tile.digits[0], tile.digits[1], tile.digits[2]));
    }
    buffers_.emplace(id, made);
  }

  void bind(const std::vector<int64_t>& ids, const tl::Expr& index) { names_.emplace(ids[0], index); }
  template <size_t N>
  void bind(const std::vector<int64_t>& ids, const std::array<tl::Expr, N>& indices) {
    for (size_t dim = 0; dim < N; ++dim) names_.emplace(ids[dim], indices[dim]);
  }

  void begin_grid() {
    tl::GridOptions options = sketch_.options;
    if (sketch_.group > 0) options.group.emplace(sketch_.group);
    const std::vector<tl::Expr> axes = values(sketch_.grid);
    if (axes.size() == 1) bind(sketch_.point, kernel_.grid(axes[0], options));
    if (axes.size() == 2) bind(sketch_.point, kernel_.grid(axes[0], axes[1], options));
    if (axes.size() == 3) bind(sketch_.point, kernel_.grid(axes[0], axes[1], axes[2], options));
  }

  std::vector<tl::Expr> values(const std::vector<Term>& terms) {
    std::vector<tl::Expr> result;
    for (const Term& term : terms) result.push_back(value(term));
    return result;
  }

  tl::Element element(const Term& term) {
    const tl::Buffer& buffer = buffers_.at(term.number);
    const std::vector<tl::Expr> at = values(term.operands);
    switch (at.size()) {
      case 1: return buffer(at[0]);
      case 2: return buffer(at[0], at[1]);
      case 3: return buffer(at[0], at[1], at[2]);
      default: return buffer(at[0], at[1], at[2], at[3]);
    }
  }

  tl::Expr value(const Term& term) {
    if (term.op == Op::kElement)
      return term.operands.empty() ? tl::Expr(variables_.at(term.number)) : tl::Expr(element(term));
    const std::vector<tl::Expr> x = values(term.operands);
    switch (term.op) {
      case Op::kReal: return tl::cast(term.dtype, real_of(term));
      case Op::kName: return names_.at(term.number);
      case Op::kCast: return tl::cast(term.dtype, x[0]);
      case Op::kNegate: return -x[0];
      case Op::kAbs: return tl::abs(x[0]);
      case Op::kNot: return !x[0];
      case Op::kAdd: return x[0] + x[1];
      case Op::kSubtract: return x[0] - x[1];
      case Op::kMultiply: return x[0] * x[1];
      case Op::kDivide: return x[0] / x[1];
      case Op::kModulo: return x[0] % x[1];
      case Op::kMin: return tl::min(x[0], x[1]);
      case Op::kMax: return tl::max(x[0], x[1]);
      case Op::kLess: return x[0] < x[1];
      case Op::kLessEqual: return x[0] <= x[1];
      case Op::kGreater: return x[0] > x[1];
      case Op::kGreaterEqual: return x[0] >= x[1];
      case Op::kEqual: return x[0] == x[1];
      case Op::kNotEqual: return x[0] != x[1];
      case Op::kAnd: return x[0] && x[1];
      case Op::kOr: return x[0] || x[1];
      case Op::kSelect: return tl::if_then_else(x[0], x[1], x[2]);
      case Op::kUnpack: return tl::unpack(term.dtype, x[0], x[1], static_cast<int>(term.number));
      case Op::kPtxAdd:
        return tl::inline_ptx("add.s32 $0, $1, $2;", {tl::cast(tl::i32, x[0]), tl::cast(tl::i32, x[1])},
                              tl::cast(tl::i32, x[0] + x[1]));
      case Op::kFunction: return facts_of(static_cast<Function>(term.number)).build(x[0]);
      case Op::kPow: return tl::pow(x[0], x[1]);
      case Op::kFma: return tl::fma(x[0], x[1], x[2]);
      case Op::kClamp: return tl::clamp(x[0], x[1], x[2]);
      default: return sketch_.needs_type(term) ? tl::cast(term.dtype, term.number) : tl::Expr(term.number);
    }
  }

  // The language takes subscripts as C++ arguments of two types, so they are gathered one at a time.
  template <class... Done>
  tl::Buffer slice(const tl::Buffer& whole, const View& view, const Done&... done) {
    if constexpr (sizeof...(Done) < kMaxRank) {
      if (sizeof...(Done) < view.subscripts.size()) {
        const Subscript& next = view.subscripts[sizeof...(Done)];
        const tl::Expr offset = value(next.offset);
        return next.size > 0 ? slice(whole, view, done..., tl::range(offset, next.size))
                             : slice(whole, view, done..., offset);
      }
    }
    if constexpr ((std::same_as<Done, tl::Range> || ...))
      return whole(done...);
    else
      return whole;
  }

  template <class Loop>
  void run_loop(const Statement& statement, const Loop& loop) {
    for (const auto& indices : loop) {
      bind(statement.indices, indices);
      run(statement.body);
    }
  }

  void run_parallel(const Statement& statement) {
    const Shape& n = statement.extents;
    if (n.size() == 1) run_loop(statement, tl::parallel(n[0]));
    if (n.size() == 2) run_loop(statement, tl::parallel(n[0], n[1]));
    if (n.size() == 3) run_loop(statement, tl::parallel(n[0], n[1], n[2]));
  }

  void run_assignment(const Statement& statement) {
    const Term& target = statement.terms[0];
    const tl::Expr source = value(statement.terms[1]);
    if (statement.kind == Kind::kVariable)
      variables_.try_emplace(target.number, target.dtype, source);
    else if (target.operands.empty())
      variables_.at(target.number) = source;
    else
      element(target) = source;
  }

  void run_atomic(const Statement& statement) {
    const tl::Expr operand = value(statement.terms[1]);
    const tl::Element target = element(statement.terms[0]);
    const tl::Expr old = statement.reduction == Reduction::kSum   ? tl::atomic_add(target, operand)
                         : statement.reduction == Reduction::kMax ? tl::atomic_max(target, operand)
                                                                  : tl::atomic_min(target, operand);
    if (statement.terms.size() < 3) return;
    if (statement.terms[2].operands.empty())
      variables_.at(statement.terms[2].number) = old;
    else
      element(statement.terms[2]) = old;
  }

  // The branch makes it one statement of a schedule.
  void run_while(const Statement& loop, const tl::Expr& start, const tl::Expr& stop) {
    tl::when(true, [&] {
      tl::Var counter(tl::i64, start);
      tl::loop_while([&] { return counter < stop; },
                     [&] {
                       bind(loop.indices, counter);
                       run(loop.body);
                       counter += loop.step;
                     });
    });
  }

  static void run_reduction(const Statement& statement, const tl::Buffer& from, const tl::Buffer& to) {
    constexpr std::array kReductions = {tl::reduce_sum, tl::reduce_max, tl::reduce_min, tl::reduce_abssum,
                                        tl::reduce_absmax};
    switch (statement.reduction) {
      case Reduction::kArgMax: tl::reduce_argmax(from, to, statement.axis); break;
      case Reduction::kArgMin: tl::reduce_argmin(from, to, statement.axis); break;
      case Reduction::kOwnSum: tl::reduce_with(from, to, statement.axis, std::plus()); break;
      default:
        kReductions.at(static_cast<size_t>(statement.reduction))(
            from, to, axes_of(statement), {.clear = !statement.accumulate}, tl::SourceLocation::current());
    }
  }

  static void run_sort(const Statement& statement, const tl::Buffer& from, const tl::Buffer& to) {
    if (statement.reduction == Reduction::kArgMax)
      argsort(from, to, statement.axis, {.descending = statement.reverse});
    else
      tl::sort(from, to, statement.axis, {.descending = statement.reverse});
  }

  static tl::Buffer disguised(const tl::Buffer& buffer, Disguise disguise) {
    return disguise == Disguise::kReshaped   ? reshaped_and_back(buffer)
           : disguise == Disguise::kComputed ? as_computed(buffer)
                                             : buffer;
  }

  void run_operation(const Statement& statement) {
    std::vector<tl::Buffer> views;
    for (const View& view : statement.views)
      views.push_back(disguised(slice(buffers_.at(view.buffer), view), view.disguise));
    const std::vector<tl::Expr> x = values(statement.terms);
    switch (statement.kind) {
      case Kind::kCopy:
        statement.accumulate ? tl::atomic_add(views[1], views[0]) : tl::copy(views[0], views[1]);
        break;
      case Kind::kPermute: tl::permute(views[0], views[1], reversed_dims(views[0].shape())); break;
      case Kind::kReshape: tl::reshape(views[0], views[1]); break;
      case Kind::kScan: tl::cumsum(views[0], views[1], statement.axis, {.reverse = statement.reverse}); break;
      case Kind::kFill: tl::fill(views[0], x[0]); break;
      case Kind::kSort: run_sort(statement, views[0], views[1]); break;
      case Kind::kInvert:
        tl::invert_triangular(sparse_triangles(views[0]), views[1],
                              {.upper = statement.reverse, .unit_diagonal = true});
        break;
      case Kind::kNarrow: copy_through(statement.narrow, views[0], views[1]); break;
      case Kind::kGemm:
        if (statement.batches == 0)
          tl::gemm(views[0], views[1], views[2], statement.gemm);
        else
          gemm_in_batches(statement.batches, views[0], views[1], views[2], statement.gemm);
        break;
      case Kind::kReduce: run_reduction(statement, views[0], views[1]); break;
      case Kind::kParallel: run_parallel(statement); break;
      case Kind::kSerial:
        statement.as_while ? run_while(statement, x[0], x[1])
                           : run_loop(statement, tl::serial(x[0], x[1], statement.step));
        break;
      case Kind::kPipelined:
        run_loop(statement, tl::pipelined(x[0], x[1], pipeline_options(statement)));
        break;
      default:
        if (statement.otherwise.empty())
          tl::when(x[0], [&] { run(statement.body); });
        else
          tl::when(x[0], [&] { run(statement.body); }, [&] { run(statement.otherwise); });
    }
  }

  void run(const Block& block) {
    for (const Statement& statement : block) {
      if (statement.kind == Kind::kDeclare)
        declare_tile(statement.views[0].buffer);
      else if (statement.kind == Kind::kVariable || statement.kind == Kind::kAssign)
        run_assignment(statement);
      else if (statement.kind == Kind::kAtomic && statement.terms.size() > 2)
        tl::when(true, [&] { run_atomic(statement); });  // as one statement
      else if (statement.kind == Kind::kAtomic)
        run_atomic(statement);
      else
        run_operation(statement);
    }
  }

  const Sketch& sketch_;
  tl::Kernel kernel_{"fuzz"};
  std::map<int64_t, tl::Expr> names_;
  std::map<int64_t, tl::Buffer> buffers_;
  std::map<int64_t, tl::Buffer> relayed_;  // the tensors whose workspaces are in `buffers_`
  std::map<int64_t, tl::Var> variables_;
};

}  // namespace

tl::Program build(const Sketch& sketch) { return Builder(sketch).build(); }

}  // namespace tlc::fuzz
