// Lets reductions across warps that do not depend on each other share one barrier. What finishes the first
// waits until the second has posted its parts too. Like steps stand together, so that their shuffles overlap.
//
//   a = reduce(x);  post(a);  sum = combine(a);  b = reduce(y);  post(b);  squares = combine(b)
//     ->  a = reduce(x);  b = reduce(y);  post(a);  post(b);  sum = combine(a);  squares = combine(b)
#include "compiler/infer/join_exchanges.h"

#include "compiler/analysis/accesses.h"

namespace tlc {
namespace {

// Statements that move down together.
class Deferred {
 public:
  explicit Deferred(const DenseSet<Value>& exchanges) : written_(exchanges) {}

  [[nodiscard]] bool must_precede(Operation* op) const {
    bool uses_result = false;
    op->walk([&](Operation* inner) {
      uses_result |= llvm::any_of(inner->getOperands(),
                                  [&](Value value) { return ops.contains(value.getDefiningOp()); });
    });
    return uses_result || llvm::any_of(accesses(op), [&](const Access& access) {
             return written_.contains(access.root) || (access.writes && read_.contains(access.root));
           });
  }

  void add(Operation* op) {
    ops.insert(op);
    for (const Access& access : accesses(op)) (access.writes ? written_ : read_).insert(access.root);
  }

  llvm::SetVector<Operation*> ops;

 private:
  DenseSet<Value> written_;
  DenseSet<Value> read_;
};

// Moving any other statement might keep a large fragment alive, or reorder what can be seen from outside.
bool can_wait(Operation* op, const DenseSet<Value>& exchanges, int64_t most_elements) {
  return isa<tile::ParallelOp, tile::PartialReduceOp>(op) && !contains<tile::PrintOp, tile::CheckOp>(op) &&
         llvm::all_of(accesses(op), [&](const Access& access) {
           return exchanges.contains(access.root) ||
                  (is_fragment(access.root) && tile::buffer_type(access.root).elements() <= most_elements);
         });
}

bool join(const Exchange& earlier, const Exchange& later, const DenseSet<Value>& exchanges) {
  if (earlier.post->getBlock() != later.post->getBlock()) return false;
  Deferred deferred(exchanges);
  for (Operation* op = earlier.post->getNextNode(); op != later.post; op = op->getNextNode()) {
    if (contains<tile::GemmOp>(op)) return false;
    if (!deferred.must_precede(op)) continue;
    if (!can_wait(op, exchanges, tile::buffer_type(earlier.tile).elements())) return false;
    deferred.add(op);
  }
  if (deferred.must_precede(later.post)) return false;
  for (Operation* op : llvm::reverse(deferred.ops)) op->moveAfter(later.post);
  return true;
}

}  // namespace

void join_exchanges(ArrayRef<Exchange> exchanges) {
  while (!exchanges.empty()) {
    DenseSet<Value> tiles = {exchanges.front().tile};
    size_t count = 1;
    while (count < exchanges.size() && join(exchanges[count - 1], exchanges[count], tiles))
      tiles.insert(exchanges[count++].tile);
    Operation* last = exchanges[count - 1].post;
    for (const Exchange& each : exchanges.take_front(count - 1)) each.post->moveBefore(last);
    for (const Exchange& each : llvm::reverse(exchanges.take_front(count)))
      if (each.gather) each.gather->moveAfter(last);
    exchanges = exchanges.drop_front(count);
  }
}

}  // namespace tlc
