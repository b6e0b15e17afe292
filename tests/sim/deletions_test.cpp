// Deletes each barrier, wait and fence of each shipped kernel in turn, and expects the simulator to object.
// That shows that it can fail, and keeps account of the synchronisation that the compiler emits in vain.
#include <tl/kernels.h>

#include "compiler/plan/extract.h"
#include "compiler/thread/ops.h"
#include "runtime/compile/variant.h"
#include "runtime/cpu/report.h"
#include "runtime/launch/cpu_launch.h"
#include "tests/ref/host_tensor.h"

namespace tlc {
namespace {

namespace kernels = tl::kernels;

struct Inputs {
  std::vector<tl::Argument> sizes;
  double deviation = 1;
};

// One operation whose text starts like this may go unreported.
using Allowance = std::string_view;

// Precautions against what the hardware does not document, and the simulator therefore cannot see.
// The first warpgroup takes the last turn of a ping-pong, so that no barrier is left half full at exit.
constexpr Allowance kLastTurn = "thread.barrier";
// A thread does not exit before its own cp.async have landed, even if others have waited for them.
constexpr Allowance kLastCopyCommit = "thread.commit cp_async";
constexpr Allowance kLastCopyWait = "thread.wait cp_async pending 0";

// Needed after a loop of no iterations. The compiler does not know that the grid is then empty too.
// Otherwise the ring of K implies the release of Q, and the loop has waited for the last tile's TMA stores.
constexpr Allowance kReleaseOfQ = "thread.mbarrier_arrive";
constexpr Allowance kAcquireOfQ = "thread.mbarrier_wait";
constexpr Allowance kFirstStoreWait = "thread.wait tma_store";

// Redundant. A product of two cp.async tiles fences after each, and the first two loads of a cp.async
// pipeline are groups of their own although one wait covers both.
constexpr Allowance kFenceOfFirstOperand = "thread.fence async_proxy";
constexpr Allowance kFirstCopyCommit = "thread.commit cp_async";

bool synchronizes(Operation* op) {
  return isa<thread::BarrierOp, thread::ClusterSyncOp, thread::SyncWarpOp, thread::FenceOp, thread::CommitOp,
             thread::WaitOp, thread::MbarrierWaitOp, thread::MbarrierArriveOp, thread::MbarrierExpectOp,
             thread::CpAsyncArriveOp>(op);
}

// Random tensors for one set of sizes.
class Trial {
 public:
  Trial(const tl::CompiledProgram& reference, const Inputs& inputs) {
    const tl::Shapes shapes = reference.shapes(inputs.sizes);
    for (const tl::Signature::TensorEntry& entry : reference.signature().tensors)
      tensors_.push_back(tl::HostTensor::random(entry.dtype, shapes.tensors.at(entry.name), tensors_.size()));
    for (const tl::HostTensor& tensor : tensors_) {
      std::vector<double> values = tensor.values();
      for (double& value : values) value *= inputs.deviation;
      tensor.assign(values);
    }
    reference.run(arguments());
    expected_ = tensors_;
    for (auto [entry, tensor] : llvm::zip(reference.signature().tensors, tensors_))
      if (entry.use == tl::Use::output) tensor.poison();
  }

  Launch launch(const plan::Signature& signature) const { return tlc::bind(signature, arguments()); }

  // The simulator's report, or nothing.
  std::string simulate(Variant& variant) const {
    Launch bound = launch(variant.plan().signature);
    std::string printed;
    return error_of([&] { launch_on_sim(variant.lowered().program(), variant.plan(), bound, 0, printed); });
  }

  void expect_reference_results() const {
    for (auto [got, want] : llvm::zip(tensors_, expected_)) {
      const tl::Comparison comparison = tl::compare(got, want, 0.01);
      EXPECT_TRUE(comparison) << comparison.message;
    }
  }

 private:
  std::vector<tl::Argument> arguments() const { return {tensors_.begin(), tensors_.end()}; }

  std::vector<tl::HostTensor> tensors_, expected_;
};

std::string text_of(Operation* op) {
  std::string text;
  llvm::raw_string_ostream(text) << *op;
  return text;
}

// Between them, the inputs must wrap every ring, give persistent blocks several tiles, and take every path.
void delete_each(const tl::Program& program, const std::vector<Inputs>& all_inputs,
                 std::vector<Allowance> allowances = {}) {
  const tl::CompiledProgram reference(program, {.device = tl::Device::ref});
  std::vector<Trial> trials;
  for (const Inputs& inputs : all_inputs) trials.emplace_back(reference, inputs);
  ParsedModule source(program);
  const plan::Signature signature = source.take(plan::extract_signature(source.program()));
  Variant variant(program, Specialization("sm_90a", trials[0].launch(signature)));
  for (const Trial& trial : trials) {
    ASSERT_TRUE(variant.suits(Specialization("sm_90a", trial.launch(signature))));
    ASSERT_EQ(trial.simulate(variant), "");
    trial.expect_reference_results();
  }

  std::vector<Operation*> candidates;
  variant.lowered().module().walk([&](Operation* op) {
    if (synchronizes(op)) candidates.push_back(op);
  });
  for (auto [number, op] : llvm::enumerate(candidates)) {
    Block* block = op->getBlock();
    const Block::iterator place = std::next(op->getIterator());
    op->remove();
    const bool reported =
        llvm::any_of(trials, [&](const Trial& trial) { return !trial.simulate(variant).empty(); });
    block->getOperations().insert(place, op);
    if (reported) continue;
    const std::string text = text_of(op);
    const auto allowance =
        llvm::find_if(allowances, [&](Allowance start) { return text.starts_with(start); });
    if (allowance != allowances.end()) {
      allowances.erase(allowance);
    } else {
      ADD_FAILURE() << cpu::line_of(op) << ": nothing is reported without " << text
                    << ", synchronising operation " << number << " of " << candidates.size();
    }
  }
  testing::Test::RecordProperty("deletions", static_cast<int>(candidates.size()));
}

TEST(Deletions, Gemm) { delete_each(kernels::gemm(), {{{{"M", 1100}, {"N", 48}, {"K", 320}}}}); }

TEST(Deletions, GemmInClusters) {
  delete_each(kernels::gemm({.schedule = {.grid = {.cluster = 2}}}),
              {{{{"M", 1100}, {"N", 48}, {"K", 320}}}});
}

TEST(Deletions, GemmFromAQueue) {
  delete_each(kernels::gemm({.schedule = {.grid = {.persistence = tl::Persistence::queue}}}),
              {{{{"M", 1100}, {"N", 48}, {"K", 320}}}, {{{"M", 2100}, {"N", 48}, {"K", 64}}}});
}

TEST(Deletions, GemmWithoutTma) {
  delete_each(kernels::gemm({.tiles = {128, 128, 64}, .schedule = {.grid = {.tma = false}}}),
              {{{{"M", 1100}, {"N", 48}, {"K", 448}}}},
              {kFenceOfFirstOperand, kLastCopyCommit, kLastCopyWait});
}

TEST(Deletions, GemmWithoutWgmma) {
  const tl::GridOptions grid = {.warp_specialize = false, .tma = false, .wgmma = false};
  delete_each(kernels::gemm({.tiles = {128, 128, 64}, .schedule = {.grid = grid}}),
              {{{{"M", 100}, {"N", 48}, {"K", 448}}}}, {kFirstCopyCommit, kLastCopyWait});
}

TEST(Deletions, Attention) {
  delete_each(kernels::attention(), {{{{"B", 1}, {"H", 5}, {"Sq", 200}, {"Sk", 600}}}}, {kLastTurn});
}

TEST(Deletions, CausalAttention) {
  delete_each(kernels::attention({.head_dim = 64, .causal = kernels::Causal::bottom_right}),
              {{{{"B", 1}, {"H", 2}, {"Sq", 800}, {"Sk", 600}}}}, {kLastTurn});
}

TEST(Deletions, MergeState) {
  delete_each(kernels::merge_state(kernels::LogBase::e), {{{{"T", 37}, {"H", 4}}}});
}

// At this deviation, rows pass the sum at which they are rescaled in the last two blocks of keys.
TEST(Deletions, Retention) {
  delete_each(kernels::retention(), {{{{"B", 1}, {"S", 208}, {"H", 3}}, 2.5}},
              {kReleaseOfQ, kAcquireOfQ, kFirstStoreWait});
}

TEST(Deletions, RetentionScheduled) {
  delete_each(kernels::retention_scheduled(), {{{{"B", 1}, {"S", 208}, {"H", 3}}}},
              {kReleaseOfQ, kAcquireOfQ});
}

}  // namespace
}  // namespace tlc
