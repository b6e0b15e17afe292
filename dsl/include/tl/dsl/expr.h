// Staged scalars: the immutable Expr, the mutable Var, and their operators.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <memory>
#include <source_location>
#include <type_traits>
#include <utility>

#include "tl/types.h"

namespace tl {

using SourceLocation = std::source_location;
class Expr;
class Operand;
class Var;

namespace detail {

struct Node;
using Handle = std::shared_ptr<const Node>;

template <class T>
concept Number = std::is_arithmetic_v<T>;
template <class T>
concept Staged = std::derived_from<T, Expr> || std::same_as<T, Var>;
// False, but only once a template is used, so that a misuse gets a message of its own.
template <class T>
inline constexpr bool kAllowed = false;

Handle literal(bool value);
Handle literal(int64_t value);
Handle literal(uint64_t value);
Handle literal(double value);

template <Number T>
Handle number(T value) {
  using Integer = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
  using Wide = std::conditional_t<std::is_floating_point_v<T>, double, Integer>;
  return literal(static_cast<std::conditional_t<std::is_same_v<T, bool>, bool, Wide>>(value));
}

// A value that C++ cannot branch on.
struct NotACondition {
  template <class T = void>
  explicit operator bool() const {
    static_assert(kAllowed<T>,
                  "C++ cannot branch on a staged value, which is known only when the kernel runs; use "
                  "tl::when(condition, [&] { ... }) for statements or tl::if_then_else for values");
    return false;
  }
};

}  // namespace detail

// A scalar that the kernel computes. A C++ number becomes one that takes the type of what it meets.
class Expr : public detail::NotACondition {
 public:
  template <detail::Number T>
  Expr(T value) : node_(detail::number(value)) {}
  // The value that a variable has here.
  Expr(const Var& variable, SourceLocation where = SourceLocation::current());
  explicit Expr(detail::Handle node) : node_(std::move(node)) {}
  Expr(const Expr&) = default;
  ~Expr() = default;

  // The volatile overload only keeps the implicit copy assignment from hiding the message.
  void operator=(const volatile Expr&) volatile = delete;
  template <class T>
  void operator=(const T& /*value*/) {  // NOLINT(misc-unconventional-assign-operator)
    refuse<T>();
  }
#define TL_REFUSE(op)                    \
  template <class T>                     \
  void operator op(const T& /*value*/) { \
    refuse<T>();                         \
  }
  TL_REFUSE(+=)
  TL_REFUSE(-=)
  TL_REFUSE(*=)
  TL_REFUSE(/=)
#undef TL_REFUSE

  [[nodiscard]] DType dtype() const;
  [[nodiscard]] const detail::Handle& node() const { return node_; }
  // Lets `auto [i]` name a single index, as `auto [i, j]` names two.
  template <size_t>
  [[nodiscard]] Expr get() const {
    return *this;
  }

 protected:
  template <class T>
  static void refuse() {
    static_assert(detail::kAllowed<T>,
                  "an Expr, or an element that was given a name, cannot be assigned; declare a tl::Var for "
                  "a scalar that changes, or assign to tile(i, j) itself");
  }

 private:
  detail::Handle node_;
};

// What the language's functions take: an Expr, a Var or a C++ number, with the caller's source line.
class Operand {
 public:
  template <detail::Number T>
  Operand(T value, SourceLocation where = SourceLocation::current())
      : node_(detail::number(value)), where_(where) {}
  Operand(const Expr& value, SourceLocation where = SourceLocation::current())
      : node_(value.node()), where_(where) {}
  Operand(const Var& variable, SourceLocation where = SourceLocation::current())
      : Operand(Expr(variable, where), where) {}

  [[nodiscard]] const detail::Handle& node() const { return node_; }
  [[nodiscard]] SourceLocation where() const { return where_; }

 private:
  detail::Handle node_;
  SourceLocation where_;
};

// Integer / and % round towards minus infinity.
Expr operator+(const Operand& a, const Operand& b);
Expr operator-(const Operand& a, const Operand& b);
Expr operator*(const Operand& a, const Operand& b);
Expr operator/(const Operand& a, const Operand& b);
Expr operator%(const Operand& a, const Operand& b);
Expr operator-(const Operand& a);

Expr operator&(const Operand& a, const Operand& b);
Expr operator|(const Operand& a, const Operand& b);
Expr operator^(const Operand& a, const Operand& b);
Expr operator<<(const Operand& a, const Operand& b);
Expr operator>>(const Operand& a, const Operand& b);
Expr operator~(const Operand& a);

Expr operator==(const Operand& a, const Operand& b);
Expr operator!=(const Operand& a, const Operand& b);
Expr operator<(const Operand& a, const Operand& b);
Expr operator<=(const Operand& a, const Operand& b);
Expr operator>(const Operand& a, const Operand& b);
Expr operator>=(const Operand& a, const Operand& b);

namespace detail {
Expr logical_and(const Operand& a, const Operand& b);
Expr logical_or(const Operand& a, const Operand& b);
Expr logical_not(const Operand& a);
void store(const Handle& element, const Operand& value);
}  // namespace detail

// Both sides are always evaluated. These match a staged operand exactly so as to beat the built-in
// operators, and an empty location stands for that of the operand.
#define TL_LOGICAL(op, function)                       \
  template <detail::Staged A>                          \
  Expr operator op(const A& a, const Operand& b) {     \
    return detail::function({a, b.where()}, b);        \
  }                                                    \
  template <detail::Staged A>                          \
  Expr operator op(const A& a, bool b) {               \
    return detail::function({a, SourceLocation()}, b); \
  }                                                    \
  template <detail::Staged B>                          \
  Expr operator op(bool a, const B& b) {               \
    return detail::function({b, SourceLocation()}, a); \
  }
TL_LOGICAL(&&, logical_and)
TL_LOGICAL(||, logical_or)
#undef TL_LOGICAL
template <detail::Staged A>
Expr operator!(const A& a) {
  return detail::logical_not({a, SourceLocation()});
}

#define TL_UPDATES(define) \
  define(+) define(-) define(*) define(/) define(%) define(&) define(|) define(^) define(<<) define(>>)

// A scalar that the kernel can change. Its type is that of its first value unless one is given. If
// that value is a C++ integer, as in `Var sum = 0`, the variable refuses a float rather than truncate it.
// NOLINTBEGIN(misc-unconventional-assign-operator): an assignment is a statement, and has no value.
class Var : public detail::NotACondition {
 public:
  Var(DType dtype, const Operand& value, SourceLocation where = SourceLocation::current());
  Var(const Expr& value, SourceLocation where = SourceLocation::current());
  template <detail::Number T>
  Var(T value, SourceLocation where = SourceLocation::current()) : Var(Expr(value), where) {}
  // A copy is a new variable.
  Var(const Var& other, SourceLocation where = SourceLocation::current()) : Var(Expr(other, where), where) {}
  // NOLINTNEXTLINE(performance-move-constructor-init): the old name stays usable.
  Var(Var&& other) noexcept : variable_(other.variable_) {}
  ~Var() = default;

  // A copy assignment that no variable matches, so that `a = b` takes an Operand and has a line.
  void operator=(const volatile Var&) volatile&& = delete;
  void operator=(const Operand& value) & { detail::store(Expr(*this, value.where()).node(), value); }
#define TL_UPDATE(op)                                                       \
  void operator op## = (const Operand& value) {                             \
    *this = Operand(Operand(*this, value.where()) op value, value.where()); \
  }
  TL_UPDATES(TL_UPDATE)
#undef TL_UPDATE

  [[nodiscard]] DType dtype() const;

 private:
  friend class Expr;
  detail::Handle variable_;
};

// An element of a tensor or tile: the value that it has here, or the target of an assignment.
class Element : public Expr {
 public:
  explicit Element(detail::Handle load) : Expr(std::move(load)) {}
  Element(const Element&) = default;
  ~Element() = default;

  void operator=(const volatile Element&) volatile& = delete;
  void operator=(const Operand& value) && { detail::store(node(), value); }
  // After `auto x = tile(i)`, x is a value, and assigning to it must not write the tile.
  template <class T>
  void operator=(const T& /*value*/) & {
    refuse<T>();
  }
#define TL_UPDATE(op)                                                               \
  void operator op## = (const Operand& value) && {                                  \
    detail::store(node(), {Operand(*this, value.where()) op value, value.where()}); \
  }                                                                                 \
  template <class T>                                                                \
  void operator op## = (const T& /*value*/) & {                                     \
    refuse<T>();                                                                    \
  }
  TL_UPDATES(TL_UPDATE)
#undef TL_UPDATE
};
// NOLINTEND(misc-unconventional-assign-operator)
#undef TL_UPDATES

// What a grid, a parallel loop or a list of sizes gives, for a structured binding.
template <size_t N>
using Indices = std::conditional_t<N == 1, Expr, std::array<Expr, N>>;

namespace detail {

template <size_t N, class List>
Indices<N> take(const List& values) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return Indices<N>{values[I]...};
  }(std::make_index_sequence<N>());
}

}  // namespace detail

// A size that is fixed when the program is built, with the caller's source line.
struct Extent {
  template <std::integral T>
  Extent(T extent, SourceLocation where = SourceLocation::current())
      : value(static_cast<int64_t>(extent)), where(where) {}
  // Being constexpr makes clang instantiate it at once, while it still knows the caller's line.
  template <detail::Staged T>
  constexpr Extent(const T& /*extent*/) {
    static_assert(
        detail::kAllowed<T>,
        "the size of a tile, a slice, a parallel loop or a loop's step must be a C++ integer, not a "
        "staged value; cover a size known only at launch with tl::serial or the grid");
  }

  int64_t value = 0;
  SourceLocation where;
};

}  // namespace tl

template <>
struct std::tuple_size<tl::Expr> : std::integral_constant<size_t, 1> {};
template <>
struct std::tuple_element<0, tl::Expr> {
  using type = tl::Expr;
};
