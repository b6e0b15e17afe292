// tlc list: the shipped programs, or what one program takes.
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

void print_row(std::string_view kind, std::string_view name, std::string_view text) {
  fmt::print("  {:<10} {:<16} {}\n", kind, name, text);
}

void describe(const tl::ProgramSource& source, tl::Parameters parameters) {
  const tl::CompiledProgram compiled(source.build(parameters), {.device = tl::Device::ref});
  const tl::Signature& signature = compiled.signature();
  fmt::print("{}: {}\n", signature.name, source.summary);
  for (const auto& tensor : signature.tensors) {
    print_row(tl::use_name(tensor.use), tensor.name,
              fmt::format("{}[{}]", tl::dtype_name(tensor.dtype), fmt::join(tensor.extents, ", ")));
  }
  for (const auto& size : signature.sizes)
    print_row("size", size.name, size.example ? fmt::format("for example {}", *size.example) : "no example");
  for (const auto& scalar : signature.scalars) {
    print_row("scalar", scalar.name,
              fmt::format("{}, {}", tl::dtype_name(scalar.dtype),
                          scalar.fallback ? "default " + *scalar.fallback : "required"));
  }
  std::set<std::string> shown;
  for (const tl::Parameters::Request& request : parameters.requests()) {
    if (!shown.insert(request.name).second) continue;
    const auto axis = std::ranges::find(parameters.space(), request.name, &tl::Parameters::Axis::name);
    print_row("parameter", request.name,
              fmt::format("{}, {}{}", request.accepts,
                          request.fallback.empty() ? "required" : "default " + request.fallback,
                          axis == parameters.space().end()
                              ? ""
                              : fmt::format(", tuned over {}", fmt::join(axis->values, " "))));
  }
}

}  // namespace

int list(const CommandLine& line) {
  if (line.program.empty()) {
    if (!line.defines.empty()) throw UsageError("-D needs a PROGRAM");
    std::map<std::string, std::string> summaries;
    for (const tl::ProgramSource& source : tl::shipped_programs()) summaries[source.name] = source.summary;
    for (const auto& [name, summary] : summaries) fmt::print("{:<21} {}\n", name, summary);
  } else if (line.defines.empty()) {
    for (const tl::ProgramSource& source : programs_named(line.program))
      describe(source, tl::Parameters::for_listing());
  } else {
    const Invocation invocation(line, tl::Device::ref);
    describe(invocation.source(), tl::Parameters(split_pairs(line.defines, "-D")));
  }
  return 0;
}

}  // namespace tlc::cli
