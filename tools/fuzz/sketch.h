// A program of the language together with its launch, as plain data that can be drawn at random, checked,
// edited, printed as C++ and built.
#pragma once

#include <tl/dsl.h>

#include <functional>
#include <map>
#include "compiler/target/target.h"
#include "tools/fuzz/functions.h"
#include "tools/fuzz/spread.h"

namespace tlc::fuzz {

using Shape = std::vector<int64_t>;

enum class Op : uint8_t {
  kConstant,  // `number` itself
  kReal,      // the f32 whose bits are `number`
  kName,      // entry `number` of Sketch::names
  kElement,   // of buffer `number`; the operands are the subscripts
  kCast,
  kNegate,
  kAbs,
  kNot,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,  // integers only by a positive constant, as in kModulo
  kModulo,
  kMin,
  kMax,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kEqual,
  kNotEqual,
  kAnd,
  kOr,
  kSelect,
  kUnpack,    // a field of `number` bits; the operands are the word and the index
  kPtxAdd,    // of two i32, as inline PTX
  kFunction,  // the Function `number`
  kPow,
  kFma,
  kClamp,
};

// A scalar expression. Unless its sketch rounds, its value is a whole number.
struct Term {
  Op op = Op::kConstant;
  DType dtype = tl::i64;
  int64_t number = 0;
  std::vector<Term> operands;

  bool operator==(const Term&) const = default;
};

inline Term constant(int64_t number, DType dtype = tl::i64) { return {Op::kConstant, dtype, number}; }
// The type follows from the operands. Adding 0 and multiplying by 1 leave no trace.
Term apply(Op op, std::vector<Term> operands);
Term converted(Term term, DType dtype);
// The nearest constant of a float type.
Term real(double number, DType dtype);
double real_of(const Term& constant);
Term call(Function function, Term operand);
inline Term operator-(const Term& a) { return apply(Op::kNegate, {a}); }
inline Term operator+(const Term& a, const Term& b) { return apply(Op::kAdd, {a, b}); }
inline Term operator-(const Term& a, const Term& b) { return apply(Op::kSubtract, {a, b}); }
inline Term operator*(const Term& a, const Term& b) { return apply(Op::kMultiply, {a, b}); }
inline Term operator/(const Term& a, const Term& b) { return apply(Op::kDivide, {a, b}); }
inline bool is_comparison(Op op) { return op >= Op::kLess && op <= Op::kNotEqual; }

struct Name {
  enum class Kind : uint8_t { kSize, kScalar, kIndex };
  Kind kind;
  DType dtype = tl::i64;
  int64_t value = 0;               // at launch, unless it is an index
  std::optional<int64_t> example;  // what the compiler is told of a size, if not its value
  std::optional<double> real;      // in the place of `value`
  bool relayed = false;            // a first launch leaves this float in a workspace of rank 0
};

enum class Space : uint8_t { kTensor, kShared, kFragment, kVariable };
enum class Annotation : uint8_t { kNone, kSwizzled, kLinear, kDigits };

// A tensor is an input, an output or both by how the statements use it. What they do not use is left out.
struct Buffer {
  Space space;
  DType dtype;
  Shape shape;
  Annotation annotation = Annotation::kNone;

  // Of kDigits: those of the offset, or those of the registers, lanes and warps.
  std::vector<std::vector<tl::Digit>> digits;
  int swizzle = 0;

  // Of a tensor:
  uint32_t dynamic = 0;      // a bit for each extent that is bound at launch
  Shape strides;             // none if it is dense
  int64_t misalignment = 0;  // in elements
  int64_t magnitude = 0;     // of the elements that it starts with
  Spread spread;             // in its place, for the floats of a sketch that rounds
  bool zeroed = false;       // if it is an output
  // If the statements use a workspace in its place, which launches before and after copy it to and from:
  // the name of their index.
  std::optional<int64_t> relay;

  [[nodiscard]] bool is_dynamic(size_t dim) const { return (dynamic >> dim & 1) != 0; }
};

struct Subscript {
  Term offset;
  int64_t size = 0;  // 0 picks one index
};

// A detour through the language's views, which leaves each element where it is.
enum class Disguise : uint8_t { kNone, kReshaped, kComputed };

// A slice or, with no subscripts, a whole buffer.
struct View {
  int64_t buffer = 0;
  std::vector<Subscript> subscripts;
  Disguise disguise = Disguise::kNone;
};

enum class Kind : uint8_t {
  kDeclare,    // views: a tile that lives in this block; the others are declared at the top
  kVariable,   // terms: a new variable, its first value
  kAssign,     // terms: an element or variable, the value
  kAtomic,     // terms: an element, the operand, and perhaps the element that gets the old value
  kCopy,       // views: source, destination; an atomic sum if it accumulates
  kPermute,    // views: source, destination, with the dimensions reversed
  kReshape,    // views: source, destination
  kScan,       // views: source, destination
  kSort,       // views: source, destination, which gets the indices if the reduction is kArgMax
  kInvert,     // views: source, destination; of a unit triangle that is sparse enough for small results
  kNarrow,     // views: source, destination; a copy by way of a 4-bit tile
  kFill,       // views: destination; terms: the value
  kGemm,       // views: a, b, c
  kReduce,     // views: source, destination
  kParallel,   // indices, extents
  kSerial,     // indices; terms: start, stop
  kPipelined,  // the same
  kWhen,       // terms: the condition
};
enum class Reduction : uint8_t { kSum, kMax, kMin, kAbsSum, kAbsMax, kArgMax, kArgMin, kOwnSum };

// Statements with one order form a group. Both numbers are -1 for a load by the producer.
struct Placement {
  int64_t stage = 0;
  int64_t order = 0;
};

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  Kind kind;
  std::vector<View> views;
  std::vector<Term> terms;

  tl::GemmOptions gemm;
  Reduction reduction = Reduction::kSum;
  int axis = 0;
  int axes = 1;         // of a reduction, from `axis` on
  int64_t batches = 0;  // into which the rows of a product are cut
  DType narrow = tl::i4;
  bool accumulate = false;
  bool reverse = false;      // of a scan or a sort; the upper triangle
  bool as_while = false;     // of a serial loop
  bool interleaves = false;  // of a parallel loop whose iterations each own several neighbouring elements

  std::vector<int64_t> indices;  // entries of Sketch::names
  Shape extents;
  int64_t step = 1;
  int num_stages = 0;
  bool scheduled = false;  // whether the placements in `body` count
  Placement placement;
  Block body;
  Block otherwise;
};

struct Sketch {
  const Target* target = &targets().front();
  uint64_t seed = 0;  // of the tensors' contents and the simulator's choices
  // Whether floats take any value, so that a result has a bound instead of one exact answer.
  bool rounds = false;
  std::vector<Name> names;
  std::vector<Buffer> buffers;
  std::vector<Term> grid;
  std::vector<int64_t> point;  // the names of the grid's indices
  tl::GridOptions options;     // but for `group`
  int64_t group = 0;
  Block body;

  // Whether a constant needs a cast. Exact results do not depend on the type that the language gives a
  // literal.
  [[nodiscard]] bool needs_type(const Term& constant) const { return rounds && constant.dtype != tl::i64; }
  [[nodiscard]] Shape shape_of(const View& view) const;
  // The source of a reduction, with its axes as one.
  [[nodiscard]] Shape reduced_shape(const Statement& reduction) const;
  [[nodiscard]] std::string buffer_name(int64_t buffer) const;
  [[nodiscard]] std::string scalar_name(int64_t name) const;
  [[nodiscard]] std::string extent_name(int64_t buffer, size_t dim) const;
};

int64_t elements(const Shape& shape);
std::vector<int> reversed_dims(const Shape& shape);
std::vector<int> axes_of(const Statement& reduction);
bool is_fp8(DType dtype);
bool is_float(DType dtype);
bool is_signed(DType dtype);
// Whether a term of a statement is an element or a variable that it writes.
bool is_target(const Statement& statement, const Term& term);

// Visits statements in order, each before those inside it.
template <class Statements, class Visit>
void walk(Statements& block, const Visit& visit) {
  for (auto& statement : block) {
    visit(statement);
    walk(statement.body, visit);
    walk(statement.otherwise, visit);
  }
}

// Visits a term and then its operands.
template <class Tree, class Visit>
void walk_term(Tree& term, const Visit& visit) {
  visit(term);
  for (auto& operand : term.operands) walk_term(operand, visit);
}

// Visits every term of a statement, but not those of the statements inside it.
template <class OneStatement, class Visit>
void walk_terms(OneStatement& statement, const Visit& visit) {
  for (auto& term : statement.terms) walk_term(term, visit);
  for (auto& view : statement.views)
    for (auto& subscript : view.subscripts) walk_term(subscript.offset, visit);
}

struct Access {
  bool reads = false;
  bool writes = false;
};
using Accesses = std::map<int64_t, Access>;

// The buffers that statements touch, those inside them included.
Accesses accesses(const Statement& statement);
Accesses accesses(const Block& block);

// The sizes and scalars that a sketch uses.
std::vector<int64_t> arguments(const Sketch& sketch);
// The tiles that it uses and no statement declares.
std::vector<int64_t> outermost_tiles(const Sketch& sketch);
tl::PipelineOptions pipeline_options(const Statement& loop);

// The grid of a launch that relays a tensor, and the part that one of its points copies.
int64_t relay_points(const Buffer& tensor);
View relay_part(const Sketch& sketch, int64_t tensor);

// Runs the language on a sketch.
tl::Program build(const Sketch& sketch);
// A C++ file that builds the same program, with the launch in comments.
std::string print(const Sketch& sketch);

}  // namespace tlc::fuzz
