#include "runtime/compile/tile_bounds.h"

#include <deque>

#include "compiler/analysis/ranges.h"
#include "runtime/compile/cpu_launch.h"
#include "runtime/ref/interpreter.h"

namespace tlc {
namespace {

// `sizes` are those of a slice, or empty for an element.
bool always_fits(Ranges& ranges, Value buffer, ValueRange offsets, ArrayRef<int64_t> sizes = {}) {
  if (buffer.getDefiningOp<tile::TensorOp>()) return true;
  const ArrayRef<int64_t> shape = tile::buffer_type(buffer).getShape();
  return llvm::all_of(llvm::seq(offsets.size()), [&](size_t dim) {
    const int64_t size = sizes.empty() ? 1 : std::max<int64_t>(sizes[dim], 1);
    return ranges.of(offsets[dim]).within(0, shape[dim] - size);
  });
}

bool always_fits(Ranges& ranges, Operation* op) {
  if (auto slice = dyn_cast<tile::SliceOp>(op))
    return always_fits(ranges, slice.getSource(), slice.getOffsets(), slice.getSizes());
  return llvm::TypeSwitch<Operation*, bool>(op)
      .Case<tile::LoadOp, tile::StoreOp, tile::AtomicOp>(
          [&](auto access) { return always_fits(ranges, access.getBuffer(), access.getIndices()); })
      .Default(true);
}

}  // namespace

void check_tile_bounds(tile::ProgramOp program, const plan::Signature& signature, const Launch& launch,
                       const cpu::Console& console) {
  Ranges ranges;
  if (!program.walk([&](Operation* op) { return mlir::WalkResult(success(always_fits(ranges, op))); })
           .wasInterrupted())
    return;
  Launch trial = launch;
  std::deque<tl::HostTensor> copies;
  for (auto [declared, tensor] : llvm::zip(signature.tensors, trial.tensors))
    if (declared.use != plan::Use::Input && tensor.given) tensor.view = copies.emplace_back(tensor.view);
  std::string printed;
  cpu::Console silent = console.printing_to(printed);
  try {
    launch_on_ref(program, signature, trial, silent);
  } catch (const ref::OutOfRange&) {
    console.print(printed);
    throw;
  } catch (const tl::Error&) {
    // Other faults are for the simulator to find, in its own terms, unless they come from the caller's poll.
    if (silent.was_interrupted()) throw;
  }
}

}  // namespace tlc
