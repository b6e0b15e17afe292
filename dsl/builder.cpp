#include "dsl/builder.h"

#include "mlir/IR/Verifier.h"

namespace tl::detail {
namespace {

// Emitting and destroying an expression both recurse through it.
constexpr int kMaxExpressionDepth = 2000;

using Gap = mlir::UnrealizedConversionCastOp;

// A function that builds one program may build another on the way, so they nest.
std::vector<std::weak_ptr<Builder>>& thread_builders() {
  thread_local std::vector<std::weak_ptr<Builder>> builders;
  return builders;
}

// Null if this thread builds no program.
Builder* innermost_builder() {
  for (auto& builders = thread_builders(); !builders.empty(); builders.pop_back())
    if (const auto builder = builders.back().lock(); builder && builder->is_open()) return builder.get();
  return nullptr;
}

Operation* make_gap(OpBuilder builder) {
  return Gap::create(builder, builder.getUnknownLoc(), mlir::TypeRange(), ValueRange());
}

const char* noun(Scope::Kind kind) {
  switch (kind) {
    case Scope::Kind::program: return "program";
    case Scope::Kind::kernel: return "grid";
    case Scope::Kind::loop: return "loop";
    case Scope::Kind::branch: return "branch";
  }
  return "";
}

// Erases the gaps, repeated constants, and what folding or a discarded statement left unused.
void tidy(tile::ProgramOp program) {
  DenseMap<mlir::Attribute, Value> constants;
  for (auto constant : program.getOps<arith::ConstantOp>()) {
    const auto [first, is_new] = constants.try_emplace(constant.getValue(), constant);
    if (!is_new) constant.replaceAllUsesWith(first->second);
  }
  SmallVector<Operation*> ops;
  program.walk([&](Operation* op) { ops.push_back(op); });
  for (Operation* op : llvm::reverse(ops)) {
    const bool is_value = isa<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
                          isa<Gap, tile::LoadOp, tile::SliceOp>(op);
    if (is_value && op->use_empty()) op->erase();
  }
}

}  // namespace

bool is_in_standard_library(SourceLocation where) {
  return StringRef(where.file_name()).contains("/include/c++/");
}

void fail(SourceLocation where, const std::string& message) {
  const Builder* builder = innermost_builder();
  const SourceLocation shown = builder != nullptr ? builder->attributed(where) : where;
  const char* note = is_in_standard_library(where) && !is_in_standard_library(shown)
                         ? "\nnote: the standard library made this call, at that line or after it"
                         : "";
  throw Error(fmt::format("{}:{}: error: {}{}", shown.file_name(), shown.line(), message, note));
}

std::shared_ptr<Builder> Builder::start(const std::string& name, SourceLocation where) {
  std::erase_if(thread_builders(), [](const auto& builder) { return builder.expired(); });
  auto builder = std::make_shared<Builder>(name, where);
  thread_builders().push_back(builder);
  return builder;
}

Builder& Builder::current(SourceLocation where) {
  if (Builder* builder = innermost_builder()) {
    if (where.line() != 0) builder->latest_ = builder->attributed(where);
    return *builder;
  }
  fail(where,
       "no program is being built on this thread; this must stand between tl::Kernel and its finish()");
}

Builder::Builder(const std::string& name, SourceLocation where)
    : context_(mlir::MLIRContext::Threading::DISABLED), latest_(where) {
  context_.loadDialect<tile::TileDialect>();
  context_.getDiagEngine().registerHandler(
      [this](mlir::Diagnostic& diagnostic) { diagnostic_ = diagnostic.str(); });
  module_ = mlir::ModuleOp::create(location(where));
  auto builder = OpBuilder::atBlockEnd(module_->getBody());
  auto program = tile::ProgramOp::create(builder, location(where), name, tile::kFormatVersion, nullptr);
  Block& body = program.getRegion().emplaceBlock();
  if (failed(mlir::verify(program))) fail(where, diagnostic_);
  open(Scope::Kind::program, where, body);
}

Builder::~Builder() {
  if (is_open()) close(*scopes_.front());
}

Location Builder::location(SourceLocation where) {
  where = attributed(where);
  // Host compilers disagree about the column of a call.
  return mlir::FileLineColLoc::get(&context_, where.file_name(), where.line(), 0);
}

Type Builder::element_type(DType dtype) {
  mlir::Builder types = attributes();
  switch (dtype) {
    case boolean: return types.getI1Type();
    case i8: return types.getI8Type();
    case i16: return types.getI16Type();
    case i32: return types.getI32Type();
    case i64: return types.getI64Type();
    case u8: return types.getIntegerType(8, false);
    case u16: return types.getIntegerType(16, false);
    case u32: return types.getIntegerType(32, false);
    case u64: return types.getIntegerType(64, false);
    case f16: return types.getF16Type();
    case bf16: return types.getBF16Type();
    case f32: return types.getF32Type();
    case e4m3: return types.getType<mlir::Float8E4M3FNType>();
    case e5m2: return types.getType<mlir::Float8E5M2Type>();
    case i4:
    case u4:
    case e2m1: fail(latest_, "4-bit types are for tensors and tiles; a scalar has 8 bits or more");
  }
  throw Error(fmt::format("{} is not a tl::DType", static_cast<int>(dtype)));
}

void Builder::check_visible(const Node& node, SourceLocation where) const {
  const Scope& scope = *node.scope;
  if (scope.builder == this) return;
  const std::string what =
      fmt::format("the {} from line {}", node.shape.empty() ? "value" : "buffer", node.where.line());
  if (scope.builder != nullptr || scope.kind == Scope::Kind::program)
    fail(where, what + " belongs to another program");
  const char* cure = "declare a Var before it to carry a value out";
  if (!node.shape.empty()) cure = "make it before that";
  if (scope.kind == Scope::Kind::kernel) cure = "pass data between launches in a workspace tensor";
  fail(where, fmt::format("{} is used outside the {} of line {}; {}", what, noun(scope.kind),
                          scope.where.line(), cure));
}

std::shared_ptr<Node> Builder::defer(DType dtype, SourceLocation where, std::vector<Handle> operands,
                                     Emit emit, bool pure) {
  int depth = 0;
  for (const Handle& operand : operands) {
    check_visible(*operand, where);
    pure = pure && operand->scope == program_scope();
    depth = std::max(depth, operand->depth + 1);
  }
  if (depth > kMaxExpressionDepth) {
    fail(where, fmt::format("an expression is more than {} operations deep; accumulate it in a Var",
                            kMaxExpressionDepth));
  }
  const std::shared_ptr<Scope>& home = pure ? program_scope() : scope();
  return std::make_shared<Node>(Node{.dtype = dtype,
                                     .where = attributed(where),
                                     .scope = home,
                                     .gap = home->gap,
                                     .operands = std::move(operands),
                                     .depth = depth,
                                     .emit = std::move(emit)});
}

std::shared_ptr<Node> Builder::bind(DType dtype, SourceLocation where, Value value,
                                    std::shared_ptr<Scope> scope) {
  where = scope->builder->attributed(where);
  return std::make_shared<Node>(
      Node{.dtype = dtype, .where = where, .scope = std::move(scope), .value = value});
}

SmallVector<Value> Builder::values(SourceLocation where, ArrayRef<Handle> nodes) {
  SmallVector<Value> result;
  for (const Handle& node : nodes) {
    check_visible(*node, where);
    result.push_back(emit(*node));
  }
  return result;
}

Value Builder::emit(const Node& node) {
  if (node.value) return node.value;
  SmallVector<Value, 3> operands;
  for (const Handle& operand : node.operands) operands.push_back(emit(*operand));
  Operation* last = node.gap->getPrevNode();
  OpBuilder builder(node.gap);
  const Value value = node.emit(builder, location(node.where), operands);
  // Folding may have made no operation, and a conversion several.
  if (node.gap->getPrevNode() != last) verify(node.gap->getPrevNode(), node.where);
  node.value = value;
  return value;
}

void Builder::verify(Operation* op, SourceLocation where) {
  if (succeeded(mlir::verify(op)) && succeeded(placement_.verify(op))) return;
  op->erase();
  fail(where, diagnostic_);
}

Operation* Builder::create(const Scope& scope, SourceLocation where, Make make) {
  OpBuilder builder(scope.gap);
  Operation* op = make(builder, location(where));
  verify(op, where);
  return op;
}

Operation* Builder::statement(SourceLocation where, Make make) {
  Scope& scope = *scopes_.back();
  Operation* statement = create(scope, where, make);
  statement->moveAfter(scope.gap);
  OpBuilder builder(&context_);
  builder.setInsertionPointAfter(statement);
  scope.gap = make_gap(builder);
  return statement;
}

std::shared_ptr<Scope> Builder::open(Scope::Kind kind, SourceLocation where, Block& block) {
  OpBuilder builder(&context_);
  builder.setInsertionPointToStart(&block);
  return scopes_.emplace_back(
      std::make_shared<Scope>(Scope{kind, this, attributed(where), block.getParentOp(), make_gap(builder)}));
}

void Builder::close(const Scope& scope) {
  for (bool done = false; !done; scopes_.pop_back()) {
    done = scopes_.back().get() == &scope;
    scopes_.back()->builder = nullptr;
  }
}

void Builder::end_kernel() {
  if (scopes_.size() == 1) return;
  scopes_.front()->gap->moveAfter(scopes_[1]->op);
  close(*scopes_[1]);
}

std::shared_ptr<Scope> Builder::begin_kernel(SourceLocation where, Make make) {
  Operation* kernel = create(*scopes_.front(), where, make);
  kernel->moveAfter(scopes_.front()->gap);
  return open(Scope::Kind::kernel, where, kernel->getRegion(0).front());
}

Program Builder::finish(SourceLocation where) {
  auto program = llvm::cast<tile::ProgramOp>(scopes_.front()->op);
  if (program.getOps<tile::KernelOp>().empty()) fail(where, "the program launches nothing; call grid first");
  close(*scopes_.front());
  tidy(program);
  if (failed(mlir::verify(*module_))) fail(where, diagnostic_);
  Program result;
  llvm::raw_string_ostream stream(result.tile_ir);
  module_->print(stream, mlir::OpPrintingFlags().enableDebugInfo().assumeVerified());
  return result;
}

}  // namespace tl::detail
