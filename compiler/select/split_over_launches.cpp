#include "compiler/select/split_over_launches.h"

#include "compiler/analysis/liveness.h"
#include "compiler/analysis/ranges.h"
#include "compiler/analysis/resources.h"
#include "compiler/rewrite/builders.h"
#include "compiler/select/epilogue.h"

namespace tlc {
namespace {

// Arithmetic on indices.
class Indices {
 public:
  Indices(OpBuilder builder, Location location) : builder(builder), location_(location) {}

  Value operator()(int64_t number) { return tile::index_constant(builder, location_, number); }
  template <typename Op, typename... Operands>
  Value make(Operands... operands) {
    return builder.createOrFold<Op>(location_, operands...);
  }
  Value times(Value a, Value b) { return make<arith::MulIOp>(a, b); }
  Value over(Value a, Value b) { return make<arith::DivSIOp>(a, make<arith::MaxSIOp>(b, (*this)(1))); }
  Value rounded_down(Value a, int64_t unit) { return times(over(a, (*this)(unit)), (*this)(unit)); }
  Value if_less(Value a, Value b, Value then, Value otherwise) {
    return make<arith::SelectOp>(make<arith::CmpIOp>(arith::CmpIPredicate::slt, a, b), then, otherwise);
  }

  OpBuilder builder;

 private:
  Location location_;
};

// The host's values. tail_of, in target/timing.cpp, is the same in numbers.
struct Cut {
  size_t axis = 0;
  Value head;               // the coordinates of that axis that are not split
  SmallVector<Value> tail;  // the grid of the others
  Value splits;
};

Cut cut_grid(tile::KernelOp kernel, int most_splits) {
  Indices host(OpBuilder(kernel), kernel.getLoc());
  const auto grid = kernel.getGrid();
  Cut cut;
  cut.axis =
      llvm::max_element(grid, [](Value a, Value b) { return Ranges::typical(a) < Ranges::typical(b); }) -
      grid.begin();
  for (const Value extent : grid) cut.tail.push_back(host.make<arith::MaxSIOp>(extent, host(0)));
  // A cluster takes neighbours along the first axis.
  const int cluster = cluster_size(kernel);
  const auto points = [&](std::optional<size_t> but) {
    Value count = host(1);
    for (auto [axis, extent] : llvm::enumerate(cut.tail)) {
      if (axis == but) continue;
      count = host.times(
          count, axis > 0 ? extent
                          : host.rounded_down(host.make<arith::AddIOp>(extent, host(cluster - 1)), cluster));
    }
    return count;
  };
  const int wave = target_of(kernel).multiprocessors_for(cluster);
  const Value all = cut.tail[cut.axis];
  const Value in_waves = host.over(host.rounded_down(points(std::nullopt), wave), points(cut.axis));
  cut.head = host.make<arith::MinSIOp>(host.rounded_down(in_waves, cut.axis == 0 ? cluster : 1), all);
  cut.tail[cut.axis] = host.make<arith::SubIOp>(all, cut.head);
  const Value room =
      host.make<arith::MinSIOp>(host.over(host(wave), points(std::nullopt)), host(most_splits));
  cut.head = host.if_less(room, host(2), all, cut.head);
  cut.tail[cut.axis] = host.make<arith::SubIOp>(all, cut.head);
  cut.splits = host.make<arith::MaxSIOp>(room, host(1));
  return cut;
}

// A copy of the kernel for the points of the tail, with one more axis.
struct TailKernel {
  TailKernel(tile::KernelOp original, const Cut& cut, Value extent) {
    OpBuilder builder(original->getBlock(), std::next(original->getIterator()));
    kernel = cast<tile::KernelOp>(builder.clone(*original));
    kernel.getGridMutable().assign(cut.tail);
    kernel.getGridMutable().append(extent);
    kernel.getGroupMutable().clear();
    kernel.setCluster(cluster_size(kernel));
    kernel.setPersistence(tile::Persistence::Off);
    kernel.setDerived(true);
    Block* body = points_of(kernel).getBody();
    Indices code(OpBuilder::atBlockBegin(body), kernel.getLoc());
    auto whole = arith::AddIOp::create(code.builder, kernel.getLoc(), body->getArgument(cut.axis), cut.head);
    body->getArgument(cut.axis).replaceAllUsesExcept(whole, whole);
    first_slot = code(0);
    for (auto [index, count] : llvm::zip_equal(body->getArguments(), cut.tail))
      first_slot = code.make<arith::AddIOp>(code.times(first_slot, count), index);
    first_slot = code.times(first_slot, cut.splits);
    kernel.getBody()->addArgument(extent.getType(), kernel.getLoc());
    part = body->addArgument(extent.getType(), kernel.getLoc());
    sum = SumLoop::of(kernel);
  }

  tile::KernelOp kernel;
  SumLoop sum;
  Value part;
  Value first_slot;  // of the point's sums
};

// Erases the statements up to `last` whose results nothing reads, and the tiles that are left idle.
void erase_dead_statements(Operation* last) {
  tile::KernelOp kernel = kernel_of(last);
  for (Operation* op = last; op != nullptr;) {
    Operation* statement = std::exchange(op, op->getPrevNode());
    if (statement->use_empty() && llvm::none_of(accesses(statement), [&](const Access& access) {
          return access.writes && (is_global(access.root) || Liveness(access.root).is_live_after(statement));
        }))
      statement->erase();
  }
  for (tile::AllocOp alloc : llvm::make_early_inc_range(kernel.getOps<tile::AllocOp>()))
    if (alloc->use_empty()) alloc.erase();
}

void store_parts(const TailKernel& tail, const Cut& cut, ArrayRef<Value> workspaces) {
  scf::ForOp loop = tail.sum.loop;
  Block* body = loop->getBlock();
  while (&body->back() != loop) body->back().erase();
  tail.sum.narrow(tail.part, cut.splits);
  Indices code(OpBuilder::atBlockEnd(body), loop.getLoc());
  for (auto [accumulator, workspace] : llvm::zip_equal(tail.sum.accumulators, workspaces)) {
    SmallVector<Value> offsets(shape_of(workspace).size(), code(0));
    offsets.front() = code.make<arith::AddIOp>(tail.first_slot, tail.part);
    SmallVector<int64_t> sizes(shape_of(workspace));
    sizes.front() = 0;
    const auto type =
        tile::BufferType::get(shape_of(accumulator), element_of(accumulator), tile::Space::Global);
    tile::CopyOp::create(code.builder, loop.getLoc(), accumulator,
                         tile::SliceOp::create(code.builder, loop.getLoc(), type, workspace, offsets, sizes));
  }
  erase_dead_statements(&body->back());
}

// All loads are in flight at once. Those for splits that a launch does not have lie outside, and give 0.
void add_parts(TailKernel tail, const Cut& cut, ArrayRef<Value> workspaces, int most_splits, int shares) {
  scf::ForOp loop = tail.sum.loop;
  const Location location = loop.getLoc();
  Indices code(OpBuilder(loop->getBlock(), std::next(loop->getIterator())), location);
  SmallVector<Value> slots;
  for (const int split : llvm::seq(most_splits))
    slots.push_back(code.if_less(code(split), cut.splits,
                                 code.make<arith::AddIOp>(tail.first_slot, code(split)), code(-1)));
  Operation* first = nullptr;
  for (auto [accumulator, workspace] : llvm::zip_equal(tail.sum.accumulators, workspaces)) {
    Operation* sums =
        tile::build_parallel(code.builder, location, shape_of(accumulator), [&](ValueRange element) {
          Value total;
          for (const Value slot : slots) {
            SmallVector<Value> indices = {slot};
            llvm::append_range(indices, element);
            const Value term = tile::load_element(code.builder, location, workspace, indices);
            total = total ? tile::combine(code.builder, location, tile::Reduction::Sum, element_of(workspace),
                                          total, term)
                          : term;
          }
          tile::store_element(code.builder, location, total, accumulator, element);
        });
    if (first == nullptr) first = sums;
  }
  tail.kernel.setCluster(1);
  tail.kernel.removeBlocksPerSmAttr();
  share_epilogue(first, tail.part, shares, layout_of_share(tail.sum.accumulators.front(), shares));
  loop.erase();
  erase_dead_statements(first->getPrevNode());
}

}  // namespace

std::optional<std::string> launch_split_obstacle(tile::KernelOp kernel, const SumLoop& sum) {
  if (!sum.loop) return sum.obstacle;
  if (!has_elementwise_epilogue(sum.loop, sum.accumulators.getArrayRef()))
    return "what follows its loop does not treat each element by itself";
  if (std::max(kernel.getGrid().size(), shape_of(sum.accumulators.front()).size()) >= tile::kMaxRank)
    return "the grid or the accumulator has no room for another axis";
  return std::nullopt;
}

void split_over_launches(tile::KernelOp kernel, int most_splits) {
  const int multiprocessors = target_of(kernel).multiprocessors;
  most_splits = std::min(most_splits, multiprocessors);
  const Cut cut = cut_grid(kernel, most_splits);
  const SumLoop sum = SumLoop::of(kernel);
  OpBuilder host(kernel);
  SmallVector<Value> workspaces;
  for (const Value accumulator : sum.accumulators) {
    SmallVector<int64_t> shape = {multiprocessors};
    llvm::append_range(shape, shape_of(accumulator));
    const auto tensors = kernel.getParentOp().getOps<tile::TensorOp>();
    auto workspace = tile::TensorOp::create(
        host, kernel.getLoc(), tile::BufferType::get(shape, element_of(accumulator), tile::Space::Global),
        fmt::format("{}_parts_{}", tile::name_of(accumulator), std::distance(tensors.begin(), tensors.end())),
        tile::TensorUse::Workspace, ValueRange(), nullptr, nullptr, nullptr, true);
    workspaces.push_back(workspace);
  }
  // A thread adds one vector of each part.
  const tile::BufferType type = tile::buffer_type(sum.accumulators.front());
  const int64_t rows = type.getShape().front();
  const int64_t block_bytes = int64_t{consumer_threads(kernel)} * kVectorBytes;
  const int64_t row_bytes = type.elements() / rows * type.element_bytes();
  const auto shares = static_cast<int>(
      rows /
      std::gcd<int64_t>(rows, llvm::bit_floor<uint64_t>(std::max<int64_t>(block_bytes / row_bytes, 1))));
  add_parts(TailKernel(kernel, cut, tile::index_constant(host, kernel.getLoc(), shares)), cut, workspaces,
            most_splits, shares);
  store_parts(TailKernel(kernel, cut, cut.splits), cut, workspaces);
  kernel.getGridMutable().slice(cut.axis, 1).assign(cut.head);
}

}  // namespace tlc
