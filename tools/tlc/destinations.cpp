#include "tools/tlc/destinations.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <tl/tuning.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <utility>

namespace tlc::cli {

std::string path_of(const std::string& destination) {
  return destination == "-" ? "/dev/stdout" : destination;
}

bool same_file(const std::string& first, const std::string& second) {
  std::error_code missing;
  return std::filesystem::is_regular_file(first, missing) &&
         std::filesystem::equivalent(first, second, missing);
}

void refuse_to_replace(std::string_view option, const std::string& destination, const CommandLine& line,
                       const tl::ProgramSource& program, const std::vector<std::string>& tensor_files) {
  const auto refuse_any = [&](const std::vector<std::string>& files, std::string_view role) {
    for (const std::string& file : files) {
      if (same_file(path_of(destination), file))
        throw UsageError(fmt::format("{}{} would replace {}, which is {}; name another file", option,
                                     destination, file, role));
    }
  };
  refuse_any(program.sources, "a source of the program");
  refuse_any(tensor_files, "an input");
  refuse_any({line.profile_file}, "the profile that this command reads");
  refuse_any({tl::default_tuning_file()}, "the tuning file");
}

ReservedOutput::ReservedOutput(const std::vector<std::string>& destinations) {
  const auto is_standard_output = [](const std::string& destination) {
    return destination != "/dev/null" && tl::is_standard_output(path_of(destination));
  };
  if (std::ranges::none_of(destinations, is_standard_output)) return;
  std::fflush(stdout);
  saved_ = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
  if (saved_ < 0 || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
}

void ReservedOutput::refuse_terminal(const std::string& message) const {
  if (isatty(saved_) != 0) throw UsageError(message);
}

void ReservedOutput::release() {
  if (saved_ < 0) return;
  std::fflush(stdout);
  dup2(saved_, STDOUT_FILENO);
  close(std::exchange(saved_, -1));
}

}  // namespace tlc::cli
