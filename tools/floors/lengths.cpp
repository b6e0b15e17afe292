// Counts the code that new lengths fetch, where they are the rows of a bias and so change its alignment.
#include "tools/floors/floors.h"

namespace tlc::floors {

int64_t variants_of(const tl::CompiledProgram& program) {
  const tl::CodeSources sources = program.code_sources();
  return sources.compiler + sources.memory_cache + sources.disk_cache;
}

int64_t variants_for_new_biases(const tl::CacheOptions& cache) {
  constexpr int64_t kLongest = 64;
  const tl::CompiledProgram program(tl::kernels::attention({.arguments = {.bias = tl::f16, .lse = false}}),
                                    {.cache = cache});
  const auto run = [&](int64_t length) {
    const std::vector<int64_t> shape = {1 + (length % 3), length, 1, 128};
    const tl::HostTensor qkv = tl::HostTensor::random(tl::f16, shape, 1);
    program.run({{"q", qkv},
                 {"k", qkv},
                 {"v", qkv},
                 {"bias", tl::HostTensor::random(tl::f16, {1, 1, length, length}, 2)},
                 {"o", tl::HostTensor(tl::f16, shape)}});
  };
  run(kLongest);
  const int64_t at_first = variants_of(program);
  for (int64_t length = 1; length < kLongest; ++length) run(length);
  return variants_of(program) - at_first;
}

}  // namespace tlc::floors
