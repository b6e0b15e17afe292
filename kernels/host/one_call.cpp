#include "kernels/host/one_call.h"

#include <fmt/format.h>

#include <algorithm>

namespace tl::kernels {
namespace {

ProgramCache& cache_of(std::string_view program) {
  using Entry = std::pair<std::string, ProgramCache*>;
  // Never destroyed, since the driver may be gone by then.
  static const auto* const kCaches = [] {
    auto* caches = new std::vector<Entry>;
    for (const ProgramSource& source : shipped_programs())
      caches->emplace_back(source.name, new ProgramCache(source));
    return caches;
  }();
  // Few names have the same length and last letter, which spares a call of memcmp for the others.
  const auto is_named = [&](const Entry& entry) {
    return entry.first.back() == program.back() && entry.first == program;
  };
  return *std::ranges::find_if(*kCaches, is_named)->second;
}

}  // namespace

void launch(std::string_view program, SettingList settings, Arguments arguments, const Where& where) {
  cache_of(program).get(settings, arguments, where.device).launch(arguments, where.stream, where.workspace);
}

ArgumentList::ArgumentList(
    Arguments arguments,
    std::initializer_list<std::pair<const char*, const std::optional<TensorView>&>> optional) {
  for (const Argument& argument : arguments) add(argument);
  for (const auto& [name, tensor] : optional)
    if (tensor) add({name, *tensor});
}

void ArgumentList::add(const Argument& argument) { std::construct_at(&items_.at(size_++), argument); }

void demand_rank(const char* program, std::string_view name, const TensorView& tensor, int rank) {
  if (tensor.rank() != rank) {
    throw Error(
        fmt::format("{}: tensor '{}' is {}; expected {} dimensions", program, name, tensor.describe(), rank));
  }
}

}  // namespace tl::kernels
