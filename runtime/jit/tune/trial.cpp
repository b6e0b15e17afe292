// Makes the problems and data of a search, and checks candidates' results.
#include "runtime/jit/tune/trial.h"

#include <algorithm>

#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/tensor/elements.h"

namespace tlc::tune {
namespace {

// What ref gets through in about a second.
constexpr double kRefFlops = 1e9;
constexpr double kRefElements = 4e6;
// A size up to this is a count, as of heads; a larger one is a length, which tiles divide.
constexpr int64_t kLargestCount = 64;
constexpr int64_t kSmallCount = 2;
// A length that keeps its remainder by this keeps its rows' alignment, and so runs the code that is timed.
constexpr int64_t kAlignment = 16;
constexpr size_t kMaxAccepted = 4;

bool same_bits(const tl::HostTensor& a, const tl::HostTensor& b) {
  return std::memcmp(a.data(), b.data(), byte_range(a).size()) == 0;
}

}  // namespace

Problem::Problem(const tl::CompiledProgram& program, tl::Arguments arguments)
    : program_(program), shapes_(program.shapes(arguments)) {
  for (const tl::Argument& argument : arguments) {
    if (const auto* tensor = std::get_if<tl::TensorView>(&argument.value)) {
      if (argument.name.empty())
        throw_error("{}: the tensors to tune on must be given by name", signature().name);
      given_.emplace(argument.name, *tensor);
    } else if (!shapes_.sizes.contains(std::string(argument.name))) {
      scalars_.push_back(argument);
    }
  }
}

std::vector<tl::Argument> Problem::numbers() const {
  std::vector<tl::Argument> numbers = scalars_;
  for (const auto& size : signature().sizes) numbers.emplace_back(size.name, shapes_.sizes.at(size.name));
  return numbers;
}

tl::HostTensor Problem::input(const tl::Signature::TensorEntry& tensor, uint64_t seed) const {
  const std::vector<int64_t>& shape = shapes_.tensors.at(tensor.name);
  const auto given = given_.find(tensor.name);
  if (given != given_.end() && given->second.data() != nullptr &&
      std::ranges::equal(given->second.shape(), shape))
    return tl::HostTensor(given->second);
  return tl::HostTensor::random(tensor.dtype, shape, seed);
}

// Nothing if the program refuses the sizes.
std::optional<Problem> Problem::cut(int64_t length, int64_t count, bool ragged) const {
  Problem smaller = *this;
  for (auto& [name, size] : smaller.shapes_.sizes)
    size = std::min(size,
                    size <= kLargestCount ? count : length + (ragged ? kAlignment + (size % kAlignment) : 0));
  // The caller's integers may be offsets or indices, for which random ones are no substitute.
  for (const auto& tensor : signature().tensors) {
    if (is_float(tensor.dtype) || tensor.dtype == tl::boolean || !given_.contains(tensor.name)) continue;
    for (const std::string& extent : tensor.extents)
      if (shapes_.sizes.contains(extent)) smaller.shapes_.sizes[extent] = shapes_.sizes.at(extent);
  }
  try {
    smaller.shapes_ = program_.shapes(smaller.numbers());
    return smaller;
  } catch (const tl::Error&) {
    return std::nullopt;
  }
}

double Problem::cost() const {
  double total = 0;
  for (const auto& [name, shape] : shapes_.tensors) {
    double elements = 1;
    for (const int64_t extent : shape) elements *= static_cast<double>(extent);
    total += elements;
  }
  return std::max(total / kRefElements, program_.flops(numbers()).value_or(0) / kRefFlops);
}

Problem Problem::reduced() const {
  Problem cheapest = *this;
  for (const bool ragged : {true, false}) {
    for (const int64_t length : {256, 128, 64}) {
      for (const int64_t count : {kLargestCount, kSmallCount}) {
        const std::optional<Problem> smaller = cut(length, count, ragged);
        if (smaller && smaller->cost() <= 1) return *smaller;
        if (smaller && smaller->cost() < cheapest.cost()) cheapest = *smaller;
      }
    }
  }
  return cheapest;
}

Trial::Trial(Problem problem, const tl::CompiledProgram& authority, const tl::TuneOptions& options)
    : problem_(std::move(problem)) {
  uint64_t seed = options.seed << 16;
  for (const auto& tensor : problem_.signature().tensors) {
    // Both sides of a comparison have been rounded, in different places.
    tolerance_ = options.tolerance.value_or(std::max(tolerance_, 2 * tl::default_tolerance(tensor.dtype)));
    if (tensor.use == tl::Use::input || tensor.use == tl::Use::inout)
      inputs_.emplace(tensor.name, problem_.input(tensor, ++seed));
  }
  accepted_.push_back(run(authority));
  for (const auto& [name, tensor] : accepted_.front()) {
    if (const tl::Comparison itself = tl::compare(tensor, tensor); !itself)
      throw_error("{} has {} elements that are NaN or unwritten", name, itself.mismatches);
  }
}

Trial::Results Trial::run(const tl::CompiledProgram& program) {
  const bool gpu = program.device() == tl::Device::gpu;
  arguments_ = problem_.numbers();
  std::vector<tl::Argument> written;
  for (const auto& tensor : problem_.signature().tensors) {
    if (tensor.use == tl::Use::workspace) continue;
    const auto place = [&]<typename Tensor>(std::map<std::string_view, Tensor>& tensors) -> tl::TensorView {
      if (tensor.use == tl::Use::input && tensors.contains(tensor.name)) return tensors.at(tensor.name);
      return tensors[tensor.name] = tensor.use == tl::Use::output
                                        ? Tensor(tensor.dtype, problem_.shapes().tensors.at(tensor.name))
                                        : Tensor(inputs_.at(tensor.name));
    };
    arguments_.emplace_back(tensor.name, gpu ? place(on_gpu_) : place(on_host_));
    if (tensor.use != tl::Use::input) written.push_back(arguments_.back());
  }
  program.prepare(arguments_, tl::Coverage::exact);
  launch(program);
  program.synchronize();
  Results results;
  for (const tl::Argument& tensor : written)
    results.emplace(tensor.name, std::get<tl::TensorView>(tensor.value));
  return results;
}

void Trial::check(const tl::CompiledProgram& program) {
  Results results = run(program);
  for (const Results& accepted : accepted_)
    if (std::ranges::equal(results, accepted, [](auto& a, auto& b) { return same_bits(a.second, b.second); }))
      return;
  for (const auto& [name, tensor] : results) {
    const tl::Comparison comparison =
        tl::compare(tensor, accepted_.front().at(name), is_float(tensor.dtype()) ? tolerance_ : 0);
    if (!comparison) throw_error("{} {} is wrong: {}", name, tensor.describe(), comparison.message);
  }
  if (accepted_.size() == kMaxAccepted) accepted_.erase(accepted_.begin() + 1);
  accepted_.push_back(std::move(results));
}

}  // namespace tlc::tune
