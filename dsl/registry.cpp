#include "tl/registry.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <mutex>
#include <utility>

#include "dsl/dtype_names.h"

namespace tl {
namespace {

struct Registry {
  std::mutex mutex;
  std::vector<const detail::Registration*> entries;
};

Registry& registry() {
  static Registry instance;
  return instance;
}

[[noreturn]] void refuse(const Parameters::Request& request) {
  throw Error(
      fmt::format("parameter {} is '{}'; it takes: {}", request.name, request.value, request.accepts));
}

template <class T>
std::optional<T> parsed(const std::string& text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  return error == std::errc() && end == text.data() + text.size() ? std::optional(number) : std::nullopt;
}

template <class T>
T parse_number(const Parameters::Request& request) {
  const std::optional<T> number = parsed<T>(request.value);
  if (!number) refuse(request);
  return *number;
}

template <class T>
const T* find(const std::map<std::string, T>& entries, std::string_view name) {
  const auto found = entries.find(std::string(name));
  return found != entries.end() ? &found->second : nullptr;
}

// As many of the numbers or characters as an answer holds.
template <class Element>
auto as_answer(std::span<const Element> elements) {
  std::array<Element, sizeof(Parameters::Reading::Answer) / sizeof(Element)> answer{};
  std::copy_n(elements.begin(), std::min(elements.size(), answer.size()), answer.begin());
  return answer;
}

}  // namespace

std::optional<int64_t> CallInfo::extent(std::string_view tensor, int dim) const {
  const std::optional<std::span<const int64_t>> extents = shape(tensor);
  return extents && dim >= 0 && dim < std::ssize(*extents) ? std::optional((*extents)[dim]) : std::nullopt;
}

std::optional<int64_t> CallInfo::size(std::string_view name, std::string_view tensor, int dim) const {
  if (const std::optional<int64_t> found = extent(tensor, dim)) return found;
  constexpr double kTooLarge = 0x1p63;
  if (const std::optional<double> passed = number(name); passed && *passed >= 0 && *passed < kTooLarge)
    return static_cast<int64_t>(*passed);
  const std::optional<int64_t> given = integer(name);
  return given >= 0 ? given : std::nullopt;
}

class Parameters::OwnCall final : public CallInfo {
 public:
  explicit OwnCall(const Parameters& parameters) : of_(parameters) {}

  [[nodiscard]] std::optional<std::span<const int64_t>> shape(std::string_view tensor) const override {
    const Input* input = find(of_.inputs_, tensor);
    return input != nullptr ? std::optional(std::span(input->shape)) : std::nullopt;
  }
  [[nodiscard]] std::optional<double> number(std::string_view name) const override {
    const double* passed = find(of_.numbers_, name);
    return passed != nullptr ? std::optional(*passed) : std::nullopt;
  }
  [[nodiscard]] std::string arch() const override { return of_.arch_; }

 private:
  [[nodiscard]] std::optional<int64_t> integer(std::string_view name) const override {
    const std::string* text = find(of_.values_, name);
    return text != nullptr ? parsed<int64_t>(*text) : std::nullopt;
  }

  const Parameters& of_;
};

Parameters::Parameters(std::map<std::string, std::string> values, std::map<std::string, Input> inputs)
    : values_(std::move(values)), inputs_(std::move(inputs)) {}

Parameters Parameters::for_listing() {
  Parameters parameters;
  parameters.listing_ = true;
  return parameters;
}

Parameters Parameters::for_cache(std::map<std::string, std::string> values,
                                 std::map<std::string, Input> inputs, std::map<std::string, double> numbers) {
  Parameters parameters(std::move(values), std::move(inputs));
  parameters.numbers_ = std::move(numbers);
  parameters.for_cache_ = true;
  for (const auto& [name, tensor] : parameters.inputs_) parameters.want(name);
  return parameters;
}

Parameters::Reading::Answer Parameters::record(
    std::function<Reading::Answer(const CallInfo&)> question) const {
  const Reading::Answer answer = question(OwnCall(*this));
  readings_.push_back({.question = std::move(question), .answer = answer});
  return answer;
}

Parameters::Request Parameters::ask(const std::string& name, const std::string& accepts,
                                    const std::string& fallback) {
  const auto given = values_.find(name);
  Request request{name, accepts, fallback, given != values_.end() ? given->second : fallback};
  if (std::ranges::find(requests_, name, &Request::name) == requests_.end()) requests_.push_back(request);
  return request;
}

int64_t Parameters::integer(const std::string& name, int64_t fallback) {
  return parse_number<int64_t>(ask(name, "integer", std::to_string(fallback)));
}

double Parameters::real(const std::string& name, double fallback) {
  return parse_number<double>(ask(name, "real", fmt::to_string(fallback)));
}

bool Parameters::flag(const std::string& name, bool fallback) {
  const Request request = ask(name, "true|false", fmt::to_string(fallback));
  if (request.value == "true" || request.value == "1") return true;
  if (request.value != "false" && request.value != "0") refuse(request);
  return false;
}

std::string Parameters::text(const std::string& name, const std::string& fallback) {
  return ask(name, "text", fallback).value;
}

std::string Parameters::choice(const std::string& name, const std::vector<std::string>& options,
                               const std::optional<std::string>& fallback) {
  const Request request = ask(name, fmt::to_string(fmt::join(options, "|")), fallback.value_or(""));
  if (!fallback && !values_.contains(name)) {
    if (listing_ && !options.empty()) return options.front();
    throw Error(fmt::format("parameter {0} has no default; give -D {0}={1}", name, request.accepts));
  }
  if (std::ranges::find(options, request.value) == options.end()) refuse(request);
  return request.value;
}

DType Parameters::dtype(const std::string& name, DType fallback, const std::string& input) {
  if (const Input* tensor = find(inputs_, input);
      tensor != nullptr && tensor->has_dtype && (fallback < i4 || tensor->dtype != u8))
    fallback = tensor->dtype;
  const auto& names = detail::kDTypeNames;
  const Request request = ask(name, "type", names.at(static_cast<size_t>(fallback)));
  const auto* found = std::ranges::find(names, request.value);
  if (found == names.end())
    refuse({name, fmt::to_string(fmt::join(names, "|")), request.fallback, request.value});
  return static_cast<DType>(found - names.begin());
}

int64_t Parameters::extent(const std::string& name, int64_t fallback, const std::string& input, int dim) {
  if (const Input* tensor = find(inputs_, input)) {
    if (dim < 0 || std::cmp_greater_equal(dim, tensor->shape.size())) {
      throw Error(fmt::format("'{}' has shape [{}], and so no dimension {} to take {} from", input,
                              fmt::join(tensor->shape, ", "), dim, name));
    }
    fallback = read([input, dim](const CallInfo& call) { return call.extent(input, dim).value_or(0); });
  }
  return integer(name, fallback);
}

std::optional<int64_t> Parameters::size(const std::string& name, const std::string& input, int dim) const {
  const int64_t size = read([=](const CallInfo& call) { return call.size(name, input, dim).value_or(-1); });
  return size >= 0 ? std::optional(size) : std::nullopt;
}

void Parameters::candidates(const std::string& name, const std::vector<Value>& values) {
  auto axis = std::ranges::find(space_, name, &Axis::name);
  if (axis == space_.end()) axis = space_.insert(axis, {.name = name});
  for (const Value& value : values)
    if (std::ranges::find(axis->values, value.text) == axis->values.end()) axis->values.push_back(value.text);
}

Parameters Parameters::with(const std::map<std::string, std::string>& values) const {
  Parameters parameters(values_, inputs_);
  parameters.numbers_ = numbers_;
  parameters.for_cache_ = for_cache_;
  parameters.wanted_ = wanted_;
  parameters.arch_ = arch_;
  parameters.values_.insert(values.begin(), values.end());
  return parameters;
}

std::optional<int> Parameters::rank(const std::string& input) const {
  const Input* tensor = find(inputs_, input);
  return tensor != nullptr ? std::optional(static_cast<int>(tensor->shape.size())) : std::nullopt;
}

const Parameters::Input* Parameters::input(const std::string& name) const {
  if (has(name))
    read([name](const CallInfo& call) {
      return as_answer(call.shape(name).value_or(std::span<const int64_t>()));
    });
  return find(inputs_, name);
}

const std::string& Parameters::arch() const {
  read([](const CallInfo& call) { return as_answer<char>(call.arch()); });
  return arch_;
}

std::map<std::string, std::string> Parameters::unused() const {
  std::map<std::string, std::string> result = values_;
  for (const Request& request : requests_) result.erase(request.name);
  return result;
}

std::vector<ProgramEntry> registered_programs() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<ProgramEntry> result;
  result.reserve(registry().entries.size());
  for (const detail::Registration* registration : registry().entries) result.push_back(registration->entry());
  return result;
}

detail::Registration::Registration(const char* name, const char* summary, Program (*build)(Parameters&),
                                   std::source_location where) noexcept
    : name_(name), summary_(summary), build_(build), file_(where.file_name()) {
  const std::scoped_lock lock(registry().mutex);
  registry().entries.push_back(this);
}

detail::Registration::~Registration() {
  const std::scoped_lock lock(registry().mutex);
  std::erase(registry().entries, this);
}

}  // namespace tl
