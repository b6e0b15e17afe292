// The part of the C API that needs the compiler.
#include "runtime/launcher/dispatch/c_api.h"

#include <tl/files.h>
#include <tl/runtime.h>

#include "runtime/launcher/support/fail.h"

namespace {

using tlc::throw_error;
using tlc::c_api::required;

tl::Device device_named(std::string_view name) {
  for (const tl::Device device : {tl::Device::gpu, tl::Device::sim, tl::Device::ref})
    if (tl::device_name(device) == name) return device;
  throw_error("there is no device '{}'; choose from gpu, sim, ref", name);
}

tl::Parameters parameters_of(const char* const* pairs) {
  std::map<std::string, std::string> values;
  for (; pairs != nullptr && *pairs != nullptr; ++pairs) {
    const std::string_view pair = *pairs;
    const size_t equals = pair.find('=');
    if (equals == std::string_view::npos) throw_error("parameter '{}': expected name=value", pair);
    if (!values.emplace(pair.substr(0, equals), pair.substr(equals + 1)).second)
      throw_error("parameter '{}' is given twice", pair.substr(0, equals));
  }
  return tl::Parameters(values);
}

}  // namespace

int tlc_compile(const char* source, const char* const* parameters, const char* device,
                tlc_program** program) {
  return tlc::c_api::create(program, [&] {
    const tl::CompileOptions options{.device = device_named(required(device, "device"))};
    tl::Parameters values = parameters_of(parameters);
    const tl::Program built = tl::find_program(required(source, "source")).build(values);
    if (const auto unused = values.unused(); !unused.empty()) {
      throw_error("{} has no parameter '{}'; sizes and scalars are arguments of a launch", source,
                  unused.begin()->first);
    }
    return tl::CompiledProgram(built, options);
  });
}
