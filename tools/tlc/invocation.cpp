// Turns -D and --in into a program and its arguments.
#include "tools/tlc/invocation.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <utility>

namespace tlc::cli {
namespace {

// What the simulator gets through in a few seconds.
constexpr double kCpuFlops = 5e8;
constexpr double kCpuElements = 2e6;
// To get there, lengths are cut to the first; then counts, such as those of heads, to the second.
constexpr int64_t kCpuLength = 256;
constexpr int64_t kCpuCount = 2;
constexpr int64_t kLargestCount = 64;

std::map<std::string, tl::Parameters::Input> describe(const Inputs& files,
                                                      std::optional<tl::DType> for_unusable = std::nullopt) {
  std::map<std::string, tl::Parameters::Input> inputs;
  for (const auto& [name, tensor] : files.tensors)
    inputs[name] = {.dtype = tensor.dtype(), .shape = {tensor.shape().begin(), tensor.shape().end()}};
  // These are refused once the program has said what it takes in their place.
  for (const auto& [name, input] : files.unusable)
    inputs[name] = {.dtype = for_unusable.value_or(tl::f32),
                    .shape = input.stored.shape,
                    .has_dtype = for_unusable.has_value()};
  return inputs;
}

tl::Parameters completed(const CommandLine& line, tl::Parameters parameters) {
  if (!line.arch.empty() && line.architectures.size() <= 1) parameters.set_arch(line.arch);
  for (const auto& [name, file] : split_pairs(line.outputs, "--out")) parameters.want(name);
  return parameters;
}

tl::ProgramSource only_program(const std::string& where) {
  const std::vector<tl::ProgramSource> programs = programs_named(where);
  if (programs.size() == 1) return programs[0];
  std::vector<std::string> names;
  names.reserve(programs.size());
  for (const tl::ProgramSource& program : programs) names.push_back(program.name);
  throw UsageError(
      fmt::format("{0} has several programs ({1}); choose one as {0}:NAME", where, fmt::join(names, ", ")));
}

template <typename Number>
std::optional<Number> parse(const std::string& text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

tl::Argument parse_number(const std::string& name, const std::string& text, tl::DType dtype) {
  const bool real = dtype == tl::f16 || dtype == tl::bf16 || dtype == tl::f32;
  if (dtype == tl::boolean && (text == "true" || text == "false")) return {name, text == "true"};
  if (const auto number = parse<double>(text); number && real) return {name, *number};
  if (const auto number = parse<int64_t>(text)) return {name, *number};
  if (const auto number = parse<uint64_t>(text)) return {name, *number};
  const std::string_view expected = real ? "a number" : "an integer";
  throw UsageError(
      fmt::format("-D {}={}: expected {}", name, text, dtype == tl::boolean ? "true or false" : expected));
}

template <typename Entry>
std::string names_of(const std::vector<Entry>& entries) {
  std::vector<std::string> names;
  for (const Entry& entry : entries)
    if (std::ranges::find(names, entry.name) == names.end()) names.push_back(entry.name);
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ", "));
}

template <typename Entry>
const Entry* find(const std::vector<Entry>& entries, const std::string& name) {
  const auto found = std::ranges::find(entries, name, &Entry::name);
  return found == entries.end() ? nullptr : &*found;
}

}  // namespace

std::map<std::string, std::string> split_pairs(const std::vector<std::string>& pairs,
                                               std::string_view option) {
  std::map<std::string, std::string> values;
  for (const std::string& pair : pairs) {
    const size_t equals = pair.find('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == pair.size())
      throw UsageError(
          fmt::format("{} {}: expected NAME={}", option, pair, option == "-D" ? "VALUE" : "FILE"));
    if (!values.emplace(pair.substr(0, equals), pair.substr(equals + 1)).second)
      throw UsageError(fmt::format("{} {} is given twice", option, pair.substr(0, equals)));
  }
  return values;
}

std::vector<tl::ProgramSource> programs_named(const std::string& where) {
  try {
    return tl::find_programs(where);
  } catch (const tl::Error& error) {
    if (where.find('.') == std::string::npos) throw UsageError(error.what());
    throw;
  }
}

std::string describe_sizes(const tl::Signature& signature, const tl::Shapes& shapes) {
  std::vector<std::string> sizes;
  sizes.reserve(signature.sizes.size());
  for (const auto& size : signature.sizes)
    sizes.push_back(fmt::format("{} = {}", size.name, shapes.sizes.at(size.name)));
  return sizes.empty() ? "" : fmt::format(" ({})", fmt::join(sizes, ", "));
}

Invocation::Invocation(const CommandLine& line, tl::Device device)
    : line_(line),
      defines_(split_pairs(line.defines, "-D")),
      inputs_(read_inputs(line)),
      parameters_(completed(line, tl::Parameters(defines_, describe(inputs_)))),
      source_(only_program(line.program)),
      program_(source_.build(parameters_)),
      compiled_(program_, {.device = device, .arch = line.arch, .seed = line.seed}) {
  read_numbers();
  for (const auto& [name, tensor] : inputs_.tensors) expect_tensor(name, "--in", tl::Use::input);
  for (const auto& [name, input] : inputs_.unusable) {
    expect_tensor(name, "--in", tl::Use::input);
    refuse_unusable(name, input);
  }
  if (device == tl::Device::gpu && !line.untuned) use_stored_winner();
}

Invocation::~Invocation() {
  std::fflush(stdout);
  for (const tl::Diagnostic& diagnostic : compiled_.diagnostics())
    if (line_.remarks || diagnostic.severity == tl::Diagnostic::Severity::warning)
      std::cerr << diagnostic.text << '\n';
}

// If the program's types follow this input, the one to save it in is that which suits the other inputs.
void Invocation::refuse_unusable(const std::string& name, const Inputs::Unusable& input) const {
  for (const auto& [other, tensor] : inputs_.tensors) {
    if (find(signature().tensors, other)->dtype == tensor.dtype()) continue;
    tl::Parameters parameters = completed(line_, tl::Parameters(defines_, describe(inputs_, tensor.dtype())));
    tl::Signature retyped;
    try {
      retyped = tl::CompiledProgram(source_.build(parameters), {.device = tl::Device::ref}).signature();
    } catch (const tl::Error&) {
      continue;
    }
    const auto* declared = find(retyped.tensors, name);
    const auto* suited = find(retyped.tensors, other);
    if (declared != nullptr && suited != nullptr && suited->dtype == tensor.dtype())
      refuse_type(*declared, input);
  }
  refuse_type(*find(signature().tensors, name), input);
}

void Invocation::expect_unread(std::string_view option, const std::string& destination) const {
  refuse_to_replace(option, destination, line_, source_, files_of(line_.inputs, "--in"));
}

void Invocation::use_stored_winner() {
  const tl::TunedProgram tuned = tl::load_tuned(source_, parameters_, arguments(), {.arch = line_.arch});
  if (!tuned.note.empty()) std::cerr << "tlc: " << tuned.note << '\n';
  program_ = tuned.program;
  compiled_ = tuned.compiled;
  tuned_ = tuned.settings;
}

void Invocation::read_numbers() {
  const std::map<std::string, std::string> unused = parameters_.unused();
  for (const auto& [name, text] : defines_) {
    if (find(signature().sizes, name) != nullptr) {
      numbers_.push_back(parse_number(name, text, tl::i64));
    } else if (const auto* scalar = find(signature().scalars, name)) {
      numbers_.push_back(parse_number(name, text, scalar->dtype));
    } else if (unused.contains(name)) {
      throw UsageError(fmt::format("-D {}: {} has no such name (parameters: {}; sizes: {}; scalars: {})",
                                   name, signature().name, names_of(parameters_.requests()),
                                   names_of(signature().sizes), names_of(signature().scalars)));
    }
  }
}

void Invocation::expect_tensor(const std::string& name, std::string_view option, tl::Use use) const {
  std::vector<tl::Signature::TensorEntry> usable = signature().tensors;
  std::erase_if(usable,
                [&](const auto& tensor) { return tensor.use != use && tensor.use != tl::Use::inout; });
  if (find(usable, name) == nullptr) {
    throw UsageError(fmt::format("{} {}: {} has no such {}; it has {}", option, name, signature().name,
                                 use == tl::Use::input ? "input" : "output", names_of(usable)));
  }
}

std::vector<tl::Argument> Invocation::open_sizes(const tl::Shapes& shapes) const {
  const auto is_extent_of_input = [&](const std::string& size) {
    return std::ranges::any_of(signature().tensors, [&](const auto& tensor) {
      return inputs_.tensors.contains(tensor.name) &&
             std::ranges::find(tensor.extents, size) != tensor.extents.end();
    });
  };
  std::vector<tl::Argument> sizes;
  for (const auto& size : signature().sizes) {
    if (!defines_.contains(size.name) && !is_extent_of_input(size.name))
      sizes.emplace_back(size.name, shapes.sizes.at(size.name));
  }
  return sizes;
}

// The share of a CPU's budget that a run takes, or nothing if the program refuses these sizes.
std::optional<double> Invocation::cost(const std::vector<tl::Argument>& sizes) const {
  std::vector<tl::Argument> all = arguments();
  all.insert(all.end(), sizes.begin(), sizes.end());
  try {
    double total = 0;
    for (const auto& [name, shape] : compiled_.shapes(all).tensors) {
      double elements = 1;
      for (const int64_t extent : shape) elements *= static_cast<double>(extent);
      total += elements;
    }
    return std::max(total / kCpuElements, compiled_.flops(all).value_or(0) / kCpuFlops);
  } catch (const tl::Error&) {
    return std::nullopt;
  }
}

bool Invocation::choose_sizes(bool for_cpu) {
  std::vector<tl::Argument> sizes = open_sizes(shapes());
  bool reduced = false;
  const auto reduce = [&](int64_t largest, int64_t limit) {
    const double before = cost(sizes).value_or(0);
    if (before <= 1) return;
    std::vector<tl::Argument> smaller = sizes;
    for (tl::Argument& size : smaller)
      if (auto& value = std::get<int64_t>(size.value); value <= largest) value = std::min(value, limit);
    if (cost(smaller).value_or(before) >= before) return;
    sizes = smaller;
    reduced = true;
  };
  if (for_cpu) {
    reduce(INT64_MAX, kCpuLength);
    reduce(kLargestCount, kCpuCount);
  }
  numbers_.insert(numbers_.end(), sizes.begin(), sizes.end());
  return reduced;
}

Tensors Invocation::take_tensors() {
  const tl::Shapes all = shapes();
  Tensors tensors = std::exchange(inputs_.tensors, {});
  // Leaves room for the tensors of each seed to differ from all others.
  uint64_t seed = line_.seed << 16;
  for (const auto& declared : signature().tensors) {
    ++seed;
    if (declared.use == tl::Use::workspace || tensors.contains(declared.name)) continue;
    const std::vector<int64_t>& shape = all.tensors.at(declared.name);
    tensors.emplace(declared.name, declared.use == tl::Use::output
                                       ? tl::HostTensor(declared.dtype, shape)
                                       : tl::HostTensor::random(declared.dtype, shape, seed));
  }
  return tensors;
}

}  // namespace tlc::cli
