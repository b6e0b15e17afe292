// A program compiled with clock reads, for one launch's tensors.
#pragma once

#include <tl/profile.h>

#include "compiler/timeline/clocks.h"
#include "runtime/jit/compile/module.h"
#include "runtime/launcher/binding/binary.h"

namespace tlc {

class ClockedProgram {
 public:
  // The arguments' tensors and names must outlive it.
  ClockedProgram(const tl::Program& program, tl::Arguments arguments, tl::Device device,
                 const tl::TimelineOptions& options, std::string_view arch);

  // As the calls of tl::Executable.
  void launch() const { executable_->launch(arguments_, nullptr, tl::kPooledWorkspace); }
  void run() const { executable_->run(arguments_); }

  // Of the last launch, once it has finished.
  [[nodiscard]] tl::Timeline timeline() const;
  // On the GPU only.
  [[nodiscard]] const Binary& binary() const { return *binary_; }

 private:
  std::shared_ptr<ParsedModule> lowered_;
  timeline::Recording recording_;
  plan::Plan plan_;
  SharedBinary binary_;
  std::optional<tl::Executable> executable_;
  tl::HostTensor on_host_;
  tl::GpuTensor on_gpu_;
  std::vector<tl::Argument> arguments_;
};

}  // namespace tlc
