// Joins the lines of a listing, with or without #line directives.
#include "compiler/emit/source_lines.h"

#include "compiler/emit/syntax.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"

namespace tlc {

void Listing::add(StringRef text, mlir::FileLineColLoc origin) {
  for (const StringRef line : llvm::split(text, '\n')) lines.push_back({line.str(), origin});
}

std::string Listing::text() const {
  std::string text;
  for (const Line& line : lines) text.append(line.text).push_back('\n');
  return text;
}

std::string Listing::text_with_directives() const {
  constexpr unsigned kLastLine = INT32_MAX;
  // NVRTC would put the working folder before its own name for the file.
  std::string text = "#line 1 \"/generated-by-tlc.cu\"\n";
  mlir::StringAttr file;
  for (const auto& [code, origin, parts] : lines) {
    if (origin) {
      text += fmt::format("#line {}", std::clamp(origin.getLine(), 1U, kLastLine));
      if (std::exchange(file, origin.getFilename()) != file)
        text += fmt::format(" \"{}\"", emit::escaped(path_in_line_table(file)));
      text += '\n';
    }
    text.append(code).push_back('\n');
  }
  return text;
}

std::string path_in_line_table(StringRef file) {
  llvm::SmallString<128> path(file);
  if (llvm::sys::fs::make_absolute(path)) path = "/" + file.str();
  llvm::sys::path::remove_dots(path);
  // ptxas takes a quote for the end of the name, and a backslash for a slash.
  const auto is_misread = [](unsigned char c) { return c == '"' || c == '\\' || c < ' '; };
  std::ranges::replace_if(path, is_misread, '_');
  return path.str().str();
}

}  // namespace tlc
