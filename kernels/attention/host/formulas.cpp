#include "kernels/attention/host/formulas.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <map>
#include <sstream>

#include "kernels/attention/options/block_mask.h"

namespace tl::kernels {
namespace {

using Step = std::vector<std::string>;
using Operands = std::vector<Expr>;

struct Operation {
  size_t operands;
  std::function<Expr(const Operands&)> apply;
};

Expr real(const Expr& x) { return cast(f32, x); }

Expr divide(const Expr& a, const Expr& b) {
  const auto reciprocal = static_cast<float>(1 / known_value(b).value_or(0));
  return std::isnormal(reciprocal) ? a * reciprocal : a / b;
}

// Past the end of a sequence a divisor may read as 0.
Expr floor_divide(const Expr& a, const Expr& b) {
  return (a + b).dtype() == f32 ? floor(a / b) : a / if_then_else(b == 0, 1, b);
}

const std::map<std::string, Operation>& operations() {
  const auto unary = [](Expr (*function)(const Operand&)) {
    return Operation{1, [=](const Operands& x) { return function(x[0]); }};
  };
  const auto binary = [](Expr (*function)(const Operand&, const Operand&)) {
    return Operation{2, [=](const Operands& x) { return function(x[0], x[1]); }};
  };
  const auto wrapping = [](DType dtype) {
    return Operation{1, [=](const Operands& x) { return cast(i64, cast(dtype, x[0])); }};
  };
  static const std::map<std::string, Operation> kOperations = {
      {"add", binary(operator+)},
      {"sub", binary(operator-)},
      {"mul", binary(operator*)},
      {"and", binary(operator&)},
      {"or", binary(operator|)},
      {"xor", binary(operator^)},
      {"lshift", binary(operator<<)},
      {"rshift", binary(operator>>)},
      {"eq", binary(operator==)},
      {"ne", binary(operator!=)},
      {"lt", binary(operator<)},
      {"le", binary(operator<=)},
      {"gt", binary(operator>)},
      {"ge", binary(operator>=)},
      {"minimum", binary(min)},
      {"maximum", binary(max)},
      {"pow", binary(pow)},
      {"neg", unary(operator-)},
      {"invert", unary(operator~)},
      {"abs", unary(abs)},
      {"exp", unary(exp)},
      {"exp2", unary(exp2)},
      {"expm1", unary(expm1)},
      {"log", unary(log)},
      {"log2", unary(log2)},
      {"log1p", unary(log1p)},
      {"sqrt", unary(sqrt)},
      {"rsqrt", unary(rsqrt)},
      {"tanh", unary(tanh)},
      {"sigmoid", unary(sigmoid)},
      {"erf", unary(erf)},
      {"sin", unary(sin)},
      {"cos", unary(cos)},
      {"floor", unary(floor)},
      {"ceil", unary(ceil)},
      {"round", unary(round)},
      {"isnan", unary(isnan)},
      {"isinf", unary(isinf)},
      {"float", {1, [](const Operands& x) { return real(x[0]); }}},
      {"long", {1, [](const Operands& x) { return cast(i64, x[0]); }}},
      {"uint8", wrapping(u8)},
      {"int8", wrapping(i8)},
      {"int16", wrapping(i16)},
      {"int32", wrapping(i32)},
      {"bool", {1, [](const Operands& x) { return x[0] != 0; }}},
      {"div", {2, [](const Operands& x) { return divide(real(x[0]), x[1]); }}},
      {"floor_divide", {2, [](const Operands& x) { return floor_divide(x[0], x[1]); }}},
      {"remainder", {2, [](const Operands& x) { return x[0] - floor_divide(x[0], x[1]) * x[1]; }}},
      {"where", {3, [](const Operands& x) { return if_then_else(x[0], x[1], x[2]); }}}};
  return kOperations;
}

template <class Number>
std::optional<Number> number_in(std::string_view word) {
  Number number{};
  const auto [end, error] = std::from_chars(word.begin(), word.end(), number);
  return error == std::errc() && end == word.end() ? std::optional(number) : std::nullopt;
}

class Formula {
 public:
  Formula(Parameters& parameters, const std::string& name) : name_(name) {
    std::istringstream text(parameters.text(name));
    for (std::string step; std::getline(text, step, ';');) {
      std::istringstream words(step);
      steps_.emplace_back(std::istream_iterator<std::string>(words), std::istream_iterator<std::string>());
    }
  }

  [[nodiscard]] bool is_given() const { return !steps_.empty(); }
  [[nodiscard]] bool reads(std::string_view word) const {
    return std::ranges::any_of(steps_, [&](const Step& step) { return std::ranges::count(step, word) > 0; });
  }

  [[nodiscard]] Expr value(const Position& at, const std::optional<Expr>& score = std::nullopt) const {
    std::map<std::string, Expr> names = {{"batch", at.batch}, {"head", at.head}, {"query", at.query},
                                         {"key", at.key},     {"true", true},    {"false", false}};
    if (score) names.emplace("score", *score);
    for (size_t number = 0; number < steps_.size(); ++number)
      names.emplace(fmt::format("${}", number), apply(steps_[number], names, at.tensors));
    return names.at(fmt::format("${}", steps_.size() - 1));
  }

 private:
  [[noreturn]] void refuse(const std::string& reason) const {
    throw Error(fmt::format("attention: {} {}", name_, reason));
  }

  [[nodiscard]] Expr operand(const std::string& word, const std::map<std::string, Expr>& names) const {
    if (names.contains(word)) return names.at(word);
    if (const auto integer = number_in<int64_t>(word)) return cast(i64, *integer);
    if (const auto number = number_in<double>(word)) return real(static_cast<float>(*number));
    refuse(fmt::format("has the unknown operand '{}'", word));
  }

  [[nodiscard]] Expr apply(const Step& step, const std::map<std::string, Expr>& names,
                           const std::vector<Buffer>& tensors) const {
    if (step.size() < 2) refuse("has a step without operands");
    Operands operands;
    for (size_t index = 1; index < step.size(); ++index) operands.push_back(operand(step[index], names));
    if (step[0] == "load") {
      const size_t place = number_in<size_t>(step[1]).value_or(SIZE_MAX);
      if (place >= tensors.size() || tensors[place].shape().size() != operands.size() - 1)
        refuse(fmt::format("needs a tensor captured_{} of {} dimensions", step[1], operands.size() - 1));
      return load(tensors[place], step, operands);
    }
    const auto found = operations().find(step[0]);
    if (found == operations().end() || found->second.operands != operands.size())
      refuse(fmt::format("has the unknown operation '{}' of {} operands", step[0], operands.size()));
    return found->second.apply(operands);
  }

  // A negative index counts from the end. Positions are left as they are, so that rows share their loads.
  static Expr load(const Buffer& tensor, const Step& step, const Operands& operands) {
    std::vector<Operand> place;
    for (size_t dim = 0; dim + 1 < operands.size(); ++dim) {
      const Expr& index = operands[dim + 1];
      const bool is_position = std::isalpha(step[dim + 2].front()) != 0;
      place.emplace_back(is_position ? index : if_then_else(index < 0, index + tensor.extent(dim), index));
    }
    const Expr element = tensor.element(place);
    const bool is_float = std::ranges::count(std::array{f16, bf16, f32, e4m3, e5m2}, tensor.dtype()) > 0;
    return tensor.dtype() == boolean ? element : cast(is_float ? f32 : i64, element);
  }

  std::string name_;
  std::vector<Step> steps_;
};

struct Captured {
  DType dtype;
  int rank;
};

std::vector<Buffer> declare(Kernel& k, const std::vector<Captured>& captured) {
  std::vector<Buffer> tensors;
  for (const auto& [dtype, rank] : captured) {
    const std::string name = captured_name(tensors.size());
    std::vector<Operand> shape;
    shape.reserve(rank);
    for (int dim = 0; dim < rank; ++dim) shape.emplace_back(k.dims(fmt::format("{}_{}", name, dim).c_str()));
    tensors.push_back(k.input(name, dtype, shape));
  }
  return tensors;
}

}  // namespace

std::string captured_name(size_t place) { return fmt::format("captured_{}", place); }

AttentionHooks read_hooks(Parameters& parameters) {
  const Formula score(parameters, "score_formula");
  const Formula mask(parameters, "mask_formula");
  std::vector<Captured> captured;
  while (const std::optional<int> rank = parameters.rank(captured_name(captured.size()))) {
    const std::string name = captured_name(captured.size());
    captured.push_back({parameters.dtype(name + "_dtype", f32, name), *rank});
  }
  AttentionHooks hooks = {.declare = [captured](Kernel& k) { return declare(k, captured); }};
  if (score.is_given())
    hooks.score = [score](const Expr& x, const Position& at) { return real(score.value(at, x)); };
  if (mask.is_given()) {
    hooks.mask = [mask](const Position& at) { return mask.value(at) != 0; };
    hooks.mask_per_batch = mask.reads("batch");
    hooks.mask_per_head = mask.reads("head");
  }
  if (!parameters.has("kv_indices")) return hooks;
  const auto [per_batch, per_head] = parameters.read([](const CallInfo& call) {
    return std::array{call.extent("kv_indices", 0) != 1, call.extent("kv_indices", 1) != 1};
  });
  constexpr int64_t kUsualSide = 128;
  return with_block_mask(hooks, {.queries = parameters.integer("mask_block_queries", kUsualSide),
                                 .keys = parameters.integer("mask_block_keys", kUsualSide),
                                 .per_batch = per_batch,
                                 .per_head = per_head,
                                 .has_full_blocks = parameters.has("full_kv_indices")});
}

}  // namespace tl::kernels
