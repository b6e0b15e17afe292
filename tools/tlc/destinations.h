// Where a command's results go: never over a file that it reads, and to standard output with nothing else.
#pragma once

#include <tl/files.h>

#include "tools/tlc/commands.h"

namespace tlc::cli {

// "-" is standard output.
std::string path_of(const std::string& destination);

// Whether both lead to one regular file, by any links.
bool same_file(const std::string& first, const std::string& second);

// Throws if the destination is a file that the command reads: the program's sources, a profile, the tuning
// file, or one of `tensor_files`. `option` is how the command line gives it.
void refuse_to_replace(std::string_view option, const std::string& destination, const CommandLine& line,
                       const tl::ProgramSource& program, const std::vector<std::string>& tensor_files);

// If one of the destinations is standard output, all else that the process prints there goes to standard
// error until `release`: the command's report, and the prints of the program and of its kernels.
class ReservedOutput {
 public:
  explicit ReservedOutput(const std::vector<std::string>& destinations);
  ReservedOutput(const ReservedOutput&) = delete;
  ReservedOutput& operator=(const ReservedOutput&) = delete;
  ~ReservedOutput() { release(); }

  // Throws if a destination is standard output, and that is a terminal.
  void refuse_terminal(const std::string& message) const;
  void release();

 private:
  int saved_ = -1;  // standard output, while it is reserved
};

}  // namespace tlc::cli
