// Numbers the source files, and reads them.
#include "runtime/inspect/explain/sources.h"

#include <tl/explain.h>

#include "runtime/jit/program/installation.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tlc::explain {
namespace {

namespace fs = std::filesystem;

// The shipped kernels name their files as the build saw them, and an installation has copies.
fs::path present_place(const fs::path& file) {
  const fs::path kernels = (fs::path(__FILE__).parent_path() / "../../../kernels").lexically_normal();
  const fs::path inside = file.lexically_relative(kernels);
  return inside.empty() || *inside.begin() == ".." ? file
                                                   : installation_root() / "share/tlc/kernels" / inside;
}

}  // namespace

std::vector<std::string> read_source(const std::string& name) {
  const fs::path path = present_place(name);
  // Tile IR can name any file as a location, and a page gets passed around.
  const std::set<fs::path> extensions = {".cpp", ".cc",  ".cxx", ".cu",  ".h",   ".hpp",
                                         ".hh",  ".cuh", ".inc", ".inl", ".mlir"};
  if (!extensions.contains(path.extension())) throw_error("its name is not that of a C++ or MLIR file");
  InputFile file(path);
  if (file.size() > tl::kMaxQuotedSourceBytes)
    throw_error("it is over the limit of {} MiB", tl::kMaxQuotedSourceBytes >> 20);
  const std::string contents = file.read(file.size());
  StringRef text = contents;
  text.consume_front("\xef\xbb\xbf");
  text.consume_back("\n");
  std::vector<std::string> lines;
  for (const StringRef line : llvm::split(text, '\n')) lines.push_back(line.rtrim('\r').str());
  return lines;
}

Json Sources::at(mlir::FileLineColLoc origin) {
  if (!origin) return nullptr;
  names_.insert(origin.getFilename());
  return {llvm::find(names_, origin.getFilename()) - names_.begin(), origin.getLine()};
}

Json Sources::quote() const {
  Json files = Json::array();
  for (const mlir::StringAttr name : names_) {
    const fs::path path = name.str();
    Json& file = files.emplace_back(Json{{"path", path.string()}, {"name", path.filename().string()}});
    try {
      file["lines"] = read_source(name.str());
    } catch (const tl::Error& error) {
      file["problem"] = error.what();
    }
  }
  return files;
}

}  // namespace tlc::explain
