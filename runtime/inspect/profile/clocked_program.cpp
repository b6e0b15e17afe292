// Takes a program through the compiler with clock reads, and launches it with a tensor for their records.
#include "runtime/inspect/profile/clocked_program.h"

#include "compiler/driver/pipeline.h"
#include "compiler/plan/extract.h"
#include "runtime/cpu/launch/cpu_launch.h"
#include "runtime/inspect/profile/records.h"
#include "runtime/jit/compile/machine_code.h"
#include "runtime/jit/compile/nvrtc.h"
#include "runtime/jit/compile/variant.h"
#include "runtime/launcher/dispatch/dispatcher.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

// Has one variant, and is given only the launch that it was made for.
class OneVariant final : public Dispatcher {
 public:
  OneVariant(std::shared_ptr<ParsedModule> lowered, plan::Plan plan, SharedBinary binary, tl::Device device)
      : Dispatcher(plan.signature, device),
        lowered_(std::move(lowered)),
        plan_(std::move(plan)),
        binary_(std::move(binary)) {}

  void prepare(gpu::Context* context, const Launch&, tl::Coverage) override { load(*context, binary_); }

 private:
  gpu::LoadedPlan& on_miss(gpu::Context& context, const Launch&) override { return load(context, binary_); }

  void launch_on_cpu(Launch& launch) override {
    cpu::Console console;
    launch_on_sim(lowered_->program(), plan_, launch, /*seed=*/0, console);
  }

  std::shared_ptr<ParsedModule> lowered_;
  plan::Plan plan_;
  SharedBinary binary_;
};

void check_options(tl::Device device, const tl::TimelineOptions& options) {
  if (device == tl::Device::ref)
    throw_error("a timeline needs the device gpu or sim; ref runs no compiled code");
  if (options.blocks < 1 || options.blocks > timeline::kMaxBlocks)
    throw_error("a timeline records 1 to {} blocks, not {}", timeline::kMaxBlocks, options.blocks);
  if (options.spans < 1 || options.spans > timeline::kMaxSpans)
    throw_error("a timeline keeps 1 to {} spans a warpgroup, not {}", timeline::kMaxSpans, options.spans);
}

}  // namespace

ClockedProgram::ClockedProgram(const tl::Program& program, tl::Arguments arguments, tl::Device device,
                               const tl::TimelineOptions& options, std::string_view arch)
    : lowered_(std::make_shared<ParsedModule>(program)), arguments_(arguments.begin(), arguments.end()) {
  check_options(device, options);
  const bool is_gpu = device == tl::Device::gpu;
  const Launch launch = tlc::bind(lowered_->take(plan::extract_signature(lowered_->program())), arguments);
  if (arch.empty()) arch = is_gpu ? gpu::Context::current().target().name : kDefaultTarget;
  specialize(lowered_->program(), Specialization(checked_architecture(arch), launch));
  lowered_->check(
      lower_to_threads(lowered_->module(), {.workarounds = nvrtc_workarounds(), .with_clocks = true}));
  recording_ = lowered_->take(timeline::record_clocks(lowered_->program(), options.blocks, options.spans));
  plan_ = lowered_->take(plan::extract_plan(lowered_->program()));
  // A lowered program has no grids, and a launch with none counts as empty.
  for (const plan::Kernel& kernel : plan_.kernels) plan_.signature.grids.push_back({kernel.points});

  on_host_ = tl::HostTensor(tl::i32, {std::ssize(recording_.rows), recording_.row_words});
  std::fill_n(static_cast<uint32_t*>(on_host_.data()), on_host_.elements(), 0);
  if (is_gpu) {
    binary_ = std::make_shared<Binary>(compile_threads(*lowered_, plan_).binary);
    on_gpu_ = tl::GpuTensor(on_host_);
  }
  arguments_.emplace_back(recording_.tensor, is_gpu ? tl::TensorView(on_gpu_) : tl::TensorView(on_host_));
  executable_.emplace(std::make_shared<OneVariant>(lowered_, plan_, binary_, device));
}

tl::Timeline ClockedProgram::timeline() const {
  executable_->synchronize();
  tl::Timeline timeline = read_records(recording_, binary_ ? tl::HostTensor(on_gpu_) : on_host_);
  for (const plan::Kernel& kernel : plan_.kernels) timeline.kernels.push_back(kernel.name);
  return timeline;
}

}  // namespace tlc

tl::Timeline tl::record_timeline(const Program& program, Arguments arguments, Device device,
                                 const TimelineOptions& options, std::string_view arch) {
  const tlc::ClockedProgram clocked(program, arguments, device, options, arch);
  clocked.run();
  return clocked.timeline();
}
