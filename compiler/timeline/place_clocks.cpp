// Reads the clock wherever a role turns to another line of the source, or starts or stops waiting.
//
//   tl.channel_wait %k                    thread.clock {"load", "waits for k"};  tl.channel_wait %k
//   tl.gemm %q, %k, %s          ->        thread.clock {"product", "starts ..."};  tl.gemm %q, %k, %s
//   tl.commit wgmma                       tl.commit wgmma
//   tl.await wgmma                        thread.clock {"result", "waits for ..."};  tl.await wgmma
//
// A read costs a few instructions and keeps ptxas from mixing the statements on either side. So a statement
// of a few instructions gets none and counts for its neighbour, a light one shares the span of the work
// before it, and a loop that does one thing is timed from outside. Work that is skipped costs no read.
#include "compiler/analysis/channels.h"
#include "compiler/analysis/resources.h"
#include "compiler/timeline/clocks.h"

namespace tlc::timeline {
namespace {

// A statement is slight if a thread has at most this many elements of it, and this many operations in all.
constexpr int64_t kSlightElements = 4;
constexpr int64_t kSlightOperations = 64;

struct Span {
  Location location;
  StringRef activity;
  std::string text;
  bool slight = false;
  int64_t tensor_cycles = 0;

  [[nodiscard]] bool is_work() const { return activity == "work"; }
  [[nodiscard]] bool continues(const Span& other) const {
    const auto line = [](const Span& span) { return span.location->findInstanceOf<mlir::FileLineColLoc>(); };
    const bool same_line = line(*this) && line(other) && line(*this).getLine() == line(other).getLine() &&
                           line(*this).getFilename() == line(other).getFilename();
    return same_line && tensor_cycles == 0 && activity == other.activity && (is_work() || text == other.text);
  }
};

bool is_slight(Operation* op) {
  if (llvm::any_of(accesses(op), [](const Access& access) { return is_global(access.root); })) return false;
  if (auto reduce = dyn_cast<tile::PartialReduceOp>(op))
    return layout_of(reduce.getSource()).size(Axis::Register) <= kSlightElements;
  auto loop = dyn_cast<tile::ParallelOp>(op);
  if (!loop) return !isa<tile::CopyOp, tile::GemmOp>(op);
  int64_t operations = 0;
  loop.walk([&](Operation*) { ++operations; });
  const int64_t elements = loop.getLayoutAttr().getValue().size(Axis::Register);
  return elements <= kSlightElements && elements * operations <= kSlightOperations &&
         !contains<scf::ForOp>(loop);
}

// One instruction for each element, which ptxas slips into the gaps of the work before it.
bool is_light(Operation* op) {
  if (auto reduce = dyn_cast<tile::PartialReduceOp>(op)) {
    // It has no shuffles if each lane keeps a result of its own.
    const Layout results = layout_of(reduce.getDestination());
    return llvm::any_of(results.digits(Axis::Lane),
                        [&](const Digit& digit) { return std::cmp_equal(digit.dim, reduce.getAxis()); });
  }
  auto loop = dyn_cast<tile::ParallelOp>(op);
  return loop &&
         llvm::none_of(accesses(op), [](const Access& access) { return is_in_memory(access.root); }) &&
         llvm::all_of(*loop.getBody(), llvm::IsaPred<tile::LoadOp, tile::StoreOp, arith::TruncFOp>);
}

// ptxas moves a wait for products to the top of its basic block. Behind a read, it could not.
void hoist(tile::AwaitOp await) {
  Operation* top = await;
  for (Operation* op = await->getPrevNode(); op != nullptr; op = op->getPrevNode()) {
    const bool is_straight = isa<tile::ParallelOp, tile::PartialReduceOp>(op)
                                 ? !contains<scf::ForOp>(op)
                                 : mlir::isPure(op) && op->getNumRegions() == 0;
    if (!is_straight) break;
    top = op;
  }
  if (top != await) await->moveBefore(top);
}

std::string describe_work(Operation* op) {
  if (auto reduce = dyn_cast<tile::PartialReduceOp>(op))
    return "reduces " + tile::name_of(reduce.getSource());
  std::string loads;
  std::string computes;
  for (const Access& access : accesses(op)) {
    const std::string name = tile::name_of(access.root);
    if (auto atomic = dyn_cast<tile::AtomicOp>(access.op))
      return (atomic.getKind() == tile::Atomic::Load ? "loads from " : "updates ") +
             tile::name_of(atomic.getBuffer());
    if (is_global(access.root) && access.writes)
      return (commutes(access.op) ? "adds to " : "stores to ") + name;
    if (is_global(access.root) && loads.empty()) loads = "loads from " + name;
    if (access.writes && !is_in(access.root, tile::Space::Variable)) computes = "computes " + name;
  }
  return !loads.empty() ? loads : !computes.empty() ? computes : "computes scalars";
}

// Of one warpgroup's part. The rate is that for 16-bit factors, and goes by their size.
int64_t tensor_cycles(tile::GemmOp gemm) {
  const int64_t threads = std::min(consumer_threads(kernel_of(gemm)), kWarpgroupSize);
  const int64_t results = threads * gemm.getLayoutAttr().getValue().size(Axis::Register);
  return llvm::divideCeilSigned(results * gemm.k() * element_bytes(gemm.getA()),
                                target_of(gemm).tensor_flops_per_cycle);
}

class Placer {
 public:
  void run(tile::RoleOp role) {
    for (tile::AwaitOp await : all_in<tile::AwaitOp>(role))
      if (await.getQueue() == tile::Queue::Wgmma) hoist(await);
    find_awaited(role);
    const tile::KernelOp kernel = kernel_of(role);
    const Span between{role.getLoc(), "grid", "finds its next grid point"};
    place(*role.getBody());
    OpBuilder builder = OpBuilder::atBlockBegin(role.getBody());
    thread::ClockOp first = read_clock(builder, between);
    first.setRole(stringifyEnum(role.getRole()));
    first.setThreads(role.getThreads());
    first.setAlone(role.getRole() == tile::Role::Producer &&
                   llvm::all_of(channels_of(kernel), is_filled_by_tma));
    for (tile::PointsOp points : role.getOps<tile::PointsOp>()) {
      builder.setInsertionPointToEnd(points.getBody());
      if (is_persistent(kernel)) read_clock(builder, between);
    }
    builder.setInsertionPointToEnd(role.getBody());
    thread::ClockOp::create(builder, role.getLoc());
  }

 private:
  static thread::ClockOp read_clock(OpBuilder& builder, const Span& span) {
    auto clock = thread::ClockOp::create(builder, span.location);
    clock.setActivity(span.activity);
    clock.setText(span.text);
    clock.setTensorCycles(span.tensor_cycles);
    return clock;
  }

  static void add_text(thread::ClockOp clock, StringRef text) {
    if (!clock.getText().ends_with(text)) clock.setText((clock.getText() + ", " + text).str());
  }

  // A wait stands where a result is needed, and is charged to the statement that it waits for.
  void find_awaited(tile::RoleOp role) {
    std::map<tile::Queue, SmallVector<Operation*>> tokens;
    std::map<tile::Queue, Operation*> newest;
    role.walk([&](Operation* op) {
      // A store commits itself.
      if (const std::optional<tile::Queue> queue = tile::queue_of(op); queue == tile::Queue::TmaStore)
        tokens[*queue] = {op};
      else if (queue)
        newest[*queue] = op;
      if (auto commit = dyn_cast<tile::CommitOp>(op); commit && newest.contains(commit.getQueue()))
        tokens[commit.getQueue()].push_back(newest[commit.getQueue()]);
      auto await = dyn_cast<tile::AwaitOp>(op);
      if (!await || !tokens.contains(await.getQueue())) return;
      const ArrayRef<Operation*> issued = tokens[await.getQueue()];
      awaited_[op] = issued.drop_back(std::min<size_t>(await.getPending(), issued.size() - 1)).back();
    });
  }

  Span wait_of(tile::AwaitOp await) const {
    Operation* awaited = awaited_.lookup(await);
    const Location location = (awaited != nullptr ? awaited : await)->getLoc();
    switch (await.getQueue()) {
      case tile::Queue::Wgmma: return {location, "result", "waits for the product"};
      case tile::Queue::CpAsync: return {location, "load", "waits for the load"};
      case tile::Queue::TmaStore: return {location, "store", "waits for the store"};
    }
    llvm_unreachable("every queue is named above");
  }

  // Nothing for control flow, and for what takes next to no time.
  std::optional<Span> span_of(Operation* op) const {
    const Location at = op->getLoc();
    if (auto await = dyn_cast<tile::AwaitOp>(op)) return wait_of(await);
    if (isa<tile::ReceiveOp, tile::ReceiveAheadOp>(op))
      return Span{at, "load", fmt::format("waits for {} to arrive", tile::name_of(op->getOperand(0)))};
    if (auto wait = dyn_cast<tile::AcquireOp>(op))
      return Span{at, "slot", fmt::format("waits for a free slot of {}", tile::name_of(wait.getTile()))};
    if (isa<tile::BarrierOp, tile::MeetOp, tile::HandoverOp>(op))
      return Span{at, "barrier", "waits at a barrier"};
    if (isa<tile::ClusterBarrierOp>(op)) return Span{at, "barrier", "waits for the cluster"};
    if (isa<tile::TakeTurnOp>(op)) return Span{at, "turn", "waits for its turn"};
    if (auto gemm = dyn_cast<tile::GemmOp>(op))
      return Span{at, "product", gemm.engine().is_asynchronous ? "starts the product" : "multiplies", false,
                  tensor_cycles(gemm)};
    if (isa<scf::ForOp, scf::IfOp, tile::PointsOp, tile::GatherOp>(op) || accesses(op).empty())
      return std::nullopt;
    return Span{at, "work", describe_work(op), is_slight(op)};
  }

  // The span of a statement, or of a loop or branch that does one piece of work.
  std::optional<Span> sole_span(Operation* op) const {
    if (!isa<scf::ForOp, scf::IfOp>(op)) return span_of(op);
    std::optional<Span> sole;
    const mlir::WalkResult walk = op->walk<mlir::WalkOrder::PreOrder>([&](Operation* inner) {
      const std::optional<Span> span = span_of(inner);
      if (!span) return mlir::WalkResult::advance();
      if (!span->is_work() || (sole && !sole->slight && !span->slight && !span->continues(*sole)))
        return mlir::WalkResult::interrupt();
      if (!sole || (sole->slight && !span->slight)) sole = span;
      return mlir::WalkResult::skip();
    });
    if (walk.wasInterrupted() || !sole) return std::nullopt;
    sole->slight &= !contains<scf::ForOp>(op);
    return sole;
  }

  // Slight statements that follow a wait count for the work that they lead to. Before another wait they count
  // for what came before them, and at the end of a block for themselves.
  std::optional<Span> leading_to(Operation* op, const Span& slight) const {
    for (; op != nullptr; op = op->getNextNode()) {
      std::optional<Span> span = sole_span(op);
      if (span && (!span->is_work() || is_skippable(op, *span))) return std::nullopt;
      if (!span && op->getNumRegions() > 0) break;
      if (span && !span->slight) return span;
    }
    return slight;
  }

  static bool is_skippable(Operation* op, const Span& span) {
    return isa<scf::IfOp>(op) && !span.slight && llvm::any_of(op->getRegions(), [](mlir::Region& side) {
             return llvm::all_of(side.getOps(), [](Operation& inner) { return accesses(&inner).empty(); });
           });
  }

  void place(Block& block) {
    std::optional<Span> current;
    thread::ClockOp latest;
    for (Operation& op : llvm::make_early_inc_range(block)) {
      std::optional<Span> span = sole_span(&op);
      if (!span || is_skippable(&op, *span)) {
        if (!isa<scf::ForOp, scf::IfOp, tile::PointsOp>(op)) continue;
        for (mlir::Region& region : op.getRegions())
          for (Block& inner : region) place(inner);
        if (contains<thread::ClockOp>(&op)) current.reset();
        continue;
      }
      if (current && current->is_work() && !span->slight && is_light(&op)) {
        if (!span->continues(*current)) add_text(latest, span->text);
        continue;
      }
      if (span->slight && current && current->is_work()) continue;
      if (span->slight) span = leading_to(&op, *span);
      if (!span || (current && span->continues(*current))) continue;
      // A fence counts for its barrier.
      const bool fenced = isa<tile::BarrierOp>(op) && llvm::isa_and_present<tile::FenceOp>(op.getPrevNode());
      OpBuilder builder(fenced ? op.getPrevNode() : &op);
      latest = read_clock(builder, *span);
      current = span;
    }
  }

  DenseMap<Operation*, Operation*> awaited_;
};

}  // namespace

LogicalResult place_clocks(tile::KernelOp kernel) {
  for (const tile::RoleOp role : kernel.getOps<tile::RoleOp>()) Placer().run(role);
  return success();
}

}  // namespace tlc::timeline
