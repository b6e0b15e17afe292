// From coordinates to registers and addresses, and the accesses that go there.
#pragma once

#include "compiler/lower/lowering.h"

namespace tlc {

using Ints = SmallVector<Int>;
using Table = SmallVector<int64_t>;

// What `index` along an axis with these digits adds to a coordinate.
Int digit_sum(Lowering& code, const Digits& digits, Int index, int dim);
// The part of a coordinate that comes from the thread's lane and warp.
Int thread_coordinate(Lowering& code, const Layout& layout, int dim);
// Whether the thread is the first of those that hold the same elements.
Value is_owner(Lowering& code, const Layout& layout);

// Coordinates in a buffer that are a sum of three parts.
struct Place {
  Layout threads;                  // its lane and warp digits
  std::vector<Coordinates> steps;  // indexed by `step`, the index of an unrolled loop
  Int step;
  SmallVector<Value> offsets;  // scalars of tile IR; may be empty

  [[nodiscard]] Ints coordinates(Lowering& code) const;  // as i64
};

// Renumbers the dimensions of the lane and warp digits, and drops the register digits.
Layout thread_digits(const Layout& layout, ArrayRef<int> new_dims);
// The address of a shared tile's current slot, or of the one that a tl.slot names.
Int slot_address(Lowering& code, Value base);
// In bytes from the slot's start, without the swizzle.
Int plain_offset(Lowering& code, Value tile, ArrayRef<Int> coordinates);
Int shared_address(Lowering& code, Value base, ArrayRef<Int> coordinates);
// The same, in a form that leaves one register for the thread's part and constants for the rest.
Int shared_address(Lowering& code, Value base, const Place& place);

struct Address {
  Value buffer;
  Value offset;  // a shared address, or bytes into the tensor
  Value inside;  // whether the element exists
};
Int extent_of(Lowering& code, Value tensor, int dim);
Address address_of(Lowering& code, Value base, ArrayRef<Int> coordinates);

// Aligned runs of elements in a shared tile or a tensor.
SmallVector<Value> load_run(Lowering& code, const Address& address, int64_t count);
void store_run(Lowering& code, const Address& address, ValueRange elements, Value active);

// A tl.atomic with these operands, by the threads in which `active` holds. Gives the old value if the
// operation has a use for it. Without one, an addition may take a run of up to `atomic_run` elements.
Value lower_atomic(Lowering& code, tile::AtomicOp atomic, const Address& address, ValueRange operands,
                   Value active);
int64_t atomic_run(tile::AtomicOp atomic);

SmallVector<Value> pack_words(Lowering& code, ValueRange elements);
SmallVector<Value> unpack_words(Lowering& code, ValueRange words, Type element);

// The element that a thread holds in place `place` of a fragment, or the value of a variable.
Value read_register(Lowering& code, Value buffer, Int place);
void write_register(Lowering& code, Value buffer, Int place, Value element);

}  // namespace tlc
