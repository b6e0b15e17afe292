// What a buffer operand refers to, and what is known of the tile or tensor behind it.
#pragma once

#include "compiler/tile/schedule_ops.h"

namespace tlc {

// A buffer as a box of its root. Slices of slices are folded away before any pass asks.
struct View {
  explicit View(Value buffer);

  Value root;             // the tl.alloc or tl.tensor
  tile::GatherOp gather;  // if it is one, and so no box: only its `run_dim` follows a dimension
  tile::ClipOp clip;      // if the box has zeros beyond some rows
  Value base;             // the root, a slot of it, or a peer's copy of it
  int64_t age = 0;
  SmallVector<Value> offsets;  // for each dimension of the root; empty for a whole buffer
  SmallVector<int> dims;       // the root's dimension for each of the view's
  ArrayRef<int64_t> shape;

  [[nodiscard]] bool is_whole() const { return offsets.empty(); }
  [[nodiscard]] bool offset_is_multiple(int root_dim, int64_t factor) const;
  // The root's indices of the view's element `indices`.
  SmallVector<Value> locate(OpBuilder& builder, Location location, ValueRange indices) const;
};

inline bool is_in(Value buffer, tile::Space space) { return tile::space_of(buffer) == space; }
inline bool is_fragment(Value buffer) { return is_in(buffer, tile::Space::Fragment); }
inline bool is_shared(Value buffer) { return tile::is_shared_memory(tile::space_of(buffer)); }
inline bool is_global(Value buffer) { return is_in(buffer, tile::Space::Global); }
inline bool is_in_memory(Value buffer) { return is_shared(buffer) || is_global(buffer); }
inline Type element_of(Value buffer) { return tile::buffer_type(buffer).getElement(); }
inline int element_bytes(Value buffer) { return tile::buffer_type(buffer).element_bytes(); }
inline ArrayRef<int64_t> shape_of(Value buffer) { return tile::buffer_type(buffer).getShape(); }

inline tile::AllocOp alloc_of(Value tile) { return tile::root_of(tile).getDefiningOp<tile::AllocOp>(); }
inline bool has_layout(Value tile) { return alloc_of(tile).getLayout().has_value(); }
Layout layout_of(Value tile);
void set_layout(Value tile, const Layout& layout, const llvm::Twine& reason);
inline int64_t slots_of(Value tile) { return static_cast<int64_t>(alloc_of(tile).getSlots().value_or(1)); }
// From one slot of a shared tile to the next.
inline bool is_posted(Value root) { return is_shared(root) && alloc_of(root).getPosted(); }
int64_t slot_bytes(Value tile);

// The dimension of stride 1 of a tensor or of a shared tile with a layout, or kNoDim.
int contiguous_dim(Value root);
// The most elements, a power of two up to `wanted`, that one access along that dimension can move if it
// starts at a multiple of as many. For a tensor this records that the code relies on the answer.
int64_t vector_limit(Value root, int64_t wanted);

}  // namespace tlc
