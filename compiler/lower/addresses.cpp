#include "compiler/lower/addresses.h"

#include "compiler/lower/rings.h"

namespace tlc {
namespace {

constexpr int kWordBytes = 4;

Int swizzled(Int offset, int span) { return span == 0 ? offset : offset ^ (offset >> 3 & (span - 16)); }

Coordinates sum(Coordinates a, const Coordinates& b) {
  for (auto [to, from] : llvm::zip_equal(a, b)) to += from;
  return a;
}

// The steps of a place with its offsets added in, if those are constants.
std::optional<std::vector<Coordinates>> constant_steps(const Place& place) {
  std::vector<Coordinates> steps = place.steps;
  for (auto [dim, offset] : llvm::enumerate(place.offsets)) {
    const std::optional<int64_t> constant = mlir::getConstantIntValue(offset);
    if (!constant || *constant < 0) return std::nullopt;
    for (Coordinates& step : steps) step[dim] += *constant;
  }
  return steps;
}

// Whether a step changes every thread's offset by an XOR of the bits in `mask` and a sum for the others.
bool separates(Value tile, const Place& place, ArrayRef<Coordinates> steps, int64_t mask) {
  const Layout layout = layout_of(tile);
  const int rank = tile::buffer_type(tile).rank();
  const int bytes = element_bytes(tile);
  Table step_offsets;
  for (const Coordinates& step : steps) step_offsets.push_back(layout.byte_offset(step, bytes));
  for (int64_t warp = 0; warp < place.threads.size(Axis::Warp); ++warp) {
    for (int64_t lane = 0; lane < kWarpSize; ++lane) {
      const Coordinates own = sum(place.threads.coordinates(Axis::Warp, warp, rank),
                                  place.threads.coordinates(Axis::Lane, lane, rank));
      const int64_t start = layout.byte_offset(own, bytes);
      Coordinates at(rank);
      for (auto [step, offset] : llvm::zip_equal(steps, step_offsets)) {
        std::ranges::transform(own, step, at.begin(), std::plus());
        if (layout.byte_offset(at, bytes) != (start ^ (offset & mask)) + (offset & ~mask)) return false;
      }
    }
  }
  return true;
}

Type stored_type(Value buffer) {
  const Type type = tile::scalar_type(element_of(buffer));
  return type.isInteger(1) ? mlir::IntegerType::get(type.getContext(), 8) : type;
}

bool moves_as_words(Value buffer, int64_t count) {
  return element_bytes(buffer) < kWordBytes && count * element_bytes(buffer) >= kWordBytes;
}

}  // namespace

Int digit_sum(Lowering& code, const Digits& digits, Int index, int dim) {
  Int total = code.i32(0);
  int64_t place = 1;
  for (const Digit& digit : digits) {
    if (digit.dim == dim)
      total = total + (&digit == &digits.back() ? index / place : index / place % digit.extent) *
                          std::max<int64_t>(digit.stride, 1);
    place *= digit.extent;
  }
  return total;
}

Int thread_coordinate(Lowering& code, const Layout& layout, int dim) {
  const Int of_warp = digit_sum(code, layout.digits(Axis::Warp), code.warp(), dim);
  return of_warp + digit_sum(code, layout.digits(Axis::Lane), code.lane(), dim);
}

Value is_owner(Lowering& code, const Layout& layout) {
  return thread_coordinate(code, layout, Digit::kReplica).equals(0);
}

Ints Place::coordinates(Lowering& code) const {
  Ints result;
  for (int dim = 0; dim < std::ssize(steps.front()); ++dim) {
    const auto table = llvm::map_to_vector(steps, [&](const Coordinates& entry) { return entry[dim]; });
    const Int own = thread_coordinate(code, threads, dim);
    const Int local = (own + code.lookup(step, table)).to_i64();
    result.push_back(offsets.empty() ? local : code.index(offsets[dim]) + local);
  }
  return result;
}

Layout thread_digits(const Layout& layout, ArrayRef<int> new_dims) {
  auto renumbered = [&](Axis axis) {
    Digits digits = layout.digits(axis);
    for (Digit& digit : digits)
      if (!digit.is_replica()) digit.dim = new_dims[digit.dim];
    return digits;
  };
  return Layout::fragment({}, renumbered(Axis::Lane), renumbered(Axis::Warp));
}

Int slot_address(Lowering& code, Value base) {
  const View view(base);
  const Int start = code.shared(offset_of(view.root));
  return start + Ring::of(code, view.root).slot(view.age) * slot_bytes(view.root);
}

Int plain_offset(Lowering& code, Value tile, ArrayRef<Int> coordinates) {
  const Layout layout = layout_of(tile);
  Int offset = code.i32(0);
  int64_t weight = element_bytes(tile);
  for (const Digit& digit : layout.digits(Axis::Offset)) {
    const Int quotient = coordinates[digit.dim].to_i32() / digit.stride;
    offset = offset +
             (digit.stride * digit.extent == layout.extent(digit.dim) ? quotient : quotient % digit.extent) *
                 weight;
    weight *= digit.extent;
  }
  return offset;
}

Int shared_address(Lowering& code, Value base, ArrayRef<Int> coordinates) {
  const Int slot = slot_address(code, base);
  return slot + swizzled(plain_offset(code, base, coordinates), layout_of(base).swizzle());
}

Int shared_address(Lowering& code, Value base, const Place& place) {
  const Layout layout = layout_of(base);
  const int64_t mask = std::max(layout.swizzle() - 16, 0);
  const std::optional<std::vector<Coordinates>> steps = constant_steps(place);
  if (!steps || !separates(base, place, *steps, mask))
    return shared_address(code, base, place.coordinates(code));
  Ints own;
  for (int dim = 0; dim < tile::buffer_type(base).rank(); ++dim)
    own.push_back(thread_coordinate(code, place.threads, dim));
  Table flipped;
  Table added;
  for (const Coordinates& step : *steps) {
    flipped.push_back(layout.byte_offset(step, element_bytes(base)) & mask);
    added.push_back(layout.byte_offset(step, element_bytes(base)) & ~mask);
  }
  const Int start = swizzled(plain_offset(code, base, own), layout.swizzle());
  const Int in_slot = start ^ code.lookup(place.step, flipped);
  const Int address = slot_address(code, base) + in_slot;
  return address + code.lookup(place.step, added);
}

Int extent_of(Lowering& code, Value tensor, int dim) {
  const ArrayRef<int64_t> shape = shape_of(tensor);
  if (!mlir::ShapedType::isDynamic(shape[dim])) return code.i64(shape[dim]);
  const auto before = llvm::count_if(shape.take_front(dim), mlir::ShapedType::isDynamic);
  return code.integer(code.value(tensor.getDefiningOp<tile::TensorOp>().getExtents()[before]));
}

Address address_of(Lowering& code, Value base, ArrayRef<Int> coordinates) {
  if (is_shared(base)) return {base, shared_address(code, base, coordinates), code.boolean(true)};
  Int elements = code.i64(0);
  Value inside = code.boolean(true);
  for (auto [dim, coordinate] : llvm::enumerate(coordinates)) {
    inside = code.both(inside, coordinate.below(extent_of(code, base, static_cast<int>(dim))));
    elements = elements + coordinate * code.stride(base, static_cast<int>(dim));
  }
  return {base, elements * element_bytes(base), inside};
}

SmallVector<Value> pack_words(Lowering& code, ValueRange elements) {
  const size_t per_word = 32 / elements.front().getType().getIntOrFloatBitWidth();
  SmallVector<Value> words;
  for (size_t first = 0; first < elements.size(); first += per_word)
    words.push_back(code.fold<thread::PackOp>(elements.slice(first, per_word)));
  return words;
}

SmallVector<Value> unpack_words(Lowering& code, ValueRange words, Type element) {
  SmallVector<Value> elements;
  for (const Value word : words)
    for (unsigned part = 0; part < 32 / element.getIntOrFloatBitWidth(); ++part)
      elements.push_back(code.fold<thread::UnpackOp>(element, word, part));
  return elements;
}

SmallVector<Value> load_run(Lowering& code, const Address& address, int64_t count) {
  const Value buffer = address.buffer;
  const Type stored = stored_type(buffer);
  const bool as_words = moves_as_words(buffer, count);
  auto peer = buffer.getDefiningOp<tile::PeerOp>();
  const SmallVector<Type> types(as_words ? count * element_bytes(buffer) / kWordBytes : count,
                                as_words ? code.getI32Type() : stored);
  SmallVector<Value> loaded =
      is_shared(buffer)
          ? code.make<thread::LoadSharedOp>(types, address.offset,
                                            peer ? Value(code.i32(peer.getRankAttr().getInt())) : Value())
                .getValues()
          : code.make<thread::LoadGlobalOp>(types, code.pointer(buffer), address.offset, address.inside,
                                            !writes(code.kernel, buffer))
                .getValues();
  if (as_words) loaded = unpack_words(code, loaded, stored);
  for (Value& element : loaded)
    element = tile::convert(code, code.location, element, stored, element_of(buffer));
  return loaded;
}

void store_run(Lowering& code, const Address& address, ValueRange elements, Value active) {
  const Value buffer = address.buffer;
  SmallVector<Value> stored;
  for (const Value element : elements)
    stored.push_back(tile::convert(code, code.location, element, element_of(buffer), stored_type(buffer)));
  if (moves_as_words(buffer, std::ssize(stored))) stored = pack_words(code, stored);
  if (is_shared(buffer))
    return code.when(active, [&] {
      const int blocks = blocks_per_point(code.kernel);
      for (int rank = 0; rank < blocks; ++rank)
        code.make<thread::StoreSharedOp>(address.offset, stored,
                                         blocks > 1 ? code.getI64IntegerAttr(rank) : nullptr);
    });
  active = code.both(code.both(active, code.point_is_real), address.inside);
  code.make<thread::StoreGlobalOp>(code.pointer(buffer), address.offset, active, stored);
}

Value read_register(Lowering& code, Value buffer, Int place) {
  const Value registers = code.registers(buffer);
  const Type element = tile::scalar_type(element_of(buffer));
  const int count = packing(buffer);
  if (count == 1) return code.make<thread::GetOp>(element, registers, place);
  const SmallVector<Value> parts =
      unpack_words(code, {code.make<thread::GetOp>(code.getI32Type(), registers, place / count)}, element);
  Value chosen = parts.back();
  for (int64_t part = count - 2; part >= 0; --part)
    chosen = code.fold<arith::SelectOp>((place % count).equals(part), parts[part], chosen);
  return chosen;
}

void write_register(Lowering& code, Value buffer, Int place, Value element) {
  const Value registers = code.registers(buffer);
  const int count = packing(buffer);
  if (count == 1) {
    code.make<thread::SetOp>(element, registers, place);
    return;
  }
  SmallVector<Value> parts = unpack_words(
      code, {code.make<thread::GetOp>(code.getI32Type(), registers, place / count)}, element.getType());
  for (auto [part, old] : llvm::enumerate(parts))
    old = code.fold<arith::SelectOp>((place % count).equals(static_cast<int64_t>(part)), element, old);
  code.make<thread::SetOp>(pack_words(code, parts).front(), registers, place / count);
}

}  // namespace tlc
