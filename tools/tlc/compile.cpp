// tlc compile: writes one form of a program.
#include <unistd.h>

#include "tools/tlc/invocation.h"

namespace tlc::cli {

int compile(const CommandLine& line) {
  if (line.form == tl::Form::cubin && line.output_file.empty() && isatty(STDOUT_FILENO) != 0)
    throw UsageError("a cubin is binary; give -o FILE");
  const Invocation invocation(line, tl::Device::gpu);
  const std::string code = invocation.compiled().emit(line.form, invocation.arguments());
  if (line.output_file.empty()) {
    std::fwrite(code.data(), 1, code.size(), stdout);
  } else {
    tl::save_file(line.output_file, code);
  }
  return 0;
}

}  // namespace tlc::cli
