// What each operation of tile IR demands of its operands, in words that a user of the language knows.
#include "compiler/tile/verifiers.h"

#include "compiler/target/target.h"
#include "compiler/tile/phases.h"
#include "compiler/tile/schedule_ops.h"

namespace tlc::tile {
namespace {

constexpr int kMaxBlocksPerMultiprocessor = 32;
constexpr int64_t kMaxTensorElements = int64_t{1} << 56;

template <class... Args>
LogicalResult reject(Operation* op, fmt::format_string<Args...> format, Args&&... args) {
  return mlir::emitError(op->getLoc(), fmt::format(format, std::forward<Args>(args)...));
}

// "'a' (shared f16[128, 64])"
std::string label(Value buffer) {
  return fmt::format("{}'{}' ({})", buffer.getDefiningOp<SliceOp>() ? "a slice of " : "", name_of(buffer),
                     describe(buffer.getType()));
}

bool is_tile(Value buffer) {
  return is_shared_memory(space_of(buffer)) || space_of(buffer) == Space::Fragment;
}

bool holds_at_most(ArrayRef<int64_t> shape, int64_t limit) {
  for (const int64_t extent : shape) {
    if (extent > limit) return false;
    if (extent > 0) limit /= extent;
  }
  return true;
}

LogicalResult verify_writable(Operation* op, Value buffer) {
  auto tensor = root_of(buffer).getDefiningOp<TensorOp>();
  if (tensor && tensor.getUse() == TensorUse::Input)
    return reject(op, "'{}' is an input and cannot be written; declare it as an output or inout",
                  name_of(buffer));
  if (space_of(buffer) != Space::Channel) return success();
  auto role = op->getParentOfType<RoleOp>();
  const bool fills =
      role ? role.getRole() == Role::Producer
           : isa<CopyOp>(op) && buffer == root_of(buffer) && space_of(op->getOperand(0)) == Space::Global;
  return fills ? success() : op->emitOpError("writes a channel, which only the producer's loads may");
}

// What copy and fill work on.
LogicalResult verify_box(Operation* op, Value buffer) {
  const BufferType type = buffer_type(buffer);
  const StringRef name = op->getName().stripDialect();
  if (type.rank() == 0)
    return reject(op, "{} works on tiles, and '{}' is one element", name.str(), name_of(buffer));
  if (!type.is_static()) {
    return reject(
        op, "{} needs a constant shape, and that of {} is bound at launch; slice it with block or range",
        name.str(), label(buffer));
  }
  if (!holds_at_most(type.getShape(), kMaxTileElements)) {
    return reject(op, "{} moves at most {} elements, and {} has more; slice it with block or range",
                  name.str(), kMaxTileElements, label(buffer));
  }
  return success();
}

struct Interval {
  int64_t low;
  int64_t high;
};

std::optional<int64_t> small_constant(Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  auto integer = constant ? llvm::dyn_cast_if_present<mlir::IntegerAttr>(constant.getValueAttr()) : nullptr;
  if (!integer || !integer.getType().isSignlessInteger(64)) return std::nullopt;
  constexpr int64_t kLimit = int64_t{1} << 60;
  return std::clamp(integer.getInt(), -kLimit, kLimit);
}

// Two values that `index` is certain to take if `user` runs at all: it is a constant, or the index of a
// loop with constant bounds that runs `user` in every iteration, plus or minus a constant.
std::optional<Interval> certain_values(Value index, Operation* user) {
  if (const auto constant = small_constant(index)) return Interval{*constant, *constant};
  int64_t shift = 0;
  if (Operation* sum = index.getDefiningOp(); llvm::isa_and_present<arith::AddIOp, arith::SubIOp>(sum)) {
    const auto constant = sum->getNumOperands() == 2 ? small_constant(sum->getOperand(1)) : std::nullopt;
    if (!constant) return std::nullopt;
    shift = isa<arith::AddIOp>(sum) ? *constant : -*constant;
    index = sum->getOperand(0);
  }
  auto argument = dyn_cast<mlir::BlockArgument>(index);
  if (!argument) return std::nullopt;
  Operation* loop = user->getParentOp();
  if (isa<ParallelOp>(loop) && argument.getOwner() != user->getBlock()) loop = loop->getParentOp();
  if (argument.getOwner()->getParentOp() != loop) return std::nullopt;
  if (auto parallel = dyn_cast<ParallelOp>(loop);
      parallel && argument.getArgNumber() < parallel.getExtents().size()) {
    const int64_t extent =
        std::clamp<int64_t>(parallel.getExtents()[argument.getArgNumber()], 1, kMaxTileElements);
    return Interval{shift, extent - 1 + shift};
  }
  auto serial = dyn_cast<scf::ForOp>(loop);
  if (!serial || argument.getArgNumber() != 0) return std::nullopt;
  const auto start = small_constant(serial.getLowerBound());
  const auto stop = small_constant(serial.getUpperBound());
  const auto step = small_constant(serial.getStep());
  if (!start || !stop || !step || *step < 1 || *stop <= *start) return std::nullopt;
  return Interval{*start + shift, *start + ((*stop - 1 - *start) / *step * *step) + shift};
}

// `sizes` is empty for one element.
LogicalResult verify_subscripts(Operation* op, Value buffer, ValueRange offsets, ArrayRef<int64_t> sizes) {
  const BufferType type = buffer_type(buffer);
  if (std::cmp_not_equal(offsets.size(), type.rank()))
    return reject(op, "{} takes {} subscripts, not {}", label(buffer), type.rank(), offsets.size());
  // Peeling a loop may leave the compiler with constants in code that never runs.
  if (buffer.getDefiningOp<TensorOp>() || is_compiled(op)) return success();
  for (int dim = 0; dim < type.rank(); ++dim) {
    const int64_t extent = type.getShape()[dim];
    const int64_t size = sizes.empty() ? 1 : std::max<int64_t>(sizes[dim], 1);
    if (size > extent) {
      return reject(op, "a slice of {} elements does not fit dimension {} of {}", size, dim, label(buffer));
    }
    const std::optional<Interval> values = certain_values(offsets[dim], op);
    if (values && (values->low < 0 || values->high > extent - size)) {
      return reject(op, "index {} is outside dimension {} of {}",
                    values->low < 0 ? values->low : values->high + size - 1, dim, label(buffer));
    }
  }
  return success();
}

LogicalResult verify_layout(Operation* op, Value tile, const Layout& layout) {
  const BufferType type = buffer_type(tile);
  std::optional<std::string> fault = layout.fault(type.getShape());
  if (!fault && layout.is_fragment() != (type.getSpace() == Space::Fragment))
    fault = layout.is_fragment() ? "it is a layout for a fragment" : "it is a layout for a shared tile";
  if (!fault && layout.swizzle() != 0 &&
      layout.size(Axis::Offset) * type.element_bytes() % layout.swizzle() != 0)
    fault = fmt::format("its bytes are no multiple of the swizzle span of {}", layout.swizzle());
  if (fault) return reject(op, "the layout does not suit {}: {}", label(tile), *fault);
  return success();
}

LogicalResult verify_indices(Operation* op, size_t count) {
  const auto types = op->getRegion(0).getArgumentTypes();
  if (types.size() != count || !llvm::all_of(types, [](Type type) { return type.isSignlessInteger(64); }))
    return reject(op, "the body of {} takes {} indices of type i64", op->getName().getStringRef().str(),
                  count);
  return success();
}

LogicalResult verify_atomic_type(Operation* op, Atomic kind, Value buffer) {
  const Type element = buffer_type(buffer).getElement();
  const bool takes_halves = kind == Atomic::Add;
  const bool takes_floats = kind != Atomic::And && kind != Atomic::Or && kind != Atomic::Xor;
  if (element.isInteger(32) || element.isInteger(64) || (takes_floats && element.isF32()) ||
      (takes_halves && (element.isF16() || element.isBF16())))
    return success();
  return reject(op, "atomic_{} works on integers of 32 or 64 bits{}, not on {}", stringifyAtomic(kind).str(),
                takes_halves   ? ", f32, f16 and bf16"
                : takes_floats ? " and f32"
                               : "",
                label(buffer));
}

std::string transposed(Value operand, bool transpose) {
  return label(operand) + (transpose ? " transposed" : "");
}

}  // namespace

LogicalResult verify_buffers(Operation* op) {
  for (const Value operand : op->getOperands()) {
    if (!isa<BufferType>(operand.getType())) continue;
    Operation* source = operand.getDefiningOp();
    for (int depth = 0;
         llvm::isa_and_present<mlir::ViewLikeOpInterface>(source) && source->getNumOperands() > 0; ++depth) {
      if (depth == kMaxNesting) return reject(op, "slices of slices nest more than {} deep", kMaxNesting);
      source = source->getOperand(0).getDefiningOp();
    }
    auto tile = llvm::dyn_cast_if_present<AllocOp>(source);
    auto tensor = llvm::dyn_cast_if_present<TensorOp>(source);
    if (!(tile && tile.getNameAttr()) && !(tensor && tensor.getNameAttr() && tensor.getUseAttr()))
      return reject(op, "a buffer must come straight from tl.tensor, tl.alloc or tl.slice");
  }
  return success();
}

LogicalResult ScalarOp::verify() {
  if (getIsUnsigned() && (!getType().isInteger() || getType().isInteger(1)))
    return reject(*this, "'{}' is a {}, which cannot be unsigned", getName().str(), describe(getType()));
  const mlir::Attribute fallback = getFallbackAttr();
  if (fallback && !(isa<mlir::IntegerAttr, mlir::FloatAttr>(fallback) &&
                    cast<mlir::TypedAttr>(fallback).getType() == getType()))
    return reject(*this, "the default of '{}' must be a number of type {}", getName().str(),
                  describe(getType()));
  return success();
}

LogicalResult TensorOp::verify() {
  const BufferType type = getType();
  if (type.getSpace() != Space::Global) return reject(*this, "tensor '{}' must be global", getName().str());
  const auto dynamic = llvm::count_if(type.getShape(), mlir::ShapedType::isDynamic);
  if (std::cmp_not_equal(dynamic, getExtents().size())) {
    return reject(*this, "{} needs an operand for each of its {} dynamic extents, and has {}",
                  label(getResult()), dynamic, getExtents().size());
  }
  for (const int64_t extent : type.getShape()) {
    if (extent < 0 && !mlir::ShapedType::isDynamic(extent))
      return reject(*this, "'{}' has the negative extent {}", getName().str(), extent);
  }
  if (!holds_at_most(type.getShape(), kMaxTensorElements))
    return reject(*this, "{} has more than 2^56 elements", label(getResult()));
  if (auto dim = getContiguousDimAttr(); dim && (dim.getInt() < -1 || dim.getInt() >= type.rank()))
    return reject(*this, "{} has no dimension {} to be contiguous", label(getResult()), dim.getInt());
  for (const std::optional<uint64_t> alignment : {getAlignment(), getWantedAlignment()}) {
    if (alignment && (*alignment > kVectorBytes || !llvm::isPowerOf2_64(*alignment)))
      return reject(*this, "an alignment is a power of two up to {}, not {}", kVectorBytes, *alignment);
  }
  return success();
}

LogicalResult AllocOp::verify() {
  if (getName().empty()) return reject(*this, "a tile needs a name");
  if (getType().getSpace() == Space::Global)
    return reject(*this, "'{}' cannot be allocated in global memory; declare a workspace", getName().str());
  if (auto slots = getSlotsAttr(); slots && slots.getInt() < 1)
    return reject(*this, "'{}' needs at least one slot", getName().str());
  if (auto offset = getOffsetAttr(); offset && offset.getInt() < 0)
    return reject(*this, "'{}' has a negative offset", getName().str());
  const Space space = getType().getSpace();
  if ((getMulticast() && space != Space::Channel) ||
      ((getExchanged() || getPosted()) && space != Space::Shared) ||
      (getOutlivesPoint() && is_shared_memory(space)))
    return emitOpError("has an attribute of another space");
  if (getLayoutAttr() && is_tile(getResult()))
    return verify_layout(*this, getResult(), getLayoutAttr().getValue());
  return success();
}

LogicalResult AnnotateLayoutOp::verify() {
  if (failed(verify_buffers(*this))) return failure();
  if (!getTile().getDefiningOp<AllocOp>() || !is_tile(getTile()))
    return reject(*this, "only a whole shared tile or fragment has a layout, not {}", label(getTile()));
  for (Operation* user : getTile().getUsers()) {
    auto other = dyn_cast<AnnotateLayoutOp>(user);
    if (other && other.getProperties().layout != getLayoutAttr())
      return reject(*this, "'{}' is annotated with two different layouts", name_of(getTile()));
  }
  return verify_layout(*this, getTile(), getLayoutAttr().getValue());
}

LogicalResult SliceOp::verify() {
  if (failed(verify_buffers(*this))) return failure();
  if (getSizes().size() != getOffsets().size())
    return reject(*this, "a slice has {} offsets and {} sizes", getOffsets().size(), getSizes().size());
  if (llvm::any_of(getSizes(), [](int64_t size) { return size < 0; }))
    return reject(*this, "a slice of '{}' has a negative size", name_of(getSource()));
  if (!holds_at_most(getSizes(), kMaxTileElements)) {
    return reject(*this, "a slice has at most {} elements, and this one of '{}' is {}", kMaxTileElements,
                  name_of(getSource()), describe(getType()));
  }
  if (failed(verify_subscripts(*this, getSource(), getOffsets(), getSizes()))) return failure();
  SmallVector<int64_t> shape(getSizes());
  llvm::erase(shape, 0);
  const BufferType source = getSource().getType();
  if (shape.empty()) return reject(*this, "a slice of '{}' must keep a dimension", name_of(getSource()));
  if (getType().getShape() != ArrayRef(shape) || getType().getElement() != source.getElement() ||
      getType().getSpace() != source.getSpace()) {
    return reject(*this, "sizes [{}] of {} do not make a {}", fmt::join(getSizes(), ", "), label(getSource()),
                  describe(getType()));
  }
  return success();
}

LogicalResult LoadOp::verify() {
  return failure(failed(verify_buffers(*this)) ||
                 failed(verify_subscripts(*this, getBuffer(), getIndices(), {})));
}

LogicalResult StoreOp::verify() {
  return failure(failed(verify_buffers(*this)) || failed(verify_writable(*this, getBuffer())) ||
                 failed(verify_subscripts(*this, getBuffer(), getIndices(), {})));
}

LogicalResult AtomicOp::verify() {
  if (failed(verify_buffers(*this))) return failure();
  const Space space = space_of(getBuffer());
  if (space != Space::Global && space != Space::Shared)
    return reject(*this, "an atomic works on a tensor or a shared tile, not on {}", label(getBuffer()));
  if (failed(verify_writable(*this, getBuffer())) ||
      failed(verify_atomic_type(*this, getKind(), getBuffer())) ||
      failed(verify_subscripts(*this, getBuffer(), getIndices(), {})))
    return failure();
  const Type element = getBuffer().getType().getElement();
  const size_t count = getKind() == Atomic::Load ? 0 : getKind() == Atomic::CompareExchange ? 2 : 1;
  if (getValues().size() != count ||
      llvm::any_of(getValues().getTypes(), [&](Type type) { return type != scalar_type(element); }))
    return reject(*this, "this atomic takes {} values of type {}", count, describe(element));
  if (is_compiled(*this)) return success();
  if (!getOrdered().empty() ||
      (getOld() && getOld().getType() != BufferType::get({}, element, Space::Variable)))
    return reject(*this, "an atomic takes no other buffer than a variable of type {}", describe(element));
  auto loop = (*this)->getParentOfType<ParallelOp>();
  if (loop && getOld() && !loop->isAncestor(getOld().getDefiningOp()))
    return reject(*this, "the variable of an atomic in a parallel loop must be declared in that loop");
  if (getOrder() == Order::Relaxed) return success();
  if (getKind() == Atomic::Load && getOrder() != Order::Acquire)
    return reject(*this, "atomic_load cannot release");
  if (space != Space::Global || loop) {
    return reject(
        *this,
        "an atomic that acquires or releases speaks for its whole grid point, so it must be on a tensor "
        "and outside parallel loops; pass MemoryOrder::relaxed");
  }
  return success();
}

LogicalResult RepeatIfOp::verify() {
  Operation* loop = (*this)->getParentOp();
  if (repeat_condition(loop) != *this || loop->hasAttr(kPipeline))
    return reject(*this, "tl.repeat_if must stand directly in a serial loop, and only once");
  return success();
}

LogicalResult InlinePtxOp::verify() {
  for (const Type type : getOperandTypes())
    if (type.getIntOrFloatBitWidth() < 16)
      return reject(*this, "inline_ptx works on values of 16, 32 or 64 bits, not on {}; cast it",
                    describe(type));
  bool gives_result = false;
  for (const PtxPiece& piece : split_ptx(getPtx())) {
    gives_result |= piece.operand == 0;
    if (std::cmp_greater(piece.operand, getInputs().size()))
      return reject(*this, "the PTX names ${}, but there are {} operands", piece.operand, getInputs().size());
  }
  return gives_result ? success() : reject(*this, "the PTX must write its result to $0");
}

LogicalResult CopyOp::verify() {
  if (failed(verify_buffers(*this)) || failed(verify_box(*this, getSource())) ||
      failed(verify_box(*this, getDestination())) || failed(verify_writable(*this, getDestination())))
    return failure();
  const bool merges =
      getUnit() == CopyUnit::Tma && getSource().getType().elements() == getDestination().getType().elements();
  if (!merges && getSource().getType().getShape() != getDestination().getType().getShape())
    return reject(*this, "cannot {} {} to {}: the shapes differ", getAdd() ? "add" : "copy",
                  label(getSource()), label(getDestination()));
  const bool loads = space_of(getSource()) == Space::Global;
  const Value shared = loads ? getDestination() : getSource();
  if (getEarly() && !loads) return emitOpError("is early, but no load");
  const bool has_boxes = getUnit() && is_shared_memory(space_of(shared));
  if (has_boxes != getBoxes().has_value() ||
      (has_boxes && std::ssize(getBoxesAttr().getExtents()) != buffer_type(shared).rank()))
    return emitOpError("has the boxes of a shared tile if, and only if, a unit moves that");
  if (!getAdd()) return success();
  if (!is_tile(getSource()) || space_of(getDestination()) != Space::Global)
    return reject(*this, "a copy that adds goes from a tile to a tensor");
  return verify_atomic_type(*this, Atomic::Add, getDestination());
}

LogicalResult FillOp::verify() {
  return failure(failed(verify_buffers(*this)) || failed(verify_box(*this, getBuffer())) ||
                 failed(verify_writable(*this, getBuffer())));
}

LogicalResult GemmOp::verify() {
  if (failed(verify_buffers(*this))) return failure();
  for (const Value operand : getOperands()) {
    if (!is_tile(operand))
      return reject(*this, "gemm works on shared tiles and fragments; copy {} to one first", label(operand));
    if (buffer_type(operand).rank() < 2)
      return reject(*this, "gemm needs two dimensions, not {}", label(operand));
  }
  for (const Value factor : {getA(), getB()}) {
    const ArrayRef<int64_t> batch = buffer_type(factor).getShape().drop_back(2);
    if (!batch.empty() && batch != batch_shape()) {
      return reject(*this, "gemm: {} must have the leading dimensions of {}, or none", label(factor),
                    label(getC()));
    }
  }
  if (space_of(getC()) != Space::Fragment)
    return reject(*this, "the accumulator of gemm must be a fragment, not {}", label(getC()));
  if (root_of(getC()) == root_of(getA()) || root_of(getC()) == root_of(getB()))
    return reject(*this, "'{}' cannot be both a factor and the accumulator of gemm", name_of(getC()));

  const Type element = getA().getType().getElement();
  const Type other = getB().getType().getElement();
  if (element != other && !(is_fp8(element) && is_fp8(other)) &&
      !(element.isInteger(8) && other.isInteger(8))) {
    return reject(*this,
                  "the factors of gemm differ in type: {} and {}; copy one to a tile of the other's type",
                  label(getA()), label(getB()));
  }
  if (element.isInteger(1)) return reject(*this, "gemm cannot multiply {}", label(getA()));
  if (getTf32() && !element.isF32())
    return reject(*this, "tf32 is for factors of f32, not {}", label(getA()));
  const Type sum = getC().getType().getElement();
  if (element.isInteger() ? !sum.isSignlessInteger(32) : !sum.isF32()) {
    return reject(*this, "a product of {} accumulates in {}, not in {}", describe(element),
                  element.isInteger() ? "i32" : "f32", label(getC()));
  }

  const int64_t rows = getA().getType().getShape().take_back(2)[getTransposeA() ? 1 : 0];
  const int64_t depth = getB().getType().getShape().take_back(2)[getTransposeB() ? 1 : 0];
  const int64_t columns = getB().getType().getShape().take_back(2)[getTransposeB() ? 0 : 1];
  const std::string a = transposed(getA(), getTransposeA());
  const std::string b = transposed(getB(), getTransposeB());
  if (depth != k()) {
    return reject(*this, "gemm: {} has {} columns but {} has {} rows; check transpose_a and transpose_b", a,
                  k(), b, depth);
  }
  if (rows != m() || columns != n()) {
    return reject(*this, "gemm: {} times {} is {} x {}, which does not match {}", a, b, rows, columns,
                  label(getC()));
  }
  if (getUnit().has_value() != getLayout().has_value())
    return emitOpError("has a layout if, and only if, it has a unit");
  if (getVersionedOperand() && space_of(getA()) != Space::Shared)
    return emitOpError("can version only a shared A");
  return success();
}

LogicalResult ReduceOp::verify() {
  if (failed(verify_buffers(*this))) return failure();
  for (const Value operand : getOperands()) {
    if (!is_tile(operand))
      return reject(*this, "a reduction works on shared tiles and fragments, not on {}", label(operand));
  }
  if (root_of(getSource()) == root_of(getDestination()))
    return reject(*this, "'{}' cannot be both the source and the destination of a reduction",
                  name_of(getSource()));
  if (getDestination().getType().getElement().isInteger(1))
    return reject(*this, "cannot reduce into {}; use an integer tile", label(getDestination()));
  const int64_t axis = getAxisAttr().getInt();
  if (axis < 0 || axis >= getSource().getType().rank())
    return reject(*this, "{} has no axis {}", label(getSource()), axis);
  SmallVector<int64_t> kept(getSource().getType().getShape());
  kept[axis] = 1;
  SmallVector<int64_t> dropped = kept;
  if (dropped.size() > 1) dropped.erase(dropped.begin() + axis);
  const ArrayRef<int64_t> shape = getDestination().getType().getShape();
  for (size_t dim = 0; shape.size() == kept.size() && dim < kept.size(); ++dim)
    if (shape[dim] == 1) kept[dim] = 1;
  if (shape != ArrayRef(kept) && shape != ArrayRef(dropped)) {
    return reject(*this, "reducing {} along axis {} gives [{}], which does not match {}", label(getSource()),
                  axis, fmt::join(dropped, ", "), label(getDestination()));
  }
  return success();
}

LogicalResult PrintOp::verify() {
  if (getText().empty()) return reject(*this, "print needs a text");
  if (getText().size() != getValues().size() + 1)
    return reject(*this, "print has {} placeholders and {} values", getText().size() - 1, getValues().size());
  // The GPU's printf drops arguments past these.
  constexpr size_t kMaxValues = 32;
  if (getValues().size() > kMaxValues)
    return reject(*this, "print takes at most {} values, not {}", kMaxValues, getValues().size());
  return success();
}

LogicalResult KernelOp::verifyRegions() {
  constexpr int64_t kMostSplits = 256;
  if (getGrid().empty() || getGrid().size() > kMaxRank)
    return reject(*this, "a grid has 1 to {} axes, not {}", kMaxRank, getGrid().size());
  for (const Value extent : getGrid()) {
    if (const auto constant = small_constant(extent); constant && *constant < 0)
      return reject(*this, "the grid has the negative extent {}", *constant);
  }
  if (getGroup()) {
    if (getGrid().size() < 2) return reject(*this, "group needs a grid of at least two axes");
    if (const auto constant = small_constant(getGroup()); constant && *constant < 1)
      return reject(*this, "group is {}; it must be at least 1", *constant);
  }
  if (getUnevenAxis() >= getGrid().size()) return reject(*this, "uneven_axis is no axis of the grid");
  if (auto threads = getThreadsAttr(); threads && (threads.getInt() < 1 || threads.getInt() > kMaxThreads ||
                                                   threads.getInt() % kWarpSize != 0)) {
    return reject(*this, "threads is {}; it must be a multiple of {} up to {}", threads.getInt(), kWarpSize,
                  kMaxThreads);
  }
  if (auto blocks = getBlocksPerSmAttr();
      blocks && (blocks.getInt() < 1 || blocks.getInt() > kMaxBlocksPerMultiprocessor)) {
    return reject(*this, "blocks_per_sm is {}; it must be from 1 to {}", blocks.getInt(),
                  kMaxBlocksPerMultiprocessor);
  }
  if (auto parts = getSplitKAttr(); parts && (parts.getInt() < 1 || parts.getInt() > kMaxClusterBlocks))
    return reject(*this, "split_k is {}; it must be from 1 to {}", parts.getInt(), kMaxClusterBlocks);
  if (auto splits = getWorkspaceSplitsAttr();
      splits && (splits.getInt() < 1 || splits.getInt() > kMostSplits))
    return reject(*this, "workspace_splits is {}; it must be from 1 to {}", splits.getInt(), kMostSplits);
  if (getWorkspaceSplits() > 1U && getSplitK() > 1U)
    return reject(*this, "split_k and workspace_splits are two ways to split one loop; leave one out");
  for (const auto& [name, count] : {std::pair("blocks_per_point", getBlocksPerPointAttr()),
                                    std::pair("points_per_block", getPointsPerBlockAttr())}) {
    if (count && (count.getInt() < 1 || count.getInt() > kMaxClusterBlocks))
      return reject(*this, "{} is {}; it must be from 1 to {}", name, count.getInt(), kMaxClusterBlocks);
  }
  if (auto cluster = getClusterAttr();
      cluster && (cluster.getInt() < 1 || cluster.getInt() > kMaxClusterBlocks))
    return reject(*this, "cluster is {}; it must be from 1 to {}", cluster.getInt(), kMaxClusterBlocks);
  return failure(failed(verify_indices(*this, getGrid().size())) || failed(verify_phase(*this)));
}

LogicalResult ParallelOp::verifyRegions() {
  if (getExtents().empty() || getExtents().size() > kMaxRank)
    return reject(*this, "a parallel loop has 1 to {} dimensions, not {}", kMaxRank, getExtents().size());
  for (const int64_t extent : getExtents())
    if (extent < 1) return reject(*this, "the extents of a parallel loop must be positive, not {}", extent);
  if (!holds_at_most(getExtents(), kMaxTileElements)) {
    return reject(*this, "a parallel loop has at most {} iterations, not {}; spread them over the grid",
                  kMaxTileElements, fmt::join(getExtents(), " x "));
  }
  return verify_indices(*this, getExtents().size());
}

}  // namespace tlc::tile
