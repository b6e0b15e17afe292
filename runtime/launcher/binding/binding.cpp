// Matches the arguments of a call to a program's signature, and checks them.
#include "runtime/launcher/binding/binding.h"

#include <algorithm>
#include <cmath>

#include "compiler/target/target.h"
#include "runtime/launcher/binding/names.h"
#include "runtime/launcher/binding/overlap.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc {
namespace {

using plan::Number;

template <typename Entry>
std::optional<size_t> index_of(const std::vector<Entry>& entries, std::string_view name) {
  const auto found =
      std::ranges::find_if(entries, [&](const Entry& entry) { return same_name(entry.name, name); });
  return found == entries.end() ? std::nullopt : std::optional<size_t>(found - entries.begin());
}

template <typename Entry>
std::string names_of(const std::vector<Entry>& entries) {
  std::vector<std::string_view> names;
  names.reserve(entries.size());
  for (const Entry& entry : entries) names.emplace_back(entry.name);
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

std::string_view fault_text(plan::Fault fault) {
  return fault == plan::Fault::DivisionByZero ? "divides by zero" : "overflows";
}

std::string number_text(const tl::Argument& argument) {
  if (const auto* real = std::get_if<double>(&argument.value)) return fmt::to_string(*real);
  if (const auto* natural = std::get_if<uint64_t>(&argument.value)) return fmt::to_string(*natural);
  return fmt::to_string(std::get<int64_t>(argument.value));
}

// The argument as a value of that type. An integer type takes only the integers in its range.
std::optional<int64_t> scalar_bits(const tl::Argument& argument, tl::DType dtype) {
  const auto* real = std::get_if<double>(&argument.value);
  const auto* natural = std::get_if<uint64_t>(&argument.value);
  const auto* integer = std::get_if<int64_t>(&argument.value);
  if (is_float(dtype)) {
    double value = real != nullptr ? *real : 0;
    if (natural != nullptr) value = static_cast<double>(*natural);
    if (integer != nullptr) value = static_cast<double>(*integer);
    const uint64_t bits = encode_element(dtype, value);
    if (std::isfinite(value) && std::isinf(decode_element(dtype, bits))) return std::nullopt;
    return static_cast<int64_t>(bits);
  }
  if (real != nullptr) return std::nullopt;
  const int64_t value = integer != nullptr ? *integer : static_cast<int64_t>(*natural);
  const int bits = dtype == tl::boolean ? 1 : 8 * tl::dtype_bytes(dtype);
  const bool fits = is_signed_integer(dtype)
                        ? (integer != nullptr || value >= 0) && plan::sign_extend(value, bits) == value
                        : (natural != nullptr || value >= 0) &&
                              plan::zero_extend(value, bits) == static_cast<uint64_t>(value);
  return fits ? std::optional(value) : std::nullopt;
}

class Binder {
 public:
  Binder(const plan::Signature& signature, Omissions omissions, std::pmr::memory_resource* memory)
      : signature_(signature),
        omissions_(omissions),
        launch_{.tensors = std::pmr::vector<LaunchTensor>(signature.tensors.size(), memory),
                .sizes = plan::Numbers(signature.sizes.size(), memory),
                .scalars = plan::Numbers(signature.scalars.size(), memory)},
        numbers_(memory) {}

  Launch bind(tl::Arguments arguments) && {
    for (const tl::Argument& argument : arguments)
      if (!argument.name.empty()) take_named(argument);
    for (const tl::Argument& argument : arguments)
      if (argument.name.empty()) take_positional(argument);
    for (size_t index = 0; index < launch_.tensors.size(); ++index) infer_sizes(index);
    fill_gaps();
    numbers_ = plan::evaluate(signature_.formulas, {.sizes = launch_.sizes, .scalars = launch_.scalars},
                              launch_.memory());
    for (const plan::Requirement& requirement : signature_.requirements) check_requirement(requirement);
    for (size_t index = 0; index < launch_.tensors.size(); ++index) {
      if (launch_.tensors[index].given)
        check_shape(index);
      else
        make_up_shape(index);
    }
    launch_.idle = std::ranges::all_of(signature_.grids, [&](const std::vector<plan::FormulaId>& grid) {
      return std::ranges::any_of(
          grid, [&](plan::FormulaId axis) { return numbers_[axis].known() && numbers_[axis].value <= 0; });
    });
    return std::move(launch_);
  }

 private:
  void take_named(const tl::Argument& argument) {
    const std::string_view name = argument.name;
    const auto* view = std::get_if<tl::TensorView>(&argument.value);
    const auto check_new = [&](bool given) {
      if (given) throw_error("{}: '{}' is given twice", signature_.name, name);
    };
    if (view != nullptr) {
      const auto index = index_of(signature_.tensors, name);
      if (!index) refuse_name("tensor", name);
      check_new(launch_.tensors[*index].given);
      launch_.tensors[*index] = {.view = *view, .given = true};
    } else if (const auto size = index_of(signature_.sizes, name)) {
      check_new(launch_.sizes[*size].known());
      const std::optional<int64_t> value = scalar_bits(argument, tl::i64);
      if (!value || *value < 0) {
        throw_error("{}: size '{}' is {}; expected an integer that is not negative", signature_.name, name,
                    number_text(argument));
      }
      launch_.sizes[*size] = Number::of(*value);
    } else if (const auto scalar = index_of(signature_.scalars, name)) {
      check_new(launch_.scalars[*scalar].known());
      const std::string& type = signature_.scalars[*scalar].type;
      const std::optional<int64_t> value = scalar_bits(argument, dtype_named(type));
      if (!value) {
        throw_error("{}: scalar '{}' is {}, which is not a value of type {}", signature_.name, name,
                    number_text(argument), type);
      }
      launch_.scalars[*scalar] = Number::of(*value);
    } else {
      refuse_name("size or scalar", name);
    }
  }

  [[noreturn]] void refuse_name(std::string_view kind, std::string_view name) const {
    throw_error("{} has no {} '{}' (tensors: {}; sizes: {}; scalars: {})", signature_.name, kind, name,
                names_of(signature_.tensors), names_of(signature_.sizes), names_of(signature_.scalars));
  }

  void take_positional(const tl::Argument& argument) {
    const auto* view = std::get_if<tl::TensorView>(&argument.value);
    if (view == nullptr) throw_error("{}: a size or scalar needs a name", signature_.name);
    while (next_positional_ < launch_.tensors.size()) {
      const size_t index = next_positional_++;
      if (launch_.tensors[index].given || signature_.tensors[index].use == plan::Use::Workspace) continue;
      launch_.tensors[index] = {.view = *view, .given = true};
      return;
    }
    throw_error("{} is given too many tensors; it takes {}", signature_.name, names_of(signature_.tensors));
  }

  // The size that an extent is, if it is exactly one.
  [[nodiscard]] std::optional<size_t> size_at(plan::FormulaId extent) const {
    const plan::Formula& formula = signature_.formulas[extent];
    return formula.opcode == plan::Opcode::Size ? std::optional<size_t>(formula.value) : std::nullopt;
  }

  void infer_sizes(size_t index) {
    const plan::Tensor& declared = signature_.tensors[index];
    const tl::TensorView& view = launch_.tensors[index].view;
    if (!launch_.tensors[index].given) {
      if (omissions_.sizes == Omissions::Sizes::Refused && declared.use != plan::Use::Workspace)
        throw_error("{}: tensor '{}' is missing; expected {}", signature_.name, declared.name,
                    expected(declared));
      return;
    }
    if (tl::dtype_name(view.dtype()) != declared.type || view.shape().size() != declared.extents.size()) {
      throw_error("{}: tensor '{}' is {}; expected {}", signature_.name, declared.name, view.describe(),
                  expected(declared));
    }
    for (int dim = 0; dim < view.rank(); ++dim) {
      const std::optional<size_t> size = size_at(declared.extents[dim]);
      if (size && !launch_.sizes[*size].known()) launch_.sizes[*size] = Number::of(view.shape()[dim]);
    }
  }

  void fill_gaps() {
    for (size_t index = 0; index < launch_.sizes.size(); ++index) {
      const plan::Size& size = signature_.sizes[index];
      if (launch_.sizes[index].known() || omissions_.sizes == Omissions::Sizes::Unknown) continue;
      if (omissions_.sizes == Omissions::Sizes::Refused)
        throw_error("{}: no tensor has size '{}' as an extent, so it must be given by name", signature_.name,
                    size.name);
      launch_.sizes[index] = Number::of(
          std::min(size.example.value_or(kDefaultExample), omissions_.example_limit.value_or(INT64_MAX)));
    }
    for (size_t index = 0; index < launch_.scalars.size(); ++index) {
      const plan::Scalar& scalar = signature_.scalars[index];
      if (launch_.scalars[index].known()) continue;
      if (scalar.fallback) {
        launch_.scalars[index] = Number::of(*scalar.fallback);
      } else if (omissions_.sizes == Omissions::Sizes::Refused) {
        throw_error("{}: scalar '{}' ({}) is missing, and has no default", signature_.name, scalar.name,
                    scalar.type);
      }
    }
  }

  void check_requirement(const plan::Requirement& requirement) const {
    const Number holds = numbers_[requirement.condition];
    if (holds.fault == plan::Fault::Unknown || (holds.known() && holds.value != 0)) return;
    throw_error("{}{} requires: {} ({}{})", error_at(requirement.location), signature_.name,
                requirement.message,
                holds.known() ? "" : fmt::format("the condition {}; ", fault_text(holds.fault)), values());
  }

  void check_shape(size_t index) const {
    const plan::Tensor& declared = signature_.tensors[index];
    const LaunchTensor& tensor = launch_.tensors[index];
    for (int dim = 0; dim < tensor.view.rank(); ++dim) {
      const Number number = numbers_[declared.extents[dim]];
      if (number.known() && number.value == tensor.view.shape()[dim]) [[likely]]
        continue;
      if (const std::optional<int64_t> extent = extent_of(declared, dim, /*given=*/true)) {
        throw_error("{}: tensor '{}' is {}; expected {}, with {} in dimension {}{}", signature_.name,
                    declared.name, tensor.view.describe(), expected(declared), *extent, dim,
                    origin(declared.extents[dim]));
      }
    }
  }

  void make_up_shape(size_t index) {
    const plan::Tensor& declared = signature_.tensors[index];
    std::pmr::vector<int64_t> shape(launch_.memory());
    for (size_t dim = 0; dim < declared.extents.size(); ++dim) {
      const std::optional<int64_t> extent = extent_of(declared, dim, /*given=*/false);
      shape.push_back(extent.value_or(kVectorBytes));
      if (!extent && declared.use == plan::Use::Workspace) launch_.sized = false;
    }
    launch_.tensors[index].view = {tl::Memory::host, static_cast<void*>(nullptr), dtype_named(declared.type),
                                   shape};
  }

  [[nodiscard]] std::optional<int64_t> extent_of(const plan::Tensor& tensor, size_t dim, bool given) const {
    const Number extent = numbers_[tensor.extents[dim]];
    if (extent.known() && extent.value >= 0) return extent.value;
    const bool unknown = extent.fault == plan::Fault::Unknown;
    if (unknown && (given || omissions_.sizes == Omissions::Sizes::Unknown)) return std::nullopt;
    std::string problem =
        unknown ? "needs a scalar that was not given" : std::string(fault_text(extent.fault));
    if (extent.known()) problem = fmt::format("is {}", extent.value);
    throw_error("{}: extent {} of tensor '{}' {} ({})", signature_.name,
                signature_.describe(tensor.extents[dim]), tensor.name, problem, values());
  }

  [[nodiscard]] std::string expected(const plan::Tensor& tensor) const {
    std::vector<std::string> extents;
    extents.reserve(tensor.extents.size());
    for (const plan::FormulaId extent : tensor.extents) extents.push_back(signature_.describe(extent));
    return fmt::format("{}[{}]", tensor.type, fmt::join(extents, ", "));
  }

  // Names a tensor that disagrees about an extent.
  [[nodiscard]] std::string origin(plan::FormulaId extent) const {
    if (signature_.formulas[extent].opcode == plan::Opcode::Constant) return "";
    for (size_t index = 0; index < launch_.tensors.size(); ++index) {
      const plan::Tensor& other = signature_.tensors[index];
      for (size_t dim = 0; launch_.tensors[index].given && dim < other.extents.size(); ++dim) {
        if (other.extents[dim] == extent &&
            launch_.tensors[index].view.shape()[dim] == numbers_[extent].value)
          return fmt::format(", as in dimension {} of '{}'", dim, other.name);
      }
    }
    return fmt::format(" ({})", values());
  }

  [[nodiscard]] std::string values() const {
    std::vector<std::string> values;
    for (size_t index = 0; index < launch_.sizes.size(); ++index) {
      if (launch_.sizes[index].known())
        values.push_back(fmt::format("{} = {}", signature_.sizes[index].name, launch_.sizes[index].value));
    }
    for (size_t index = 0; index < launch_.scalars.size(); ++index) {
      const plan::Scalar& scalar = signature_.scalars[index];
      if (launch_.scalars[index].known() && !is_float(dtype_named(scalar.type))) {
        values.push_back(fmt::format("{} = {}", scalar.name,
                                     scalar_text(dtype_named(scalar.type), launch_.scalars[index].value)));
      }
    }
    return fmt::to_string(fmt::join(values, ", "));
  }

  const plan::Signature& signature_;
  Omissions omissions_;
  Launch launch_;
  plan::Numbers numbers_;
  size_t next_positional_ = 0;
};

// The addresses of a tensor's lowest byte and of the one after its highest. Both are 0 if it has none.
struct Span {
  uintptr_t begin = 0;
  uintptr_t end = 0;
};

void check_written(const plan::Signature& signature, const Launch& launch, std::span<const Span> spans,
                   size_t index) {
  const tl::TensorView& view = launch.tensors[index].view;
  const std::string& name = signature.tensors[index].name;
  if (view.read_only())
    throw_error("{}: tensor '{}' is read-only, and the program writes it", signature.name, name);
  if (may_overlap_itself(view)) {
    throw_error("{}: the program writes tensor '{}', whose elements overlap ({} with strides [{}])",
                signature.name, name, view.describe(), fmt::join(view.strides(), ", "));
  }
  if (signature.tensors[index].use == plan::Use::Workspace && !is_dense(view))
    throw_error("{}: workspace '{}' must be dense and row-major", signature.name, name);
  for (size_t other = 0; other < spans.size(); ++other) {
    if (other != index && spans[index].begin < spans[other].end && spans[other].begin < spans[index].end &&
        may_overlap(view, launch.tensors[other].view)) {
      throw_error("{}: the program writes tensor '{}', which overlaps '{}'; give it memory of its own",
                  signature.name, name, signature.tensors[other].name);
    }
  }
}

}  // namespace

Launch bind(const plan::Signature& signature, tl::Arguments arguments, Omissions omissions,
            std::pmr::memory_resource* memory) {
  return Binder(signature, omissions, memory).bind(arguments);
}

void check_memory(const plan::Signature& signature, const Launch& launch) {
  std::pmr::vector<Span> spans(launch.tensors.size(), launch.memory());
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    const tl::TensorView& view = launch.tensors[index].view;
    const ByteRange range = launch.tensors[index].given ? byte_range(view) : ByteRange();
    const auto address = reinterpret_cast<uintptr_t>(view.data());
    if (range.size() > 0) spans[index] = {.begin = address + range.begin, .end = address + range.end};
  }
  for (size_t index = 0; index < launch.tensors.size(); ++index) {
    const tl::TensorView& view = launch.tensors[index].view;
    if (spans[index].begin == spans[index].end) continue;
    const plan::Tensor& declared = signature.tensors[index];
    if (view.data() == nullptr)
      throw_error("{}: tensor '{}' has a null address", signature.name, declared.name);
    if ((reinterpret_cast<uintptr_t>(view.data()) & (tl::dtype_bytes(view.dtype()) - 1U)) != 0) {
      throw_error("{}: tensor '{}' is at address {}; {} needs a multiple of {}", signature.name,
                  declared.name, view.data(), declared.type, tl::dtype_bytes(view.dtype()));
    }
    if (declared.use != plan::Use::Input) check_written(signature, launch, spans, index);
  }
}

void add_scratch(const plan::Plan& plan, Launch& launch) {
  for (const plan::Tensor& tensor : std::span(plan.signature.tensors).subspan(launch.tensors.size())) {
    std::pmr::vector<int64_t> shape(launch.memory());
    for (const plan::FormulaId extent : tensor.extents)
      shape.push_back(plan.signature.formulas[extent].value);
    launch.tensors.push_back(
        {.view = {tl::Memory::host, static_cast<void*>(nullptr), dtype_named(tensor.type), shape}});
  }
}

plan::Numbers evaluate_plan(const plan::Plan& plan, const Launch& launch, int multiprocessors) {
  std::pmr::vector<const int64_t*> strides(launch.memory());
  strides.reserve(launch.tensors.size());
  for (const LaunchTensor& tensor : launch.tensors) strides.push_back(tensor.view.strides().data());
  plan::Numbers numbers = plan::evaluate(plan.signature.formulas,
                                         {.sizes = launch.sizes,
                                          .scalars = launch.scalars,
                                          .strides = strides,
                                          .multiprocessors = Number::of(multiprocessors)},
                                         launch.memory());
  for (const plan::Kernel& kernel : plan.kernels) {
    const auto value = [&](plan::FormulaId id) {
      if (!numbers[id].known()) {
        throw_error("{}cannot launch '{}': {} {}", error_at(kernel.location), kernel.name,
                    plan.signature.describe(id), fault_text(numbers[id].fault));
      }
      return numbers[id].value;
    };
    if (const int64_t points = std::max(value(kernel.points), value(kernel.blocks));
        points > kMaxGridBlocks) {
      throw_error("{}the grid of '{}' has {} points; the limit is {}, so use larger tiles",
                  error_at(kernel.location), kernel.name, points, kMaxGridBlocks);
    }
    if (value(kernel.blocks) <= 0) continue;
    for (const plan::Argument& argument : kernel.arguments) {
      if (argument.kind == plan::Argument::Kind::Value && !numbers[argument.index].known())
        value(argument.index);
      if (argument.kind == plan::Argument::Kind::ClippedMap)
        std::ranges::for_each(std::array{argument.clip.start, argument.clip.extent}, value);
    }
  }
  return numbers;
}

std::string check_message(const plan::Kernel& kernel, uint32_t code) {
  if (code >= 1 && code <= kernel.checks.size()) return kernel.checks[code - 1];
  return fmt::format("kernel '{}' left {} in its status word, which is the code of no check", kernel.name,
                     code);
}

std::string scalar_text(tl::DType dtype, int64_t bits) {
  if (dtype == tl::boolean) return bits != 0 ? "true" : "false";
  if (is_float(dtype)) return fmt::to_string(static_cast<float>(decode_element(dtype, bits)));
  const int width = 8 * tl::dtype_bytes(dtype);
  return is_signed_integer(dtype) ? fmt::to_string(plan::sign_extend(bits, width))
                                  : fmt::to_string(plan::zero_extend(bits, width));
}

}  // namespace tlc
