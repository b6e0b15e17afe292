// A fixture that holds the simulator and the GPU against the reference device.
#pragma once

#include <tl/dsl.h>

#include "tests/dsl/devices.h"

namespace tl::test {

class AgainstRef : public OnDevice {
 protected:
  // Runs on random tensors of the example sizes, once for each list of sizes and scalars.
  static void expect_as_ref(const Program& program,
                            const std::vector<std::vector<Argument>>& launches = {{}}) {
    const CompiledProgram tested = compile(program);
    const CompiledProgram ref(program, {.device = Device::ref});
    for (size_t index = 0; index < launches.size(); ++index) {
      const std::vector<HostTensor> got = results(tested, launches[index]);
      const std::vector<HostTensor> want = results(ref, launches[index]);
      for (size_t at = 0; at < got.size(); ++at)
        EXPECT_TRUE(agrees(got[at], want[at])) << ref.signature().tensors[at].name << " of launch " << index;
    }
  }

 private:
  static std::vector<HostTensor> results(const CompiledProgram& program, std::vector<Argument> arguments) {
    const Shapes shapes = program.shapes(arguments);
    std::vector<HostTensor> tensors;
    for (const Signature::TensorEntry& entry : program.signature().tensors) {
      const HostTensor& tensor = tensors.emplace_back(entry.dtype, shapes.tensors.at(entry.name));
      if (entry.use != Use::output) tensor.fill_random(tensors.size());
      arguments.emplace_back(tensor);
    }
    program.run(arguments);
    return tensors;
  }
};

}  // namespace tl::test

#define TL_ON_SIM_AND_GPU(suite)                                                         \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values(tl::Device::sim, tl::Device::gpu), \
                           tl::test::device_label)
