// The language's rules on parallel loops and explicit schedules, restated apart from the compiler.
#include <algorithm>
#include <tuple>

#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

// A buffer that a parallel loop writes is touched only at the iteration's own element.
bool is_race_free(const Statement& loop) {
  std::map<int64_t, const Term*> own;
  walk(loop.body, [&](const Statement& statement) {
    if (statement.kind == Kind::kAssign || statement.kind == Kind::kAtomic)
      own.try_emplace(statement.terms[0].number, statement.terms.data());
  });
  bool free = true;
  walk(loop.body, [&](const Statement& statement) {
    walk_terms(statement, [&](const Term& term) {
      if (term.op != Op::kElement || !own.contains(term.number)) return;
      free &= statement.kind == Kind::kAtomic ? &term == own[term.number] : term == *own[term.number];
    });
  });
  return free;
}

class Checker {
 public:
  explicit Checker(const Sketch& sketch) : sketch_(sketch), all_(accesses(sketch.body)) {}

  // `steered_by_inputs`: whether the block runs, and how often, follows from the inputs alone.
  bool check(const Block& block, bool steered_by_inputs) const {
    return std::ranges::all_of(block, [&](const Statement& statement) {
      if (statement.kind == Kind::kParallel) return statement.interleaves || is_race_free(statement);
      const bool steered = steered_by_inputs && !statement.as_while && reads_only_inputs(statement);
      return has_distinct_result(statement) && (!statement.scheduled || is_legal(statement, steered)) &&
             check(statement.body, steered) && check(statement.otherwise, steered);
    });
  }

 private:
  static bool has_distinct_result(const Statement& statement) {
    if (statement.views.size() < 2 || (statement.kind >= Kind::kCopy && statement.kind <= Kind::kNarrow))
      return true;
    return std::ranges::count(statement.views, statement.views.back().buffer, &View::buffer) == 1;
  }

  bool reads_only_inputs(const Statement& statement) const {
    bool only = true;
    walk_terms(statement,
               [&](const Term& term) { only &= term.op != Op::kElement || !all_.at(term.number).writes; });
    return only;
  }

  static int64_t touches(const Block& block, int64_t buffer) {
    int64_t count = 0;
    walk(block, [&](const Statement& statement) {
      count += std::ranges::count(statement.views, buffer, &View::buffer) *
               (statement.kind == Kind::kDeclare ? 0 : 1);
      walk_terms(statement, [&](const Term& term) {
        count += term.op == Op::kElement && term.number == buffer ? 1 : 0;
      });
    });
    return count;
  }

  // Whether each iteration starts by overwriting the buffer, and nothing outside the loop uses it.
  bool is_private(const Statement& loop, int64_t buffer) const {
    if (sketch_.buffers[buffer].space == Space::kTensor ||
        touches(loop.body, buffer) != touches(sketch_.body, buffer))
      return false;
    const Statement& first = *std::ranges::find_if(
        loop.body, [&](const Statement& statement) { return accesses(statement).contains(buffer); });
    if (accesses(first).at(buffer).reads) return false;
    if (first.views.empty()) return first.kind == Kind::kVariable;
    return first.views.back().subscripts.empty() && first.views.back().disguise == Disguise::kNone;
  }

  bool suits_producer(const Statement& loop, const Statement& load) const {
    if (load.kind != Kind::kCopy || load.accumulate || !sketch_.options.warp_specialize.value_or(true) ||
        !reads_only_inputs(load) || std::ranges::count(load.views, Disguise::kNone, &View::disguise) < 2)
      return false;
    const int64_t tile = load.views[1].buffer;
    if (all_.at(load.views[0].buffer).writes || sketch_.buffers[tile].space != Space::kShared ||
        !is_private(loop, tile))
      return false;
    std::optional<int64_t> stage;
    return std::ranges::all_of(loop.body, [&](const Statement& other) {
      const Accesses touched = accesses(other);
      if (&other == &load || !touched.contains(tile)) return true;
      stage = stage.value_or(other.placement.stage);
      return !touched.at(tile).writes && stage == other.placement.stage;
    });
  }

  bool is_legal(const Statement& loop, bool steered_by_inputs) const {
    std::vector<std::pair<Placement, Accesses>> earlier;
    for (const Statement& statement : loop.body) {
      if (statement.kind == Kind::kDeclare) continue;
      const auto [stage, order] = statement.placement;
      if (stage < 0) {
        if (!steered_by_inputs || !suits_producer(loop, statement)) return false;
        continue;
      }
      const Accesses mine = accesses(statement);
      for (const auto& [before, theirs] : earlier) {
        for (const auto& [buffer, access] : mine) {
          if (!theirs.contains(buffer) || !(access.writes || theirs.at(buffer).writes)) continue;
          if (std::tie(stage, order) < std::tie(before.stage, before.order)) return false;
          const bool overtaken = std::pair(before.stage + 1, before.order) < std::pair(stage, order);
          if (overtaken && !is_private(loop, buffer)) return false;
        }
      }
      earlier.emplace_back(statement.placement, mine);
    }
    // The statements of a group stand together.
    Shape orders = pipeline_options(loop).order;
    std::erase(orders, -1);
    std::ranges::sort(orders);
    return std::ranges::adjacent_find(orders) == orders.end();
  }

  const Sketch& sketch_;
  Accesses all_;
};

}  // namespace

bool is_ordered(const Sketch& sketch) { return Checker(sketch).check(sketch.body, true); }

}  // namespace tlc::fuzz
