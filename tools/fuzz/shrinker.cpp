// Makes a failing sketch short. Every edit makes it strictly simpler, so the search ends.
#include "tools/fuzz/shrinker.h"

#include <algorithm>
#include <set>

#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

// The edits that one sketch admits, the boldest first. At most one of them may be applied.
class Edits {
 public:
  explicit Edits(Sketch& sketch) : sketch_(sketch) {
    add_removals(sketch.body);
    add_launch();
    walk(sketch.body, [&](Statement& statement) { add_options(statement); });
    for (const auto& [id, access] : accesses(sketch.body)) add_buffer(sketch.buffers[id]);
    walk(sketch.body, [&](Statement& statement) {
      // The old values of atomics that collide would depend on their order.
      const bool fetches = statement.kind == Kind::kAtomic && statement.terms.size() > 2;
      for (Term& term : std::span(statement.terms).subspan(fetches ? 1 : 0))
        add_term(term, !is_target(statement, term));
      for (View& view : statement.views)
        for (Subscript& subscript : view.subscripts) add_term(subscript.offset, true);
    });
    add_extents();
  }

  [[nodiscard]] size_t size() const { return edits_.size(); }
  void apply(size_t index) const { edits_[index](); }

 private:
  template <class T>
  void reset(T& field, const std::type_identity_t<T>& plain = {}) {
    if (field != plain) edits_.emplace_back([&field, plain] { field = plain; });
  }

  static void replace(Block& block, size_t position, Block replacement) {
    for (Statement& statement : replacement) statement.placement = block[position].placement;
    const auto at = block.erase(block.begin() + static_cast<ptrdiff_t>(position));
    block.insert(at, replacement.begin(), replacement.end());
  }

  static Block first_trip(const Statement& loop) {
    Block body = loop.body;
    walk(body, [&](Statement& statement) {
      walk_terms(statement, [&](Term& term) {
        if (term.op == Op::kName && term.number == loop.indices[0]) term = constant(0);
      });
    });
    return body;
  }

  // From the end, as a statement cannot go before its readers have.
  void add_removals(Block& block) {
    for (size_t position = block.size(); position-- > 0;) {
      Statement& statement = block[position];
      const auto add = [&](const std::function<Block()>& replacement) {
        edits_.emplace_back([&block, position, replacement] { replace(block, position, replacement()); });
      };
      add([] { return Block(); });
      if (statement.kind == Kind::kWhen) add([&statement] { return statement.body; });
      if (!statement.otherwise.empty()) add([&statement] { return statement.otherwise; });
      if (statement.kind == Kind::kSerial || statement.kind == Kind::kPipelined)
        add([&statement] { return first_trip(statement); });
      if (statement.kind == Kind::kParallel || statement.views.size() > 1) {
        const View result = statement.views.empty() ? first_target(statement) : statement.views.back();
        if (result.buffer >= 0 && sketch_.buffers[result.buffer].space != Space::kTensor)
          add([result] { return Block{{.kind = Kind::kFill, .views = {result}, .terms = {constant(1)}}}; });
      }
      add_removals(statement.otherwise);
      add_removals(statement.body);
    }
  }

  [[nodiscard]] View first_target(const Statement& loop) const {
    for (const auto& [buffer, access] : accesses(loop))
      if (access.writes && sketch_.buffers[buffer].space != Space::kVariable) return {buffer};
    return {-1};
  }

  void add_launch() {
    tl::GridOptions& options = sketch_.options;
    for (const auto& option : tl::kGridCounts) reset(options.*option.field);
    for (const auto& option : tl::kGridSwitches) reset(options.*option.field);
    reset(options.persistence);
    reset(sketch_.group);
    for (Name& name : sketch_.names) reset(name.relayed);
    for (Term& extent : sketch_.grid) add_count(extent);
  }

  // A size becomes the constant that it is at launch, and a constant falls.
  void add_count(Term& count) {
    if (count.op == Op::kName && sketch_.names[count.number].kind == Name::Kind::kSize)
      reset(count, constant(sketch_.names[count.number].value));
    if (count.op != Op::kConstant) return;
    for (const int64_t smaller : std::set<int64_t>{1, count.number / 2, count.number - 1})
      if (smaller >= 1 && smaller < count.number) reset(count.number, smaller);
  }

  void add_options(Statement& statement) {
    reset(statement.scheduled);
    reset(statement.num_stages);
    reset(statement.gemm.policy);
    reset(statement.accumulate);
    reset(statement.step, 1);
    reset(statement.reverse);
    reset(statement.as_while);
    reset(statement.batches);
    for (View& view : statement.views) reset(view.disguise);
    if (statement.kind == Kind::kGemm) reset(statement.gemm.clear, true);
    if (statement.kind == Kind::kPipelined && !statement.scheduled) reset(statement.kind, Kind::kSerial);
    if (statement.kind == Kind::kPipelined || statement.kind == Kind::kSerial) add_count(statement.terms[1]);
  }

  void add_buffer(Buffer& buffer) {
    reset(buffer.annotation);
    reset(buffer.relay);
    reset(buffer.zeroed);
    reset(buffer.dynamic);
    reset(buffer.strides);
    reset(buffer.misalignment);
    reset(buffer.spread);
    reset(buffer.spread.specials);
  }

  void add_term(Term& term, bool replaceable) {
    if (replaceable && term.op != Op::kConstant) {
      for (const int64_t number : {0, 1}) reset(term, constant(number, term.dtype));
      // Bounds follow the types that the terms state.
      const bool may_retype = term.op == Op::kCast && !sketch_.rounds;
      for (const Term& operand : term.operands)
        if (term.op != Op::kElement && (operand.dtype == term.dtype || may_retype)) reset(term, operand);
    }
    for (Term& operand : term.operands) add_term(operand, true);
  }

  // Halves an extent wherever it stands. The language refuses the sketch if that breaks something.
  void add_extents() {
    std::set<int64_t, std::greater<>> extents;
    walk(sketch_.body, [&](const Statement& statement) {
      extents.insert(statement.extents.begin(), statement.extents.end());
      for (const View& view : statement.views)
        for (const int64_t extent : sketch_.shape_of(view)) extents.insert(extent);
    });
    extents.erase(1);
    for (const int64_t extent : extents) {
      edits_.emplace_back([this, extent] {
        for (Buffer& buffer : sketch_.buffers)
          if (buffer.space != Space::kTensor) std::ranges::replace(buffer.shape, extent, extent / 2);
        walk(sketch_.body, [&](Statement& statement) {
          std::ranges::replace(statement.extents, extent, extent / 2);
          for (View& view : statement.views)
            for (Subscript& subscript : view.subscripts)
              if (subscript.size == extent) subscript.size /= 2;
        });
      });
    }
  }

  Sketch& sketch_;
  std::vector<std::function<void()>> edits_;
};

}  // namespace

Sketch shrink(Sketch sketch, size_t batch, const FindFailing& find_failing) {
  for (bool progress = true; std::exchange(progress, false);) {
    for (size_t next = 0; next < Edits(sketch).size();) {
      std::vector<Sketch> candidates;
      std::vector<size_t> positions;
      for (const size_t count = Edits(sketch).size(); next < count && candidates.size() < batch; ++next) {
        Sketch candidate = sketch;
        Edits(candidate).apply(next);
        if (!is_valid(candidate)) continue;
        candidates.push_back(std::move(candidate));
        positions.push_back(next);
      }
      if (const std::optional<size_t> failing = find_failing(candidates)) {
        sketch = candidates[*failing];
        next = positions[*failing];
        progress = true;
      }
    }
  }
  return sketch;
}

}  // namespace tlc::fuzz
