// The program that a command line names, with the arguments that it gives.
#pragma once

#include <tl/tuning.h>

#include "tools/tlc/destinations.h"
#include "tools/tlc/tensor_options.h"

namespace tlc::cli {

// Splits each NAME=VALUE of an option.
std::map<std::string, std::string> split_pairs(const std::vector<std::string>& pairs,
                                               std::string_view option);

// Like tl::find_programs, but a name that is not shipped is a mistake in the command line.
std::vector<tl::ProgramSource> programs_named(const std::string& where);

// " (M = 128, N = 64)", or nothing for a program without sizes.
std::string describe_sizes(const tl::Signature& signature, const tl::Shapes& shapes);

class Invocation {
 public:
  // Reads the --in files and builds the program: for the GPU, with its stored winner if it has one.
  Invocation(const CommandLine& line, tl::Device device);
  Invocation(const Invocation&) = delete;
  Invocation& operator=(const Invocation&) = delete;
  // Shows the warnings, and the remarks if they were asked for.
  ~Invocation();

  [[nodiscard]] const tl::ProgramSource& source() const { return source_; }
  [[nodiscard]] const tl::Parameters& parameters() const { return parameters_; }
  // Of the stored winner, if one is used.
  [[nodiscard]] const tl::Settings& tuned() const { return tuned_; }
  [[nodiscard]] const tl::Program& program() const { return program_; }
  [[nodiscard]] const tl::CompiledProgram& compiled() const { return compiled_; }
  [[nodiscard]] const tl::Signature& signature() const { return compiled_.signature(); }

  // The sizes and scalars of -D, and these tensors.
  template <typename Tensor>
  [[nodiscard]] std::vector<tl::Argument> arguments(const std::map<std::string, Tensor>& tensors) const {
    std::vector<tl::Argument> arguments = numbers_;
    for (const auto& [name, tensor] : tensors) arguments.emplace_back(name, tensor);
    return arguments;
  }
  [[nodiscard]] std::vector<tl::Argument> arguments() const { return arguments(inputs_.tensors); }
  [[nodiscard]] tl::Shapes shapes() const { return compiled_.shapes(arguments()); }

  // Gives the sizes that the command line leaves open their examples or, if a CPU would take too long over
  // those and `for_cpu` is set, smaller values. Returns whether it made any smaller.
  bool choose_sizes(bool for_cpu);
  // Every tensor of a launch: read, random or poisoned. Call it once, after `choose_sizes`.
  Tensors take_tensors();

  // Fails unless the program has this tensor, for that use or as inout.
  void expect_tensor(const std::string& name, std::string_view option, tl::Use use) const;
  // Fails if the destination of an option is a file that the command reads.
  void expect_unread(std::string_view option, const std::string& destination) const;

 private:
  [[noreturn]] void refuse_unusable(const std::string& name, const Inputs::Unusable& input) const;
  void read_numbers();
  void use_stored_winner();
  [[nodiscard]] std::vector<tl::Argument> open_sizes(const tl::Shapes& shapes) const;
  [[nodiscard]] std::optional<double> cost(const std::vector<tl::Argument>& sizes) const;

  const CommandLine& line_;
  std::map<std::string, std::string> defines_;
  Inputs inputs_;
  tl::Parameters parameters_;
  tl::ProgramSource source_;
  tl::Program program_;
  tl::CompiledProgram compiled_;
  std::vector<tl::Argument> numbers_;
  tl::Settings tuned_;
};

}  // namespace tlc::cli
