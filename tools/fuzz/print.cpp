// Prints a sketch as a C++ file in the language.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tl/tensor.h>

#include "tools/fuzz/sketch.h"

namespace tlc::fuzz {
namespace {

using Texts = std::vector<std::string>;

std::string_view type_name(DType dtype) { return dtype == tl::boolean ? "boolean" : tl::dtype_name(dtype); }

std::string literal(double real) {
  if (std::isnan(real)) return "std::numeric_limits<double>::quiet_NaN()";
  if (std::isinf(real)) return real > 0 ? "infinity" : "-infinity";
  return fmt::format("{:#}", static_cast<float>(real));
}

// The last argument of a call, if any option is set.
std::string braced(const Texts& fields) {
  return fields.empty() ? "" : fmt::format(", {{{}}}", fmt::join(fields, ", "));
}

template <class List>
std::string list(const List& items) {
  return fmt::format("{{{}}}", fmt::join(items, ", "));
}

class Printer {
 public:
  explicit Printer(const Sketch& sketch) : sketch_(sketch) {}

  std::string print() {
    line("Kernel k(\"fuzz\");");
    for (const int64_t id : arguments(sketch_)) {
      const Name& name = sketch_.names[id];
      if (name.kind == Name::Kind::kSize)
        line(R"(Expr {0} = k.dims(Size{{"{0}", {1}}});{2})", sketch_.scalar_name(id),
             name.example.value_or(name.value),
             name.example ? fmt::format("  // {} at launch", name.value) : "");
      else
        line(R"(Expr {0} = k.scalar("{0}", {1}, {2});)", sketch_.scalar_name(id), type_name(name.dtype),
             name.real ? literal(*name.real) : fmt::to_string(name.value));
    }
    for (const auto& [id, access] : accesses(sketch_.body))
      if (sketch_.buffers[id].space == Space::kTensor) declare_tensor(id, access);
    for (const auto& [id, access] : accesses(sketch_.body)) relay(id, true);
    for (const int64_t id : arguments(sketch_))
      if (sketch_.names[id].relayed)
        line(R"(auto {0}_copy = k.workspace("{0}_copy", {1}, {{}}); k.grid(1); {0}_copy() = {0};)",
             sketch_.scalar_name(id), type_name(sketch_.names[id].dtype));
    line("auto [{}] = k.grid({}{});", names(sketch_.point), fmt::join(values(sketch_.grid), ", "),
         grid_options());
    for (const int64_t id : arguments(sketch_))
      if (sketch_.names[id].relayed) line("const Expr {0}_read = {0}_copy();", sketch_.scalar_name(id));
    for (const int64_t id : outermost_tiles(sketch_)) declare_tile(id);
    for (const Statement& statement : sketch_.body) print(statement);
    for (const auto& [id, access] : accesses(sketch_.body))
      if (access.writes) relay(id, false);
    line("return k.finish();");
    const char* header =
        has_phrases_ ? "\"" TLC_FUZZ_FOLDER "/phrases.h\"\n\nusing namespace tlc::fuzz;" : "<tl/dsl.h>\n";
    return fmt::format("// From seed {}.\n#include {}\nusing namespace tl;\n\nProgram fuzz() {{\n{}}}\n{}\n",
                       sketch_.seed, header, text_, R"(TL_PROGRAM(fuzz, "a random program", fuzz);)");
  }

 private:
  template <class... Args>
  void line(fmt::format_string<Args...> format, Args&&... args) {
    text_ += indent_ + fmt::format(format, std::forward<Args>(args)...) + "\n";
  }

  void declare_tensor(int64_t id, Access access) {
    const Buffer& tensor = sketch_.buffers[id];
    Texts shape;
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      shape.push_back(tensor.is_dynamic(dim) ? fmt::format(R"(k.dims(Size{{"{}", {}}}))",
                                                           sketch_.extent_name(id, dim), tensor.shape[dim])
                                             : fmt::to_string(tensor.shape[dim]));
    }
    Texts notes;
    if (!tensor.strides.empty()) notes.push_back("strides " + list(tensor.strides));
    if (tensor.misalignment != 0)
      notes.push_back(fmt::format("{} elements off alignment", tensor.misalignment));
    if (sketch_.rounds && is_float(tensor.dtype) && tensor.spread != Spread()) {
      notes.push_back(fmt::format("exponents {} to {}, {} specials in 1024", tensor.spread.least_exponent,
                                  tensor.spread.greatest_exponent, tensor.spread.specials));
    }
    const std::string name = sketch_.buffer_name(id);
    line(R"(auto {1}{0} = k.{2}("{0}", {3}, {4});{5}{6})", name, tensor.relay ? "given_" : "",
         !access.writes                 ? "input"
         : access.reads || tensor.relay ? "inout"
                                        : "output",
         type_name(tensor.dtype),
         list(shape) + (tensor.zeroed && !access.reads && !tensor.relay ? ", {.zeroed = true}" : ""),
         notes.empty() ? "" : "  // ", fmt::join(notes, ", "));
    if (tensor.relay)
      line(R"(auto {0} = k.workspace("{0}_copy", {1}, {2});)", name, type_name(tensor.dtype),
           list(tensor.shape));
  }

  void relay(int64_t id, bool inwards) {
    const Buffer& tensor = sketch_.buffers[id];
    if (!tensor.relay) return;
    const std::string part = slice(relay_part(sketch_, id));
    line("{{ Expr {} = k.grid({}); copy({}{}, {}{}); }}", sketch_.scalar_name(*tensor.relay),
         relay_points(tensor), inwards ? "given_" : "", part, inwards ? "" : "given_", part);
  }

  void declare_tile(int64_t id) {
    const Buffer& tile = sketch_.buffers[id];
    const std::string name = sketch_.buffer_name(id);
    line("auto {} = alloc_{}({}, {});", name, tile.space == Space::kShared ? "shared" : "fragment",
         type_name(tile.dtype), list(tile.shape));
    Texts axes;
    for (const std::vector<tl::Digit>& digits : tile.digits) {
      Texts texts;
      for (const auto& [extent, dim, stride] : digits) texts.push_back(list(Shape{extent, dim, stride}));
      axes.push_back(list(texts));
    }
    if (tile.annotation == Annotation::kDigits && tile.space == Space::kShared)
      line("annotate_layout({}, make_layout({}, {}));", name, axes[0], tile.swizzle);
    else if (tile.annotation == Annotation::kDigits)
      line("annotate_layout({}, make_fragment_layout({}));", name, fmt::join(axes, ", "));
    else if (tile.annotation != Annotation::kNone)
      line("annotate_layout({0}, make_{1}_layout({0}));", name,
           tile.annotation == Annotation::kLinear ? "linear" : "swizzled");
  }

  std::string grid_options() const {
    const tl::GridOptions& options = sketch_.options;
    Texts fields;
    const auto count = [&](const char* name, int64_t value) {
      if (value != 0) fields.push_back(fmt::format(".{} = {}", name, value));
    };
    const auto flag = [&](const char* name, std::optional<bool> value) {
      if (value) fields.push_back(fmt::format(".{} = {}", name, *value));
    };
    // Designators come in the order of the fields.
    const std::span counts(tl::kGridCounts);
    for (const auto& [name, field] : counts.first(counts.size() - 1)) count(name, options.*field);
    count("group", sketch_.group);
    constexpr std::array kPersistence = {"off", "round_robin", "queue"};
    if (options.persistence)
      fields.push_back(fmt::format(".persistence = Persistence::{}",
                                   kPersistence.at(static_cast<size_t>(*options.persistence))));
    for (const auto& [name, field] : tl::kGridSwitches) flag(name, options.*field);
    count(counts.back().name, options.*counts.back().field);
    return braced(fields);
  }

  static std::string gemm_options(const tl::GemmOptions& options) {
    Texts fields;
    if (options.transpose_a) fields.emplace_back(".transpose_a = true");
    if (options.transpose_b) fields.emplace_back(".transpose_b = true");
    constexpr std::array kPolicies = {"square", "full_row", "full_column"};
    if (options.policy)
      fields.push_back(
          fmt::format(".policy = WarpPolicy::{}", kPolicies.at(static_cast<size_t>(*options.policy))));
    if (options.clear) fields.emplace_back(".clear = true");
    if (options.tf32) fields.emplace_back(".tf32 = true");
    return braced(fields);
  }

  static std::string schedule(const Statement& loop) {
    const tl::PipelineOptions options = pipeline_options(loop);
    Texts fields;
    if (options.num_stages != 0) fields.push_back(fmt::format(".num_stages = {}", options.num_stages));
    if (!options.order.empty())
      fields.push_back(fmt::format(".order = {}, .stage = {}", list(options.order), list(options.stage)));
    Texts groups;
    for (const Shape& group : options.group) groups.push_back(list(group));
    if (!groups.empty()) fields.push_back(".group = " + list(groups));
    return braced(fields);
  }

  std::string names(const std::vector<int64_t>& ids) const {
    Texts texts;
    for (const int64_t id : ids) texts.push_back(sketch_.scalar_name(id));
    return fmt::to_string(fmt::join(texts, ", "));
  }

  Texts values(const std::vector<Term>& terms) const {
    Texts texts;
    for (const Term& term : terms) texts.push_back(value(term));
    return texts;
  }

  // An operand of an operator. C++ must not fold two constants by its own rules.
  std::string operand(const Term& term, size_t index) const {
    const Term& inner = term.operands[index];
    if (index == 0 && inner.op == Op::kConstant && term.operands.back().op == Op::kConstant)
      return fmt::format("Expr({})", value(inner));
    const bool binds = kOperators.contains(inner.op) && inner.operands.size() == 2 &&
                       !(inner.op == Op::kMultiply && term.op == Op::kAdd);
    return binds || inner.op == Op::kNegate ? "(" + value(inner) + ")" : value(inner);
  }

  std::string value(const Term& term) const {
    if (const auto symbol = kOperators.find(term.op); symbol != kOperators.end()) {
      return term.operands.size() == 1
                 ? symbol->second + operand(term, 0)
                 : fmt::format("{} {} {}", operand(term, 0), symbol->second, operand(term, 1));
    }
    const std::string x = fmt::to_string(fmt::join(values(term.operands), ", "));
    switch (term.op) {
      case Op::kReal: return fmt::format("cast({}, {})", type_name(term.dtype), literal(real_of(term)));
      case Op::kName:
        return sketch_.scalar_name(term.number) + (sketch_.names[term.number].relayed ? "_read" : "");
      case Op::kElement: return sketch_.buffer_name(term.number) + (x.empty() ? "" : "(" + x + ")");
      case Op::kCast: return fmt::format("cast({}, {})", type_name(term.dtype), x);
      case Op::kAbs: return fmt::format("tl::abs({})", x);
      case Op::kMin: return fmt::format("min({})", x);
      case Op::kMax: return fmt::format("max({})", x);
      case Op::kSelect: return fmt::format("if_then_else({})", x);
      case Op::kUnpack: return fmt::format("unpack({}, {}, {})", type_name(term.dtype), x, term.number);
      case Op::kPtxAdd:
        return fmt::format(
            R"(inline_ptx("add.s32 $0, $1, $2;", {{cast(i32, {0}), cast(i32, {1})}}, cast(i32, ({0}) + ({1}))))",
            value(term.operands[0]), value(term.operands[1]));
      case Op::kFunction:
        return fmt::format("tl::{}({})", facts_of(static_cast<Function>(term.number)).name, x);
      case Op::kPow: return fmt::format("tl::pow({})", x);
      case Op::kFma: return fmt::format("tl::fma({})", x);
      case Op::kClamp: return fmt::format("clamp({})", x);
      default:
        return sketch_.needs_type(term) ? fmt::format("cast({}, {})", type_name(term.dtype), term.number)
                                        : fmt::to_string(term.number);
    }
  }

  std::string slice(const View& view) const {
    Texts subscripts;
    for (const auto& [offset, size] : view.subscripts)
      subscripts.push_back(size > 0 ? fmt::format("range({}, {})", value(offset), size) : value(offset));
    return sketch_.buffer_name(view.buffer) +
           (subscripts.empty() ? "" : fmt::format("({})", fmt::join(subscripts, ", ")));
  }

  std::string phrase(const char* function, const std::string& arguments) {
    has_phrases_ = true;
    return fmt::format("{}({})", function, arguments);
  }

  void print_inside(const Block& block, const char* end) {
    indent_ += "  ";
    for (const Statement& statement : block) print(statement);
    indent_.resize(indent_.size() - 2);
    line("{}", end);
  }

  void print(const Statement& statement) {
    Texts slices;
    for (const View& view : statement.views) {
      const char* disguise = view.disguise == Disguise::kComputed ? "as_computed" : "reshaped_and_back";
      slices.push_back(view.disguise == Disguise::kNone ? slice(view) : phrase(disguise, slice(view)));
    }
    const std::string views = fmt::to_string(fmt::join(slices, ", "));
    const Texts x = values(statement.terms);
    const std::string indices = names(statement.indices);
    constexpr std::array kReductions = {"sum", "max", "min", "abssum", "absmax", "argmax", "argmin", "with"};
    const char* reduction = kReductions.at(static_cast<size_t>(statement.reduction));
    switch (statement.kind) {
      case Kind::kDeclare: declare_tile(statement.views[0].buffer); return;
      case Kind::kVariable: line("Var {}({}, {});", x[0], type_name(statement.terms[0].dtype), x[1]); return;
      case Kind::kAssign: line("{} = {};", x[0], x[1]); return;
      case Kind::kAtomic: {
        const std::string call = fmt::format(
            "atomic_{}({}, {});", statement.reduction == Reduction::kSum ? "add" : reduction, x[0], x[1]);
        x.size() > 2 ? line("when(true, [&] {{ {} = {} }});", x[2], call) : line("{}", call);
        return;
      }
      case Kind::kCopy:
        statement.accumulate ? line("atomic_add({}, {});", slices[1], slices[0]) : line("copy({});", views);
        return;
      case Kind::kPermute:
        line("permute({}, {});", views, list(reversed_dims(sketch_.shape_of(statement.views[0]))));
        return;
      case Kind::kReshape: line("reshape({});", views); return;
      case Kind::kScan:
        line("cumsum({}, {}{});", views, statement.axis, statement.reverse ? ", {.reverse = true}" : "");
        return;
      case Kind::kFill: line("fill({}, {});", views, x[0]); return;
      case Kind::kSort: {
        const std::string given =
            fmt::format("{}, {}, {{.descending = {}}}", views, statement.axis, statement.reverse);
        line("{};",
             statement.reduction == Reduction::kArgMax ? phrase("argsort", given) : "sort(" + given + ")");
        return;
      }
      case Kind::kInvert:
        line("invert_triangular({}, {}, {{.upper = {}, .unit_diagonal = true}});",
             phrase("sparse_triangles", slices[0]), slices[1], statement.reverse);
        return;
      case Kind::kNarrow:
        line("{};", phrase("copy_through", fmt::format("{}, {}", type_name(statement.narrow), views)));
        return;
      case Kind::kGemm: {
        const std::string options = gemm_options(statement.gemm);
        if (statement.batches == 0)
          line("gemm({}{});", views, options);
        else
          line("{};", phrase("gemm_in_batches", fmt::format("{}, {}{}", statement.batches, views,
                                                            options.empty() ? ", {}" : options)));
        return;
      }
      case Kind::kReduce:
        line("reduce_{}({}, {}{});", reduction, views,
             statement.axes > 1 ? list(axes_of(statement)) : fmt::to_string(statement.axis),
             statement.reduction == Reduction::kOwnSum ? ", std::plus()"
             : statement.accumulate                    ? ", {.clear = false}"
                                                       : "");
        return;
      case Kind::kParallel:
        line("for (auto [{}] : parallel({})) {{", indices, fmt::join(statement.extents, ", "));
        break;
      case Kind::kSerial:
        if (statement.as_while) {
          line(
              "when(true, [&] {{ const Expr stop = {2}; Var at(i64, {1}); loop_while([&] {{ return at < "
              "stop; }}, [&] {{ const Expr {0} = at; at += {3};",
              indices, x[0], x[1], statement.step);
          print_inside(statement.body, "}); });");
          return;
        }
        line("for (Expr {} : serial({}, {}, {})) {{", indices, x[0], x[1], statement.step);
        break;
      case Kind::kPipelined:
        line("for (Expr {} : pipelined({}, {}{})) {{", indices, x[0], x[1], schedule(statement));
        break;
      case Kind::kWhen:
        line("when({}, [&] {{", x[0]);
        if (!statement.otherwise.empty()) print_inside(statement.body, "}, [&] {");
        print_inside(statement.otherwise.empty() ? statement.body : statement.otherwise, "});");
        return;
    }
    print_inside(statement.body, "}");
  }

  static inline const std::map<Op, std::string> kOperators = {
      {Op::kNegate, "-"},   {Op::kNot, "!"},           {Op::kAdd, "+"},      {Op::kSubtract, "-"},
      {Op::kMultiply, "*"}, {Op::kDivide, "/"},        {Op::kModulo, "%"},   {Op::kLess, "<"},
      {Op::kEqual, "=="},   {Op::kAnd, "&&"},          {Op::kOr, "||"},      {Op::kLessEqual, "<="},
      {Op::kGreater, ">"},  {Op::kGreaterEqual, ">="}, {Op::kNotEqual, "!="}};

  const Sketch& sketch_;
  std::string text_;
  bool has_phrases_ = false;
  std::string indent_ = "  ";
};

}  // namespace

std::string print(const Sketch& sketch) { return Printer(sketch).print(); }

}  // namespace tlc::fuzz
