// The subcommands of tlc, and the command line that they are given.
#pragma once

#include <tl/runtime.h>

namespace tlc::cli {

// A mistake in the command line, as opposed to one in the program or its data.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// What `compile` writes: a tl::Form, or else a bundle, alone or in a C header.
enum class Export : uint8_t { bundle, header };
using Product = std::variant<tl::Form, Export>;

struct CommandLine {
  std::string program;
  // Each is NAME=VALUE.
  std::vector<std::string> defines;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;

  std::string arch;
  std::vector<std::string> architectures;  // of `compile`; `arch` is the first
  Product product = tl::Form::ptx;
  std::optional<tl::Coverage> coverage;
  std::string prefix;
  std::string cache_action;
  std::string output_file;
  std::string profile_file;  // of --compare and --profile
  std::string trace_file;
  std::string sweep;
  std::optional<tl::Device> device;
  uint64_t seed = 0;
  std::optional<double> tolerance;
  int repeats = 30;
  int jobs = 0;
  bool check = false;
  bool json = false;
  bool remarks = false;
  bool timing = false;
  bool timeline = false;
  bool warm = false;
  bool untuned = false;
  bool dry_run = false;
  bool all = false;
  int best = 0;
};

// Each returns the exit status.
int list(const CommandLine& line);
int compile(const CommandLine& line);
int run(const CommandLine& line);
int profile(const CommandLine& line);
int tune(const CommandLine& line);
int explain(const CommandLine& line);
int cache(const CommandLine& line);

}  // namespace tlc::cli
