// Lowers a parallel loop. Each thread walks its iterations in chunks of neighbouring registers, and the body
// is written one operation at a time for all elements of a chunk. Work that is the same for several elements
// is done once, accesses to consecutive elements become one vector access, and accesses to a 16 x 16 block
// become ldmatrix or stmatrix. Where control flow differs within a chunk, it splits.
#include "compiler/analysis/linear.h"
#include "compiler/analysis/vectors.h"
#include "compiler/infer/fragment_uses.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/lower/addresses.h"

namespace tlc {
namespace {

constexpr int kMatrixElements = 8;     // of one thread, in a 16 x 16 block
constexpr int kUnrolledElements = 32;  // of a loop that indexes no registers

// Elements of a chunk that run together.
using Group = SmallVector<int>;

// One of the loop's indices over a constant.
struct Quotient {
  int dim = kNoDim;
  int64_t divisor = 1;
};

// The indices of an access, where each is a constant or a quotient plus a constant.
struct PlainIndices {
  DimMap map;
  Coordinates divisors;
  Coordinates offsets;
};

// Threads whose coordinates differ by less than a divisor become replicas.
Digits divided(const Digits& digits, const Coordinates& divisors) {
  Digits result;
  for (const Digit& digit : digits) {
    const int64_t divisor = digit.is_replica() ? 1 : divisors[digit.dim];
    const int64_t merged = digit.stride % divisor == 0 ? 1 : std::min(divisor / digit.stride, digit.extent);
    result.push_back({merged, Digit::kReplica, 0});
    result.push_back({digit.extent / merged, digit.dim, digit.stride * merged / divisor});
  }
  return result;
}

class LoopLowering {
 public:
  LoopLowering(Lowering& code, tile::ParallelOp loop)
      : code_(code),
        loop_(loop),
        layout_(loop.getLayoutAttr().getValue()),
        rank_(static_cast<int>(loop.getExtents().size())) {
    bool loads_tensors = false;
    for (const Access& access : accesses(loop)) {
      uses_fragments_ |= is_fragment(access.root);
      writes_fragments_ |= is_fragment(access.root) && access.writes;
      width_ = std::max(width_, width_for(access));
      loads_tensors |= is_global(access.root) && !access.writes;
    }
    if (loads_tensors && !uses_fragments_ && !contains<scf::IfOp, scf::ForOp>(loop)) width_ = batch_width();
    for (int64_t first = 0; first < layout_.size(Axis::Register); first += width_)
      chunk_starts_.push_back(at(first));
  }

  void run() {
    // Replicas repeat an iteration only to fill their own registers.
    const Value owner = is_owner(code_, layout_);
    stores_ = writes_fragments_ ? owner : code_.boolean(true);
    code_.when(writes_fragments_ ? code_.boolean(true) : owner, [&] {
      const int64_t chunks = std::ssize(chunk_starts_);

      code_.repeat(
          chunks, [&](Int chunk) { emit_chunk(chunk); },
          uses_fragments_ || chunks * width_ <= kUnrolledElements
              ? 0
              : std::max(kUnrolledElements / width_ / 2, 1));
    });
  }

 private:
  [[nodiscard]] Coordinates at(int64_t place) const {
    return layout_.coordinates(Axis::Register, place, rank_);
  }
  Value index(int dim) { return loop_.getBody()->getArgument(dim); }
  [[nodiscard]] bool is_padded(int dim) { return layout_.extent(dim) > loop_.getExtents()[dim]; }
  Int chunk() { return code_.integer(chunk_); }

  // ---- What an access can use

  // How many consecutive registers hold consecutive elements, as a power of two.
  [[nodiscard]] int64_t run_length() const {
    const Digits& registers = layout_.digits(Axis::Register);
    return registers.empty() || registers[0].stride != 1
               ? 1
               : std::gcd<int64_t>(registers[0].extent, kVectorBytes);
  }

  int64_t vector_for(const Access& access, int64_t most) {
    return most == 1 ? 1 : vector_width(access, index(layout_.digits(Axis::Register)[0].dim), most);
  }

  std::optional<Interleaving> interleaving(const Access& access, int64_t most) {
    const Digits& registers = layout_.digits(Axis::Register);
    if (most > 1) return interleaving_of(access, index(registers[0].dim), most);
    for (int dim = 0; dim < rank_; ++dim)
      if (std::optional<Interleaving> found = interleaving_of(access, index(dim), 1)) return found;
    return std::nullopt;
  }

  // Whether dividing a coordinate is dividing each of its digits, which then never carry.
  [[nodiscard]] bool divides_digits(int dim, int64_t divisor) const {
    return llvm::all_of(kAxes, [&](Axis axis) {
      return llvm::all_of(layout_.digits(axis), [&](const Digit& digit) {
        const int64_t reach = digit.stride * digit.extent;
        return digit.dim != dim || digit.stride % divisor == 0 || divisor % reach == 0 ||
               (divisor % digit.stride == 0 && reach % divisor == 0);
      });
    });
  }

  std::optional<Quotient> as_quotient(Value value) {
    auto division = value.getDefiningOp<arith::FloorDivSIOp>();
    auto dividend = dyn_cast<mlir::BlockArgument>(division ? division.getLhs() : value);
    if (!dividend || dividend.getOwner() != loop_.getBody()) return std::nullopt;
    const Quotient found{static_cast<int>(dividend.getArgNumber()),
                         division ? mlir::getConstantIntValue(division.getRhs()).value_or(0) : 1};
    return found.divisor >= 1 && divides_digits(found.dim, found.divisor) ? std::optional(found)
                                                                          : std::nullopt;
  }

  std::optional<PlainIndices> plain_indices(Operation* access) {
    PlainIndices plain;
    for (const Value position : indices_of(access)) {
      const Linear form = Linear::of(position);
      std::optional<Quotient> term = Quotient();
      if (!form.terms.empty()) {
        term = form.terms.size() == 1 && form.terms.front().second == 1
                   ? as_quotient(form.terms.front().first)
                   : std::nullopt;
        if (!term || llvm::is_contained(plain.map, term->dim)) return std::nullopt;
      }
      if (form.constant < 0) return std::nullopt;
      plain.map.push_back(term->dim);
      plain.divisors.push_back(term->divisor);
      plain.offsets.push_back(form.constant);
    }
    return plain;
  }

  // Whether an access is an ldmatrix or stmatrix, and if so whether a transposing one.
  std::optional<bool> matrix_form(const Access& access) {
    const std::optional<MatrixDims> dims = matrix_dims(layout_);
    if (!dims || !is_shared(access.root) || element_bytes(access.root) != 2 ||
        access.op->getParentOp() != loop_ || isa<tile::AtomicOp>(access.op) ||
        (access.writes && !target_of(loop_).has(kStoreMatrix)) ||
        llvm::any_of(llvm::seq(rank_), [&](int dim) { return is_padded(dim); }))
      return std::nullopt;
    const std::optional<PlainIndices> plain = plain_indices(access.op);
    if (!plain || llvm::any_of(plain->divisors, [](int64_t divisor) { return divisor > 1; }))
      return std::nullopt;
    for (const int dim : {dims->column, dims->row})
      if (vector_width(access, index(dim), kMatrixElements) == kMatrixElements) return dim == dims->row;
    return std::nullopt;
  }

  // A chunk issues all of its loads before it stores anything, so a wide one hides their latency.
  [[nodiscard]] int batch_width() const {
    constexpr int64_t kElements = 32;
    int64_t width = 1;
    for (const Digit& digit : layout_.digits(Axis::Register)) {
      // A 16 x 16 block spans several digits, and is a chunk by itself.
      if (width == 1 && digit.extent % width_ != 0) return width_;
      int64_t factor = std::min(digit.extent, kElements / width);
      while (digit.extent % factor != 0 || (width == 1 && factor % width_ != 0)) --factor;
      width *= factor;
      if (factor < digit.extent) break;
    }
    return static_cast<int>(width);
  }

  int width_for(const Access& access) {
    if (matrix_form(access)) return kMatrixElements;
    if (const std::optional<Interleaving> found = interleaving(access, run_length()))
      return static_cast<int>(found->iterations);
    if (is_in_memory(access.root)) return static_cast<int>(vector_for(access, run_length()));
    return is_packed(access.root) && layout_.size(Axis::Register) > 1
               ? static_cast<int>(std::gcd(packing(access.root), layout_.digits(Axis::Register)[0].extent))
               : 1;
  }

  // ---- Values

  Value value(int element, Value scalar) {
    const Value own = values_[element].lookupOrNull(scalar);
    return own ? own : code_.value(scalar);
  }
  SmallVector<Value> values(int element, ValueRange scalars) {
    return llvm::map_to_vector(scalars, [&](Value scalar) { return value(element, scalar); });
  }

  // Splits a group by a key, keeping the order.
  static SmallVector<Group> split(const Group& group, llvm::function_ref<SmallVector<Value>(int)> key) {
    SmallVector<SmallVector<Value>> keys;
    SmallVector<Group> parts;
    for (const int element : group) {
      const SmallVector<Value> own = key(element);
      const size_t part = llvm::find(keys, own) - keys.begin();
      if (part == keys.size()) {
        keys.push_back(own);
        parts.emplace_back();
      }
      parts[part].push_back(element);
    }
    return parts;
  }
  SmallVector<Group> split_by_operands(const Group& group, ValueRange operands) {
    return split(group, [&](int element) { return values(element, operands); });
  }
  void define(const Group& group, Value scalar, Value lowered) {
    for (const int element : group) values_[element].map(scalar, lowered);
  }

  // ---- Control

  void emit_chunk(Int chunk) {
    chunk_ = chunk;
    values_.assign(width_, {});
    const Ints start = Place{layout_, chunk_starts_, chunk}.coordinates(code_);
    start_ = start;
    std::map<std::pair<int, int64_t>, Value> coordinates;
    std::map<std::pair<int, int64_t>, Value> bounds;
    SmallVector<SmallVector<Value>> inside(width_);
    for (int element = 0; element < width_; ++element) {
      for (auto [dim, delta] : llvm::zip_equal(llvm::seq(rank_), at(element))) {
        Value& coordinate = coordinates[{dim, delta}];
        if (!coordinate) coordinate = start[dim] + delta;
        values_[element].map(index(dim), coordinate);
        if (!is_padded(dim)) continue;
        // A run that cannot straddle the end is tested at its start.
        const int64_t extent = loop_.getExtents()[dim];
        const int64_t tested =
            delta - delta % (run_length() > 1 && dim == layout_.digits(Axis::Register)[0].dim
                                 ? std::gcd(extent, run_length())
                                 : 1);
        Value& bound = bounds[{dim, tested}];
        if (!bound) bound = (start[dim] + tested).below(extent);
        inside[element].push_back(bound);
      }
    }
    for (const Group& group :
         split(llvm::to_vector(llvm::seq(width_)), [&](int element) { return inside[element]; })) {
      Value valid = code_.boolean(true);
      for (const Value bound : inside[group.front()]) valid = code_.both(valid, bound);
      code_.when(valid, [&] { emit_block(*loop_.getBody(), group); });
    }
  }

  // The iterations of a while loop end one by one.
  void emit_while(scf::ForOp loop, const Group& group) {
    for (const int element : group) {
      code_.repeat_while(values(element, loop.getOperands()), [&](Value counter) {
        define({element}, loop.getInductionVar(), counter);
        emit_block(*loop.getBody(), {element});
        return value(element, tile::repeat_condition(loop));
      });
    }
  }

  // Gives one value to the elements that have the same `index / constant`, so that they share a packed word.
  bool emit_quotient(Operation* op, const Group& group) {
    const std::optional<Quotient> quotient =
        isa<arith::FloorDivSIOp>(op) ? as_quotient(op->getResult(0)) : std::nullopt;
    if (!quotient) return false;
    const int dim = quotient->dim;
    const int64_t divisor = quotient->divisor;
    // A chunk may cut a digit anywhere, so that its start and an element's distance from that carry.
    for (const Coordinates& start : chunk_starts_)
      for (const int element : group)
        if (start[dim] % divisor + at(element)[dim] % divisor >= divisor) return false;
    std::map<int64_t, Group> alike;
    for (const int element : group) alike[at(element)[dim] / divisor].push_back(element);
    for (const auto& [delta, part] : alike) define(part, op->getResult(0), start_[dim] / divisor + delta);
    return true;
  }

  // `index % constant` is known for each element where every chunk starts at a multiple of the constant.
  bool emit_remainder(Operation* op, const Group& group) {
    auto multiple = isa<arith::SubIOp>(op) ? op->getOperand(1).getDefiningOp<arith::MulIOp>() : nullptr;
    const std::optional<Quotient> quotient = multiple ? as_quotient(multiple.getLhs()) : std::nullopt;
    if (!quotient || op->getOperand(0) != index(quotient->dim) ||
        mlir::getConstantIntValue(multiple.getRhs()) != quotient->divisor)
      return false;
    const int dim = quotient->dim;
    const int64_t divisor = quotient->divisor;
    const auto cuts = [&](const Digit& digit) { return digit.dim == dim && digit.stride % divisor != 0; };
    if (llvm::any_of(layout_.digits(Axis::Lane), cuts) || llvm::any_of(layout_.digits(Axis::Warp), cuts) ||
        llvm::any_of(chunk_starts_, [&](const Coordinates& start) { return start[dim] % divisor != 0; }))
      return false;
    for (const int element : group)
      define({element}, op->getResult(0), code_.i64(at(element)[dim] % divisor));
    return true;
  }

  void emit_control(Operation* op, const Group& whole) {
    if (tile::repeat_condition(op)) return emit_while(cast<scf::ForOp>(op), whole);
    for (const Group& group : split_by_operands(whole, op->getOperands())) {
      const SmallVector<Value> operands = values(group.front(), op->getOperands());
      code_.location = op->getLoc();
      Operation* lowered = nullptr;
      if (auto loop = dyn_cast<scf::ForOp>(op)) {
        auto copy = code_.make<scf::ForOp>(operands[0], operands[1], operands[2]);
        define(group, loop.getInductionVar(), copy.getInductionVar());
        lowered = copy;
      } else {
        lowered = code_.make<scf::IfOp>(operands[0], !op->getRegion(1).empty());
      }
      const OpBuilder::InsertionGuard guard(code_);
      for (auto [from, to] : llvm::zip_equal(op->getRegions(), lowered->getRegions())) {
        if (from.empty()) continue;
        code_.setInsertionPointToStart(&to.front());
        emit_block(from.front(), group);
      }
    }
  }

  void emit_block(Block& block, const Group& group) {
    for (Operation& op : block) {
      code_.location = op.getLoc();
      if (isa<scf::YieldOp, tile::SliceOp>(op)) continue;
      if (isa<scf::ForOp, scf::IfOp>(op)) {
        emit_control(&op, group);
      } else if (isa<tile::LoadOp, tile::StoreOp>(op)) {
        const Value buffer = op.getOperand(isa<tile::StoreOp>(op) ? 1 : 0);
        emit_access({&op, buffer, tile::root_of(buffer), isa<tile::StoreOp>(op)}, group);
      } else if (auto atomic = dyn_cast<tile::AtomicOp>(op)) {
        emit_atomic(atomic, group);
      } else if (auto repeat = dyn_cast<tile::RepeatIfOp>(op)) {
        define(group, repeat, value(group.front(), repeat.getCondition()));
      } else if (auto alloc = dyn_cast<tile::AllocOp>(op)) {
        for (const int element : group)
          define({element}, alloc,
                 code_.declare_registers(alloc.getName(), 1, tile::scalar_type(element_of(alloc))));
      } else if (isa<tile::PrintOp, tile::CheckOp>(op)) {
        for (const int element : group) lower_debug(code_, &op, values(element, op.getOperands()), stores_);
      } else if (auto poll = dyn_cast<tile::NoPointFailedOp>(op)) {
        define(group, poll, lower_no_point_failed(code_));
      } else if (!emit_quotient(&op, group) && !emit_remainder(&op, group)) {
        for (const Group& alike : split_by_operands(group, op.getOperands())) {
          const SmallVector<Value> operands = values(alike.front(), op.getOperands());
          Operation* copy = code_.insert(op.clone());
          copy->setOperands(operands);
          SmallVector<Value> results;
          const auto is_constant = [](Value operand) {
            return mlir::getConstantIntValue(operand).has_value();
          };
          if (operands.empty() || !llvm::all_of(operands, is_constant) ||
              failed(code_.tryFold(copy, results)) || results.empty())
            results = copy->getResults();
          for (auto [result, lowered] : llvm::zip_equal(op.getResults(), results))
            define(alike, result, lowered);
        }
      }
    }
  }

  // ---- Accesses

  void emit_access(const Access& access, const Group& group) {
    if (is_in_memory(access.root)) return emit_memory_access(access, group);
    if (is_fragment(access.root))
      return access.writes ? emit_fragment_store(access, group) : emit_fragment_load(access, group);
    for (const Group& alike : split(group, [&](int element) {
           return SmallVector{values_[element].lookupOrDefault(access.root)};
         })) {
      const Value own = values_[alike.front()].lookupOrNull(access.root);
      const Value registers = own ? own : code_.registers(access.root);
      const Value zero = code_.i32(0);
      if (access.writes)
        code_.make<thread::SetOp>(value(alike.front(), access.op->getOperand(0)), registers, zero);
      else
        define(alike, access.op->getResult(0),
               code_.make<thread::GetOp>(access.op->getResult(0).getType(), registers, zero));
    }
  }

  // The element's coordinates in each chunk, less the thread's part, in a buffer's dimensions.
  std::vector<Coordinates> steps_of(int element, const DimMap& map) {
    const Coordinates delta = at(element);
    std::vector<Coordinates> steps;
    for (const Coordinates& start : chunk_starts_) {
      Coordinates& step = steps.emplace_back();
      for (const int dim : map) step.push_back(dim == kNoDim ? 0 : start[dim] + delta[dim]);
    }
    return steps;
  }

  Table places_of(const Access& access, int element) {
    const Layout layout = layout_of(access.root);
    const FragmentUse use = fragment_use(access, loop_).value_or(FragmentUse());
    const int64_t first = layout.index(Axis::Register, use.start);
    return llvm::map_to_vector<6>(steps_of(element, use.map), [&](const Coordinates& step) {
      return first + layout.index(Axis::Register, step);
    });
  }

  // For places that are always the same part of their words.
  std::optional<Int> word_of(const Access& access, const Table& places) {
    const int count = packing(access.root);
    if (count == 1 || llvm::any_of(places, [&](int64_t place) { return place % count != places[0] % count; }))
      return std::nullopt;
    return code_.lookup(chunk(), llvm::map_to_vector(places, [&](int64_t place) { return place / count; }));
  }

  void emit_fragment_load(const Access& access, const Group& group) {
    const Value result = access.op->getResult(0);
    for (const Group& alike : split_by_operands(group, indices_of(access.op))) {
      const Table places = places_of(access, alike.front());
      if (const std::optional<Int> word = word_of(access, places)) {
        const Value pair = code_.make<thread::GetOp>(code_.getI32Type(), code_.registers(access.root), *word);
        define(alike, result,
               code_.make<thread::UnpackOp>(result.getType(), pair, places[0] % packing(access.root)));
      } else {
        define(alike, result, read_register(code_, access.root, code_.lookup(chunk(), places)));
      }
    }
  }

  void emit_fragment_store(const Access& access, const Group& group) {
    const int count = packing(access.root);
    for (ArrayRef<int> rest = group; !rest.empty();) {
      const Table places = places_of(access, rest.front());
      const bool fills_word = std::ssize(rest) >= count && places[0] % count == 0 &&
                              llvm::all_of(llvm::seq(1, count), [&](int part) {
                                return llvm::equal(places, places_of(access, rest[part]),
                                                   [&](int64_t a, int64_t b) { return a + part == b; });
                              });
      const std::optional<Int> word = fills_word ? word_of(access, places) : std::nullopt;
      const SmallVector<Value> stored = stored_by(access, rest.take_front(word ? count : 1));
      if (word) {
        const Value packed = pack_words(code_, stored).front();
        code_.make<thread::SetOp>(packed, code_.registers(access.root), *word);
      } else {
        write_register(code_, access.root, code_.lookup(chunk(), places), stored.front());
      }
      rest = rest.drop_front(stored.size());
    }
  }

  // `lanes` replaces the loop's own lane digits.
  Address address_for(const Access& access, int element, const Digits& lanes) {
    const std::optional<PlainIndices> plain =
        is_shared(access.root) ? plain_indices(access.op) : std::nullopt;
    if (!plain) {
      const SmallVector<Value> indices = values(element, indices_of(access.op));
      return address_of(code_, access.buffer,
                        llvm::map_to_vector(indices, [&](Value index) { return code_.integer(index); }));
    }
    const Layout threads = Layout::fragment({}, lanes, layout_.digits(Axis::Warp)).project(plain->map);
    Place place{Layout::fragment({}, divided(threads.digits(Axis::Lane), plain->divisors),
                                 divided(threads.digits(Axis::Warp), plain->divisors)),
                steps_of(element, plain->map), chunk()};
    for (Coordinates& step : place.steps)
      for (auto [at, divisor, offset] : llvm::zip_equal(step, plain->divisors, plain->offsets))
        at = at / divisor + offset;
    return {access.buffer, shared_address(code_, access.buffer, place), code_.boolean(true)};
  }

  SmallVector<Value> stored_by(const Access& access, ArrayRef<int> elements) {
    return llvm::map_to_vector(elements,
                               [&](int element) { return value(element, access.op->getOperand(0)); });
  }
  void define_loaded(const Access& access, ArrayRef<int> elements, ValueRange loaded) {
    for (auto [element, lowered] : llvm::zip_equal(elements, loaded))
      define({element}, access.op->getResult(0), lowered);
  }

  void emit_matrix_access(const Access& access, const Group& group, bool transposed) {
    const MatrixDims dims = matrix_dims(layout_).value_or(MatrixDims());
    const Value address =
        address_for(access, 0, matrix_address_lanes(dims.row, dims.column, transposed)).offset;
    if (access.writes) {
      const SmallVector<Value> words = pack_words(code_, stored_by(access, group));
      code_.when(stores_, [&] { code_.make<thread::StoreMatrixOp>(address, words, transposed); });
      return;
    }
    auto load =
        code_.make<thread::LoadMatrixOp>(SmallVector<Type>(4, code_.getI32Type()), address, transposed);
    define_loaded(access, group, unpack_words(code_, load.getValues(), access.op->getResult(0).getType()));
  }

  // How many of the first elements make one aligned access of at most `widest`.
  static int64_t leading_run(ArrayRef<int> elements, int64_t widest) {
    int64_t count = widest;
    while (elements.front() % count != 0 || std::ssize(elements) < count ||
           elements[count - 1] != elements.front() + count - 1)
      count /= 2;
    return count;
  }

  void emit_atomic(tile::AtomicOp atomic, const Group& group) {
    const Access access{atomic, atomic.getBuffer(), tile::root_of(atomic.getBuffer()), true};
    const int64_t widest =
        vector_for(access, std::gcd(atomic_run(atomic), std::gcd<int64_t>(run_length(), width_)));
    for (ArrayRef<int> rest = group; !rest.empty();) {
      const ArrayRef<int> run = rest.take_front(leading_run(rest, widest));
      SmallVector<Value> operands;
      for (const int element : run) operands.append(values(element, atomic.getValues()));
      const Value old = lower_atomic(
          code_, atomic, address_for(access, run.front(), layout_.digits(Axis::Lane)), operands, stores_);
      if (atomic.getOld())
        code_.make<thread::SetOp>(old, values_[run.front()].lookup(atomic.getOld()), code_.i32(0));
      rest = rest.drop_front(run.size());
    }
  }

  void emit_interleaved(const Access& access, const Group& group, const Interleaving& found) {
    const int64_t step = std::ssize(found.members);
    const int64_t own = llvm::find(found.members, access.op) - found.members.begin();
    for (ArrayRef<int> rest = group; !rest.empty();) {
      const ArrayRef<int> run = rest.take_front(leading_run(rest, found.iterations));
      rest = rest.drop_front(run.size());
      auto indices = llvm::map_to_vector(values(run.front(), indices_of(access.op)),
                                         [&](Value at) { return code_.integer(at); });
      Int& inner = indices[contiguous_dim(access.root)];
      inner = inner - own;
      const Address address = address_of(code_, access.buffer, indices);
      SmallVector<Value> elements;
      if (!access.writes) elements = load_run(code_, address, step * std::ssize(run));
      for (const auto [position, element] : llvm::enumerate(run)) {
        for (const auto [offset, member] : llvm::enumerate(found.members)) {
          if (access.writes)
            elements.push_back(value(element, member->getOperand(0)));
          else
            define({element}, member->getResult(0), elements[position * step + offset]);
        }
      }
      if (access.writes) store_run(code_, address, elements, stores_);
    }
  }

  void emit_memory_access(const Access& access, const Group& group) {
    if (const std::optional<Interleaving> found =
            interleaving(access, std::gcd<int64_t>(run_length(), width_))) {
      if (found->place == access.op) emit_interleaved(access, group, *found);
      return;
    }
    if (const std::optional<bool> transposed = matrix_form(access))
      return emit_matrix_access(access, group, *transposed);
    // Elements that read the same place follow the first of them.
    const SmallVector<Group> alike =
        access.writes ? SmallVector<Group>() : split_by_operands(group, indices_of(access.op));
    const Group leaders =
        access.writes ? group
                      : llvm::map_to_vector<12>(alike, [](const Group& part) { return part.front(); });
    const int64_t widest = vector_for(access, std::gcd<int64_t>(run_length(), width_));
    for (ArrayRef<int> rest = leaders; !rest.empty();) {
      const int64_t count = leading_run(rest, widest);
      const Address address = address_for(access, rest.front(), layout_.digits(Axis::Lane));
      if (access.writes)
        store_run(code_, address, stored_by(access, rest.take_front(count)), stores_);
      else
        define_loaded(access, rest.take_front(count), load_run(code_, address, count));
      rest = rest.drop_front(count);
    }
    for (const Group& part : alike)
      define(part, access.op->getResult(0), value(part.front(), access.op->getResult(0)));
  }

  Lowering& code_;
  tile::ParallelOp loop_;
  Layout layout_;
  int rank_;
  int width_ = 1;
  bool uses_fragments_ = false;
  bool writes_fragments_ = false;
  std::vector<Coordinates> chunk_starts_;
  Value stores_;  // whether this thread's stores to memory count
  Value chunk_;
  Ints start_;                           // the coordinates of its first element
  std::vector<mlir::IRMapping> values_;  // for each element of the chunk
};

}  // namespace

void lower_parallel(Lowering& code, tile::ParallelOp loop) { LoopLowering(code, loop).run(); }

}  // namespace tlc
