// Finds the user's name for a tile or variable in their source line. Names serve only messages and the
// generated code, so a guess is enough.
#include "dsl/builder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Regex.h"

namespace tl::detail {
namespace {

std::vector<std::string> read_lines(const char* file) {
  if (!llvm::sys::fs::is_regular_file(file)) return {};
  const auto text = llvm::MemoryBuffer::getFile(file);
  if (!text) return {};
  SmallVector<StringRef> lines;
  (*text)->getBuffer().split(lines, '\n');
  return {lines.begin(), lines.end()};
}

// Of the declarations that `pattern` finds, with the name as its second group, the last to start before
// `column`: a line may hold several.
std::string declared_name(StringRef line, size_t column, const std::string& pattern) {
  const llvm::Regex regex(pattern);
  StringRef name;
  SmallVector<StringRef> groups;
  for (StringRef rest = line; regex.match(rest, &groups);) {
    if (!name.empty() && std::cmp_greater_equal(groups[2].begin() - line.begin(), column)) break;
    name = groups[2];
    rest = rest.drop_front(groups[0].end() - rest.begin());
  }
  return name.str();
}

// `line` with blanks for all that precedes "Var" or stands in brackets after it.
std::string variable_list(std::string line) {
  const size_t start = line.find("Var ");
  int depth = 0;
  for (size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    if (at < start || depth != 0) line[at] = ' ';
    if (at >= start && StringRef("({").contains(letter)) ++depth;
    if (at >= start && StringRef(")}").contains(letter)) --depth;
  }
  return line;
}

}  // namespace

std::string Builder::variable_name(SourceLocation where, StringRef function, StringRef stem) {
  const auto [file, is_new] = source_lines_.try_emplace(where.file_name());
  if (is_new && !is_in_standard_library(where)) file->second = read_lines(where.file_name());
  if (where.line() >= 1 && where.line() <= file->second.size()) {
    const std::string& line = file->second[where.line() - 1];
    const std::string identifier = "([A-Za-z_][A-Za-z0-9_]*)";
    const std::string name =
        function == "Var"
            ? declared_name(variable_list(line), where.column(), "(Var +|, *)" + identifier + " *[=({]")
            : declared_name(line, where.column(), "(^|[ ,])" + identifier + " *= *(tl::)?" + function.str());
    if (!name.empty()) return name;
  }
  return fmt::format("{}{}", stem.str(), numbered_names_++);
}

}  // namespace tl::detail
