#include "tests/sim/deletions.h"

#include "compiler/plan/extract.h"
#include "compiler/thread/ops.h"
#include "runtime/cpu/common/report.h"
#include "runtime/cpu/launch/cpu_launch.h"
#include "runtime/jit/compile/variant.h"
#include "tests/ref/host_tensor.h"

namespace tlc {
namespace {

bool synchronizes(Operation* op) {
  if (auto sync = dyn_cast<thread::SyncWarpOp>(op)) return !sync.getMeetOnly();
  return isa<thread::BarrierOp, thread::ClusterSyncOp, thread::FenceOp, thread::CommitOp, thread::WaitOp,
             thread::MbarrierWaitOp, thread::MbarrierArriveOp, thread::MbarrierExpectOp,
             thread::CpAsyncArriveOp>(op);
}

// Random tensors for one set of sizes.
class Trial {
 public:
  Trial(const tl::CompiledProgram& reference, const Inputs& inputs) {
    std::vector<size_t> outputs;
    const tl::Shapes shapes = reference.shapes(inputs.sizes);
    for (const tl::Signature::TensorEntry& entry : reference.signature().tensors) {
      if (entry.use == tl::Use::workspace) continue;
      tensors_.push_back(tl::HostTensor::random(entry.dtype, shapes.tensors.at(entry.name), tensors_.size()));
      if (entry.use == tl::Use::output) outputs.push_back(tensors_.size() - 1);
      const tl::HostTensor& tensor = tensors_.back();
      std::vector<double> values = tensor.values();
      for (double& value : values)
        value = tensor.dtype() == tl::i32 ? static_cast<double>(inputs.lengths) : value * inputs.deviation;
      if (inputs.change) inputs.change(entry.name, values);
      tensor.assign(values);
    }
    expected_ = tensors_;
    reference.run(std::vector<tl::Argument>(expected_.begin(), expected_.end()));
    for (const size_t output : outputs) tensors_[output].poison();
  }

  Launch launch(const plan::Signature& signature) const { return tlc::bind(signature, arguments()); }

  // The simulator's report, or nothing.
  std::string simulate(Variant& variant) const {
    Launch bound = launch(variant.plan().signature);
    cpu::Console console;
    return error_of([&] { launch_on_sim(variant.lowered().program(), variant.plan(), bound, 0, console); });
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

}  // namespace

void delete_each(const tl::Program& program, const std::vector<Inputs>& all_inputs,
                 std::vector<Exception> exceptions, const std::vector<int>& elsewhere) {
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

  const auto is_reported = [&] {
    return llvm::any_of(trials, [&](const Trial& trial) { return !trial.simulate(variant).empty(); });
  };
  std::vector<Operation*> candidates;
  int launch = 0;
  for (Operation& kernel : variant.lowered().program().getRegion().front()) {
    if (kernel.getNumRegions() == 0 || llvm::is_contained(elsewhere, launch++)) continue;
    kernel.walk([&](Operation* op) {
      if (synchronizes(op)) candidates.push_back(op);
    });
  }
  for (auto [number, op] : llvm::enumerate(candidates)) {
    Block* block = op->getBlock();
    const Block::iterator place = std::next(op->getIterator());
    op->remove();
    const bool reported = is_reported();
    block->getOperations().insert(place, op);
    if (reported) continue;
    const std::string text = text_of(op);
    const auto exception = llvm::find_if(
        exceptions, [&](Exception kind) { return kind.count > 0 && text.starts_with(kind.start); });
    if (exception != exceptions.end()) {
      --exception->count;
    } else {
      OpBuilder builder(op);
      const Value wild = arith::ConstantIntOp::create(builder, op->getLoc(), 1 << 30, 32);
      Operation* probe = thread::MbarrierWaitOp::create(builder, op->getLoc(), wild, wild);
      const bool runs = is_reported();
      probe->erase();
      ADD_FAILURE() << cpu::line_of(op) << (runs ? ": nothing is reported without " : ": no input reaches ")
                    << text << ", synchronising operation " << number << " of " << candidates.size();
    }
  }
  for (const auto& [start, count] : exceptions) EXPECT_EQ(count, 0) << "no longer an exception: " << start;
  testing::Test::RecordProperty("deletions", static_cast<int>(candidates.size()));
}

}  // namespace tlc
