// Reads signatures, launch plans and formulas out of the IR.
#include "compiler/plan/extract.h"

#include "compiler/thread/ops.h"

namespace tlc::plan {
namespace {

int width(Value value) { return static_cast<int>(value.getType().getIntOrFloatBitWidth()); }

std::optional<int64_t> constant_bits(mlir::Attribute attribute) {
  if (auto integer = llvm::dyn_cast_if_present<mlir::IntegerAttr>(attribute))
    return integer.getValue().getSExtValue();
  if (auto real = llvm::dyn_cast_if_present<mlir::FloatAttr>(attribute))
    return real.getValue().bitcastToAPInt().getSExtValue();
  return std::nullopt;
}

std::optional<Opcode> opcode_of(Operation* op) {
  if (op == nullptr) return std::nullopt;
  // These keep their operand's bits.
  if (isa<thread::AssumeOp, arith::BitcastOp>(op)) return Opcode::Trunc;
  if (!isa<arith::ArithDialect>(op->getDialect())) return std::nullopt;
  auto comparison = dyn_cast<arith::CmpIOp>(op);
  const std::string_view name =
      comparison ? stringifyCmpIPredicate(comparison.getPredicate()) : op->getName().stripDialect();
  const auto found = std::ranges::find(opcode_names(), name);
  if (found == opcode_names().end()) return std::nullopt;
  return static_cast<Opcode>(found - opcode_names().begin());
}

Use use_of(tile::TensorOp tensor) {
  switch (tensor.getUse()) {
    case tile::TensorUse::Input: return Use::Input;
    case tile::TensorUse::Output: return Use::Output;
    case tile::TensorUse::InOut: return Use::InOut;
    default: return tensor.getScratch() ? Use::Scratch : Use::Workspace;
  }
}

SmallVector<tile::TensorOp> in_order(tile::ProgramOp program) {
  SmallVector<tile::TensorOp> tensors(program.getOps<tile::TensorOp>());
  llvm::stable_sort(tensors,
                    [](tile::TensorOp a, tile::TensorOp b) { return !a.getScratch() && b.getScratch(); });
  return tensors;
}

class Extractor {
 public:
  explicit Extractor(tile::ProgramOp program) : builder_(program, plan_.signature.formulas) {
    plan_.signature.name = program.getName();
    plan_.target = program.getTarget().value_or("");
    plan_.wide = program.getWide();
    for (const tile::TensorOp tensor : in_order(program)) read(tensor);
    for (Operation& op : *program.getBody()) {
      llvm::TypeSwitch<Operation*>(&op)
          .Case<tile::SizeOp, tile::ScalarOp, tile::RequireOp, tile::KernelOp, thread::KernelOp>(
              [&](auto typed) { read(typed); });
    }
  }

  FailureOr<Plan> take() { return failed_ ? FailureOr<Plan>(failure()) : std::move(plan_); }

 private:
  FormulaId formula(Value value, Operation* user) {
    if (const std::optional<FormulaId> id = builder_.add(value)) return *id;
    if (!std::exchange(failed_, true)) {
      mlir::emitError(
          user->getLoc(),
          "extents, grids and requirements must be integer arithmetic on sizes and integer scalars")
              .attachNote(builder_.obstacle().getLoc())
          << "this value is not";
    }
    return 0;
  }

  void read(tile::SizeOp size) {
    plan_.signature.sizes.push_back(
        {.name = size.getName().str(), .example = constant_bits(size.getExampleAttr())});
  }

  void read(tile::ScalarOp scalar) {
    std::string type = tile::describe(scalar.getType());
    if (scalar.getIsUnsigned() && type.starts_with('i')) type[0] = 'u';
    plan_.signature.scalars.push_back(
        {.name = scalar.getName().str(), .type = type, .fallback = constant_bits(scalar.getFallbackAttr())});
  }

  void read(tile::TensorOp op) {
    const tile::BufferType type = op.getType();
    Tensor tensor{.name = op.getName().str(), .use = use_of(op), .type = tile::describe(type.getElement())};
    auto dynamic = op.getExtents().begin();
    for (const int64_t extent : type.getShape()) {
      tensor.extents.push_back(mlir::ShapedType::isDynamic(extent) ? formula(*dynamic++, op)
                                                                   : builder_.add(Formula{.value = extent}));
    }
    plan_.signature.tensors.push_back(std::move(tensor));
    const auto stated = [](mlir::IntegerAttr attribute, int absent) {
      return attribute ? static_cast<int>(attribute.getInt()) : absent;
    };
    plan_.assumptions.push_back(
        {.facts = {.contiguous_dim = stated(op.getContiguousDimAttr(), type.rank() - 1),
                   .alignment = stated(op.getAlignmentAttr(), 16)},
         .wanted_alignment = stated(op.getWantedAlignmentAttr(), 1)});
  }

  void read(tile::RequireOp require) {
    plan_.signature.requirements.push_back({.condition = formula(require.getCondition(), require),
                                            .message = require.getMessage().str(),
                                            .location = source_line(require.getLoc())});
  }

  // An axis that is no formula is refused once its kernel is lowered.
  void read(tile::KernelOp op) {
    std::vector<FormulaId>& grid = plan_.signature.grids.emplace_back();
    for (const Value axis : op.getGrid())
      if (const std::optional<FormulaId> id = builder_.add(axis)) grid.push_back(*id);
  }

  void read(thread::KernelOp op) {
    Kernel kernel{.name = op.getName().str(),
                  .location = source_line(op.getLoc()),
                  .points = formula(op.getPoints(), op),
                  .blocks = formula(op.getBlocks(), op),
                  .threads = static_cast<int>(op.getThreads()),
                  .shared_bytes = static_cast<int>(op.getSharedBytes()),
                  .cluster = static_cast<int>(op.getCluster()),
                  .blocks_per_sm = static_cast<int>(op.getBlocksPerSm()),
                  .entry_registers = constant_bits(op.getEntryRegistersAttr())};
    for (const StringRef check : op.getChecks().getAsValueRange<mlir::StringAttr>())
      kernel.checks.push_back(check.str());
    int counters = 0;
    for (const Value value : op.getArguments()) kernel.arguments.push_back(argument(value, op, counters));
    plan_.kernels.push_back(std::move(kernel));
  }

  Argument argument(Value value, thread::KernelOp kernel, int& counters) {
    using Kind = Argument::Kind;
    if (auto address = value.getDefiningOp<thread::AddressOp>())
      return {.kind = Kind::Address, .index = builder_.number(address.getTensor())};
    if (auto map = value.getDefiningOp<thread::MakeTensorMapOp>()) {
      Argument::Clip clip;
      if (const std::optional<uint64_t> dim = map.getClippedDim())
        clip = {static_cast<int>(*dim), formula(map.getClip()[0], kernel), formula(map.getClip()[1], kernel)};
      return {.kind = map.getClippedDim() ? Kind::ClippedMap : Kind::TensorMap,
              .index = builder_.number(map.getTensor()),
              .type = map.getTyped() ? tile::describe(tile::buffer_type(map.getTensor()).getElement()) : "",
              .dims = map.getDims().vec(),
              .box = map.getBox().vec(),
              .swizzle = static_cast<int>(map.getSwizzle()),
              .clip = clip};
    }
    if (value.getDefiningOp<thread::CounterOp>()) return {.kind = Kind::Counter, .index = counters++};
    if (value.getDefiningOp<thread::StatusOp>()) return {.kind = Kind::Status};
    if (value.getDefiningOp<thread::FailureMarkOp>()) return {.kind = Kind::FailureMark};
    if (value.getDefiningOp<thread::CallNumberOp>()) return {.kind = Kind::CallNumber};
    return {.kind = Kind::Value, .index = formula(value, kernel), .type = tile::describe(value.getType())};
  }

  Plan plan_;
  FormulaBuilder builder_;
  bool failed_ = false;
};

}  // namespace

FailureOr<Signature> extract_signature(tile::ProgramOp program) {
  FailureOr<Plan> plan = extract_plan(program);
  if (failed(plan)) return failure();
  return std::move(plan->signature);
}

FailureOr<Plan> extract_plan(tile::ProgramOp program) { return Extractor(program).take(); }

std::string source_line(Location location) {
  const auto line = location->findInstanceOf<mlir::FileLineColLoc>();
  return line ? fmt::format("{}:{}", line.getFilename().str(), line.getLine()) : "";
}

FormulaBuilder::FormulaBuilder(tile::ProgramOp program, std::vector<Formula>& formulas)
    : formulas_(formulas) {
  for (auto [number, tensor] : llvm::enumerate(in_order(program)))
    numbers_[tensor] = static_cast<int>(number);
  int scalars = 0;
  for (Operation& op : *program.getBody()) {
    if (isa<tile::ScalarOp>(op)) numbers_[op.getResult(0)] = scalars++;
    if (isa<tile::SizeOp>(op)) numbers_[op.getResult(0)] = sizes_++;
  }
}

FormulaId FormulaBuilder::add(const Formula& formula) {
  if (formula.opcode == Opcode::Trunc && formula.bits == formulas_[formula.operands[0]].bits)
    return formula.operands[0];
  const auto [entry, is_new] = distinct_.try_emplace(formula, static_cast<FormulaId>(formulas_.size()));
  if (is_new) formulas_.push_back(formula);
  return entry->second;
}

int FormulaBuilder::add_size(Value value) {
  ids_[value] = add(Formula{.opcode = Opcode::Size, .bits = width(value), .value = sizes_});
  return sizes_++;
}

std::optional<Formula> FormulaBuilder::leaf(Value value) const {
  if (value.getDefiningOp<tile::SizeOp>()) return Formula{.opcode = Opcode::Size, .value = number(value)};
  if (value.getDefiningOp<tile::ScalarOp>())
    return Formula{.opcode = Opcode::Scalar, .bits = width(value), .value = number(value)};
  if (value.getDefiningOp<thread::MultiprocessorsOp>()) return Formula{.opcode = Opcode::Multiprocessors};
  if (auto stride = value.getDefiningOp<thread::StrideOp>()) {
    return Formula{.opcode = Opcode::Stride,
                   .value = number(stride.getTensor()),
                   .dim = static_cast<int>(stride.getDim())};
  }
  if (auto constant = value.getDefiningOp<arith::ConstantOp>())
    return Formula{.bits = width(value), .value = constant_bits(constant.getValue()).value_or(0)};
  return std::nullopt;
}

std::optional<FormulaId> FormulaBuilder::add(Value value) {
  // A chain of arithmetic can be longer than the call stack is deep.
  SmallVector<Value> pending = {value};
  while (!pending.empty()) {
    const Value next = pending.back();
    if (ids_.contains(next)) {
      pending.pop_back();
    } else if (const std::optional<Formula> formula = leaf(next)) {
      ids_[next] = add(*formula);
    } else if (const std::optional<Opcode> opcode = opcode_of(next.getDefiningOp())) {
      Formula node{.opcode = *opcode, .bits = width(next)};
      for (auto [index, operand] : llvm::enumerate(next.getDefiningOp()->getOperands())) {
        node.operands[index] = ids_.lookup(operand);
        if (!ids_.contains(operand)) pending.push_back(operand);
      }
      if (pending.back() == next) ids_[next] = add(node);
    } else {
      obstacle_ = next;
      return std::nullopt;
    }
  }
  return ids_.lookup(value);
}

}  // namespace tlc::plan
