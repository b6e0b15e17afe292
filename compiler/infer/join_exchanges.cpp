// Lets reductions across warps that do not depend on each other share one barrier. What finishes the first
// waits until the second has posted its parts too.
//
//   post(a);  sum = combine(a);  post(b);  squares = combine(b)
//     ->  post(a);  post(b);  sum = combine(a);  squares = combine(b)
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
      uses_result |= llvm::any_of(inner->getOperands(), [&](Value value) { return ops.contains(value.getDefiningOp()); });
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
  DenseSet<Value> joined;
  for (size_t next = 1; next < exchanges.size(); ++next) {
    joined.insert(exchanges[next - 1].tile);
    if (!join(exchanges[next - 1], exchanges[next], joined)) joined.clear();
  }
}

}  // namespace tlc
