#include "compiler/budget/advice.h"

#include "compiler/analysis/resources.h"
#include "compiler/tile/placement.h"

namespace tlc {
namespace {

struct Setting {
  std::string text;
  std::function<void(tile::KernelOp)> apply;
};

// The settings of one option, the nearest to the program's first.
using Option = std::vector<Setting>;

Option fewer_stages(tile::KernelOp written) {
  int64_t most = 0;
  for (const scf::ForOp loop : all_in<scf::ForOp>(written))
    if (pipeline_of(loop)) most = std::max(most, pipeline_of(loop).getNumStages());
  Option option;
  for (int64_t stages = most - 1; stages >= 1; --stages)
    option.push_back({fmt::format("lower num_stages to {}", stages),
                      [=](tile::KernelOp kernel) { limit_stages(kernel, stages); }});
  return option;
}

Option fewer_blocks(tile::KernelOp written) {
  Option option;
  for (int blocks = blocks_per_sm(written) - 1; blocks >= 1; --blocks)
    option.push_back({fmt::format("lower blocks_per_sm to {}", blocks),
                      [=](tile::KernelOp kernel) { kernel.setBlocksPerSm(blocks); }});
  return option;
}

Option other_threads() {
  Option option;
  for (const int threads : {128, 256, 384, 512, 1024})
    option.push_back({fmt::format("set threads to {}", threads),
                      [=](tile::KernelOp kernel) { kernel.setThreads(threads); }});
  return option;
}

std::vector<Option> options_of(tile::KernelOp written) {
  std::vector<Option> options = {fewer_stages(written), fewer_blocks(written), other_threads()};
  if (written.getWarpSpecialize().value_or(target_of(written).has(kSetMaxRegisters)))
    options.push_back(
        {{"turn warp_specialize off", [](tile::KernelOp kernel) { kernel.setWarpSpecialize(false); }}});
  return options;
}

}  // namespace

std::string advise(tile::KernelOp written, const Budget::Passes& passes) {
  const mlir::ScopedDiagnosticHandler silence(written.getContext(), [](mlir::Diagnostic&) {});
  const auto works = [&](const Setting& setting) {
    mlir::IRMapping mapping;
    const mlir::OwningOpRef<tile::ProgramOp> program = copy_kernel(written, mapping);
    const tile::KernelOp copy = mapped(mapping, written);
    setting.apply(copy);
    return succeeded(passes(copy, std::nullopt)) && measure(copy, {.slots = 1}).fits();
  };
  std::string advice;
  for (const Option& option : options_of(written))
    if (const auto setting = llvm::find_if(option, works); setting != option.end())
      advice += setting->text + ", ";
  return advice.empty() ? advice : advice + "or ";
}

}  // namespace tlc
