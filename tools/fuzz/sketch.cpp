// What follows from a sketch's data: types, names, accesses and schedules.
#include "tools/fuzz/sketch.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <span>
#include <utility>

namespace tlc::fuzz {
namespace {

constexpr int64_t kRelayedRows = 16;

void add_own_accesses(const Statement& statement, Accesses& found) {
  if (statement.kind == Kind::kDeclare) return;

  walk_terms(statement, [&](const Term& term) {
    if (term.op != Op::kElement) return;
    (is_target(statement, term) ? found[term.number].writes : found[term.number].reads) = true;
    found[term.number].reads |= statement.kind == Kind::kAtomic && &term == statement.terms.data();
  });
  for (const View& view : statement.views) {
    const bool is_destination = &view == &statement.views.back();
    const bool accumulates = statement.kind == Kind::kGemm ? !statement.gemm.clear : statement.accumulate;
    found[view.buffer].writes |= is_destination;
    found[view.buffer].reads |= !is_destination || accumulates;
  }
}

}  // namespace

Term apply(Op op, std::vector<Term> operands) {
  const auto is = [&](size_t operand, int64_t number) {
    return operands[operand].op == Op::kConstant && operands[operand].number == number;
  };
  if (op == Op::kAdd && is(0, 0)) return operands[1];
  if ((op == Op::kAdd && is(1, 0)) || (op == Op::kMultiply && (is(1, 1) || is(0, 0)))) return operands[0];
  const DType dtype = is_comparison(op) ? tl::boolean : operands[op == Op::kSelect ? 1 : 0].dtype;
  return {op, dtype, 0, std::move(operands)};
}

Shape Sketch::reduced_shape(const Statement& reduction) const {
  Shape shape = shape_of(reduction.views[0]);
  for (const int axis : axes_of(reduction))
    if (axis != reduction.axis) shape[reduction.axis] *= std::exchange(shape[axis], 1);
  return shape;
}

std::vector<int> axes_of(const Statement& reduction) {
  std::vector<int> axes(reduction.axes);
  std::iota(axes.begin(), axes.end(), reduction.axis);
  return axes;
}

Term converted(Term term, DType dtype) {
  return term.dtype == dtype ? std::move(term) : Term{Op::kCast, dtype, 0, {std::move(term)}};
}

Term real(double number, DType dtype) {
  return {Op::kReal, dtype, std::bit_cast<uint32_t>(static_cast<float>(rounded(number, dtype)))};
}

double real_of(const Term& constant) { return std::bit_cast<float>(static_cast<uint32_t>(constant.number)); }

Term call(Function function, Term operand) {
  const DType dtype = function >= Function::kIsNan ? tl::boolean : operand.dtype;
  return {Op::kFunction, dtype, static_cast<int64_t>(function), {std::move(operand)}};
}

Shape Sketch::shape_of(const View& view) const {
  if (view.subscripts.empty()) return buffers[view.buffer].shape;
  Shape shape;
  for (const Subscript& subscript : view.subscripts)
    if (subscript.size > 0) shape.push_back(subscript.size);
  return shape;
}

std::string Sketch::buffer_name(int64_t buffer) const {
  return fmt::format("{}{}", "Tsrv"[static_cast<int>(buffers[buffer].space)], buffer);
}

std::string Sketch::scalar_name(int64_t name) const {
  return fmt::format("{}{}", "naj"[static_cast<int>(names[name].kind)], name);
}

std::string Sketch::extent_name(int64_t buffer, size_t dim) const {
  return fmt::format("{}_{}", buffer_name(buffer), dim);
}

int64_t elements(const Shape& shape) {
  int64_t product = 1;
  for (const int64_t extent : shape) product *= extent;
  return product;
}

std::vector<int> reversed_dims(const Shape& shape) {
  std::vector<int> dims(shape.size());
  std::iota(dims.rbegin(), dims.rend(), 0);
  return dims;
}

bool is_target(const Statement& statement, const Term& term) {
  if (statement.kind == Kind::kAtomic && statement.terms.size() > 2 && &term == &statement.terms[2])
    return true;
  const bool assigns =
      statement.kind == Kind::kAssign || statement.kind == Kind::kVariable || statement.kind == Kind::kAtomic;
  return assigns && &term == statement.terms.data();
}

bool is_fp8(DType dtype) { return dtype == tl::e4m3 || dtype == tl::e5m2; }

bool is_float(DType dtype) {
  return dtype == tl::f16 || dtype == tl::bf16 || dtype == tl::f32 || is_fp8(dtype);
}

bool is_signed(DType dtype) {
  return is_float(dtype) || dtype == tl::i8 || dtype == tl::i16 || dtype == tl::i32 || dtype == tl::i64;
}

Accesses accesses(const Statement& statement) {
  Accesses found;
  const std::span alone(&statement, 1);
  walk(alone, [&](const Statement& inner) { add_own_accesses(inner, found); });
  return found;
}

Accesses accesses(const Block& block) {
  Accesses found;
  walk(block, [&](const Statement& statement) { add_own_accesses(statement, found); });
  return found;
}

std::vector<int64_t> arguments(const Sketch& sketch) {
  std::set<int64_t> used;
  const auto note = [&](const Term& term) {
    if (term.op == Op::kName && sketch.names[term.number].kind != Name::Kind::kIndex)
      used.insert(term.number);
  };
  for (const Term& extent : sketch.grid) walk_term(extent, note);
  walk(sketch.body, [&](const Statement& statement) { walk_terms(statement, note); });
  return {used.begin(), used.end()};
}

std::vector<int64_t> outermost_tiles(const Sketch& sketch) {
  std::vector<int64_t> tiles;
  for (const auto& [buffer, access] : accesses(sketch.body)) {
    const Space space = sketch.buffers[buffer].space;
    if (space == Space::kShared || space == Space::kFragment) tiles.push_back(buffer);
  }
  walk(sketch.body, [&](const Statement& statement) {
    if (statement.kind == Kind::kDeclare) std::erase(tiles, statement.views[0].buffer);
  });
  return tiles;
}

int64_t relay_points(const Buffer& tensor) { return tl::ceildiv(tensor.shape[0], kRelayedRows); }

View relay_part(const Sketch& sketch, int64_t tensor) {
  const Buffer& buffer = sketch.buffers[tensor];
  View view = {tensor};
  for (const int64_t extent : buffer.shape) view.subscripts.push_back({constant(0), extent});
  const Term point = {Op::kName, tl::i64, buffer.relay.value_or(0)};
  view.subscripts[0] = {apply(Op::kMultiply, {point, constant(kRelayedRows)}), kRelayedRows};
  return view;
}

tl::PipelineOptions pipeline_options(const Statement& loop) {
  tl::PipelineOptions options{.num_stages = loop.num_stages};
  if (!loop.scheduled) return options;
  int64_t count = 0;
  for (const Statement& statement : loop.body) {
    if (statement.kind == Kind::kDeclare) continue;
    const auto [stage, order] = statement.placement;
    if (order < 0 || options.order.empty() || options.order.back() != order) {
      options.order.push_back(order);
      options.stage.push_back(stage);
      options.group.emplace_back();
    }
    options.group.back().push_back(count++);
  }
  if (std::ssize(options.group) == count) options.group.clear();
  return options;
}

}  // namespace tlc::fuzz
