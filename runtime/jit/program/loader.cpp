// Finds programs: among the shipped ones, in tile IR, or in a C++ file that it compiles and loads.
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <tl/files.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

#include "runtime/jit/cache/objects.h"
#include "runtime/jit/compile/text_limits.h"
#include "runtime/jit/program/installation.h"
#include "runtime/launcher/support/fail.h"
#include "runtime/launcher/support/files.h"

namespace tl {
namespace {

namespace fs = std::filesystem;
using tlc::throw_error;

// The shared object or executable that holds some code.
Dl_info object_of(const void* code) {
  Dl_info info{};
  dladdr(code, &info);
  return info;
}

template <typename Predicate>
std::vector<ProgramSource> registered_where(Predicate holds) {
  std::vector<ProgramSource> programs;
  for (const ProgramEntry& entry : registered_programs()) {
    if (holds(object_of(reinterpret_cast<const void*>(entry.build))))
      programs.push_back({.name = entry.name, .summary = entry.summary, .build = entry.build});
  }
  return programs;
}

std::string names_of(const std::vector<ProgramSource>& programs) {
  std::vector<std::string_view> names;
  names.reserve(programs.size());
  for (const ProgramSource& program : programs) names.emplace_back(program.name);
  return fmt::to_string(fmt::join(names, ", "));
}

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::error_code error;
    std::string pattern = fs::temp_directory_path(error) / "tlc-XXXXXX";
    if (!error && mkdtemp(pattern.data()) == nullptr) error.assign(errno, std::generic_category());
    if (error) throw_error("cannot make a temporary folder: {}; check TMPDIR", error.message());
    path_ = pattern;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  [[nodiscard]] const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

// $CXX may have several words, as in "ccache g++".
std::vector<std::string> host_compiler() {
  const char* variable = std::getenv("CXX");
  std::istringstream words(variable == nullptr ? "" : variable);
  std::vector<std::string> command;
  for (std::string word; words >> word;) command.push_back(word);
  if (command.empty()) command.emplace_back("c++");
  return command;
}

// The prerequisites in a makefile's rule, as the compiler's -MD writes them.
std::vector<std::string> prerequisites(std::string_view rule) {
  std::vector<std::string> files(1);
  for (size_t at = rule.find(':') + 1; at < rule.size(); ++at) {
    const std::string_view pair = rule.substr(at, 2);
    if (pair == "\\ " || pair == "\\#" || pair == "$$") {
      files.back() += rule[++at];
    } else if (pair == "\\\n" || rule[at] == ' ' || rule[at] == '\n') {
      files.emplace_back();
    } else {
      files.back() += rule[at];
    }
  }
  std::erase(files, "");
  return files;
}

// Gives the files that the compiler has read. Its messages go to this process's standard error.
std::vector<std::string> compile(const std::string& file, const fs::path& output) {
  const fs::path headers = tlc::installation_root() / "include";
  if (std::error_code ignored; !fs::exists(headers / "tl/dsl.h", ignored))
    throw_error("cannot compile {}: tlc's headers are not in {}", file, headers.string());
  std::vector<std::string> command = host_compiler();
  // A name that starts with - or @ would be read as options.
  const std::string source = file.starts_with('-') || file.starts_with('@') ? "./" + file : file;
  // The object exports nothing. Otherwise the dynamic linker would give its inline functions, templates and
  // static members the definitions of an earlier file, or of this one before it was edited.
  const fs::path exports = output.parent_path() / "exports.map";
  tlc::write_whole_file(exports, {"{ local: *; };\n"});
  const fs::path rule = output.parent_path() / "program.d";
  command.insert(command.end(), {"-std=c++20", "-shared", "-fPIC", "-I", headers, source, tlc::library_file(),
                                 "-Xlinker", "--version-script=" + exports.string(), "-MD", "-MT", "program",
                                 "-MF", rule, "-o", output});

  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  pid_t child = 0;
  if (const int error = posix_spawnp(&child, words[0], nullptr, nullptr, words.data(), environ); error != 0) {
    throw_error("cannot run the C++ compiler '{}': {}; set CXX to one for C++20", command[0],
                std::generic_category().message(error));
  }
  int status = -1;
  while (waitpid(child, &status, 0) == -1 && errno == EINTR) continue;
  if (status != 0) throw_error("{} did not compile", file);
  tlc::InputFile written(rule);
  return prerequisites(written.read(written.size()));
}

// The same, but from the cache if none of those files has changed.
std::vector<std::string> make_object(const std::string& file, const fs::path& output) {
  const tlc::ObjectCache cache(file, host_compiler());
  if (const std::optional<tlc::CompiledSource> found = cache.find()) {
    tlc::write_whole_file(output, {found->object});
    return found->sources;
  }
  std::vector<std::string> sources = compile(file, output);
  tlc::InputFile object(output);
  cache.add({.object = object.read(object.size()), .sources = sources});
  return sources;
}

std::vector<ProgramSource> load_cpp(const std::string& file) {
  const tlc::InputFile readable(file);
  const TemporaryFolder folder;
  const fs::path object = folder.path() / "program.so";
  const std::vector<std::string> sources = make_object(file, object);
  if (dlopen(object.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr)
    throw_error("cannot load {}: {}", file, dlerror());
  std::vector<ProgramSource> programs = registered_where(
      [&](const Dl_info& holder) { return holder.dli_fname != nullptr && object == holder.dli_fname; });
  if (programs.empty())
    throw_error("{} declares no program; add TL_PROGRAM(name, \"summary\", function); to it", file);
  for (ProgramSource& program : programs) {
    program.file = file;
    program.sources = sources;
  }
  return programs;
}

ProgramSource load_mlir(const std::string& path) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  tlc::InputFile file(path);
  tlc::check_text_size(file.remaining(), path);
  Program program{.tile_ir = file.read(file.remaining()), .origin = path};
  if (program.tile_ir.starts_with(kByteOrderMark)) program.tile_ir.erase(0, kByteOrderMark.size());
  return {.summary = "tile IR in " + path,
          .build = [program = std::move(program)](Parameters&) { return program; },
          .sources = {path}};
}

bool is_cpp(std::string_view path) {
  return path.ends_with(".cpp") || path.ends_with(".cc") || path.ends_with(".cxx");
}

}  // namespace

std::vector<ProgramSource> shipped_programs() {
  const Dl_info library = object_of(reinterpret_cast<const void*>(&object_of));
  std::vector<ProgramSource> programs =
      registered_where([&](const Dl_info& holder) { return holder.dli_fbase == library.dli_fbase; });
  std::ranges::sort(programs, {}, &ProgramSource::name);
  return programs;
}

std::vector<ProgramSource> find_programs(const std::string& where) {
  if (where.ends_with(".mlir")) return {load_mlir(where)};
  if (is_cpp(where)) return load_cpp(where);
  const size_t colon = where.rfind(':');
  const std::string file = colon == std::string::npos ? "" : where.substr(0, colon);
  const std::string name = is_cpp(file) ? where.substr(colon + 1) : where;
  const std::vector<ProgramSource> candidates = is_cpp(file) ? load_cpp(file) : shipped_programs();
  for (const ProgramSource& candidate : candidates)
    if (candidate.name == name) return {candidate};
  if (is_cpp(file)) throw_error("{} has no program '{}'; it has {}", file, name, names_of(candidates));
  throw_error("there is no program '{}'; give a .cpp or .mlir file, or one of {}", name,
              names_of(candidates));
}

ProgramSource find_program(const std::string& where) {
  const std::vector<ProgramSource> programs = find_programs(where);
  if (programs.size() > 1)
    throw_error("{0} has several programs ({1}); choose one as {0}:NAME", where, names_of(programs));
  return programs[0];
}

}  // namespace tl
