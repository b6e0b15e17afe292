#include "compiler/analysis/views.h"

#include "compiler/analysis/linear.h"
#include "compiler/layout/shared_layouts.h"
#include "compiler/target/target.h"

namespace tlc {

View::View(Value buffer)
    : root(buffer),
      gather(buffer.getDefiningOp<tile::GatherOp>()),
      clip(buffer.getDefiningOp<tile::ClipOp>()),
      shape(shape_of(buffer)) {
  if (auto slice = (clip ? clip.getSlice() : buffer).getDefiningOp<tile::SliceOp>()) {
    root = slice.getSource();
    offsets = slice.getOffsets();
    for (auto [dim, size] : llvm::enumerate(slice.getSizes()))
      if (size != 0) dims.push_back(static_cast<int>(dim));
  } else if (gather) {
    root = gather.getTensor();
    dims.assign(shape.size(), kNoDim);
    if (gather.getRunDim() != kNoDim) dims[gather.getRunDim()] = contiguous_dim(root);
  } else {
    dims = llvm::to_vector(llvm::seq(static_cast<int>(shape.size())));
  }
  base = root;
  if (auto peer = root.getDefiningOp<tile::PeerOp>()) root = peer.getTile();
  if (auto slot = root.getDefiningOp<tile::SlotOp>()) {
    root = slot.getTile();
    age = static_cast<int64_t>(slot.getAge());
  }
}

bool View::offset_is_multiple(int root_dim, int64_t factor) const {
  return is_whole() || is_multiple(offsets[root_dim], factor);
}

SmallVector<Value> View::locate(OpBuilder& builder, Location location, ValueRange indices) const {
  if (is_whole()) return indices;
  SmallVector<Value> located = offsets;
  for (auto [dim, index] : llvm::zip_equal(dims, indices))
    located[dim] = builder.createOrFold<arith::AddIOp>(location, located[dim], index);
  return located;
}

Layout layout_of(Value tile) { return alloc_of(tile).getLayoutAttr().getValue(); }

void set_layout(Value tile, const Layout& layout, const llvm::Twine& reason) {
  alloc_of(tile).setLayoutAttr(tile::LayoutAttr::get(tile.getContext(), layout));
  alloc_of(tile).setReason(reason.str());
}

int64_t slot_bytes(Value tile) {
  const Layout layout = layout_of(tile);
  return llvm::alignTo(layout.size(Axis::Offset) * element_bytes(tile), shared_alignment(layout));
}

int contiguous_dim(Value root) {
  if (auto tensor = root.getDefiningOp<tile::TensorOp>()) {
    const mlir::IntegerAttr stated = tensor.getContiguousDimAttr();
    return stated ? static_cast<int>(stated.getInt()) : tile::buffer_type(root).rank() - 1;
  }
  const Digits digits = layout_of(root).digits(Axis::Offset);
  return !digits.empty() && digits[0].stride == 1 ? digits[0].dim : kNoDim;
}

int64_t vector_limit(Value root, int64_t wanted) {
  const int dim = contiguous_dim(root);
  if (dim == kNoDim) return 1;
  const int bytes = element_bytes(root);
  wanted = std::min<int64_t>(wanted, kVectorBytes / bytes);
  auto tensor = root.getDefiningOp<tile::TensorOp>();
  if (!tensor) return std::gcd(wanted, layout_of(root).digits(Axis::Offset)[0].extent);
  if (wanted > 1)
    tensor.setWantedAlignment(std::max<uint64_t>(tensor.getWantedAlignment().value_or(0), wanted * bytes));
  if (const std::optional<uint64_t> alignment = tensor.getAlignment())
    return std::clamp<int64_t>(static_cast<int64_t>(*alignment) / bytes, 1, wanted);
  const int64_t extent = shape_of(root)[dim];
  return mlir::ShapedType::isDynamic(extent) ? wanted : std::gcd(wanted, extent);
}

}  // namespace tlc
