// A bundle as a C header. A program's names may be any text, so each is escaped for the place where it goes.
#include "tools/tlc/c_header.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "tools/tlc/commands.h"

namespace tlc::cli {
namespace {

constexpr std::string_view kHeader = R"(// {title}, compiled by tlc {version}. Link libtlc_launcher.
#ifndef {prefix}_tlc_h
#define {prefix}_tlc_h

#include <tl/c_api.h>

// Free the program with tlc_free.
static inline int {prefix}_load(tlc_program** program);

static inline int {prefix}_workspace_bytes(
    const tlc_program* program,
{number_parameters}    int64_t* bytes) {{
  const tlc_argument arguments[] = {{
{number_arguments}      {{0, 0, 0, 0, 0}}}};
  return tlc_workspace_bytes(program, arguments, {numbers}, bytes);
}}

// On dense, row-major tensors in GPU memory. tlc_launch takes others.
static inline int {prefix}_launch(
    const tlc_program* program,
{tensor_parameters}{number_parameters}    void* stream, void* workspace, int64_t workspace_bytes) {{
  const tlc_argument arguments[] = {{
{tensor_arguments}{number_arguments}      {{0, 0, 0, 0, 0}}}};
  return tlc_launch(program, arguments, {all}, stream, workspace, workspace_bytes);
}}

static inline int {prefix}_load(tlc_program** program) {{
  static const unsigned char bundle[] = {{{bytes}}};
  return tlc_load(bundle, sizeof bundle, program);
}}

#endif
)";

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool is_plain(char letter) {
  return is_digit(letter) || (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         letter == '_';
}

// With `_` for each character that is neither plain nor one of `others`.
std::string restricted(std::string text, std::string_view others = "") {
  std::ranges::replace_if(
      text, [&](char letter) { return !is_plain(letter) && others.find(letter) == std::string_view::npos; },
      '_');
  return text;
}

std::string comment(const std::string& text) { return restricted(text, " ()[],.+-*/%"); }

std::string literal(std::string_view text) {
  std::string escaped;
  for (const char letter : text)
    escaped +=
        is_plain(letter) ? std::string(1, letter) : fmt::format("\\{:03o}", static_cast<uint8_t>(letter));
  return '"' + escaped + '"';
}

bool is_usable(const std::string& prefix) {
  return !prefix.empty() && prefix == restricted(prefix) && !is_digit(prefix[0]) && prefix != "tlc";
}

// The parameters of a function, and the tlc_arguments that they become.
class Lines {
 public:
  // The role keeps the name clear of keywords and macros.
  void add(std::string_view type, std::string_view role, const std::string& name, const std::string& note,
           fmt::format_string<std::string&> fields) {
    std::string variable = fmt::format("{}_{}", role, restricted(name));
    while (!variables_.insert(variable).second) variable += "_";
    parameters += fmt::format("    {} {},{}\n", type, variable, note.empty() ? "" : "  // " + comment(note));
    arguments += fmt::format("      {{{}, {}}},\n", literal(name), fmt::format(fields, variable));
  }

  [[nodiscard]] size_t count() const { return variables_.size(); }

  std::string parameters;
  std::string arguments;

 private:
  std::set<std::string> variables_;
};

Lines tensors_of(const tl::Signature& signature) {
  Lines lines;
  for (const auto& tensor : signature.tensors) {
    if (tensor.use == tl::Use::workspace) continue;
    lines.add(tensor.use == tl::Use::input ? "const void*" : "void*", tl::use_name(tensor.use), tensor.name,
              fmt::format("{}[{}]", tl::dtype_name(tensor.dtype), fmt::join(tensor.extents, ", ")),
              "TLC_DENSE, {}, 0, 0");
  }
  return lines;
}

Lines numbers_of(const tl::Signature& signature) {
  Lines lines;
  for (const auto& size : signature.sizes)
    lines.add("int64_t", "size", size.name, "", "TLC_INTEGER, 0, {}, 0");
  for (const auto& scalar : signature.scalars) {
    const std::string type(tl::dtype_name(scalar.dtype));
    const std::string note = scalar.fallback ? fmt::format("{}, usually {}", type, *scalar.fallback) : type;
    if (type.starts_with('u')) {
      lines.add("uint64_t", "scalar", scalar.name, note, "TLC_UNSIGNED, 0, (int64_t){}, 0");
    } else if (type.starts_with('i') || scalar.dtype == tl::boolean) {
      lines.add("int64_t", "scalar", scalar.name, note, "TLC_INTEGER, 0, {}, 0");
    } else {
      lines.add("double", "scalar", scalar.name, note, "TLC_REAL, 0, 0, {}");
    }
  }
  return lines;
}

std::string initializer(std::string_view bytes) {
  constexpr size_t kPerLine = 32;
  std::string text;
  for (size_t index = 0; index < bytes.size(); ++index)
    text += fmt::format("{}{},", index % kPerLine == 0 ? "\n" : "", static_cast<uint8_t>(bytes[index]));
  return text;
}

}  // namespace

std::string c_header(const tl::Signature& signature, std::string_view bundle, const std::string& prefix) {
  using namespace fmt::literals;
  if (!prefix.empty() && !is_usable(prefix))
    throw UsageError(fmt::format("--prefix {}: expected a C identifier other than tlc", prefix));
  const std::string own = restricted(signature.name);
  const Lines tensors = tensors_of(signature);
  const Lines numbers = numbers_of(signature);
  const std::string start = !prefix.empty() ? prefix : is_usable(own) ? own : "program_" + own;
  return fmt::format(fmt::runtime(kHeader), "title"_a = comment(signature.name), "version"_a = TLC_VERSION,
                     "prefix"_a = start, "tensor_parameters"_a = tensors.parameters,
                     "tensor_arguments"_a = tensors.arguments, "number_parameters"_a = numbers.parameters,
                     "number_arguments"_a = numbers.arguments, "numbers"_a = numbers.count(),
                     "all"_a = tensors.count() + numbers.count(), "bytes"_a = initializer(bundle));
}

}  // namespace tlc::cli
