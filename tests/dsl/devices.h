// A fixture for tests that run on each device.
#pragma once

#include <gtest/gtest.h>
#include <tl/runtime.h>

namespace tl::test {

class OnDevice : public testing::TestWithParam<Device> {
 protected:
  void SetUp() override {
    if (!on_gpu()) return;
    if (const auto problem = gpu_problem()) GTEST_SKIP() << *problem;
  }

  static bool on_gpu() { return GetParam() == Device::gpu; }
  static CompiledProgram compile(const Program& program) {
    return CompiledProgram(program, {.device = GetParam()});
  }
};

inline std::string device_label(const testing::TestParamInfo<Device>& info) {
  if (info.param == Device::gpu) return "Gpu";
  return info.param == Device::sim ? "Sim" : "Ref";
}

// The message of the Error that `action` throws.
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

inline testing::AssertionResult contains(const std::string& text, const std::string& part) {
  if (text.find(part) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << '"' << text << "\" lacks \"" << part << '"';
}

inline testing::AssertionResult agrees(const TensorView& got, const TensorView& want,
                                       std::optional<double> tolerance = {}) {
  const Comparison comparison = compare(got, want, tolerance);
  return comparison.ok ? testing::AssertionSuccess() : testing::AssertionFailure() << comparison.message;
}

}  // namespace tl::test

#define TL_ON_EVERY_DEVICE(suite)                                                                         \
  INSTANTIATE_TEST_SUITE_P(On, suite, testing::Values(tl::Device::ref, tl::Device::sim, tl::Device::gpu), \
                           tl::test::device_label)
