#include "runtime/jit/program/tile_bounds.h"

#include <deque>

#include "compiler/analysis/ranges.h"
#include "runtime/cpu/launch/cpu_launch.h"
#include "runtime/cpu/ref/interpreter.h"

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

bool always_fits(ParsedModule& source, cpu::Console& console) {
  const auto lock = source.lock([&] { console.poll(); });
  Ranges ranges;
  const auto visit = [&](Operation* op) { return mlir::WalkResult(success(always_fits(ranges, op))); };
  return !source.program().walk(visit).wasInterrupted();
}

void check_on_ref(ParsedModule& source, const plan::Signature& signature, Launch& launch,
                  cpu::Console& console) {
  const auto lock = source.lock([&] { console.poll(); });
  std::string printed_again;
  cpu::Console silent = console.printing_to(printed_again);
  try {
    launch_on_ref(source.program(), signature, launch, silent);
  } catch (const ref::OutOfRange&) {
    throw;
  } catch (const tl::Error&) {
    // The program's other faults are for the simulator to report, in its own terms.
    if (silent.was_interrupted()) throw;
  }
}

}  // namespace

void with_tile_bounds_checked(ParsedModule& source, const plan::Signature& signature, const Launch& launch,
                              cpu::Console& console, llvm::function_ref<void()> simulate) {
  if (always_fits(source, console)) return simulate();
  Launch as_before = launch;
  std::deque<tl::HostTensor> copies;
  for (auto [declared, tensor] : llvm::zip(signature.tensors, as_before.tensors))
    if (declared.use != plan::Use::Input && tensor.given) tensor.view = copies.emplace_back(tensor.view);
  try {
    simulate();
  } catch (const tl::Error&) {
    if (!console.was_interrupted()) check_on_ref(source, signature, as_before, console);
    throw;
  }
  check_on_ref(source, signature, as_before, console);
}

}  // namespace tlc
