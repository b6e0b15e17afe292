// Recognises a launch that repeats the one before.
#include "runtime/launcher/dispatch/last_launch.h"

#include <algorithm>

#include "runtime/launcher/binding/names.h"

namespace tlc {
namespace {

using Value = decltype(tl::Argument::value);

// 0.0 and -0.0 are equal numbers, and different arguments.
bool same_value(const Value& first, const Value& second) {
  return first.index() == second.index() &&
         std::visit(
             [&]<typename Type>(const Type& value) { return gpu::same_bits(value, std::get<Type>(second)); },
             first);
}

}  // namespace

bool LastLaunch::has(tl::Arguments arguments, const tl::Workspace& workspace) const {
  return code_ != nullptr && workspace.data == workspace_.data && workspace.bytes == workspace_.bytes &&
         std::ranges::equal(arguments, arguments_, [](const tl::Argument& given, const Argument& kept) {
           return same_name(given.name, kept.name) && same_value(given.value, kept.value);
         });
}

void LastLaunch::remember(tl::Arguments arguments, const tl::Workspace& workspace, gpu::LoadedPlan& code,
                          const gpu::Commands& commands) {
  code_ = nullptr;  // in case a copy throws
  arguments_.resize(arguments.size());
  for (size_t index = 0; index < arguments.size(); ++index) {
    arguments_[index].name = arguments[index].name;
    arguments_[index].value = arguments[index].value;
  }
  workspace_ = workspace;
  commands_ = commands;
  code_ = &code;
}

}  // namespace tlc
