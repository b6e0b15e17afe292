// Runs a sketch on a device and on ref, and says how they differ.
#include "tools/fuzz/examine.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <regex>

#include "tools/fuzz/bounds.h"

namespace tlc::fuzz {
namespace {

// A tensor somewhere inside a larger allocation.
struct Tensor {
  int64_t id = 0;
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

  // Leaves only the margins and the gaps between strides.
  void erase_elements() { view().fill(0); }
};

Tensor make_tensor(const Sketch& sketch, int64_t id, Access access) {
  constexpr int64_t kMargin = 16;  // elements, which keep any type aligned
  const Buffer& buffer = sketch.buffers[id];
  Tensor tensor = {.id = id,
                   .name = sketch.buffer_name(id),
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
  const uint64_t seed = sketch.seed * 1000 + id;
  if (sketch.rounds && is_float(buffer.dtype)) {
    std::mt19937_64 engine(seed);
    std::vector<double> values(tensor.memory.elements());
    std::ranges::generate(values, [&] { return draw_number(engine, buffer.dtype, buffer.spread); });
    tensor.memory.assign(values);
  } else {
    tensor.memory.fill_random_integers(seed, is_signed(buffer.dtype) ? -buffer.magnitude : 0,
                                       buffer.magnitude);
  }
  return tensor;
}

std::vector<Tensor> make_tensors(const Sketch& sketch) {
  std::vector<Tensor> tensors;
  for (const auto& [id, access] : accesses(sketch.body))
    if (sketch.buffers[id].space == Space::kTensor) tensors.push_back(make_tensor(sketch, id, access));
  return tensors;
}

Techniques run(Sketch sketch, const Subject& subject, std::vector<Tensor>& tensors) {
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

bool has_same_bytes(const Tensor& a, const Tensor& b) {
  const auto bytes = static_cast<size_t>(a.memory.elements() * tl::dtype_bytes(a.memory.dtype()));
  return std::memcmp(a.memory.data(), b.memory.data(), bytes) == 0;
}

std::string stray_write(const Tensor& tensor) {
  return fmt::format("a stray write in the memory of '{}'", tensor.name);
}

std::optional<std::string> difference(const Tensor& got, const Tensor& want) {
  // Sums in another order can differ in the sign of a zero.
  if (has_same_bytes(got, want) || got.memory.values() == want.memory.values()) return std::nullopt;
  const tl::Comparison comparison = tl::compare(got.view(), want.view(), 0);
  if (comparison.ok || !got.is_written) return stray_write(got);
  return fmt::format("wrong values in '{}'\n{}", got.name, comparison.message);
}

Shape index_at(int64_t position, const Shape& shape) {
  Shape index(shape.size());
  for (size_t dim = shape.size(); dim-- > 0; position /= shape[dim]) index[dim] = position % shape[dim];
  return index;
}

std::optional<std::string> violation(Tensor got, Tensor before, const Bounds& bounds) {
  if (got.is_written) {
    const std::vector<double> values = got.view().values();
    const std::vector<double> old = before.view().values();
    std::vector<std::string> wrong;
    for (int64_t position = 0; position < std::ssize(values); ++position) {
      const Enclosure bound = bounds.at(got.id)[position].value_or(Enclosure::of(old[position]));
      if (!bound.contains(values[position])) {
        wrong.push_back(fmt::format("({}) is {:.9g}, and must be {}",
                                    fmt::join(index_at(position, got.shape), ", "), values[position],
                                    bound.describe()));
      }
    }
    constexpr size_t kShown = 4;
    if (!wrong.empty()) {
      return fmt::format("values out of bounds in '{}'\n{} of {} elements:\n{}", got.name, wrong.size(),
                         values.size(),
                         fmt::join(std::span(wrong).first(std::min(wrong.size(), kShown)), "\n"));
    }
    got.erase_elements();
    before.erase_elements();
  }
  return has_same_bytes(got, before) ? std::nullopt : std::optional(stray_write(got));
}

Tightness tightness_of(const Sketch& sketch, const Bounds& bounds) {
  Tightness counts;
  for (const auto& [id, tensor] : bounds) {
    const Format format = format_of(sketch.buffers[id].dtype);
    for (const std::optional<Enclosure>& bound : tensor) {
      if (!bound) continue;
      const double width = bound->high - bound->low;
      const bool is_narrow =
          bound->is_finite() && width <= std::max(0.02 * bound->magnitude(), 2 * format.least_normal());
      ++(bound->is_single()      ? counts.single
         : !bound->has_numbers() ? counts.nan
         : is_narrow             ? counts.narrow
                                 : counts.wide);
    }
  }
  return counts.normalized();
}

}  // namespace

Tightness& Tightness::operator+=(const Tightness& other) {
  return *this = {single + other.single, nan + other.nan, narrow + other.narrow, wide + other.wide};
}

Tightness Tightness::normalized() const {
  const double sum = total();
  return sum == 0 ? *this : Tightness{single / sum, nan / sum, narrow / sum, wide / sum};
}

std::map<std::string, tl::HostTensor> initial_tensors(const Sketch& sketch) {
  std::map<std::string, tl::HostTensor> tensors;
  for (const Tensor& tensor : make_tensors(sketch)) tensors.emplace(tensor.name, tensor.view());
  return tensors;
}

Verdict examine(const Sketch& sketch, const Subject& subject) {
  Verdict::Kind blame = Verdict::Kind::kInvalid;
  try {
    const std::vector<Tensor> before = make_tensors(sketch);
    std::vector<Tensor> want = before;
    std::vector<Tensor> got = before;
    run(sketch, {.device = tl::Device::ref}, want);
    Bounds bounds;
    if (sketch.rounds) {
      Contents contents;
      for (const Tensor& tensor : before) contents[tensor.id] = tensor.view().values();
      bounds = bounds_after(sketch, contents);
      for (size_t index = 0; index < want.size(); ++index)
        if (const auto message = violation(want[index], before[index], bounds))
          return {blame, "on ref, " + *message};
    }

    blame = Verdict::Kind::kFailed;
    const Techniques techniques = run(sketch, subject, got);
    for (size_t index = 0; index < got.size(); ++index)
      if (const auto message = sketch.rounds ? violation(got[index], before[index], bounds)
                                             : difference(got[index], want[index]))
        return {blame, *message};
    return {.techniques = techniques, .tightness = tightness_of(sketch, bounds)};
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
