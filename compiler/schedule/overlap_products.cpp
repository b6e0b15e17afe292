// Lets the tensor cores work while the threads do, in each pipelined loop that has no explicit schedule. It
// searches the placements in which a product runs one stage late, with what depends on it, at any place among
// the others. The checker says which are legal, the cost model which is fastest, and the budget whether it
// fits.
//
//   s = q k;  softmax(s);  o += p v      ->      s = q k (n);  o += p v (n - 1);  softmax(s) (n)
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/budget/budget.h"
#include "compiler/cost/steady_state.h"
#include "compiler/passes.h"
#include "compiler/schedule/dependences.h"

namespace tlc {
namespace {

// These bound the search in a loop of many products.
constexpr size_t kMostLateProducts = 3;
constexpr size_t kMostPlaces = 8;
constexpr size_t kMostClaims = 6;
constexpr double kLeastGain = 1.005;

bool is_product(const Statement& statement) { return tile::is_asynchronous_product(statement.op); }

// How a shared first factor that the loop fills reaches the late product.
enum class Handoff : uint8_t { InPlace, Ring, Exchange };

struct Candidate {
  tile::GemmOp gemm;
  std::vector<Placement> placements;
  Handoff handoff;
  double cycles;
};

class Search {
 public:
  explicit Search(scf::ForOp loop) : graph_(loop), loop_(loop) {
    for (const Statement& statement : graph_.statements) work_[statement.op] = work_of(statement.op);
  }

  // Those that beat the program's own order, or all if it asks for overlap. The fastest comes first.
  std::vector<Candidate> run() {
    const double plain =
        kernel_of(loop_).getOverlap().value_or(false) ? INFINITY : cycles_of({}, Handoff::InPlace);
    SmallVector<size_t> products;
    for (const auto [index, statement] : llvm::enumerate(graph_.statements))
      if (is_product(statement)) products.push_back(index);
    for (const size_t late : llvm::reverse(ArrayRef(products).take_back(kMostLateProducts)))
      for (const size_t place : places_for(late)) try_at(late, place);
    // An exchange lets the warpgroups drift apart, and has always gained more by that than the model shows.
    const auto rank = [](const Candidate& candidate) {
      return candidate.handoff == Handoff::Exchange ? 0 : 1;
    };
    std::erase_if(found_, [&](const Candidate& candidate) {
      return rank(candidate) > 0 && candidate.cycles * kLeastGain > plain;
    });
    std::ranges::stable_sort(
        found_, {}, [&](const Candidate& candidate) { return std::pair(rank(candidate), candidate.cycles); });
    const auto is_work = [](const Statement& statement) {
      return isa<tile::ParallelOp, tile::ReduceOp, tile::CopyOp>(statement.op) &&
             !is_channel_load(statement.op);
    };
    if (!is_any_legal_ && llvm::any_of(graph_.statements, is_work))
      remark(graph_.statements[products.back()].op->getLoc(), "overlap")
          << kRefusal << ": " << why_not_late(products.back());
    return std::move(found_);
  }

  Claim claim(const Candidate& candidate) const {
    const auto statements = llvm::map_to_vector(graph_.statements, std::mem_fn(&Statement::op));
    const auto change = [=](const mlir::IRMapping& to) {
      for (const auto [statement, placement] : llvm::zip_equal(statements, candidate.placements))
        place(to.lookupOrDefault(statement), placement);
      tile::GemmOp gemm = mapped(to, candidate.gemm);
      gemm.setVersionedOperand(candidate.handoff != Handoff::InPlace);
      if (candidate.handoff == Handoff::Exchange) alloc_of(gemm.getA()).setExchanged(true);
    };
    return {
        .change = change, .location = candidate.gemm->getLoc(), .technique = "overlap", .refusal = kRefusal};
  }

 private:
  static constexpr const char* kRefusal = "this product does not overlap the next iteration";
  // Stalls that the model does not know fall where one warpgroup alone has no slack.
  static constexpr double kWeightOfOne = 0.5;
  static constexpr double kCostOfHolding = 0.15;

  // The statements before which a late product may stand: each earlier product, what follows that, and what
  // fills its factors.
  [[nodiscard]] SmallVector<size_t> places_for(size_t late) const {
    SmallVector<size_t> places;
    const Value factor = tile::root_of(graph_.statements[late].op->getOperand(0));
    bool follows_product = false;
    for (size_t index = 0; index < late; ++index) {
      const Statement& statement = graph_.statements[index];
      if (is_channel_load(statement.op) || isa<tile::ReleaseOp>(statement.op)) continue;
      if (follows_product || is_product(statement) || statement.buffers.lookup(factor))
        places.push_back(index);
      follows_product = is_product(statement);
    }
    return SmallVector<size_t>(ArrayRef(places).take_back(kMostPlaces));
  }

  // What prepares the product's accumulator moves with it. What follows from it is late too, and stays in its
  // place or `moves_along`.
  void place_late(size_t late, size_t place, bool moves_along) {
    const int64_t count = std::ssize(graph_.statements);
    const Value accumulator = tile::root_of(cast<tile::GemmOp>(graph_.statements[late].op).getC());
    DenseSet<Value> written;
    for (auto [index, statement] : llvm::enumerate(graph_.statements)) {
      const bool is_late =
          !is_channel_load(statement.op) && llvm::any_of(statement.buffers, [&](const auto& use) {
            return use.first == accumulator || (index > late && written.contains(use.first));
          });
      const bool moves = is_late && (index <= late || moves_along);
      const auto position = static_cast<int64_t>(index);
      statement.placement = {is_late ? 1 : 0, moves ? (2 * static_cast<int64_t>(place) * count) + position
                                                    : (2 * position + 1) * count};
      for (const auto& [buffer, writes] : statement.buffers)
        if (is_late && writes) written.insert(buffer);
    }
  }

  void try_at(size_t late, size_t place) {
    auto gemm = cast<tile::GemmOp>(graph_.statements[late].op);
    const Value factor = tile::root_of(gemm.getA());
    const auto fills = [&](const Statement& statement) { return statement.buffers.lookup(factor); };
    const auto filler = llvm::find_if(graph_.statements, fills);
    const bool may_ring = is_shared(factor) && !gemm.getSwapped() && filler != graph_.statements.end() &&
                          graph_.can_version(factor);
    for (const bool moves_along : {true, false}) {
      place_late(late, place, moves_along);
      if (llvm::none_of(graph_.statements,
                        [](const Statement& statement) {
                          return is_product(statement) && statement.placement.stage == 0;
                        }) ||
          graph_.check())
        continue;
      // A copy of an accumulator would wait for its product.
      const llvm::SetVector<Value> versioned = graph_.versioned();
      if (llvm::any_of(graph_.statements, [&](const Statement& statement) {
            return is_product(statement) && versioned.contains(tile::root_of(statement.op->getOperand(2)));
          }))
        continue;
      // Before every other product, it would only turn the loop round.
      is_any_legal_ |= llvm::any_of(ArrayRef(graph_.statements).take_front(place), is_product);
      const auto add = [&](Handoff handoff) {
        Candidate candidate{
            gemm,
            {},
            handoff,
            cycles_of(factor, handoff) + (gemm.getClear() ? kCostOfHolding * work_between(place, late) : 0)};
        for (const Statement& statement : graph_.statements)
          candidate.placements.push_back(statement.placement);
        if (llvm::none_of(found_, [&](const Candidate& other) {
              return other.handoff == handoff && other.placements == candidate.placements;
            }))
          found_.push_back(std::move(candidate));
      };
      // A warpgroup that has arrived must be done with the other slot, so the product comes first.
      if (may_ring && gemm.getClear() && graph_.statements[late].placement.order < filler->placement.order &&
          llvm::all_of(
              versioned, [&](Value buffer) { return buffer == factor; }) &&
          llvm::none_of(accesses(filler->op), [](const Access& access) { return is_global(access.root); }))
        add(Handoff::Exchange);
      else if (may_ring)
        add(Handoff::Ring);
      add(Handoff::InPlace);
    }
  }

  // Of the threads, while an accumulator that starts early takes their registers.
  [[nodiscard]] double work_between(size_t first, size_t last) const {
    Work all;
    for (const Statement& statement : ArrayRef(graph_.statements).slice(first, last - first))
      if (!is_product(statement)) all.add(work_.at(statement.op));
    return all.cycles[static_cast<size_t>(Unit::Issue)];
  }

  std::string why_not_late(size_t late) {
    place_late(late, late, false);
    for (const auto& [buffer, writes] : graph_.statements[late].buffers) {
      const auto reads_early = [&](const Statement& other) {
        return other.placement.stage == 0 && !is_channel_load(other.op) && !isa<tile::ReleaseOp>(other.op) &&
               other.buffers.contains(buffer);
      };
      if (is_channel(buffer) && llvm::any_of(graph_.statements, reads_early))
        return fmt::format("an earlier statement reads '{}' too; load that twice, into two tiles",
                           tile::name_of(buffer));
    }
    return "what it accumulates is needed within the iteration";
  }

  [[nodiscard]] double cycles_of(Value factor, Handoff handoff) const {
    LoopSchedule schedule{.versioned = graph_.versioned(),
                          .exchanged = handoff == Handoff::Exchange ? factor : Value()};
    if (handoff != Handoff::InPlace) schedule.versioned.insert(factor);
    for (const Statement* statement : graph_.in_order())
      schedule.statements.push_back({statement->op, statement->placement.stage, work_.at(statement->op)});
    const int warpgroups = std::max(consumer_threads(kernel_of(loop_)) / kWarpgroupSize, 1);
    return period_of(schedule, warpgroups) + (kWeightOfOne * period_of(schedule, 1));
  }

  DependenceGraph graph_;
  scf::ForOp loop_;
  DenseMap<Operation*, Work> work_;
  std::vector<Candidate> found_;
  bool is_any_legal_ = false;
};

// ptxas serialises every wgmma if one runs on past the end of its block.
void remark_on_nested_products(scf::ForOp loop) {
  const SmallVector<tile::GemmOp> products = all_in<tile::GemmOp>(loop);
  if (products.size() < 2 || !tile::is_asynchronous_product(products.back())) return;
  Operation* around = products.back()->getParentOp();
  if (around == loop || pipeline_of(around)) return;
  remark(products.back()->getLoc(), "overlap")
      << "this product does not overlap the next iteration: it stands in "
      << (isa<scf::IfOp>(around) ? "a branch" : "a serial loop");
}

}  // namespace

LogicalResult overlap_products(tile::KernelOp kernel, const Budget& budget) {
  if (!kernel.getOverlap().value_or(true) || budget.closed()) return success();
  // ptxas cannot spill what a running product uses.
  constexpr Reserve kReserve{.insists_on_scratch = true};
  SmallVector<Claim> claims;
  for (scf::ForOp loop : all_in<scf::ForOp>(kernel)) {
    if (!pipeline_of(loop) || has_explicit_schedule(loop)) continue;
    remark_on_nested_products(loop);
    if (llvm::count_if(llvm::make_pointer_range(*loop.getBody()), tile::is_asynchronous_product) < 2)
      continue;
    Search search(loop);
    const std::vector<Candidate> candidates = search.run();
    const ArrayRef<Candidate> best = ArrayRef(candidates).take_front(kMostClaims);
    if (best.empty()) continue;
    const auto fits = [&](const Candidate& candidate) {
      return !budget.obstacle(search.claim(candidate), kReserve);
    };
    claims.push_back(search.claim(*std::find_if(best.begin(), best.end() - 1, fits)));
  }
  budget.grant(claims, kReserve);
  return success();
}

}  // namespace tlc
