// Finds programs by name or in the user's files, and writes files safely.
#pragma once

#include <tl/registry.h>

#include <functional>
#include <string_view>

namespace tl {

// A program whose parameters are still open.
struct ProgramSource {
  std::string name;  // empty for tile IR, which names itself
  std::string summary;
  std::function<Program(Parameters&)> build;
  std::string file;                       // the user's .cpp file, if it is from one
  std::vector<std::string> sources = {};  // that file and the headers that it includes, or the tile IR's
};

// The programs that come with tlc.
std::vector<ProgramSource> shipped_programs();

// `where` is a shipped name, `file.cpp`, `file.cpp:name` or `file.mlir`. A .cpp file is compiled with $CXX
// (or c++) and loaded into this process for good, so it must be trusted like any other code. Without a name
// the result is all of its programs; there is always at least one.
std::vector<ProgramSource> find_programs(const std::string& where);
// The same, where there must be only one.
ProgramSource find_program(const std::string& where);

// Whether the path leads to what this process's standard output is, such as /dev/stdout does.
bool is_standard_output(const std::string& path);

// The file appears whole or not at all. A device, a pipe or standard output is written in place.
void save_file(const std::string& path, std::string_view contents);

}  // namespace tl
