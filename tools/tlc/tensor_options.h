// The files that --in and --out name, each as NAME=FILE or NAME=FILE.safetensors:KEY.
#pragma once

#include <tl/files.h>
#include <tl/tensor_files.h>

#include "tools/tlc/commands.h"

namespace tlc::cli {

using Tensors = std::map<std::string, tl::HostTensor>;

struct Inputs {
  // A tensor of a type that tlc lacks. What to say about it depends on the type that the program takes.
  struct Unusable {
    std::string file;
    tl::StoredTensor stored;
  };

  Tensors tensors;
  std::map<std::string, Unusable> unusable;
};

// The files of an option, without their keys.
std::vector<std::string> files_of(const std::vector<std::string>& pairs, std::string_view option);

Inputs read_inputs(const CommandLine& line);
[[noreturn]] void refuse_type(const tl::Signature::TensorEntry& declared, const Inputs::Unusable& input);

// Refuses, before any work is done, outputs that could not be saved or whose saving would lose something.
void check_outputs(const CommandLine& line, const tl::ProgramSource& program, const tl::Signature& signature,
                   const tl::Shapes& shapes);
void save_outputs(const CommandLine& line, const Tensors& tensors);

}  // namespace tlc::cli
