// A program under construction: its arguments and its launches.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tl/dsl/expr.h"
#include "tl/dsl/tiles.h"
#include "tl/program.h"

namespace tl {

// The name of a size, and the value that tools give it when they make up inputs.
struct Size {
  Size(const char* name, std::optional<int64_t> example = std::nullopt,
       SourceLocation where = SourceLocation::current())
      : name(name), example(example), where(where) {}

  std::string name;
  std::optional<int64_t> example;
  SourceLocation where;
};

// How grid points are dealt to thread blocks: one each, in turn, or from a queue.
enum class Persistence : uint8_t { off, round_robin, queue };

// None of these changes a result. What is left at 0 or unset is the compiler's choice.
struct GridOptions {
  int threads = 0;  // that compute; a producer's come on top
  int blocks_per_sm = 0;
  int cluster = 0;
  int split_k = 0;  // blocks that share the iterations of one point's product
  // Points start in bands of this many values of the first axis, each across the whole second axis.
  std::optional<Operand> group = std::nullopt;
  std::optional<Persistence> persistence = std::nullopt;
  std::optional<bool> warp_specialize = std::nullopt;
  std::optional<bool> overlap = std::nullopt;
  std::optional<bool> ping_pong = std::nullopt;
  std::optional<bool> tma = std::nullopt;
  std::optional<bool> wgmma = std::nullopt;
  std::optional<bool> register_operands = std::nullopt;
  std::optional<bool> guard_masks = std::nullopt;
  std::optional<bool> vote = std::nullopt;
  std::optional<bool> defer_sums = std::nullopt;
  std::optional<bool> defer_stores = std::nullopt;
  std::optional<bool> fused_math = std::nullopt;
  std::optional<bool> narrow_indices = std::nullopt;
  int blocks_per_point = 0;  // a cluster, over all of whose threads fragments and parallel loops are spread
  int workspace_splits =
      0;  // the most blocks that share a product of the last wave, and meet in another launch
};

// The counts and the switches of GridOptions by name, in their order, for code that handles them all alike.
template <class T>
struct GridOption {
  const char* name;
  T GridOptions::* field;
};
inline constexpr GridOption<int> kGridCounts[] = {  // NOLINT(modernize-avoid-c-arrays): the compiler counts
    {"threads", &GridOptions::threads},
    {"blocks_per_sm", &GridOptions::blocks_per_sm},
    {"cluster", &GridOptions::cluster},
    {"split_k", &GridOptions::split_k},
    {"blocks_per_point", &GridOptions::blocks_per_point},
    {"workspace_splits", &GridOptions::workspace_splits}};
inline constexpr GridOption<std::optional<bool>> kGridSwitches[] = {  // NOLINT(modernize-avoid-c-arrays)
    {"warp_specialize", &GridOptions::warp_specialize},
    {"overlap", &GridOptions::overlap},
    {"ping_pong", &GridOptions::ping_pong},
    {"tma", &GridOptions::tma},
    {"wgmma", &GridOptions::wgmma},
    {"register_operands", &GridOptions::register_operands},
    {"guard_masks", &GridOptions::guard_masks},
    {"vote", &GridOptions::vote},
    {"defer_sums", &GridOptions::defer_sums},
    {"defer_stores", &GridOptions::defer_stores},
    {"fused_math", &GridOptions::fused_math},
    {"narrow_indices", &GridOptions::narrow_indices}};

struct TensorOptions {
  bool zeroed = false;  // a first launch clears it
};

namespace detail {
class Builder;
}

// From its construction to `finish`, the statements of this thread go to this program.
class Kernel {
 public:
  explicit Kernel(const std::string& name, SourceLocation where = SourceLocation::current());
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  ~Kernel();

  // Sizes that are bound at launch: dims("M", "N"), or dims(Size{"M", 4096}, ...).
  template <class... Rest>
  Indices<1 + sizeof...(Rest)> dims(const Size& first, const Rest&... rest) {
    return detail::take<1 + sizeof...(Rest)>(sizes({first, Size(rest)...}));
  }

  // A scalar argument, and the number that it is if a launch gives none.
  Expr scalar(const std::string& name, DType dtype, const std::optional<Operand>& fallback = std::nullopt,
              SourceLocation where = SourceLocation::current());

  // Extents are constants, or formulas of sizes and integer arguments.
  Buffer input(const std::string& name, DType dtype, const std::vector<Operand>& shape,
               SourceLocation where = SourceLocation::current());
  Buffer output(const std::string& name, DType dtype, const std::vector<Operand>& shape,
                TensorOptions options = {}, SourceLocation where = SourceLocation::current());
  Buffer inout(const std::string& name, DType dtype, const std::vector<Operand>& shape,
               SourceLocation where = SourceLocation::current());
  // Scratch memory that carries data from one launch of the program to a later one.
  Buffer workspace(const std::string& name, DType dtype, const std::vector<Operand>& shape,
                   TensorOptions options = {}, SourceLocation where = SourceLocation::current());

  // Refuses a launch, with the message, unless a condition on sizes and integer arguments holds.
  void require(const Operand& condition, const std::string& message);

  // Begins a launch: the statements up to the next `grid` run once for each point, in no order.
  Expr grid(const Operand& x, const GridOptions& options = {}) {
    return detail::take<1>(launch({x}, options));
  }
  Indices<2> grid(const Operand& x, const Operand& y, const GridOptions& options = {}) {
    return detail::take<2>(launch({x, y}, options));
  }
  Indices<3> grid(const Operand& x, const Operand& y, const Operand& z, const GridOptions& options = {}) {
    return detail::take<3>(launch({x, y, z}, options));
  }
  Indices<4> grid(const Operand& x, const Operand& y, const Operand& z, const Operand& w,
                  const GridOptions& options = {}) {
    return detail::take<4>(launch({x, y, z, w}, options));
  }
  // Any number of axes, in braces.
  template <size_t N>
    requires(N > 1)
  Indices<N> grid(const Operand (&axes)[N], const GridOptions& options = {}) {  // NOLINT(*-avoid-c-arrays)
    return detail::take<N>(launch({axes, axes + N}, options));
  }

  [[nodiscard]] Program finish(SourceLocation where = SourceLocation::current());

 private:
  std::vector<Expr> sizes(const std::vector<Size>& list);
  std::vector<Expr> launch(const std::vector<Operand>& axes, const GridOptions& options);

  std::shared_ptr<detail::Builder> builder_;
};

}  // namespace tl
