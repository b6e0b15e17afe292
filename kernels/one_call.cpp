#include "kernels/one_call.h"

#include <fmt/format.h>

#include <map>

namespace tl::kernels {
namespace {

ProgramCache& cache_of(std::string_view program) {
  // Never destroyed, since the driver may be gone by then.
  static auto* const kCaches = [] {
    auto* caches = new std::map<std::string, ProgramCache, std::less<>>;
    for (const ProgramSource& source : shipped_programs()) caches->try_emplace(source.name, source);
    return caches;
  }();
  return kCaches->find(program)->second;
}

}  // namespace

void launch(std::string_view program, SettingList settings, Arguments arguments, const Where& where) {
  cache_of(program).get(settings, arguments, where.device).launch(arguments, where.stream, where.workspace);
}

std::vector<Argument> with_given(
    Arguments arguments,
    std::initializer_list<std::pair<const char*, const std::optional<TensorView>&>> optional) {
  // Leaves room for the scalars that a caller adds.
  constexpr size_t kScalars = 8;
  std::vector<Argument> all;
  all.reserve(arguments.size() + optional.size() + kScalars);
  all.assign(arguments.begin(), arguments.end());
  for (const auto& [name, tensor] : optional)
    if (tensor) all.emplace_back(name, *tensor);
  return all;
}

void demand_rank(const char* program, std::string_view name, const TensorView& tensor, int rank) {
  if (tensor.rank() != rank) {
    throw Error(
        fmt::format("{}: tensor '{}' is {}; expected {} dimensions", program, name, tensor.describe(), rank));
  }
}

}  // namespace tl::kernels
