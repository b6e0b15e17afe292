// Staged loops and branches, print and check.
#include "dsl/composition.h"
#include "dsl/nibbles.h"

namespace tl {

using namespace detail;

namespace {

Body open_body(Scope::Kind kind, SourceLocation where, Block& block) {
  const std::shared_ptr<Scope> scope = Builder::current(where).open(kind, where, block);
  std::vector<Expr> indices;
  for (const Value index : block.getArguments())
    indices.emplace_back(Builder::bind(i64, where, index, scope));
  return {scope, std::move(indices)};
}

tile::PipelineAttr pipeline_attribute(const PipelineOptions& options, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const auto list = [&](const std::vector<int64_t>& numbers) {
    return builder.attributes().getDenseI64ArrayAttr(numbers);
  };
  SmallVector<mlir::Attribute> groups;
  for (const std::vector<int64_t>& group : options.group) groups.push_back(list(group));
  return builder.checked<tile::PipelineAttr>(
      where, int64_t{options.num_stages}, options.order.empty() ? nullptr : list(options.order),
      options.stage.empty() ? nullptr : list(options.stage),
      groups.empty() ? nullptr : builder.attributes().getArrayAttr(groups));
}

// The texts around each `{}`.
std::vector<std::string> split_format(const Text& format) {
  std::vector<std::string> texts(1);
  for (StringRef rest = format.text; !rest.empty();) {
    if (rest.consume_front("{}")) {
      texts.emplace_back();
      continue;
    }
    const bool is_brace = rest.front() == '{' || rest.front() == '}';
    if (is_brace && !rest.starts_with("{{") && !rest.starts_with("}}"))
      fail(format.where, "print knows only {} for a value, and {{ and }} for braces");
    texts.back() += rest.front();
    rest = rest.drop_front(is_brace ? 2 : 1);
  }
  return texts;
}

void print_texts(const std::vector<std::string>& texts, const std::vector<Operand>& operands,
                 SourceLocation where) {
  Builder& builder = Builder::current(where);
  std::vector<Handle> nodes;
  nodes.reserve(operands.size());
  for (const Operand& operand : operands)
    nodes.push_back(cast(is_float(operand.node()->dtype) ? f32 : i64, operand).node());
  const SmallVector<Value> values = builder.values(where, nodes);
  builder.statement<tile::PrintOp>(
      where, builder.attributes().getStrArrayAttr(SmallVector<StringRef>(texts.begin(), texts.end())),
      values);
}

// Prints the rows of a shared tile that start with `indices`.
void print_rows(const Buffer& buffer, std::vector<Handle> indices, SourceLocation where) {
  const bool is_row = indices.size() + 1 == buffer.shape().size();
  for (const Expr index : serial({buffer.shape()[indices.size()], where})) {
    indices.push_back(index.node());
    if (!is_row) {
      print_rows(buffer, indices, where);
      continue;
    }
    indices.insert(indices.begin(), buffer.node());
    print_texts({" ", ""}, {{Expr(load(indices, where)), where}}, where);
  }
  if (is_row) print_texts({"\n"}, {}, where);
}

}  // namespace

Body::Body(std::shared_ptr<Scope> scope, std::vector<Expr> indices)
    : scope_(std::move(scope)), indices_(std::move(indices)), exceptions_(std::uncaught_exceptions()) {}

Body::~Body() noexcept(false) {  // Throws only if no other exception is in flight.
  if (!is_open() || scope_->builder == nullptr) return;
  scope_->builder->close(*scope_);
  scope_->op->erase();
  if (std::uncaught_exceptions() == exceptions_) {
    fail(scope_->where,
         "break or return left this staged loop, whose C++ body runs only once; shorten the loop, or put the "
         "rest "
         "of its body under tl::when");
  }
}

void Body::otherwise() {
  Builder& builder = Builder::current(scope_->where);
  auto branch = llvm::cast<scf::IfOp>(scope_->op);
  const SourceLocation where = scope_->where;
  close();
  OpBuilder ops(branch);
  scf::IfOp::ensureTerminator(branch.getElseRegion(), ops, branch.getLoc());
  scope_ = builder.open(Scope::Kind::branch, where, *branch.elseBlock());
}

void Body::close() {
  if (scope_->builder != &Builder::current(scope_->where))
    fail(scope_->where, "another tl::Kernel was begun in this loop or branch and not finished there");
  scope_->builder->close(*scope_);
  scope_.reset();
}

Body detail::open(const SerialHeader& header) {
  const SourceLocation where = header.start.where();
  Builder& builder = Builder::current(where);
  const SmallVector<Value> values = builder.values(
      where, {as_index(header.start, "the start of a loop"), as_index(header.stop, "the end of a loop"),
              as(i64, literal(header.step), where)});
  const tile::PipelineAttr pipeline = header.pipeline ? pipeline_attribute(*header.pipeline, where) : nullptr;
  Operation* loop = builder.statement(where, [&](OpBuilder& ops, Location location) {
    auto op = scf::ForOp::create(ops, location, values[0], values[1], values[2]);
    if (pipeline) op->setAttr(tile::kPipeline, pipeline);
    return op;
  });
  return open_body(Scope::Kind::loop, where, loop->getRegion(0).front());
}

Body detail::open(const ParallelHeader& header) {
  auto loop =
      Builder::current(header.where).statement<tile::ParallelOp>(header.where, ArrayRef(header.extents));
  return open_body(Scope::Kind::loop, header.where, *loop.getBody());
}

namespace {

detail::Body open_if(const Operand& condition, bool is_rare) {
  const SourceLocation where = condition.where();
  Builder& builder = Builder::current(where);
  auto branch =
      builder.statement<scf::IfOp>(where, builder.values(where, as_condition(condition)).front(), false);
  if (is_rare) branch->setAttr(tile::kRare, mlir::UnitAttr::get(branch.getContext()));
  return open_body(Scope::Kind::branch, where, *branch.thenBlock());
}

}  // namespace

Body detail::open_branch(const Operand& condition) { return open_if(condition, false); }

Body detail::open_rare_branch(const Operand& condition) { return open_if(condition, true); }

Body detail::open_while(SourceLocation where) {
  return open(SerialHeader{{0, where}, {tile::kEndless, where}, 1, std::nullopt});
}

Body detail::open_repetition(const Operand& condition) {
  const SourceLocation where = condition.where();
  Builder& builder = Builder::current(where);
  const Value repeats = builder.statement<tile::RepeatIfOp>(
      where, builder.scalar_type(boolean), builder.values(where, as_condition(condition)).front());
  return open_branch({Expr(Builder::bind(boolean, where, repeats, builder.scope())), where});
}

void detail::print(const Text& format, const std::vector<Operand>& values) {
  std::vector<std::string> texts = split_format(format);
  texts.back() += '\n';
  print_texts(texts, values, format.where);
}

void print(const Buffer& tile, SourceLocation where) {
  Builder& builder = Builder::current(where);
  const std::string name = name_of(tile, where);
  if (tile.shape().empty()) return print_texts({name + ": ", "\n"}, {{tile(where), where}}, where);
  if (llvm::is_contained(tile.shape(), Buffer::kDynamic))
    fail(where, fmt::format("the shape of '{}' is bound at launch; print a slice of it", name));
  if (builder.scope()->gap->getParentOfType<tile::ParallelOp>())
    fail(where, "a tile cannot be printed in a parallel loop; print its elements, or move this outside");
  as_one_statement(where, [&] {
    const Buffer staged = alloc_shared(unpacked_type(tile.dtype()), tile.shape(), name + "_printed", where);
    copy(tile, staged, where);
    print_texts({fmt::format("{}: {}\n", name, type_text(tile, where))}, {}, where);
    print_rows(staged, {}, where);
  });
}

void check(const Operand& condition, const std::string& message) {
  const SourceLocation where = condition.where();
  Builder& builder = Builder::current(where);
  builder.statement<tile::CheckOp>(where, builder.values(where, as_condition(condition)).front(), message);
}

}  // namespace tl
