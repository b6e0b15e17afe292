#include "compiler/lower/lowering.h"

#include "compiler/analysis/folding.h"
#include "compiler/analysis/ranges.h"
#include "compiler/layout/shared_layouts.h"
#include "mlir/IR/OperationSupport.h"

namespace tlc {
namespace {

std::string kernel_name(tile::KernelOp kernel) {
  tile::ProgramOp program = kernel.getParentOp();
  std::string name = "tl_";
  for (const char letter : program.getName()) name += llvm::isAlnum(letter) ? letter : '_';
  const auto earlier = llvm::range_size(program.getOps<thread::KernelOp>());
  return earlier == 0 ? name : fmt::format("{}_{}", name, earlier);
}

// A thread takes long over such a division, and the host has done it for the grid.
bool is_quotient_of_grid(Operation* host_op, tile::KernelOp kernel) {
  if (!isa<arith::DivSIOp, arith::FloorDivSIOp, arith::CeilDivSIOp>(host_op)) return false;
  const Value divisor = host_op->getOperand(1);
  if (mlir::getConstantIntValue(divisor) || Ranges().of(divisor).low < 1) return false;
  llvm::SetVector<Value> parts(llvm::from_range, kernel.getGrid());
  for (size_t next = 0; next < parts.size(); ++next)
    parts.insert_range(parts[next].getDefiningOp()->getOperands());
  return parts.contains(host_op->getResult(0));
}

}  // namespace

Lowering::Lowering(tile::KernelOp kernel)
    : Code(kernel.getLoc()), kernel(kernel), control(kernel), host(kernel.getLoc()), body_(new Block()) {
  host.setInsertionPoint(kernel);
  setInsertionPointToStart(body_.get());
  shared_base_ = make<thread::SpecialOp>(thread::Special::SharedBase);
  prologue_end_ = shared_base_.getDefiningOp();
  const Value raw = make<thread::SpecialOp>(thread::Special::ThreadIndex);
  const Int thread = integer(make<thread::AssumeOp>(raw, 0, kMaxThreads - 1));
  lane_ = thread % kWarpSize;
  // The shuffle tells ptxas that the warp index is uniform, which keeps descriptors in uniform registers.
  block_warp_ = warp_ = make<thread::ShuffleOp>(thread / kWarpSize, i32(0));
  if (points_per_block(kernel) > 1)
    shared_base_ = integer(shared_base_) + Value(block_warp() * bytes_of_point());
}

int64_t Lowering::bytes_of_point() {
  int64_t alignment = 1;
  for (const Value tile : kernel.getOps<tile::AllocOp>())
    if (points_per_block(kernel) > 1 && is_shared(tile))
      alignment = std::max(alignment, shared_alignment(layout_of(tile)));
  return static_cast<int64_t>(llvm::alignTo(control.end, alignment));
}

Value Lowering::value(Value scalar) {
  if (!values.contains(scalar)) values.map(scalar, import(scalar.getDefiningOp()));
  return values.lookup(scalar);
}

Value Lowering::import(Operation* host_op) {
  const InsertionGuard guard(*this);
  if (auto scalar = dyn_cast<tile::ScalarOp>(host_op)) return argument(scalar, scalar.getName());
  auto size = dyn_cast<tile::SizeOp>(host_op);
  if (!size && !is_quotient_of_grid(host_op, kernel)) {
    for (const Value operand : host_op->getOperands()) value(operand);
    setInsertionPoint(prologue_end_);
    return clone(*host_op, values)->getResult(0);
  }
  setInsertionPoint(prologue_end_);
  const Range range = Ranges().of(host_op->getResult(0));
  return make<thread::AssumeOp>(argument(host_op->getResult(0), size ? size.getName() : "quotient"),
                                range.low, range.high);
}

Value Lowering::argument(Value host_value, const llvm::Twine& name) {
  if (const auto* found = llvm::find(arguments_, host_value); found != arguments_.end())
    return body_->getArgument(found - arguments_.begin());
  arguments_.push_back(host_value);
  names_.push_back(name.str());
  return body_->addArgument(host_value.getType(), host_value.getLoc());
}

Int Lowering::count_argument(Value host_value, const llvm::Twine& name) {
  if (const std::optional<int64_t> constant = mlir::getConstantIntValue(host_value))
    return i32(std::clamp<int64_t>(*constant, 1, kMaxGridBlocks));
  return integer(make<thread::AssumeOp>(argument(host_value, name), 1, kMaxGridBlocks)).to_i32();
}

// Passes the result of a new host operation, or of an equal one that is passed already.
Value Lowering::cached(Operation* host_op, const llvm::Twine& name) {
  for (const Value passed : arguments_) {
    if (!mlir::OperationEquivalence::isEquivalentTo(passed.getDefiningOp(), host_op,
                                                    mlir::OperationEquivalence::exactValueMatch, nullptr,
                                                    mlir::OperationEquivalence::IgnoreLocations))
      continue;
    host_op->erase();
    return argument(passed, name);
  }
  return argument(host_op->getResult(0), name);
}

Value Lowering::pointer(Value tensor) {
  return cached(host.make<thread::AddressOp>(tensor), tile::name_of(tensor));
}

Int Lowering::stride(Value tensor, int dim) {
  if (dim == contiguous_dim(tensor)) return i64(1);
  return integer(cached(host.make<thread::StrideOp>(tensor, dim),
                        fmt::format("{}_stride{}", tile::name_of(tensor), dim)));
}

Value Lowering::status() { return cached(host.make<thread::StatusOp>(), "status"); }
Value Lowering::failure_mark() { return cached(host.make<thread::FailureMarkOp>(), "failure_mark"); }
Int Lowering::call_number() { return integer(cached(host.make<thread::CallNumberOp>(), "call_number")); }
Value Lowering::counter() { return cached(host.make<thread::CounterOp>(), "queue"); }

void Lowering::finish(Value points, Value blocks, int threads, std::optional<int> entry_registers) {
  auto strings = [&](const std::vector<std::string>& texts) {
    return getStrArrayAttr(SmallVector<StringRef>(texts.begin(), texts.end()));
  };
  auto lowered = host.make<thread::KernelOp>(
      points, blocks, arguments_, kernel_name(kernel), strings(names_), threads * points_per_block(kernel),
      bytes_of_point() * points_per_block(kernel), cluster_size(kernel), blocks_per_sm(kernel),
      entry_registers ? getI64IntegerAttr(*entry_registers) : nullptr, strings(checks),
      kernel.getFusedMathAttr(), kernel.getNarrowIndicesAttr());
  lowered.getRegion().push_back(body_.release());
  kernel.erase();
}

void Lowering::enter_role(tile::RoleOp role, int first) {
  role_ = role;
  values.clear();
  cursors.clear();
  role_scope_ = getInsertionBlock();
  point_is_real = boolean(true);
  const int64_t warps = static_cast<int64_t>(role.getThreads()) / kWarpSize;
  Int warp = points_per_block(kernel) > 1 ? i32(0) : integer(block_warp_) - first / kWarpSize;
  if (blocks_per_point(kernel) > 1) warp = warp + Value(cluster_rank() * warps);
  warp_ = make<thread::AssumeOp>(warp, 0, warps * blocks_per_point(kernel) - 1);
}

Int Lowering::cluster_rank() {
  return integer(make<thread::SpecialOp>(thread::Special::BlockIndex)) % cluster_size(kernel);
}

void Lowering::in_one_thread(llvm::function_ref<void()> body, llvm::function_ref<void()> wait) {
  if (single_thread) {
    wait();
    return body();
  }
  when(warp().equals(0), [&] {
    wait();
    when(make<thread::ElectOp>(), [&] {
      single_thread = true;
      body();
      single_thread = false;
    });
  });
}

Value Lowering::declare_registers(const llvm::Twine& name, int64_t count, Type element) {
  return make<thread::RegistersOp>(thread::RegistersType::get(getContext(), count, element), name.str());
}

Value Lowering::registers(Value buffer) {
  if (values.contains(buffer)) return values.lookup(buffer);
  const InsertionGuard guard(*this);
  setInsertionPointToStart(alloc_of(buffer).getOutlivesPoint() ? role_scope_ : point_scope);

  int64_t places = is_fragment(buffer) ? layout_of(buffer).size(Axis::Register) / packing(buffer) : 1;
  Type element = is_packed(buffer) ? getI32Type() : element_of(buffer);
  if (const std::optional<Folding> folding = folding_of(buffer)) {
    places = folding->partial_layout(layout_of(buffer)).size(Axis::Register);
    element = folding->element;
  }
  const Value declared = declare_registers(tile::name_of(buffer), places, tile::scalar_type(element));
  values.map(buffer, declared);
  return declared;
}

}  // namespace tlc
