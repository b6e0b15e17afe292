// Runs a sketch on a device and on ref, and says how they differ.
#include "tools/fuzz/examine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <regex>

namespace tlc::fuzz {
namespace {

// A tensor somewhere inside a larger allocation.
struct Tensor {
  std::string name;
  tl::HostTensor memory;
  Shape shape;
  Shape strides;
  int64_t origin = 0;
  bool is_written = false;

  [[nodiscard]] tl::TensorView view() const {
    void* data = static_cast<std::byte*>(memory.data()) + origin * tl::dtype_bytes(memory.dtype());
    return {tl::Memory::host, data, memory.dtype(), shape, strides};
  }
};

Tensor make_tensor(const Sketch& sketch, int64_t id, Access access) {
  constexpr int64_t kMargin = 16;  // elements, which keep any type aligned
  const Buffer& buffer = sketch.buffers[id];
  Tensor tensor = {.name = sketch.buffer_name(id),
                   .shape = buffer.shape,
                   .strides = buffer.strides,
                   .is_written = access.writes};
  int64_t below = 0;
  int64_t above = buffer.strides.empty() ? elements(buffer.shape) : 1;
  for (size_t dim = 0; dim < buffer.strides.size(); ++dim)
    (buffer.strides[dim] < 0 ? below : above) +=
        std::abs(buffer.strides[dim]) * std::max<int64_t>(buffer.shape[dim] - 1, 0);
  tensor.origin = kMargin + buffer.misalignment + below;
  tensor.memory = tl::HostTensor(buffer.dtype, {tensor.origin + above + kMargin});
  tensor.memory.fill_random_integers(sketch.seed * 1000 + id, is_signed(buffer.dtype) ? -buffer.magnitude : 0,
                                     buffer.magnitude);
  return tensor;
}

Techniques run(Sketch sketch, const Subject& subject, const std::vector<Tensor>& tensors) {
  if (subject.plant_fault) subject.plant_fault(sketch);
  std::map<std::string, int64_t> sizes;
  for (const int64_t id : arguments(sketch))
    if (sketch.names[id].kind == Name::Kind::kSize) sizes[sketch.scalar_name(id)] = sketch.names[id].value;
  std::vector<tl::Argument> all;
  for (const auto& [name, value] : sizes) all.emplace_back(name, value);
  for (const Tensor& tensor : tensors) all.emplace_back(tensor.name, tensor.view());
  const tl::CompiledProgram program(
      build(sketch),
      {.device = subject.device, .arch = subject.arch, .seed = sketch.seed, .cache = {.enabled = false}});
  if (subject.to_cubin) std::ignore = program.emit(tl::Form::cubin, all);
  program.prepare(all, tl::Coverage::exact);
  program.run(all);
  return subject.surveyed ? survey(build(sketch), all, subject.arch) : Techniques();
}

std::optional<std::string> difference(const Tensor& got, const Tensor& want) {
  const auto bytes = static_cast<size_t>(got.memory.elements() * tl::dtype_bytes(got.memory.dtype()));
  // Sums in another order can differ in the sign of a zero.
  if (std::memcmp(got.memory.data(), want.memory.data(), bytes) == 0 ||
      got.memory.values() == want.memory.values())
    return std::nullopt;
  const tl::Comparison comparison = tl::compare(got.view(), want.view(), 0);
  if (comparison.ok || !got.is_written) return fmt::format("a stray write in the memory of '{}'", got.name);
  return fmt::format("wrong values in '{}'\n{}", got.name, comparison.message);
}

}  // namespace

Verdict examine(const Sketch& sketch, const Subject& subject) {
  Verdict::Kind blame = Verdict::Kind::kInvalid;
  try {
    std::vector<Tensor> want;
    for (const auto& [id, access] : accesses(sketch.body))
      if (sketch.buffers[id].space == Space::kTensor) want.push_back(make_tensor(sketch, id, access));
    const std::vector<Tensor> got = want;
    run(sketch, {.device = tl::Device::ref}, want);

    blame = Verdict::Kind::kFailed;
    const Techniques techniques = run(sketch, subject, got);
    for (size_t index = 0; index < got.size(); ++index)
      if (const auto message = difference(got[index], want[index])) return {blame, *message};
    return {.techniques = techniques};
  } catch (const std::exception& error) {
    return {blame, error.what()};
  }
}

std::string symptom(const Verdict& verdict) {
  static const std::regex kPlace(R"(\S+:\d+(:\d+)?: (error: )?)");
  static const std::regex kParticular(R"(\([^()]*\)|\[[^\]]*\]|'\w*\d\w*'|\b(0x\w+|\d+)\b)");
  const std::string line =
      std::regex_replace(verdict.message.substr(0, verdict.message.find('\n')), kPlace, "");
  return (verdict.kind == Verdict::Kind::kInvalid ? "invalid program: " : "") +
         std::regex_replace(line, kParticular, "_");
}

}  // namespace tlc::fuzz
