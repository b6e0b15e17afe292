// A program's last launch on the GPU. The checks and the kernels' parameters follow from the arguments alone,
// so a launch with equal ones has passed the first and can reuse the second.
#pragma once

#include "runtime/launcher/gpu/loaded_plan.h"

namespace tlc {

class LastLaunch {
 public:
  [[nodiscard]] bool has(tl::Arguments arguments, const tl::Workspace& workspace) const;
  // Allocates only for a launch that is larger than all before it.
  void remember(tl::Arguments arguments, const tl::Workspace& workspace, gpu::LoadedPlan& code,
                const gpu::Commands& commands);

  [[nodiscard]] gpu::LoadedPlan& code() const { return *code_; }
  gpu::Commands& commands() { return commands_; }

 private:
  struct Argument {
    std::string name;
    decltype(tl::Argument::value) value;
  };

  std::vector<Argument> arguments_;
  tl::Workspace workspace_;
  gpu::LoadedPlan* code_ = nullptr;
  gpu::Commands commands_;
};

}  // namespace tlc
