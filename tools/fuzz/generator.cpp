// Draws the launch, the control flow and the schedules of a sketch, and stores its results.
#include "tools/fuzz/generator.h"

#include <algorithm>
#include <numeric>
#include <span>

#include "tools/fuzz/idioms.h"
#include "tools/fuzz/validity.h"

namespace tlc::fuzz {
namespace {

constexpr int64_t kWork = 250'000;
constexpr int64_t kIdiomWork = 8;  // times as much
constexpr int64_t kLongLoop = 64;
constexpr int kDeepestNesting = 3;

class Generator final : Idioms {
 public:
  Generator(uint64_t seed, const Target& target) : Idioms(seed, target) {}

  Sketch generate() {
    choose_launch();
    if (idiomatic_) {
      if (percent(12)) any_statement();
      idiom();
    }
    const bool has_formulas = sketch_.rounds && !idiomatic_ && percent(75);
    if (has_formulas) rounding_idiom();
    const int64_t wanted = !idiomatic_ && !has_formulas ? between(1, 4) : percent(20) ? 1 : 0;
    for (int64_t tries = 0; tries < wanted || (sketch_.body.size() < 2 && tries < 20); ++tries)
      any_statement();
    observe(0);
    return sketch_;
  }

 private:
  // ---- The launch

  std::optional<bool> maybe_flag() {
    return percent(idiomatic_ ? 14 : 25) ? std::optional(percent(50)) : std::nullopt;
  }

  // Split products, multicast and deferred stores rule out most other launches, and each other.
  void make_way(Shape& grid) {
    tl::GridOptions& options = sketch_.options;
    attends_ = percent(48);
    const bool splits = !attends_ && percent(35);
    const bool persists = !splits && percent(attends_ ? 25 : 70);
    const bool pairs = !splits && percent(32);
    if (splits) {
      options.persistence.reset();
      options.split_k = percent(55) ? 0 : static_cast<int>(between(2, 4));
      if (options.split_k == 3) std::swap(options.split_k, options.workspace_splits);
      long_loops_ = true;
    }
    if (persists) {
      grid = percent(50) ? Shape{between(5, 9)} : Shape{3, 2};
      if (percent(60)) options.persistence = any_of({tl::Persistence::round_robin, tl::Persistence::queue});
    }
    if (splits || (persists && percent(75))) options.cluster = splits ? 0 : 1;
    if (pairs) {
      options.cluster = any_of({0, 0, 0, 0, 2, 2, 3, 4});
      if (options.cluster == 0) {
        // The compiler chooses pairs only for blocks that fill a multiprocessor.
        grid[0] += grid[0] % 2;
        options.threads = std::max(options.threads, 256);
      }
      if (options.persistence == tl::Persistence::queue) options.persistence.reset();
      shares_loads_ = true;
    }
  }

  void choose_launch() {
    tl::GridOptions& options = sketch_.options;
    if (idiomatic_ && percent(80))
      options.threads = percent(60) ? static_cast<int>(2 * extents_[0]) : 0;
    else if (percent(70))
      options.threads = friendly_ && percent(75) ? any_of({128, 128, 256, 256, 256, 384, 512})
                                                 : 32 * static_cast<int>(between(1, 16));
    if (percent(15)) options.blocks_per_sm = 1;
    if (percent(20)) options.cluster = percent(80) ? 2 : 1;
    if (percent(20)) options.split_k = static_cast<int>(between(1, 4));
    if (options.split_k > 0) options.workspace_splits = 0;
    if (!idiomatic_ && percent(20)) options.blocks_per_point = any_of({2, 2, 3, 4});
    if (percent(40)) options.persistence = static_cast<tl::Persistence>(between(0, 2));
    for (const auto& option : tl::kGridSwitches) options.*option.field = maybe_flag();

    Shape grid = percent(50)   ? Shape{between(1, 4)}
                 : percent(85) ? Shape{between(1, 3), between(1, 2)}
                               : Shape{2, between(1, 2), 2};

    if (idiomatic_) make_way(grid);
    budget_ = kWork * (friendly_ ? 2 : 1);
    // Only with more points than a GPU has multiprocessors does a persistent block there take a second.
    if (options.persistence.value_or(tl::Persistence::off) != tl::Persistence::off && !attends_ &&
        percent(idiomatic_ ? 4 : 6)) {
      grid[0] = between(140, 280) / elements(grid) * grid[0];
      budget_ *= 16;
    }
    if (between(0, 199) == 0) grid.back() = 0;
    if (grid.size() > 1 && percent(30)) sketch_.group = between(1, 4);
    for (const int64_t extent : grid) {
      sketch_.grid.push_back(percent(60) ? new_name(Name::Kind::kSize, extent) : constant(extent));
      counters_.push_back({new_name(Name::Kind::kIndex), std::max<int64_t>(extent, 1), true});
      sketch_.point.push_back(counters_.back().index.number);
    }
  }

  // ---- Scalar statements and control flow

  void scalar_statement() {
    Statement statement = {.kind = Kind::kAssign};
    Term target;
    if (!variables_.empty() && percent(60)) {
      target = any_of(variables_);
    } else if (const MaybePlace to =
                   percent(35) ? existing({1}, [](const Place& p) { return p.writable; }) : std::nullopt) {
      target = element_of(*to, {constant(0)});
    } else {
      target = new_variable(any_dtype());
      statement.kind = Kind::kVariable;
    }
    const Iterations none = {.own = statement.kind == Kind::kAssign ? std::optional(target) : std::nullopt};
    const Term value = expression(none, working_type(target.dtype), 1);
    for (const Term& result : {converted(value, target.dtype), tamed(value, target.dtype)}) {
      statement.terms = {target, result};
      if (!emit(statement)) continue;
      if (statement.kind == Kind::kVariable) variables_.push_back(target);
      return;
    }
  }

  // Stores what would otherwise be lost at the end of the open block: the places from `first` on that it
  // wrote and has not read since.
  void observe(size_t first, size_t first_variable = 0) {
    const int64_t budget = std::exchange(budget_, INT64_MAX);
    std::map<int64_t, bool> unread;
    for (const Statement& statement : *block_)
      for (const auto& [buffer, access] : accesses(statement)) unread[buffer] = access.writes;
    for (const Place& place : std::vector(ready_.begin() + static_cast<ptrdiff_t>(first), ready_.end()))
      if (is_tile(place) && unread[place.view.buffer]) store(place);
    for (const Term& variable : std::span(variables_).subspan(first_variable))
      if (unread[variable.number])
        emit(assignment(element_of(new_box(variable.dtype, {1}, true), {constant(0)}), variable));
    budget_ = budget;
  }

  void store(const Place& place) {
    const Shape shape = shape_of(place);
    if (percent(12) && accumulate(place)) return;
    const DType dtype = buffer_of(place).dtype;
    for (const DType stored : {percent(60) ? dtype : any_dtype(), dtype}) {
      if (stored == tl::boolean && dtype != stored) continue;  // it would hide most faults
      const Place box = new_box(stored, shape, true);
      if (written(emit({.kind = Kind::kCopy, .views = {place.view, box.view}}), box)) return;
    }
  }

  template <class Fill>
  void inside(Block& block, const Fill& fill) {
    Block* outer = std::exchange(block_, &block);
    const size_t places = ready_.size();
    const size_t variables = variables_.size();
    ++nesting_;
    fill();
    observe(places, variables);
    --nesting_;
    ready_.resize(places);
    variables_.resize(variables);
    block_ = outer;
  }

  void some_statements(int64_t low, int64_t high) {
    for (int64_t count = between(low, high); count > 0; --count) any_statement();
  }

  void branch(const std::function<void()>& then) {
    if (!emit({.kind = Kind::kWhen, .terms = {condition({})}})) return;
    Statement& statement = block_->back();
    inside(statement.body, then);
    if (percent(30)) inside(statement.otherwise, [&] { some_statements(1, 1); });
    if (statement.body.empty()) block_->pop_back();
  }

  // At most `most`, and known when the program is built, at launch, for each grid point, or from data.
  Term trip_count(int64_t most) {
    if (!long_loops_ && percent(30)) return constant(most);
    if (percent(long_loops_ ? 90 : 60)) {
      const Term size = new_name(Name::Kind::kSize, most);
      if (long_loops_ || percent(10)) sketch_.names[size.number].example = kLongLoop;
      return size;
    }
    if (percent(50)) return uniform_index(most + 1);
    return apply(Op::kMin,
                 {apply(Op::kAdd, {any_of(counters_).index, constant(between(0, 2))}), constant(most)});
  }

  // Groups of neighbouring statements, in stages that never fall, in an order that may be illegal.
  void propose_schedule(Statement& loop) {
    const bool has_producer = percent(60);
    const int advance = any_of({0, 25, 50});
    const int join = any_of({0, 30, 60});
    std::vector<Placement> groups;
    for (Statement& statement : loop.body) {
      const bool loads = statement.kind == Kind::kCopy && !is_tile({statement.views[0]}) &&
                         buffer_of({statement.views[1]}).space == Space::kShared;
      if (loads && has_producer && percent(85)) {
        statement.placement = {-1, -1};
        continue;
      }
      if (groups.empty() || !percent(join)) {
        const int64_t stage =
            groups.empty() ? 0 : std::min<int64_t>(groups.back().stage + (percent(advance) ? 1 : 0), 2);
        groups.push_back({stage, std::ssize(groups)});
      }
      statement.placement = groups.back();
    }
    // Stages are interleaved at random, each keeping its own order but for an occasional swap.
    Shape turns;
    for (const Placement& group : groups) turns.push_back(group.stage);
    shuffle(turns);
    Shape orders(groups.size());
    std::iota(orders.begin(), orders.end(), 0);
    std::ranges::sort(orders, {}, [&](int64_t turn) { return std::pair(turns[turn], turn); });
    if (orders.size() > 1 && percent(30)) std::swap(orders[0], orders[between(1, std::ssize(orders) - 1)]);
    for (Statement& statement : loop.body)
      if (statement.placement.order >= 0) statement.placement.order = orders[statement.placement.order];
  }

  // A schedule with everything at stage 0 is nearly always legal, so it is the last resort.
  void schedule(Statement& loop) {
    for (int tries = 16; tries > 0 && !loop.scheduled; --tries) {
      propose_schedule(loop);
      loop.scheduled =
          tries < 3 ||
          std::ranges::any_of(
              loop.body, [](const Statement& statement) { return statement.placement.stage != 0; });
      loop.scheduled = loop.scheduled && fits_hardware(sketch_) && is_ordered(sketch_);
    }
  }

  void loop() {
    // What the iterations pass on: an accumulator, a variable, or a box of a tensor.
    const Shape shape = {extents_[0], any_of(extents_)};
    const MaybePlace sum = percent(friendly_ ? 80 : 35) ? fill(new_accumulator(shape)) : std::nullopt;
    if (percent(sum ? 25 : 80)) compute(sum && percent(70) ? Shape{shape[0]} : any_shape());
    if (percent(20)) scalar_statement();
    if (percent(12)) {
      const DType dtype = any_dtype();
      ready_.push_back(new_box(dtype, any_shape(), true));
    }

    repeat(between(1, counters_.back().of_grid ? 6 : 3), 75, [&] {
      const auto step = [&] {
        if (percent(20)) update(*sum);
        gemm(shape, sum);
      };
      const bool has_start = percent(25);
      if (has_start) any_statement();
      const bool branches = sum && percent(12);
      // An iteration that is skipped as a whole.
      if (branches && !has_start) {
        return branch([&] {
          step();
          update(*sum);
          gemm(shape, sum);
        });
      }
      if (branches)
        branch(step);
      else if (sum)
        step();
      some_statements(sum ? 0 : 1, sum ? 1 : 3);
    });
  }

  void repeat(int64_t most, int pipelined_chance, const std::function<void()>& body) override {
    const Term index = new_name(Name::Kind::kIndex);
    if (percent(4)) most = 0;
    Statement header = {.kind = percent(pipelined_chance) ? Kind::kPipelined : Kind::kSerial,
                        .terms = {percent(85) ? constant(0) : slice_index(3), trip_count(most)},
                        .indices = {index.number}};
    if (header.kind == Kind::kSerial && percent(20)) header.step = 2;
    header.as_while = header.kind == Kind::kSerial && percent(45);
    if (header.kind == Kind::kPipelined && percent(80)) header.num_stages = static_cast<int>(between(0, 4));
    if (!emit(header)) return;
    Statement& statement = block_->back();
    counters_.push_back({index, std::max<int64_t>(most, 1), false});
    inside(statement.body, body);
    counters_.pop_back();

    if (statement.kind == Kind::kPipelined && percent(idiomatic_ ? 15 : 40)) schedule(statement);
    if (statement.body.empty()) block_->pop_back();
  }

  // What follows it has a budget of its own.
  void idiom() {
    const int64_t budget = std::exchange(budget_, budget_ * (idiomatic_ ? kIdiomWork : 1));
    if (idiomatic_ ? attends_ : percent(55))
      attention_loop();
    else
      product_loop();
    budget_ = std::max(budget, idiomatic_ ? exact_work(sketch_).value_or(0) + kWork : 0);
  }

  void any_statement() override {
    if (nesting_ < 2 && !idiomatic_ && percent(4)) return idiom();
    if (nesting_ < 2 && sketch_.rounds && percent(6)) return rounding_idiom();
    if (nesting_ < kDeepestNesting && percent(nesting_ == 0 ? 42 : 14)) return loop();
    if (nesting_ < kDeepestNesting && percent(12)) return branch([&] { some_statements(1, 2); });
    if (percent(10)) return scalar_statement();
    if (percent(9)) return update_atomically();
    if (percent(4)) return interleaved_loop();
    if (!ready_.empty() && percent(15) && rearrange(any_of(ready_))) return;
    if (!ready_.empty() && !sketch_.rounds && percent(12) && call_library(any_of(ready_))) return;
    if (ready_.empty() || percent(25)) {
      compute(any_shape());
      return;
    }
    // More work on something that is there.
    const Place place = any_of(ready_);
    const Shape shape = shape_of(place);
    if (shape.size() == 2 && can_accumulate(place) && percent(25))
      gemm(shape, place);
    else if (percent(25))
      reduce_along_any_axis(shape);
    else if (place.writable && percent(35))
      update(place);
    else if (place.writable && percent(30))
      transfer(*source(shape, 30), place);
    else if (is_tile(place) && percent(30))
      store(place);
    else
      compute(percent(75) ? shape : part_of(shape));
  }

  Shape part_of(Shape shape) {
    int64_t& extent = shape[between(0, std::ssize(shape) - 1)];
    extent = friendly_ ? std::max<int64_t>(extent / 2, 1) : between(1, extent);
    return shape;
  }

  int nesting_ = 0;
  bool attends_ = false;     // which idiom the program is built around
  bool long_loops_ = false;  // whether the compiler is to expect them
};

}  // namespace

Sketch generate(uint64_t seed, const Target& target) { return Generator(seed, target).generate(); }

}  // namespace tlc::fuzz
