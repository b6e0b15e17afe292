// Random buffers, slices and scalars.
#include "tools/fuzz/draft.h"

#include <algorithm>
#include <numeric>

#include "tools/fuzz/generator.h"
#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

constexpr size_t kMaxTensorRank = 4;
constexpr int64_t kLargestRelay = 16384;
constexpr int64_t kAligned = 8;  // elements, for 16 bytes of f16

}  // namespace

Draft::Draft(uint64_t seed, const Target& target)
    : friendly_(seed % 2 == 0), idiomatic_(seed % 4 == 0), engine_(seed) {
  sketch_.seed = seed;
  sketch_.target = &target;
  sketch_.rounds = rounds(seed);
  if (sketch_.rounds) wildness_ = idiomatic_ ? any_of({5, 25, 50}) : any_of({20, 50, 90});
  if (idiomatic_) {
    const int64_t rows = any_of({32, 64, 64, 128, 128, 128, 128, 192, 256});
    extents_ = {rows, any_of({16, 32, 32, rows > 128 ? 16 : 64}),
                rows > 128 ? any_of({16, 32}) : any_of({16, 32, 32, 48, 64, 64, 96})};
  } else if (friendly_) {
    extents_ = {any_of({64, 64, 64, 64, 128, 128, 16, 32, 48, 192, 256}),
                any_of({16, 32, 32, 64, 64, 64, 48, 96, 128}),
                any_of({8, 16, 24, 32, 32, 40, 56, 64, 64, 72, 80, 104, 128})};
  } else {
    extents_ = {between(1, 70), percent(10) ? between(100, 260) : between(1, 40),
                any_of({1, 2, 3, 4, 8, 16, 32, 48, 64})};
  }
}

bool Draft::emit(Statement statement) {
  // The compiler's idioms and atomic copies want their tiles as they are.
  if (!idiomatic_ && !statement.views.empty() && statement.kind != Kind::kDeclare && !statement.accumulate &&
      percent(8)) {
    View& view = statement.views[between(0, std::ssize(statement.views) - 1)];
    view.disguise =
        &view != &statement.views.back() && percent(50) ? Disguise::kComputed : Disguise::kReshaped;
  }
  block_->push_back(std::move(statement));
  const std::optional<int64_t> work = exact_work(sketch_);
  if (work && *work <= budget_ && fits_hardware(sketch_) && is_ordered(sketch_)) return true;
  block_->pop_back();
  return false;
}

DType Draft::any_dtype() {
  if (percent(friendly_ ? 85 : 40)) return any_of({tl::f16, tl::bf16, tl::f32, tl::f32});
  return sketch_.rounds && percent(60) ? any_float() : any_type();
}

DType Draft::any_type() {
  return static_cast<DType>(between(0, static_cast<int>(sketch_.target->has(kFp8) ? tl::e5m2 : tl::f32)));
}

DType Draft::any_float() {
  return static_cast<DType>(
      between(static_cast<int>(tl::f16), static_cast<int>(sketch_.target->has(kFp8) ? tl::e5m2 : tl::f32)));
}

Spread Draft::any_spread(DType dtype) { return percent(wildness_) ? draw_spread(engine_, dtype) : Spread(); }

Term Draft::uniform_real(DType dtype, std::optional<Spread> spread) {
  if (!spread) spread = percent(wildness_ / 4) ? Spread{.specials = 1024} : any_spread(dtype);
  const double number = draw_number(engine_, dtype, *spread);
  if (is_fp8(dtype) || percent(60)) return real(number, dtype);
  Term scalar = new_name(Name::Kind::kScalar, 0, dtype);
  sketch_.names.back().real = number;
  return scalar;
}

Shape Draft::any_shape() {
  if (percent(12)) return {any_of(extents_)};
  if (percent(friendly_ ? 4 : 10)) {
    Shape shape = {between(1, 4), any_of(extents_), between(1, 8)};
    shuffle(shape);
    return shape;
  }
  return {percent(50) ? extents_[0] : any_of(extents_), any_of(extents_)};
}

Term Draft::new_name(Name::Kind kind, int64_t value, DType dtype) {
  sketch_.names.push_back({kind, dtype, value});
  sketch_.names.back().relayed = kind == Name::Kind::kScalar && is_float(dtype) && percent(10);
  return {Op::kName, dtype, std::ssize(sketch_.names) - 1};
}

int64_t Draft::new_buffer(Buffer buffer) {
  buffer.zeroed = buffer.space == Space::kTensor && !sketch_.rounds && percent(8);
  sketch_.buffers.push_back(std::move(buffer));
  return std::ssize(sketch_.buffers) - 1;
}

Term Draft::new_variable(DType dtype) { return {Op::kElement, dtype, new_buffer({Space::kVariable, dtype})}; }

// A digit for each prime factor of each extent, dealt to the axes in any order. A fragment gets none unless
// they fill its threads exactly.
void Draft::choose_digits(Buffer& tile) {
  constexpr int64_t kMostRegisters = 32;
  std::vector<tl::Digit> rest;
  for (int dim = 0; dim < std::ssize(tile.shape); ++dim) {
    for (int64_t stride = 1, factor = 2; stride < tile.shape[dim];) {
      if (tile.shape[dim] / stride % factor != 0) {
        ++factor;
        continue;
      }
      rest.push_back({factor, dim, std::exchange(stride, stride * factor)});
    }
  }
  shuffle(rest);
  const auto take = [&](int64_t count) {
    std::vector<tl::Digit> taken;
    std::erase_if(rest, [&](const tl::Digit& digit) {
      if (count % digit.extent != 0) return false;
      count /= digit.extent;
      taken.push_back(digit);
      return true;
    });
    return taken;
  };
  const int64_t count = elements(tile.shape);
  const int64_t threads = sketch_.options.threads;
  if (tile.space == Space::kShared) {
    tile.swizzle = count * tl::dtype_bytes(tile.dtype) % 128 == 0 ? any_of({0, 32, 64, 128}) : 0;
    tile.digits = {rest};
  } else if (threads > 0 && count % threads == 0 && count / threads <= kMostRegisters) {
    const std::vector<tl::Digit> lanes = take(32);
    const std::vector<tl::Digit> warps = take(threads / 32);
    tile.digits = {rest, lanes, warps};
  }
  if (!tile.digits.empty()) tile.annotation = Annotation::kDigits;
}

Place Draft::new_tile(Space space, DType dtype, const Shape& shape) {
  Buffer tile = {space, dtype, shape};
  if (space == Space::kShared && percent(20))
    tile.annotation = percent(75) ? Annotation::kSwizzled : Annotation::kLinear;
  if (percent(idiomatic_ ? 1 : 8)) choose_digits(tile);
  const View view = {new_buffer(tile)};
  if (!counters_.back().of_grid && percent(20)) emit({.kind = Kind::kDeclare, .views = {view}});
  return {view};
}

void Draft::choose_storage(Buffer& tensor, bool writable) {
  tensor.magnitude = tensor.dtype == tl::boolean ? 1 : any_of({1, 2, 4});
  if (sketch_.rounds && is_float(tensor.dtype)) {
    tensor.spread = any_spread(tensor.dtype);
  } else if (sketch_.rounds && tensor.dtype != tl::boolean && percent(wildness_)) {
    // Integers that a float cannot hold.
    tensor.magnitude = (int64_t{1} << std::min(8 * tl::dtype_bytes(tensor.dtype) - 1, 40)) - 1;
  }
  if (percent(idiomatic_ ? 88 : friendly_ ? 75 : 45)) return;
  const int64_t rank = std::ssize(tensor.shape);
  Shape order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  if (percent(45)) shuffle(order);
  const int64_t grain = friendly_ && percent(70) ? kAligned : 1;
  tensor.strides.resize(rank);
  int64_t stride = percent(12) ? between(2, 3) : 1;
  for (const int64_t dim : order) {
    tensor.strides[dim] = stride;
    stride = stride * std::max<int64_t>(tensor.shape[dim], 1) + (percent(40) ? between(1, 3) * grain : 0);
  }
  if (percent(8)) tensor.strides[between(0, rank - 1)] *= !writable && percent(50) ? 0 : -1;
  if (percent(35)) tensor.misalignment = between(1, 7) * grain;
}

Place Draft::new_box(DType dtype, const Shape& shape, bool writable) {
  // Each counter steps the box along one dimension, or picks an index in a dimension of its own.
  struct Dimension {
    int64_t size;
    Term slot = constant(0);
    int64_t slots = 1;
  };
  std::vector<Dimension> dimensions;
  for (const int64_t size : shape) dimensions.push_back({size});
  for (const Counter& counter : counters_) {
    const int ignored = !counter.of_grid ? 15 : shares_loads_ && &counter == counters_.data() ? 75 : 35;
    if (!(writable && counter.of_grid) && percent(ignored)) continue;
    auto dimension = dimensions.begin() + between(0, std::ssize(dimensions) - 1);
    if (dimensions.size() < kMaxTensorRank && percent(30))
      dimension = dimensions.insert(dimension + (percent(5) ? 1 : 0), {0});
    const Term step = !writable && percent(6) ? uniform_index(counter.count) : counter.index;
    dimension->slot = dimension->slot * constant(counter.count) + step;
    dimension->slots *= counter.count;
  }

  Buffer tensor = {Space::kTensor, dtype};
  View view;
  for (const auto& [size, slot, slots] : dimensions) {
    const int64_t length = std::max<int64_t>(size, 1);
    const int64_t grain = friendly_ && length > kAligned && percent(idiomatic_ ? 92 : 75) ? kAligned : 1;
    const int64_t shift = length > 3 && percent(10) ? between(-2, 3) * grain : 0;
    view.subscripts.push_back({slot * constant(length) + constant(shift), size});
    int64_t extent = slots * length;
    if (percent(30)) extent -= between(-1, (length - 1) / grain * 2 / 3) * grain;
    if (between(0, 199) == 0) extent = 0;
    if (percent(50)) tensor.dynamic |= 1U << tensor.shape.size();
    tensor.shape.push_back(extent);
  }
  choose_storage(tensor, writable);
  if (elements(tensor.shape) > 0 && elements(tensor.shape) <= kLargestRelay && between(0, 99) == 0)
    tensor.relay = new_name(Name::Kind::kIndex).number;
  view.buffer = new_buffer(tensor);
  return {view, writable};
}

Term Draft::slice_offset(int64_t extent, int64_t size) {
  if (extent == size) return constant(0);
  const int64_t grain = percent(friendly_ ? 85 : 40) ? any_of({size, size, kAligned}) : 1;
  const int64_t places = (extent - size) / grain + 1;
  return percent(25) ? uniform_index(places) * constant(grain) : constant(between(0, places - 1) * grain);
}

std::optional<Place> Draft::slice_of(const Place& place, const Shape& shape) {
  const Shape whole = shape_of(place);
  if (whole == shape) return place;
  Shape sizes = shape;
  if (sizes.size() + 1 == whole.size()) sizes.insert(sizes.begin() + between(0, std::ssize(sizes)), 0);
  if (!std::ranges::equal(sizes, whole, std::less_equal())) return std::nullopt;

  Place slice = place;
  if (slice.view.subscripts.empty())
    for (const int64_t extent : whole) slice.view.subscripts.push_back({constant(0), extent});
  auto size = sizes.begin();
  for (Subscript& subscript : slice.view.subscripts) {
    if (subscript.size == 0) continue;
    subscript = {subscript.offset + slice_offset(subscript.size, std::max<int64_t>(*size, 1)), *size};
    ++size;
  }
  return slice;
}

Term Draft::element_of(const Place& place, const std::vector<Term>& indices) const {
  Term element = {Op::kElement, buffer_of(place).dtype, place.view.buffer};
  if (place.view.subscripts.empty()) element.operands = indices;
  auto index = indices.begin();
  for (const auto& [offset, size] : place.view.subscripts)
    element.operands.push_back(size > 0 ? offset + *index++ : offset);
  return element;
}

Term Draft::uniform_value() {
  if (!variables_.empty() && percent(30)) return any_of(variables_);
  if (percent(50)) return any_of(counters_).index;
  if (percent(30)) {
    DType dtype = any_dtype();
    if (is_fp8(dtype)) dtype = tl::f32;
    return new_name(Name::Kind::kScalar, between(0, 1) * (dtype == tl::boolean ? 1 : 3), dtype);
  }
  // A flag, a length or a page number.
  const Counter counter = any_of(counters_);
  const DType dtype = percent(60) ? tl::i32 : any_dtype();
  const Buffer table = {.space = Space::kTensor,
                        .dtype = dtype,
                        .shape = {counter.count},
                        .magnitude = dtype == tl::boolean ? 1 : 4};
  return {Op::kElement, dtype, new_buffer(table), {counter.index}};
}

Term Draft::uniform_index(int64_t limit) {
  return limit == 1 ? constant(0)
                    : apply(Op::kModulo, {converted(uniform_value(), tl::i64), constant(limit)});
}

}  // namespace tlc::fuzz
