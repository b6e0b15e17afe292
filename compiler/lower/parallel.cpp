// Lowers a parallel loop. Each thread walks its iterations in chunks of neighbouring registers, and the body
// is written one operation at a time for all elements of a chunk. Work that is the same for several elements
// is done once, accesses to consecutive elements become one vector access, and accesses to a 16 x 16 block
// become ldmatrix or stmatrix. Where control flow differs within a chunk, it splits.
#include <fmt/format.h>

#include "compiler/analysis/chunks.h"
#include "compiler/analysis/folding.h"
#include "compiler/analysis/linear.h"
#include "compiler/analysis/subscripts.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/lower/addresses.h"
#include "compiler/lower/posts.h"

namespace tlc {
namespace {

// Elements of a chunk that run together.
using Group = SmallVector<int>;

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

// How many earlier loops widen the elements of the large packed fragment that this load widens.
int64_t earlier_widenings(const Access& load, tile::ParallelOp loop) {
  constexpr int64_t kLeastPlaces = 16;
  const auto widens = [&](const Access& access) {
    return access.root == load.root && isa<tile::LoadOp>(access.op) &&
           llvm::any_of(access.op->getUsers(), llvm::IsaPred<arith::ExtFOp>);
  };
  if (!widens(load) || layout_of(load.root).size(Axis::Register) < kLeastPlaces) return 0;
  const SmallVector<tile::ParallelOp> loops = all_in<tile::ParallelOp>(loop->getParentOfType<tile::RoleOp>());
  return std::count_if(loops.begin(), llvm::find(loops, loop),
                       [&](tile::ParallelOp other) { return llvm::any_of(accesses(other), widens); });
}

class LoopLowering {
 public:
  LoopLowering(Lowering& code, tile::ParallelOp loop)
      : code_(code),
        loop_(loop),
        chunks_(loop, loop.getLayoutAttr().getValue()),
        layout_(chunks_.layout()),
        rank_(static_cast<int>(loop.getExtents().size())),
        width_(chunks_.width()) {
    for (const Access& access : accesses(loop)) {
      if (!is_fragment(access.root)) continue;
      writes_fragments_ |= access.writes;
      const std::vector<int64_t>& places = places_[access.op] = places_of(access);
      indexes_registers_ |= !std::equal(places.begin() + width_, places.end(), places.begin());
      if (is_packed(access.root)) widened_before_[access.op] = earlier_widenings(access, loop);
      if (folding_of(access.root)) begin_folding(code_, access.root);
    }
  }

  void run() {
    // Replicas repeat an iteration only to fill their own registers.
    const Value owner = posts_ ? is_poster(code_, layout_) : is_owner(code_, layout_);
    stores_ = writes_fragments_ ? owner : code_.boolean(true);
    code_.when(writes_fragments_ ? code_.boolean(true) : owner, [&] {
      const int64_t chunks = std::ssize(chunks_.starts());
      code_.repeat(
          chunks, [&](Int chunk) { emit_chunk(chunk); },
          indexes_registers_ || chunks * width_ <= (writes_fragments_ ? kMaxRegisters : kUnrolledElements)
              ? 0
              : std::max(kUnrolledElements / width_ / 2, 1));
    });
  }

 private:
  [[nodiscard]] Coordinates at(int64_t place) const { return chunks_.at(place); }
  Value index(int dim) { return loop_.getBody()->getArgument(dim); }
  Int chunk() { return code_.integer(chunk_); }

  // The fragment's place for each of the loop's.
  std::vector<int64_t> places_of(const Access& access) {
    const Layout layout = layout_of(access.root);
    const std::optional<Subscripts> subscripts = subscripts_of(access, loop_);
    std::optional<std::vector<int64_t>> places =
        subscripts ? own_places(layout, layout_, *subscripts, /*writes=*/false) : std::nullopt;
    if (!places) llvm::report_fatal_error("layout inference has left a thread without its element");
    if (const std::optional<Folding> folding = folding_of(access.root)) {
      const Layout partial = folding->partial_layout(layout);
      const auto rank = static_cast<int>(folding->kept.size());
      for (int64_t& place : *places)
        place = partial.index(Axis::Register, layout.coordinates(Axis::Register, place, rank));
    }
    return *places;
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
    const Ints start = Place{layout_, chunks_.starts(), chunk}.coordinates(code_);
    start_ = start;
    std::map<std::pair<int, int64_t>, Value> coordinates;
    std::map<std::pair<int, int64_t>, Value> bounds;
    SmallVector<SmallVector<Value>> inside(width_);
    for (int element = 0; element < width_; ++element) {
      for (auto [dim, delta] : llvm::zip_equal(llvm::seq(rank_), at(element))) {
        Value& coordinate = coordinates[{dim, delta}];
        if (!coordinate) coordinate = start[dim] + delta;
        values_[element].map(index(dim), coordinate);
        if (!chunks_.is_padded(dim)) continue;
        // A run that cannot straddle the end is tested at its start.
        const int64_t extent = loop_.getExtents()[dim];
        const int64_t tested =
            delta - delta % (chunks_.run_length() > 1 && dim == layout_.digits(Axis::Register)[0].dim
                                 ? std::gcd(extent, chunks_.run_length())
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
        isa<arith::FloorDivSIOp>(op) ? chunks_.as_quotient(op->getResult(0)) : std::nullopt;
    if (!quotient || !chunks_.never_carries(*quotient)) return false;
    const int dim = quotient->dim;
    const int64_t divisor = quotient->divisor;
    std::map<int64_t, Group> alike;
    for (const int element : group) alike[at(element)[dim] / divisor].push_back(element);
    for (const auto& [delta, part] : alike) define(part, op->getResult(0), start_[dim] / divisor + delta);
    return true;
  }

  // `index % constant` is known for each element where every chunk starts at a multiple of the constant.
  bool emit_remainder(Operation* op, const Group& group) {
    auto multiple = isa<arith::SubIOp>(op) ? op->getOperand(1).getDefiningOp<arith::MulIOp>() : nullptr;
    const std::optional<Quotient> quotient = multiple ? chunks_.as_quotient(multiple.getLhs()) : std::nullopt;
    if (!quotient || op->getOperand(0) != index(quotient->dim) ||
        mlir::getConstantIntValue(multiple.getRhs()) != quotient->divisor)
      return false;
    const int dim = quotient->dim;
    const int64_t divisor = quotient->divisor;
    const auto cuts = [&](const Digit& digit) { return digit.dim == dim && digit.stride % divisor != 0; };
    if (llvm::any_of(layout_.digits(Axis::Lane), cuts) || llvm::any_of(layout_.digits(Axis::Warp), cuts) ||
        llvm::any_of(chunks_.starts(), [&](const Coordinates& start) { return start[dim] % divisor != 0; }))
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
      } else if (auto prefetch = dyn_cast<tile::PrefetchOp>(op)) {
        emit_prefetch(prefetch, group.front());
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
    for (const Coordinates& start : chunks_.starts()) {
      Coordinates& step = steps.emplace_back();
      for (const int dim : map) step.push_back(dim == kNoDim ? 0 : start[dim] + delta[dim]);
    }
    return steps;
  }

  // The element's place in each chunk.
  Table places_of(const Access& access, int element) {
    const std::vector<int64_t>& all = places_[access.op];
    Table places;
    for (size_t place = element; place < all.size(); place += width_) places.push_back(all[place]);
    return places;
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
        Value pair = code_.make<thread::GetOp>(code_.getI32Type(), code_.registers(access.root), *word);
        // NVRTC and ptxas would keep the wide values of the earlier loop, in twice the registers. They cannot
        // see through a permutation that does nothing.
        if (const int64_t earlier = widened_before_.lookup(access.op); earlier > 0)
          pair = code_.make<tile::InlinePtxOp>(
              pair.getType(), fmt::format("prmt.b32 $0, $1, {}, 0x3210;", earlier), pair, pair);
        define(alike, result,
               code_.make<thread::UnpackOp>(result.getType(), pair, places[0] % packing(access.root)));
      } else {
        define(alike, result, read_register(code_, access.root, code_.lookup(chunk(), places)));
      }
    }
  }

  void emit_fragment_store(const Access& access, const Group& group) {
    if (folding_of(access.root)) {
      for (const int element : group) {
        const Value term = value(element, access.op->getOperand(0));
        fold_term(code_, access.root, code_.lookup(chunk(), places_of(access, element)), term,
                  access.op->getOperand(0).hasOneUse());
      }
      return;
    }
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
        is_shared(access.root) ? chunks_.plain_indices(access.op) : std::nullopt;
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

  // The address of the element that lies `distance` after the one that `access` names.
  Address address_beside(const Access& access, int element, int64_t distance) {
    if (distance == 0) return address_for(access, element, layout_.digits(Axis::Lane));
    auto indices = llvm::map_to_vector(values(element, indices_of(access.op)),
                                       [&](Value at) { return code_.integer(at); });
    Int& inner = indices[contiguous_dim(access.root)];
    inner = inner + distance;
    return address_of(code_, access.buffer, indices);
  }

  void emit_atomic(tile::AtomicOp atomic, const Group& group) {
    const Access access{atomic, atomic.getBuffer(), tile::root_of(atomic.getBuffer()), true};
    for (const Run& run : chunks_.runs(access, group, atomic_run(atomic))) {
      const int first = run.pieces.front().element;
      SmallVector<Value> operands;
      for (const Run::Piece& piece : run.pieces) operands.append(values(piece.element, atomic.getValues()));
      const Value old = lower_atomic(code_, atomic, address_beside(access, first, 0), operands, stores_);
      if (atomic.getOld())
        code_.make<thread::SetOp>(old, values_[first].lookup(atomic.getOld()), code_.i32(0));
    }
  }

  // Each lane's request costs a whole line of the cache, so only the run that starts one makes it.
  void emit_prefetch(tile::PrefetchOp prefetch, int element) {
    constexpr int64_t kLineBytes = 128;
    const Value tensor = prefetch.getTensor();
    const auto indices = llvm::map_to_vector(values(element, prefetch.getIndices()),
                                             [&](Value at) { return code_.integer(at); });
    const Address address = address_of(code_, tensor, indices);
    const Value starts_line =
        ((indices.back() * element_bytes(tensor)) & (kLineBytes - 1)).below(width_ * element_bytes(tensor));
    const Value wanted = code_.both(starts_line, value(element, prefetch.getWanted()));
    code_.make<thread::PrefetchOp>(code_.pointer(tensor), address.offset, code_.both(address.inside, wanted));
  }

  void emit_memory_access(const Access& access, const Group& group) {
    if (const std::optional<bool> transposed = chunks_.matrix_form(access))
      return emit_matrix_access(access, group, *transposed);
    // Elements that read the same place follow the first of them.
    const SmallVector<Group> alike =
        access.writes ? SmallVector<Group>() : split_by_operands(group, indices_of(access.op));
    const Group leaders =
        access.writes ? group
                      : llvm::map_to_vector<12>(alike, [](const Group& part) { return part.front(); });
    for (const Run& run : chunks_.runs(access, leaders)) {
      const Address address = address_beside(access, run.pieces.front().element, run.pieces.front().distance);
      SmallVector<Value> moved =
          access.writes ? SmallVector<Value>(run.length()) : load_run(code_, address, run.length());
      for (const Run::Piece& piece : run.pieces) {
        if (access.writes)
          moved[piece.position] = value(piece.element, piece.op->getOperand(0));
        else
          define(alike[llvm::find(leaders, piece.element) - leaders.begin()], piece.op->getResult(0),
                 moved[piece.position]);
      }
      if (access.writes && posts_)
        post(code_, layout_, address, moved);
      else if (access.writes)
        store_run(code_, address, moved, stores_);
    }
  }

  Lowering& code_;
  tile::ParallelOp loop_;
  Chunks chunks_;
  const Layout& layout_;
  int rank_;
  int width_;
  DenseMap<Operation*, std::vector<int64_t>> places_;  // of each access to a fragment
  DenseMap<Operation*, int64_t> widened_before_;
  bool indexes_registers_ = false;
  bool writes_fragments_ = false;
  bool posts_ = fills_post(loop_);
  Value stores_;  // whether this thread's stores to memory count
  Value chunk_;
  Ints start_;                           // the coordinates of its first element
  std::vector<mlir::IRMapping> values_;  // for each element of the chunk
};

}  // namespace

void lower_parallel(Lowering& code, tile::ParallelOp loop) { LoopLowering(code, loop).run(); }

}  // namespace tlc
