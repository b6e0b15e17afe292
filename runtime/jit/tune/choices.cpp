#include "runtime/jit/tune/choices.h"

#include "compiler/analysis/accesses.h"
#include "compiler/tile/placement.h"
#include "runtime/jit/compile/module.h"
#include "runtime/launcher/support/fail.h"

namespace tlc::tune {
namespace {

constexpr std::string_view kAuto = "auto";
constexpr std::string_view kStages = "num_stages";

struct Choice {
  std::string_view option;
  std::vector<std::string> values;
};

SmallVector<scf::ForOp> open_loops(tile::KernelOp kernel) {
  return llvm::filter_to_vector(all_in<scf::ForOp>(kernel), [](scf::ForOp loop) {
    return pipeline_of(loop) && pipeline_of(loop).getNumStages() == 0 && !has_explicit_schedule(loop);
  });
}

std::vector<Choice> choices_of(tile::KernelOp kernel) {
  const size_t products = all_in<tile::GemmOp>(kernel).size();
  std::vector<Choice> choices = {{"threads", {"32", "64", "128", "256", "512", "1024"}},
                                 {"blocks_per_sm", {"1", "2", "4", "8"}}};
  if (products > 0)
    choices = {{"threads", {"128", "256"}}, {"persistence", {"off"}}, {"cluster", {"1", "2"}}};
  if (products == 1) choices.push_back({"split_k", {"1", "2", "4"}});
  if (products > 1) choices.insert(choices.end(), {{"overlap", {"false"}}, {"ping_pong", {"true", "false"}}});
  std::erase_if(choices, [&](const Choice& choice) { return kernel->hasAttr(choice.option); });
  if (!open_loops(kernel).empty()) choices.push_back({kStages, {"2", "4"}});
  return choices;
}

std::string axis_name(size_t kernel, const Choice& choice) {
  return fmt::format("kernel{}.{}", kernel + 1, choice.option);
}

void choose(tile::KernelOp kernel, std::string_view option, const std::string& value) {
  mlir::Builder builder(kernel.getContext());
  if (option == kStages) {
    for (const scf::ForOp loop : open_loops(kernel))
      loop->setAttr(tile::kPipeline,
                    tile::PipelineAttr::get(kernel.getContext(), std::stoi(value), {}, {}, {}));
  } else if (option == "persistence") {
    kernel.setPersistence(tile::symbolizePersistence(value));
  } else if (value == "true" || value == "false") {
    kernel->setAttr(option, builder.getBoolAttr(value == "true"));
  } else {
    kernel->setAttr(option, builder.getI64IntegerAttr(std::stoi(value)));
  }
}

tl::Program with_choices(const tl::Program& program, const tl::Settings& settings) {
  const ParsedModule parsed(program);
  tl::Settings left = settings;
  std::erase_if(left, [](const auto& setting) { return setting.second == kAuto; });
  if (left.empty()) return program;
  for (const auto [index, kernel] : llvm::enumerate(all_in<tile::KernelOp>(parsed.program()))) {
    for (const Choice& choice : choices_of(kernel)) {
      const auto setting = left.find(axis_name(index, choice));
      if (setting == left.end() || !llvm::is_contained(choice.values, setting->second)) continue;
      choose(kernel, choice.option, setting->second);
      left.erase(setting);
    }
  }
  if (!left.empty()) throw_error("{} is no longer among the program's candidates", tl::describe(left));
  tl::Program chosen = program;
  chosen.tile_ir.clear();
  llvm::raw_string_ostream stream(chosen.tile_ir);
  parsed.module().print(stream, mlir::OpPrintingFlags().enableDebugInfo());
  return chosen;
}

}  // namespace

std::vector<tl::Parameters::Axis> open_choices(const tl::Program& program, size_t kernel) {
  const ParsedModule parsed(program);
  std::vector<tl::Parameters::Axis> axes;
  for (Choice& choice : choices_of(all_in<tile::KernelOp>(parsed.program())[kernel])) {
    choice.values.emplace(choice.values.begin(), kAuto);
    axes.push_back({axis_name(kernel, choice), std::move(choice.values)});
  }
  return axes;
}

tl::Program build_with(const tl::ProgramSource& source, const tl::Parameters& parameters,
                       const tl::Settings& settings, bool are_declared) {
  tl::Parameters values = parameters.with(are_declared ? settings : tl::Settings());
  return are_declared ? source.build(values) : with_choices(source.build(values), settings);
}

}  // namespace tlc::tune
