#include "compiler/schedule/dependences.h"

#include "compiler/analysis/channels.h"
#include "compiler/analysis/liveness.h"
#include "mlir/Transforms/RegionUtils.h"

namespace tlc {
namespace {

Statement describe(Operation* op, int64_t position) {
  Statement statement{.op = op, .placement = placement_of(op).value_or(Placement{0, position})};
  for (const Access& access : accesses(op)) statement.buffers[access.root] |= access.writes;
  if (auto release = dyn_cast<tile::ReleaseOp>(op)) statement.buffers[release.getTile()] = false;
  llvm::SetVector<Value> inputs = inputs_of(op);
  for (size_t next = 0; next < inputs.size(); ++next) {
    Operation* source = inputs[next].getDefiningOp();
    if (source == nullptr || source->getBlock() != op->getBlock()) continue;
    if (auto load = dyn_cast<tile::LoadOp>(source)) statement.buffers[load.getBuffer()] |= false;
    inputs.insert(source->operand_begin(), source->operand_end());
  }
  return statement;
}

// When a statement's instance of iteration `iteration` runs.
auto moment(const std::vector<Statement>& statements, size_t index, int64_t iteration) {
  const Placement placement = statements[index].placement;
  return std::tuple(placement.stage + iteration, placement.order, index);
}

std::string verb(const Statement& statement, Value buffer) {
  return statement.buffers.lookup(buffer) ? "writes" : "reads";
}

std::string where(const Statement& statement) {
  return fmt::format("stage {}, order {}", statement.placement.stage, statement.placement.order);
}

}  // namespace

llvm::SetVector<Value> inputs_of(Operation* op) {
  llvm::SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  mlir::getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

DependenceGraph::DependenceGraph(scf::ForOp loop) : loop_(loop) {
  DenseMap<Value, SmallVector<size_t>> earlier;
  for (Operation& op : *loop.getBody()) {
    if (!is_statement(&op)) continue;
    const size_t to = statements.size();
    statements.push_back(describe(&op, static_cast<int64_t>(to)));
    for (auto [buffer, is_written] : statements[to].buffers) {
      for (const size_t from : earlier[buffer])
        if (is_written || statements[from].buffers.lookup(buffer)) edges_.push_back({from, to, buffer});
      earlier[buffer].push_back(to);
    }
  }
}

std::optional<Violation> DependenceGraph::follow_readers() {
  for (auto load = statements.begin(); load != statements.end(); ++load) {
    if (!is_channel_load(load->op)) continue;
    const Value channel = cast<tile::CopyOp>(load->op).getDestination();
    const Statement* first = nullptr;
    Placement last;
    auto reader = std::next(load);
    for (; !isa<tile::ReleaseOp>(reader->op) || !reader->buffers.contains(channel); ++reader) {
      if (!reader->buffers.contains(channel)) continue;
      if (first == nullptr) {
        first = &*reader;
        last = load->placement = reader->placement;
      }
      if (reader->placement.stage != last.stage) {
        return Violation{
            first->op, reader->op,
            fmt::format("the producer loads '{}', so its readers must share a stage; this one has stage {} "
                        "and an earlier one has {}",
                        tile::name_of(channel), reader->placement.stage, last.stage)};
      }
      load->placement.order = std::min(load->placement.order, reader->placement.order);
      last.order = std::max(last.order, reader->placement.order);
    }
    reader->placement = last;
  }
  return std::nullopt;
}

bool DependenceGraph::can_version(Value buffer) const {
  if (is_global(buffer) || is_channel(buffer)) return false;
  const Liveness liveness(buffer);
  return liveness.fate(loop_) != Fate::Read && !liveness.is_live_after(loop_);
}

bool DependenceGraph::is_overtaken(const Edge& edge) const {
  return moment(statements, edge.from, 1) < moment(statements, edge.to, 0);
}

std::optional<Violation> DependenceGraph::check() {
  if (std::optional<Violation> violation = follow_readers()) return violation;
  for (const Edge& edge : edges_) {
    const bool reversed = moment(statements, edge.to, 0) < moment(statements, edge.from, 0);
    if (!reversed && (!is_overtaken(edge) || can_version(edge.buffer))) continue;
    const Statement& from = statements[edge.from];
    const Statement& to = statements[edge.to];
    const std::string start = fmt::format("this statement ({}) {} '{}'", where(to), verb(to, edge.buffer),
                                          tile::name_of(edge.buffer));
    return Violation{
        from.op, to.op,
        reversed
            ? fmt::format("{} before an earlier statement ({}) {} it", start, where(from),
                          verb(from, edge.buffer))
            : fmt::format(
                  "{} after another ({}) {} it for the next iteration, and its contents outlive an iteration",
                  start, where(from), verb(from, edge.buffer))};
  }
  return std::nullopt;
}

llvm::SetVector<Value> DependenceGraph::versioned() const {
  llvm::SetVector<Value> buffers;
  for (const Edge& edge : edges_)
    if (is_overtaken(edge)) buffers.insert(edge.buffer);
  for (const Statement& statement : statements)
    if (auto gemm = dyn_cast<tile::GemmOp>(statement.op); gemm && gemm.getVersionedOperand())
      buffers.insert(tile::root_of(gemm.getA()));
  return buffers;
}

SmallVector<const Statement*> DependenceGraph::in_order() const {
  SmallVector<const Statement*> ordered(llvm::make_pointer_range(statements));
  llvm::stable_sort(ordered, [](const Statement* a, const Statement* b) {
    return a->placement.order < b->placement.order;
  });
  return ordered;
}

void DependenceGraph::write() const {
  for (const Statement& statement : statements) place(statement.op, statement.placement);
}

}  // namespace tlc
