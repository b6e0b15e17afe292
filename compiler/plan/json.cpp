// Launch plans as JSON.
#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <stdexcept>

#include "compiler/plan/plan.h"

template <>
struct nlohmann::adl_serializer<std::optional<int64_t>> {
  static void to_json(json& out, const std::optional<int64_t>& value) { out = value ? json(*value) : json(); }
  static void from_json(const json& in, std::optional<int64_t>& value) {
    if (!in.is_null()) value = in.get<int64_t>();
  }
};

namespace tlc::plan {
namespace {

void expect(bool holds, std::string_view problem) {
  if (!holds) throw std::runtime_error(fmt::format("invalid launch plan: {}", problem));
}

void expect_index(int64_t index, size_t count, std::string_view what) {
  if (index < 0 || static_cast<size_t>(index) >= count)
    expect(false, fmt::format("there is no {} {}", what, index));
}

std::span<const std::string_view> names(Opcode) { return opcode_names(); }

std::span<const std::string_view> names(Use) {
  static constexpr auto kNames =
      std::to_array<std::string_view>({"input", "output", "inout", "workspace", "scratch"});
  return kNames;
}

std::span<const std::string_view> names(Argument::Kind) {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"value", "address", "tensor_map", "counter", "status", "clipped_map", "failure_mark", "call_number"});
  return kNames;
}

template <typename Enum>
void write_name(nlohmann::json& out, Enum value) {
  out = names(value)[static_cast<size_t>(value)];
}

template <typename Enum>
void read_name(const nlohmann::json& in, Enum& value) {
  const auto name = in.get<std::string>();
  const auto known = names(value);
  const auto found = std::ranges::find(known, name);
  expect(found != known.end(), fmt::format("unknown name '{}'", name));
  value = static_cast<Enum>(found - known.begin());
}

void validate(const Signature& signature) {
  const size_t count = signature.formulas.size();
  for (size_t id = 0; id < count; ++id) {
    const Formula& formula = signature.formulas[id];
    expect(formula.bits >= 1 && formula.bits <= 64, "a formula has 1 to 64 bits");
    for (const FormulaId operand : std::span(formula.operands).first(operand_count(formula.opcode)))
      expect_index(operand, id, "earlier formula");
    for (const FormulaId operand : formula.operands) expect_index(operand, count, "formula");
    if (formula.opcode == Opcode::Size) expect_index(formula.value, signature.sizes.size(), "size");
    if (formula.opcode == Opcode::Scalar) expect_index(formula.value, signature.scalars.size(), "scalar");
    if (formula.opcode == Opcode::Stride) {
      expect_index(formula.value, signature.tensors.size(), "tensor");
      expect_index(formula.dim, signature.tensors[formula.value].extents.size(), "dimension");
    }
  }
  for (const Tensor& tensor : signature.tensors)
    for (const FormulaId extent : tensor.extents) expect_index(extent, count, "formula");
  for (const Requirement& requirement : signature.requirements)
    expect_index(requirement.condition, count, "formula");
  for (const std::vector<FormulaId>& grid : signature.grids)
    for (const FormulaId axis : grid) expect_index(axis, count, "formula");
}

void validate(const Argument& argument, const Signature& signature) {
  if (argument.kind == Argument::Kind::Value)
    expect_index(argument.index, signature.formulas.size(), "formula");
  if (argument.kind == Argument::Kind::Address || argument.is_map())
    expect_index(argument.index, signature.tensors.size(), "tensor");
  if (argument.kind == Argument::Kind::Counter) expect_index(argument.index, kMaxCounters, "counter");
  if (!argument.is_map()) return;
  const size_t rank = signature.tensors[argument.index].extents.size();
  expect(argument.dims.size() == rank && argument.box.size() == rank, "a tensor map has its tensor's rank");
  for (const int64_t dim : argument.dims) expect_index(dim, rank, "dimension");
  expect_index(argument.clip.dim, rank, "dimension");
  for (const FormulaId id : {argument.clip.start, argument.clip.extent})
    expect_index(id, signature.formulas.size(), "formula");
}

}  // namespace

// NOLINTBEGIN(misc-use-internal-linkage): the JSON library finds these by argument-dependent lookup.
void to_json(nlohmann::json& out, Opcode value) { write_name(out, value); }
void to_json(nlohmann::json& out, Use value) { write_name(out, value); }
void to_json(nlohmann::json& out, Argument::Kind value) { write_name(out, value); }
void from_json(const nlohmann::json& in, Opcode& value) { read_name(in, value); }
void from_json(const nlohmann::json& in, Use& value) { read_name(in, value); }
void from_json(const nlohmann::json& in, Argument::Kind& value) { read_name(in, value); }
// NOLINTEND(misc-use-internal-linkage)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Formula, opcode, bits, value, dim, operands)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Tensor, name, use, type, extents)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Size, name, example)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scalar, name, type, fallback)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Requirement, condition, message, location)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Signature, name, formulas, tensors, sizes, scalars, requirements, grids)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Facts, contiguous_dim, alignment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assumption, facts, wanted_alignment)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Argument::Clip, dim, start, extent)

// NOLINTBEGIN(misc-use-internal-linkage): as above.
void to_json(nlohmann::json& out, const Argument& argument) {
  out = {{"kind", argument.kind}, {"index", argument.index}, {"type", argument.type},
         {"dims", argument.dims}, {"box", argument.box},     {"swizzle", argument.swizzle}};
  if (argument.kind == Argument::Kind::ClippedMap) out["clip"] = argument.clip;
}

void from_json(const nlohmann::json& in, Argument& argument) {
  argument = {in.at("kind"), in.at("index"), in.at("type"), in.at("dims"), in.at("box"), in.at("swizzle")};
  if (argument.kind == Argument::Kind::ClippedMap) argument.clip = in.at("clip");
}
// NOLINTEND(misc-use-internal-linkage)

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Kernel, name, location, points, blocks, threads, shared_bytes, cluster,
                                   blocks_per_sm, entry_registers, checks, arguments)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Plan, signature, target, wide, assumptions, kernels)

namespace {

std::string write(nlohmann::json json, int version) {
  json["version"] = version;
  return json.dump(-1, ' ', /*ensure_ascii=*/true, nlohmann::json::error_handler_t::replace);
}

template <typename Value>
Value read(std::string_view text) {
  Value value;
  try {
    const auto json = nlohmann::json::parse(text);
    const int version = json.at("version");
    expect(version >= 1 && version <= kPlanVersion,
           fmt::format("its version is {}, and this tlc reads 1 to {}", version, kPlanVersion));
    json.get_to(value);
  } catch (const nlohmann::json::exception& error) {
    expect(false, error.what());
  }
  return value;
}

}  // namespace

std::string to_json(const Plan& plan) {
  int version = std::ranges::count(plan.signature.tensors, Use::Scratch, &Tensor::use) > 0 ? 2 : 1;
  for (const Kernel& kernel : plan.kernels)
    for (const Argument& argument : kernel.arguments)
      if (argument.kind > Argument::Kind::Status) version = 2;
  return write(plan, version);
}

std::string to_json(const Signature& signature) { return write(signature, 1); }

Signature signature_from_json(std::string_view text) {
  auto signature = read<Signature>(text);
  validate(signature);
  return signature;
}

Plan plan_from_json(std::string_view text) {
  auto plan = read<Plan>(text);
  validate(plan.signature);
  expect(plan.assumptions.size() == plan.signature.tensors.size(), "each tensor needs an assumption");
  for (const Kernel& kernel : plan.kernels) {
    expect_index(kernel.points, plan.signature.formulas.size(), "formula");
    expect_index(kernel.blocks, plan.signature.formulas.size(), "formula");
    for (const Argument& argument : kernel.arguments) validate(argument, plan.signature);
  }
  return plan;
}

}  // namespace tlc::plan
