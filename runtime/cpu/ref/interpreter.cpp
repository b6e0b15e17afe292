// Outside a parallel loop all lanes hold the same values and lane 0 acts. Inside, each lane is an iteration.
#include "runtime/cpu/ref/interpreter.h"

#include "compiler/layout/subscripts.h"
#include "compiler/target/target.h"
#include "runtime/cpu/common/atomics.h"
#include "runtime/cpu/common/report.h"
#include "runtime/cpu/ref/memory.h"
#include "runtime/cpu/ref/tiles.h"

namespace tlc::ref {
namespace {

using cpu::Instruction;
using cpu::kAllLanes;
using cpu::kLanes;
using cpu::Lanes;
using cpu::LanesOf;
using cpu::Mask;

// A buffer value: a storage seen through any number of slices.
struct View {
  // One dimension of the storage.
  struct Axis {
    SmallVector<cpu::Slot, 2> offsets;
    int dim;  // of the view, or -1 if a slice has dropped it
  };
  Storage* storage = nullptr;
  SmallVector<Axis, 4> axes;
  SmallVector<int64_t> shape;
  bool whole_tensor = false;  // which alone may be indexed outside its shape
};

// Where each lane's element is.
struct Places {
  std::array<int64_t, kLanes> offsets{};
  Mask inside;
  Mask undefined = 0;  // the lanes whose index into a tensor is, unless another index lies outside it
  std::array<cpu::Poison, kLanes> poisons;
};

[[noreturn]] void fail_outside(Operation* op, const std::string& message) {
  throw OutOfRange(cpu::error_text(op, message));
}

class Interpreter {
 public:
  Interpreter(tile::ProgramOp program, const Bindings& bindings, cpu::Console& console)
      : bindings_(bindings),
        code_(*program.getBody(), llvm::to_vector(llvm::make_first_range(kHandlers))),
        executor_(code_, console),
        memory_(code_, executor_),
        views_(code_.slot_count()) {}

  void run() { run(0, code_.size(), kAllLanes); }

 private:
  using Handler = void (Interpreter::*)(const Instruction&);
  static const std::array<std::pair<StringRef, Handler>, 18> kHandlers;

  void run(uint32_t begin, uint32_t end, Mask lanes) {
    executor_.go_to(begin, lanes);
    while (const Instruction* instruction = executor_.advance(end))
      (this->*kHandlers[instruction->immediate].second)(*instruction);
  }

  Mask acting() const { return memory_.in_loop() ? executor_.active() : 1; }
  const View& view(const Instruction& at, int operand) const { return views_[at.operands[operand]]; }

  // A tensor's bounds are checked when it is read, so an undefined index only makes the value undefined. A
  // tile's are not.
  const Lanes& index_into(const View& view, cpu::Slot slot, const Instruction& at) const {
    return executor_.defined(slot, view.storage->tensor != nullptr ? 0 : acting(), at, "an index");
  }

  // ---- Arguments and buffers

  void bind_scalar(const Instruction& at) {
    const std::string name = at.op->getAttrOfType<mlir::StringAttr>("name").str();
    executor_[at.results[0]].fill({cpu::scalar_bits(bindings_.scalars.at(name), at.scalar.result_type)});
  }

  Storage& storage_of(Value root) {
    auto [entry, is_new] = storages_.try_emplace(root.getDefiningOp());
    Storage& storage = entry->second;
    if (!is_new) return storage;
    const tile::BufferType type = tile::buffer_type(root);
    storage.name = tile::name_of(root);
    storage.type = cpu::scalar_type(type.getElement());
    if (type.getSpace() == tile::Space::Global) {
      storage.tensor = &bindings_.tensors.at(storage.name);
      storage.shape.assign(storage.tensor->shape.begin(), storage.tensor->shape.end());
      storage.strides.assign(storage.tensor->strides.begin(), storage.tensor->strides.end());
      storage.watched = storage.tensor->writable;
      return storage;
    }
    storage.shape.assign(type.getShape().begin(), type.getShape().end());
    for (int dim = 0; dim < type.rank(); ++dim)
      storage.strides.push_back(mlir::ShapedType::getNumElements(type.getShape().drop_front(dim + 1)));
    storage.per_lane = root.getDefiningOp()->getParentOfType<tile::ParallelOp>() != nullptr;
    storage.elements.resize(type.elements() * (storage.per_lane ? kLanes : 1));
    return storage;
  }

  void declare(const Instruction& at) {
    Storage& storage = storage_of(at.op->getResult(0));
    llvm::fill(storage.elements, cpu::Element{0, cpu::Poison(cpu::Poison::kUnread)});
    View& whole = views_[at.results[0]];
    whole = {.storage = &storage, .shape = storage.shape, .whole_tensor = storage.tensor != nullptr};
    for (int dim = 0; dim < std::ssize(storage.shape); ++dim) whole.axes.push_back({.dim = dim});
  }

  void slice(const Instruction& at) {
    const View& source = view(at, 0);
    const ArrayRef<int64_t> sizes = cast<tile::SliceOp>(at.op).getSizes();
    View part = {.storage = source.storage, .axes = source.axes};
    for (View::Axis& axis : part.axes) {
      if (axis.dim < 0) continue;
      const int dim = axis.dim;
      const Lanes& offsets = index_into(source, at.operands[1 + dim], at);
      for (const int lane : LanesOf{source.whole_tensor ? 0 : acting() & ~offsets.poisoned}) {
        const auto offset = static_cast<int64_t>(offsets.bits[lane]);
        const int64_t size = std::max<int64_t>(sizes[dim], 1);
        if (offset >= 0 && offset <= source.shape[dim] - size) continue;
        fail_outside(at.op,
                     fmt::format("a slice of {} from index {} is out of range in dimension {} of {}, whose "
                                 "extent is {}",
                                 size, offset, dim, source.storage->name, source.shape[dim]));
      }
      axis.offsets.push_back(at.operands[1 + dim]);
      axis.dim = sizes[dim] == 0 ? -1 : static_cast<int>(part.shape.size());
      if (sizes[dim] != 0) part.shape.push_back(sizes[dim]);
    }
    views_[at.results[0]] = std::move(part);
  }

  // ---- Elements

  Places locate(const View& view, ArrayRef<cpu::Slot> indices, const Instruction& at) {
    const Storage& storage = *view.storage;
    const Mask lanes = acting();
    const int count = kLanes - std::countl_zero(lanes);
    Places places = {.inside = lanes};
    if (storage.per_lane) {
      for (int lane = 0; lane < count; ++lane)
        places.offsets[lane] = lane * std::ssize(storage.elements) / kLanes;
    }
    for (auto [axis, extent, stride] : llvm::zip(view.axes, storage.shape, storage.strides)) {
      std::array<uint64_t, kLanes> index{};
      Mask undefined = 0;
      const auto add = [&](const Lanes& part) {
        for (int lane = 0; lane < count; ++lane) index[lane] += part.bits[lane];
        undefined |= part.poisoned & lanes;
        for (const int lane : LanesOf{part.poisoned & lanes})
          places.poisons[lane] = part.poison(lane).spread();
      };
      if (axis.dim >= 0) add(index_into(view, indices[axis.dim], at));
      if (axis.dim >= 0 && !view.whole_tensor) {
        if (const Mask outside = lanes & ~undefined & ~below(index, view.shape[axis.dim], count);
            outside != 0) {
          fail_outside(
              at.op,
              fmt::format("index {} is out of range in dimension {} of {}{}, whose extent is {}",
                          static_cast<int64_t>(index[*LanesOf{outside}]), axis.dim,
                          axis.offsets.empty() ? "" : "a slice of ", storage.name, view.shape[axis.dim]));
        }
      }
      for (const cpu::Slot slot : axis.offsets) add(executor_[slot]);
      if (storage.tensor != nullptr) places.inside &= below(index, extent, count) | undefined;
      places.undefined |= undefined;
      for (int lane = 0; lane < count; ++lane)
        places.offsets[lane] = static_cast<int64_t>(places.offsets[lane] + (index[lane] * stride));
    }
    places.undefined &= places.inside;
    places.inside &= ~places.undefined;
    return places;
  }

  // For a write, which would land anywhere.
  Places locate_defined(const View& view, ArrayRef<cpu::Slot> indices, const Instruction& at) {
    const Places places = locate(view, indices, at);
    if (places.undefined != 0)
      executor_.fail_undefined(places.poisons[*LanesOf{places.undefined}], at, "an index");
    return places;
  }

  static Mask below(const std::array<uint64_t, kLanes>& indices, uint64_t extent, int count) {
    Mask mask = 0;
    for (int lane = 0; lane < count; ++lane) mask |= static_cast<Mask>(indices[lane] < extent) << lane;
    return mask;
  }

  void load(const Instruction& at) {
    const View& source = view(at, 0);
    const Places places = locate(source, ArrayRef(at.operands).drop_front(), at);
    Lanes& result = executor_[at.results[0]];
    result.fill({});
    for (const int lane : LanesOf{places.inside}) {
      const cpu::Element element = memory_.read(*source.storage, places.offsets[lane], lane, at);
      result.bits[lane] = element.bits;
      if (element.poison) result.set_poison(lane, element.poison);
    }
    for (const int lane : LanesOf{places.undefined})
      result.set_poison(lane, places.poisons[lane].part(0, source.storage->type.bytes()));
    if (!memory_.in_loop()) result.fill(result.get(0));
  }

  void store(const Instruction& at) {
    const View& destination = view(at, 1);
    const Places places = locate_defined(destination, ArrayRef(at.operands).drop_front(2), at);
    const Lanes& value = executor_[at.operands[0]];
    for (const int lane : LanesOf{places.inside})
      memory_.write(*destination.storage, places.offsets[lane], value.get(lane), lane, at);
  }

  void atomic(const Instruction& at) {
    auto op = cast<tile::AtomicOp>(at.op);
    Storage& storage = *view(at, 0).storage;
    const ArrayRef<cpu::Slot> values = ArrayRef(at.operands).slice(1, op.getValues().size());
    const Places places =
        locate_defined(view(at, 0), ArrayRef(at.operands).drop_front(1 + values.size()), at);
    const bool is_unsigned = op.getBuffer().getType().getElement().isUnsignedInteger();
    for (const int lane : LanesOf{acting()}) {
      const auto operands =
          llvm::map_to_vector(values, [&](cpu::Slot slot) { return executor_[slot].get(lane); });
      cpu::Element old;
      if ((places.inside & cpu::lane_bit(lane)) != 0) {
        old = memory_.atomic(storage, places.offsets[lane], lane, op.getOrder(), at, [&](cpu::Element found) {
          return cpu::after_atomic(op.getKind(), storage.type, is_unsigned, found, operands);
        });
      }
      if (op.getOld()) memory_.write(*views_[at.operands.back()].storage, lane, old, lane, at);
    }
  }

  // ---- Boxes

  static int64_t count_elements(const View& box, const Instruction& at) {
    int64_t count = 1;
    for (const int64_t extent : box.shape) {
      if (__builtin_mul_overflow(count, extent, &count) || count > kMaxBoxElements) {
        cpu::fail(at.op, fmt::format("one statement touches more than {} elements of {}, the limit of ref",
                                     kMaxBoxElements, box.storage->name));
      }
    }
    return count;
  }

  // Calls visit(number in the box, offset in the storage) for each element that lies inside the storage.
  template <class Visit>
  void for_each_element(const View& box, Visit visit) {
    const Storage& storage = *box.storage;
    if (llvm::is_contained(box.shape, 0)) return;
    const int last = static_cast<int>(box.shape.size()) - 1;
    SmallVector<int64_t> row(std::max(last, 0));
    const int64_t length = last < 0 ? 1 : box.shape[last];
    int64_t number = 0;
    do {
      uint64_t offset = 0;
      uint64_t first = 0;
      uint64_t limit = 1;
      uint64_t step = 0;
      bool inside = true;
      for (auto [axis, extent, stride] : llvm::zip(box.axes, storage.shape, storage.strides)) {
        uint64_t index = axis.dim >= 0 && axis.dim < last ? row[axis.dim] : 0;
        for (const cpu::Slot slot : axis.offsets) index += executor_[slot].bits[0];
        offset += index * stride;
        if (axis.dim >= 0 && axis.dim == last) {
          std::tie(first, limit, step) = std::tuple(index, extent, stride);
        } else {
          inside &= index < static_cast<uint64_t>(extent);
        }
      }
      for (int64_t index = 0; inside && index < length; ++index)
        if (first + index < limit) visit(number + index, static_cast<int64_t>(offset + (index * step)));
      number += length;
    } while (next_point(row, box.shape));
  }

  cpu::Poison poison_of_offsets(const View& box) {
    cpu::Poison poison;
    for (const View::Axis& axis : box.axes)
      for (const cpu::Slot slot : axis.offsets) poison = poison | executor_[slot].poison(0);
    return poison.spread();
  }

  void demand_defined_offsets(const View& box, const Instruction& at) {
    if (const cpu::Poison poison = poison_of_offsets(box)) executor_.fail_undefined(poison, at, "an index");
  }

  Tile read(const View& box, const Instruction& at) {
    if (const cpu::Poison poison = poison_of_offsets(box)) return Tile(count_elements(box, at), {0, poison});
    Tile elements(count_elements(box, at));
    for_each_element(box, [&](int64_t number, int64_t offset) {
      elements[number] = memory_.read(*box.storage, offset, 0, at);
    });
    return elements;
  }

  void write(const View& box, const Tile& elements, const Instruction& at) {
    demand_defined_offsets(box, at);
    for_each_element(box, [&](int64_t number, int64_t offset) {
      memory_.write(*box.storage, offset, elements[number], 0, at);
    });
  }

  void copy(const Instruction& at) {
    auto op = cast<tile::CopyOp>(at.op);
    Tile elements = read(view(at, 0), at);
    convert(elements, op.getSource().getType().getElement(), op.getDestination().getType().getElement());
    if (view(at, 0).shape != view(at, 1).shape) {
      cpu::fail(op, fmt::format("cannot copy [{}] elements to [{}]", fmt::join(view(at, 0).shape, ", "),
                                fmt::join(view(at, 1).shape, ", ")));
    }
    if (!op.getAdd()) return write(view(at, 1), elements, at);
    Storage& storage = *view(at, 1).storage;
    demand_defined_offsets(view(at, 1), at);
    for_each_element(view(at, 1), [&](int64_t number, int64_t offset) {
      memory_.atomic(storage, offset, 0, tile::Order::Relaxed, at, [&](cpu::Element found) {
        return cpu::after_atomic(tile::Atomic::Add, storage.type, false, found, elements[number]);
      });
    });
  }

  void fill(const Instruction& at) {
    write(view(at, 1), Tile(count_elements(view(at, 1), at), executor_[at.operands[0]].get(0)), at);
  }

  void multiply(const Instruction& at) {
    auto op = cast<tile::GemmOp>(at.op);
    const Tile c = op.getClear() ? Tile() : read(view(at, 2), at);
    write(view(at, 2), gemm(op, read(view(at, 0), at), read(view(at, 1), at), c), at);
  }

  void combine(const Instruction& at) {
    auto op = cast<tile::ReduceOp>(at.op);
    write(view(at, 1), reduce(op, read(view(at, 0), at), op.getAccumulate() ? read(view(at, 1), at) : Tile()),
          at);
  }

  // ---- Control

  void kernel(const Instruction& at) {
    // Reversed, so that the first axis is the fastest.
    SmallVector<int64_t> grid;
    for (size_t dim = at.results.size(); dim-- > 0;)
      grid.push_back(std::max<int64_t>(
          static_cast<int64_t>(executor_.defined(at.operands[dim], 1, at, "the grid").bits[0]), 0));
    const auto times = [](double points, int64_t extent) { return points * static_cast<double>(extent); };
    const double points = std::accumulate(grid.begin(), grid.end(), 1.0, times);
    if (points > kMaxGridBlocks)
      cpu::fail(at.op, fmt::format("the grid has {:.0f} points; the limit is {}", points, kMaxGridBlocks));
    memory_.begin_kernel();
    SmallVector<int64_t> point(grid.size());
    for (bool more = points > 0; more; more = next_point(point, grid)) {
      for (auto [slot, index] : llvm::zip(at.results, llvm::reverse(point)))
        executor_[slot].fill({static_cast<uint64_t>(index)});
      memory_.begin_point();
      run(at.number + 1, at.target, kAllLanes);
    }
    executor_.go_to(at.target, kAllLanes);
  }

  // Only the tiles and variables that a loop writes can have conflicts in it.
  void watch_stores(const Instruction& loop, bool watched) {
    for (uint32_t number = loop.number + 1; number < loop.target; ++number) {
      Operation* op = code_.instructions()[number].op;
      if (!isa<tile::StoreOp, tile::AtomicOp>(op)) continue;
      Storage& storage = storage_of(tile::root_of(op->getOperand(isa<tile::StoreOp>(op) ? 1 : 0)));
      if (storage.tensor == nullptr && !storage.per_lane) storage.watched = watched;
    }
  }

  void parallel(const Instruction& at) {
    const ArrayRef<int64_t> extents = cast<tile::ParallelOp>(at.op).getExtents();
    watch_stores(at, true);
    memory_.begin_loop();
    SmallVector<int64_t> point(extents.size());
    for (const cpu::Slot slot : at.results) executor_[slot].fill({});
    for (bool more = !llvm::is_contained(extents, 0); more;) {
      Mask lanes = 0;
      for (int lane = 0; more && lane < kLanes; ++lane, more = next_point(point, extents)) {
        for (size_t dim = 0; dim < point.size(); ++dim) executor_[at.results[dim]].bits[lane] = point[dim];
        lanes |= cpu::lane_bit(lane);
      }
      memory_.begin_batch();
      run(at.number + 1, at.target, lanes);
    }
    memory_.end_loop();
    watch_stores(at, false);
    executor_.go_to(at.target, kAllLanes);
  }

  void print(const Instruction& at) { executor_.print(at, cast<tile::PrintOp>(at.op).getText(), acting()); }

  void check(const Instruction& at) {
    if ((acting() & ~executor_.defined(at.operands[0], acting(), at, "a check").nonzero()) != 0)
      cpu::fail(at.op, "check failed: " + cast<tile::CheckOp>(at.op).getMessage().str());
  }

  void require(const Instruction& at) {
    if (executor_.defined(at.operands[0], 1, at, "a requirement").bits[0] == 0)
      cpu::fail(at.op, cast<tile::RequireOp>(at.op).getMessage().str());
  }

  void ignore(const Instruction& at) {}

  static constexpr int64_t kMaxBoxElements = int64_t{1} << 26;

  const Bindings& bindings_;
  cpu::Code code_;
  cpu::Executor executor_;
  Memory memory_;
  std::map<Operation*, Storage> storages_;
  std::vector<View> views_;  // by slot
};

const std::array<std::pair<StringRef, Interpreter::Handler>, 18> Interpreter::kHandlers = {{
    {tile::SizeOp::getOperationName(), &Interpreter::bind_scalar},
    {tile::ScalarOp::getOperationName(), &Interpreter::bind_scalar},
    {tile::TensorOp::getOperationName(), &Interpreter::declare},
    {tile::RequireOp::getOperationName(), &Interpreter::require},
    {tile::KernelOp::getOperationName(), &Interpreter::kernel},
    {tile::AllocOp::getOperationName(), &Interpreter::declare},
    {tile::AnnotateLayoutOp::getOperationName(), &Interpreter::ignore},
    {tile::SliceOp::getOperationName(), &Interpreter::slice},
    {tile::LoadOp::getOperationName(), &Interpreter::load},
    {tile::StoreOp::getOperationName(), &Interpreter::store},
    {tile::AtomicOp::getOperationName(), &Interpreter::atomic},
    {tile::CopyOp::getOperationName(), &Interpreter::copy},
    {tile::FillOp::getOperationName(), &Interpreter::fill},
    {tile::GemmOp::getOperationName(), &Interpreter::multiply},
    {tile::ReduceOp::getOperationName(), &Interpreter::combine},
    {tile::ParallelOp::getOperationName(), &Interpreter::parallel},
    {tile::PrintOp::getOperationName(), &Interpreter::print},
    {tile::CheckOp::getOperationName(), &Interpreter::check},
}};

}  // namespace

void run(tile::ProgramOp program, const Bindings& bindings, cpu::Console& console) {
  Interpreter(program, bindings, console).run();
}

}  // namespace tlc::ref
