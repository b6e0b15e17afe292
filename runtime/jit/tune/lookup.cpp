// Finds the stored winner that suits a program, and builds the program with it.
#include <algorithm>

#include "runtime/jit/tune/choices.h"
#include "runtime/jit/tune/store.h"
#include "runtime/launcher/support/fail.h"

namespace tl {
namespace {

using tlc::tune::Record;

// A winner was checked and timed as a whole, so it is used whole or not at all. A parameter that is newer
// than the record must have been left alone.
bool agrees(const Record& record, const Parameters& asked) {
  size_t fixed = 0;
  for (const Parameters::Request& request : asked.requests()) {
    if (const auto stored = record.fixed.find(request.name); stored != record.fixed.end()) {
      if (stored->second != request.value) return false;
      ++fixed;
    } else if (asked.given(request.name)) {
      const auto tuned = record.winner.find(request.name);
      if (request.value != (tuned == record.winner.end() ? request.fallback : tuned->second)) return false;
    }
  }
  return fixed == record.fixed.size();
}

// Only for these does the program promise the same result.
void expect_declared(const Settings& settings, const Parameters& asked) {
  for (const auto& [name, value] : settings) {
    const auto axis = std::ranges::find(asked.space(), name, &Parameters::Axis::name);
    const auto request = std::ranges::find(asked.requests(), name, &Parameters::Request::name);
    if (axis == asked.space().end() || request == asked.requests().end() ||
        (value != request->value && std::ranges::find(axis->values, value) == axis->values.end()))
      tlc::throw_error("{}={} is no longer among the program's candidates", name, value);
  }
}

// Arguments that do not fit the program have no class; a launch will say what is wrong with them.
std::optional<std::string> class_of(const CompiledProgram& compiled, Arguments arguments) {
  try {
    return tlc::tune::shape_class(compiled.shapes(arguments));
  } catch (const Error&) {
    return std::nullopt;
  }
}

// Throws if the only winner is of an earlier form of the program.
std::optional<Record> find_record(const std::string& path, const ProgramSource& source,
                                  const Parameters& asked, const std::optional<std::string>& shape_class,
                                  const CompileOptions& options) {
  std::vector<Record> records = tlc::tune::read_records(path);
  const auto has_our_name = [&](const Record& record) {
    return record.program == tlc::tune::program_key(source);
  };
  std::erase_if(records, [&](const Record& record) {
    return (record.fingerprint.empty() && !has_our_name(record)) || record.shape_class != shape_class ||
           (!options.arch.empty() && record.arch != options.arch) || !agrees(record, asked);
  });
  // Opening the GPU takes a while, so it comes last.
  if (records.empty() || (options.device == Device::gpu && !has_gpu())) return std::nullopt;
  std::erase_if(records,
                [&](const Record& record) { return record.gpu != tlc::tune::gpu_key(options.device); });
  const bool is_named = std::ranges::any_of(records, has_our_name);
  std::erase_if(records, [&](const Record& record) {
    return !record.fingerprint.empty() &&
           record.fingerprint != tlc::tune::program_fingerprint(source, record.fixed);
  });
  if (records.empty() && is_named)
    tlc::throw_error("its winner in {} is of other code with that name; tune it again", path);
  if (records.empty()) return std::nullopt;
  // The widest search has the fewest fixed parameters.
  return *std::ranges::min_element(records, {}, [](const Record& record) { return record.fixed.size(); });
}

}  // namespace

std::string describe(const Settings& settings) {
  std::vector<std::string> pairs;
  for (const auto& [name, value] : settings) pairs.push_back(fmt::format("{}={}", name, value));
  return fmt::to_string(fmt::join(pairs, " "));
}

TunedProgram load_tuned(const ProgramSource& source, const Parameters& parameters, Arguments arguments,
                        const CompileOptions& options, const std::string& file) {
  Parameters asked = parameters.with({});
  const Program defaults = source.build(asked);
  TunedProgram tuned{.program = defaults, .compiled = CompiledProgram(defaults, options)};
  const std::string path = file.empty() ? default_tuning_file() : file;
  if (path.empty()) return tuned;

  std::optional<Record> record;
  try {
    record = find_record(path, source, asked, class_of(tuned.compiled, arguments), options);
  } catch (const Error& error) {
    tuned.note = fmt::format("warning: {} is not tuned, since {}", source.name, error.what());
  }
  if (!record) return tuned;
  try {
    const bool is_declared = !asked.space().empty();
    if (is_declared) expect_declared(record->winner, asked);
    const Program program = tlc::tune::build_with(source, parameters, record->winner, is_declared);
    // The program or the compiler may have changed since the search.
    std::ignore = CompiledProgram(program, {.arch = record->arch}).emit(Form::cuda, arguments);
    return {.program = program,
            .compiled = CompiledProgram(program, options),
            .settings = record->winner,
            .note = fmt::format("note: {} is tuned with {}, from {}", source.name, describe(record->winner),
                                path)};
  } catch (const Error& error) {
    tuned.note =
        fmt::format("warning: {} is not tuned, since its winner in {} cannot be used; tune it again: {}",
                    source.name, path, error.what());
    return tuned;
  }
}

}  // namespace tl
