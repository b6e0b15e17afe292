// What all parts of the lowering of one kernel share.
#pragma once

#include "compiler/analysis/resources.h"
#include "compiler/budget/shared_map.h"
#include "compiler/lower/code.h"

namespace tlc {

// Named barriers. Warpgroup w waits for its turn at kFirstTurnBarrier + w.
inline constexpr int kBlockBarrier = 0;
inline constexpr int kConsumerBarrier = 1;
inline constexpr int kFirstTurnBarrier = 2;

class Lowering : public Code {
 public:
  explicit Lowering(tile::KernelOp kernel);

  // ---- The boundary between host and kernel

  // The thread value of a scalar of tile IR. One from outside the kernel is passed in or recomputed.
  Value value(Value scalar);
  Int index(Value scalar) { return integer(value(scalar)); }
  Value argument(Value host_value, const llvm::Twine& name);
  // An i32 argument for a host value in [1, kMaxGridBlocks].
  Int count_argument(Value host_value, const llvm::Twine& name);
  Value pointer(Value tensor);
  Int stride(Value tensor, int dim);
  // The arguments are those of thread.make_tensor_map.
  template <typename... Arguments>
  Value tensor_map(Value tensor, Arguments... arguments) {
    return cached(host.make<thread::MakeTensorMapOp>(tensor, arguments...), tile::name_of(tensor) + "_map");
  }
  Value status();
  Value failure_mark();
  Int call_number();
  Value counter();
  // Replaces the tile kernel with what has been written.
  void finish(Value points, Value blocks, int threads, std::optional<int> entry_registers);

  // ---- The running thread

  // Starts the code of the role whose first thread is `first`.
  void enter_role(tile::RoleOp role, int first);
  [[nodiscard]] tile::RoleOp role() const { return role_; }
  Int warp() { return integer(warp_); }  // within the role, over all blocks of a point
  Int block_warp() { return integer(block_warp_); }
  Int lane() { return integer(lane_); }
  Int cluster_rank();
  Value is_first_thread() { return both(warp().equals(0), lane().equals(0)); }
  // A shared-memory address.
  Int shared(int64_t offset) { return integer(shared_base_) + offset; }
  // Runs `body` in one thread of the role, in the way that ptxas wants around TMA.
  // All lanes of that thread's warp `wait` first, since one that waited alone would part from the others.
  void in_one_thread(llvm::function_ref<void()> body, llvm::function_ref<void()> wait = [] {});

  Value declare_registers(const llvm::Twine& name, int64_t count, Type element);
  // Those of a fragment or variable. They last for one grid point.
  Value registers(Value buffer);

  tile::KernelOp kernel;
  ControlArea control;
  Code host;  // writes before the kernel
  mlir::IRMapping values;
  std::vector<std::string> checks;

  bool single_thread = false;  // only one thread runs the code being written
  Block* point_scope = nullptr;
  // False in a block that only makes up the numbers of a cluster.
  Value point_is_real;
  // The slot and phase of each ring, for this role.
  DenseMap<Value, Value> cursors;
  Value meeting_cursor;
  Value handover_cursor;

 private:
  Value cached(Operation* host_op, const llvm::Twine& name);
  int64_t bytes_of_point();
  Value import(Operation* host_op);

  std::unique_ptr<Block> body_;
  Operation* prologue_end_;  // host values are recomputed before this
  SmallVector<Value> arguments_;
  std::vector<std::string> names_;
  tile::RoleOp role_;
  Block* role_scope_ = nullptr;
  Value shared_base_;
  Value block_warp_;
  Value warp_;
  Value lane_;
};

// The lowering of each kind of statement, one file a group.
void lower_block(Lowering& code, Block& block);
void lower_point(Lowering& code, Block& body);
void lower_parallel(Lowering& code, tile::ParallelOp loop);
void lower_gemm(Lowering& code, tile::GemmOp gemm);
void lower_partial_reduce(Lowering& code, tile::PartialReduceOp reduce);
// For a fragment that has a `Folding`: empties its partial results, and folds a term into one of them. A
// product that `may_fuse` is not rounded on its own.
void begin_folding(Lowering& code, Value fragment);
void fold_term(Lowering& code, Value fragment, Int place, Value term, bool may_fuse);
void lower_convert(Lowering& code, tile::ConvertOp convert);
// Of a value of any type; the arguments are those of thread.shuffle.
Value shuffle(Lowering& code, Value value, Value lane, bool butterfly);
void lower_warp_any(Lowering& code, tile::WarpAnyOp any);
void lower_runs(Lowering& code, tile::CopyOp copy);
void lower_copy(Lowering& code, tile::CopyOp copy);
// Brings what a TMA load will read into L2.
void prefetch(Lowering& code, tile::CopyOp load);
void lower_staged_store(Lowering& code, tile::StagedStoreOp store);
// A tl.print or tl.check, by the threads in which `active` holds.
void lower_debug(Lowering& code, Operation* op, ValueRange operands, Value active);
Value lower_no_point_failed(Lowering& code);
// Whether no earlier kernel of the call has failed a check.
Value call_goes_on(Lowering& code);

}  // namespace tlc
