// Staged loops and branches, and the statements for debugging. The C++ body of each runs exactly once.
#pragma once

#include <string>
#include <vector>

#include "tl/dsl/expr.h"
#include "tl/dsl/tiles.h"

namespace tl {

// NOLINTBEGIN(readability-redundant-member-init): keeps -Wextra quiet about fields that a caller omits.
struct PipelineOptions {
  int num_stages = 0;  // shared slots between a load and its readers; 0 leaves it to the compiler
  // An explicit schedule: for each group, its place in the loop body and how many iterations it runs
  // behind stage 0. Both are -1 for a load that the producer issues.
  std::vector<int64_t> order = {};
  std::vector<int64_t> stage = {};
  // The statements of each group, numbered from 0. Without it each statement is a group.
  std::vector<std::vector<int64_t>> group = {};
};
// NOLINTEND(readability-redundant-member-init)

namespace detail {

struct Scope;

// The body of a loop or branch while it is being built. One that an exception leaves is discarded; one
// that `break` or `return` leaves is an error.
class Body {
 public:
  Body(std::shared_ptr<Scope> scope, std::vector<Expr> indices);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body() noexcept(false);

  // Ends the first side of a branch and begins the second.
  void otherwise();
  void close();
  [[nodiscard]] bool is_open() const { return scope_ != nullptr; }
  [[nodiscard]] const std::vector<Expr>& indices() const { return indices_; }

 private:
  std::shared_ptr<Scope> scope_;
  std::vector<Expr> indices_;
  int exceptions_;
};

struct SerialHeader {
  Operand start;
  Operand stop;
  int64_t step;
  std::optional<PipelineOptions> pipeline;
};
struct ParallelHeader {
  std::vector<int64_t> extents;
  SourceLocation where;
};
Body open(const SerialHeader& header);
Body open(const ParallelHeader& header);
Body open_branch(const Operand& condition);
Body open_rare_branch(const Operand& condition);
Body open_while(SourceLocation where);
// Opens the part of a while loop that runs only if the loop goes on.
Body open_repetition(const Operand& condition);

// A C++ range of one item: the indices of a staged loop.
template <class Header, size_t N>
class [[nodiscard]] Loop {
 public:
  struct End {};
  struct Iterator {
    Indices<N> operator*() const { return take<N>(body.indices()); }
    void operator++() { body.close(); }
    bool operator!=(End /*end*/) const { return body.is_open(); }

    Body body;
  };

  explicit Loop(Header header) : header_(std::move(header)) {}
  [[nodiscard]] Iterator begin() const { return {open(header_)}; }
  [[nodiscard]] End end() const { return {}; }

 private:
  Header header_;
};
using SerialLoop = Loop<SerialHeader, 1>;

template <class Function>
void run_side(Function& side) {
  static_assert(std::is_void_v<decltype(side())>,
                "a side of tl::when returns nothing; use tl::if_then_else or a tl::Var to choose a value");
  side();
}

// Text with the caller's source line.
struct Text {
  Text(const char* text, SourceLocation where = SourceLocation::current()) : text(text), where(where) {}
  Text(std::string text, SourceLocation where = SourceLocation::current())
      : text(std::move(text)), where(where) {}

  std::string text;
  SourceLocation where;
};
void print(const Text& format, const std::vector<Operand>& values);

}  // namespace detail

// for (Expr i : serial(n)): iterations run one after another.
inline detail::SerialLoop serial(const Operand& start, const Operand& stop, Extent step = 1) {
  return detail::SerialLoop({start, stop, step.value, std::nullopt});
}
inline detail::SerialLoop serial(const Operand& stop) { return serial({0, stop.where()}, stop); }

// Means what `serial` does, and lets the compiler run loads ahead of the work that reads them.
inline detail::SerialLoop pipelined(const Operand& start, const Operand& stop, PipelineOptions options = {}) {
  return detail::SerialLoop({start, stop, 1, std::move(options)});
}
inline detail::SerialLoop pipelined(const Operand& stop, PipelineOptions options = {}) {
  return pipelined({0, stop.where()}, stop, std::move(options));
}

// for (auto [i, j] : parallel(m, n)): iterations run in no order, and none may write an element that
// another reads or writes.
template <class... Rest>
auto parallel(Extent first, const Rest&... rest) {
  return detail::Loop<detail::ParallelHeader, 1 + sizeof...(Rest)>(
      {{first.value, Extent(rest).value...}, first.where});
}

// The staged `if`: when(condition, [&] { ... }), with a second lambda for `else`.
template <class Then>
void when(const Operand& condition, Then then) {
  detail::Body body = detail::open_branch(condition);
  detail::run_side(then);
  body.close();
}
template <class Then, class Otherwise>
void when(const Operand& condition, Then then, Otherwise otherwise) {
  detail::Body body = detail::open_branch(condition);
  detail::run_side(then);
  body.otherwise();
  detail::run_side(otherwise);
  body.close();
}

// A `when` for a case that ordinary data never meet. Counts of operations and bytes leave it out.
template <class Then>
void when_rare(const Operand& condition, Then then) {
  detail::Body body = detail::open_rare_branch(condition);
  detail::run_side(then);
  body.close();
}

// The staged `while`: loop_while([&] { return n > 1; }, [&] { ... }). The condition may hold statements.
template <class Condition, class Repeated>
void loop_while(Condition condition, Repeated repeated, SourceLocation where = SourceLocation::current()) {
  static_assert(std::is_invocable_v<Condition>,
                "the condition of tl::loop_while is computed for each iteration, so it is a lambda: "
                "[&] { return n > 1; }");
  detail::Body loop = detail::open_while(where);
  detail::Body body = detail::open_repetition({condition(), where});
  detail::run_side(repeated);
  body.close();
  loop.close();
}

// Prints a line, with a value for each `{}`: once a grid point, or once an iteration of a parallel loop.
template <class... Values>
void print(const detail::Text& format, const Values&... values) {
  static_assert(!(std::same_as<Values, Buffer> || ...), "print a tile on its own, as tl::print(tile)");
  detail::print(format, {Operand(values, format.where)...});
}
// Prints the name, type and shape of a tile or slice, then a line for each row.
void print(const Buffer& tile, SourceLocation where = SourceLocation::current());

// Fails the launch, with the message and this line, unless the condition holds.
void check(const Operand& condition, const std::string& message);

}  // namespace tl
