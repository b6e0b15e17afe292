// A fixture for one-call functions, whose tensors must be in their device's memory.
#pragma once

#include <tl/kernels.h>

#include <algorithm>
#include <random>

#include "tests/dsl/devices.h"
#include "tests/kernels/seeds.h"

namespace tl::test {

class Calling : public OnDevice {
 protected:
  static kernels::Where here() { return {.device = GetParam()}; }

  TensorView in(const TensorView& host) { return on_gpu() ? uploaded_.emplace_back(host) : host; }
  // `fetch` brings these two back.
  TensorView inout(const TensorView& host) { return written_.emplace_back(in(host), host).first; }
  TensorView out(const TensorView& host) {
    host.poison();
    return inout(host);
  }

  void fetch() {
    for (const auto& [placed, host] : written_)
      if (on_gpu()) host.assign(HostTensor(placed).values());
    written_.clear();
    uploaded_.clear();
  }

 private:
  std::vector<GpuTensor> uploaded_;
  std::vector<std::pair<TensorView, TensorView>> written_;
};

inline void transform(const TensorView& tensor, double factor, double offset) {
  std::vector<double> values = tensor.values();
  for (double& value : values) value = (value * factor) + offset;
  tensor.assign(values);
}

// Every element is within absolute + relative * |want|.
inline testing::AssertionResult close(const TensorView& got, const TensorView& want, double absolute,
                                      double relative) {
  const std::vector<double> a = got.values();
  const std::vector<double> b = want.values();
  if (a.size() != b.size())
    return testing::AssertionFailure() << got.describe() << " against " << want.describe();
  for (size_t at = 0; at < a.size(); ++at) {
    if (!(std::abs(a[at] - b[at]) <= absolute + (relative * std::abs(b[at]))))
      return testing::AssertionFailure() << "element " << at << " is " << a[at] << ", not " << b[at];
  }
  return testing::AssertionSuccess();
}

// Seeded choices of options.
class Draw {
 public:
  explicit Draw(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(engine_() % (high - low + 1));
  }
  bool flag() { return between(0, 1) == 1; }
  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[between(0, std::ssize(values) - 1)];
  }

 private:
  std::mt19937_64 engine_;
};

// The program of that name in `tlc`.
inline Program shipped(const std::string& name, Parameters parameters = {}) {
  const std::vector<ProgramEntry> programs = registered_programs();
  const auto entry = std::ranges::find(programs, name, &ProgramEntry::name);
  if (entry == programs.end()) throw Error("no program is called " + name);
  return entry->build(parameters);
}

inline constexpr kernels::Where kOnRef = {.device = Device::ref};

}  // namespace tl::test
