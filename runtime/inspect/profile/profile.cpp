// Times a program, counts its work, and sets both against the card.
#include <tl/profile.h>

#include "compiler/plan/extract.h"
#include "llvm/Support/xxhash.h"
#include "runtime/inspect/profile/clocked_program.h"
#include "runtime/jit/program/flops.h"
#include "runtime/launcher/gpu/loaded_plan.h"
#include "runtime/launcher/gpu/timing.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

// The cycle counter wraps after about two seconds.
constexpr double kLongestTimelineMs = 1000;
constexpr double kDistortingOverhead = 0.1;

void add_bytes(tl::Profile& profile, tile::ProgramOp program, const Launch& launch) {
  profile.requested_bytes = 0;
  for (auto [op, bound] :
       llvm::zip_equal(llvm::to_vector(program.getOps<tile::TensorOp>()), launch.tensors)) {
    tile::TensorOp tensor = op;
    const auto size = static_cast<double>(bound.view.elements() * tl::dtype_bytes(bound.view.dtype()));
    for (const bool writes : {false, true}) {
      const std::optional<double> requested = count_bytes(program, launch, tensor, writes);
      // What a program writes and reads back may stay in the cache.
      const bool must_move = tensor.getUse() == tile::TensorUse::InOut ||
                             tensor.getUse() == (writes ? tile::TensorUse::Output : tile::TensorUse::Input);
      if (must_move) profile.bytes += static_cast<int64_t>(std::min(size, requested.value_or(size)));
      profile.requested_bytes = requested && profile.requested_bytes
                                    ? std::optional(*profile.requested_bytes + *requested)
                                    : std::nullopt;
    }
  }
}

void find_peaks(tl::Profile& profile, const gpu::Context& context, double slowness) {
  const double kilohertz = context.attribute(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  profile.peak_tflops =
      kilohertz * context.multiprocessors() * context.target().tensor_flops_per_cycle / slowness / 1e9;
  profile.peak_gigabytes_per_second = context.peak_bytes_per_ns();
}

std::vector<tl::KernelProfile> describe_kernels(const tl::CompiledProgram& compiled, tl::Arguments arguments,
                                                Launch launch, gpu::Context& context) {
  const gpu::LoadedPlan loaded(
      context,
      std::make_shared<Binary>(Binary{.plan = plan::plan_from_json(compiled.emit(tl::Form::plan, arguments)),
                                      .cubin = compiled.emit(tl::Form::cubin, arguments),
                                      .ptx = compiled.emit(tl::Form::ptx, arguments)}));
  add_scratch(loaded.plan(), launch);
  const plan::Numbers numbers = evaluate_plan(loaded.plan(), launch, context.multiprocessors());
  const int threads = context.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR);
  std::vector<tl::KernelProfile> kernels;
  for (auto [index, info] : llvm::enumerate(compiled.kernels(arguments))) {
    tl::KernelProfile& kernel = kernels.emplace_back(tl::KernelProfile{info});
    const plan::Kernel& planned = loaded.plan().kernels[index];
    const gpu::LoadedPlan::Residence residence = loaded.residence(index);
    kernel.grid_points = numbers[planned.points].value;
    kernel.blocks = std::max<int64_t>(numbers[planned.blocks].value, 0);
    kernel.blocks_per_sm = residence.on_multiprocessor;
    kernel.occupancy = static_cast<double>(kernel.blocks_per_sm * kernel.threads) / threads;
    // A persistent kernel has fewer blocks than points, and a split product has more.
    const bool persists = kernel.blocks > 0 && kernel.blocks < kernel.grid_points;
    const int64_t at_once = persists ? std::min<int64_t>(kernel.blocks, residence.on_gpu) : residence.on_gpu;
    kernel.waves =
        static_cast<double>(std::max(kernel.grid_points, kernel.blocks)) / static_cast<double>(at_once);
  }
  return kernels;
}

void add_warnings(tl::Timeline& timeline, ArrayRef<tl::KernelProfile> plain,
                  ArrayRef<tl::KernelInfo> clocked) {
  if (timeline.overhead > kDistortingOverhead)
    timeline.warnings.emplace_back(
        "the clock reads cost over 10%, so short statements and waits look too long");
  for (auto [before, after] : llvm::zip_equal(plain, clocked)) {
    if (after.serialized_wgmma && !before.serialized_wgmma)
      timeline.warnings.push_back(
          fmt::format("with the clock reads, ptxas serialises the wgmma of {}", after.name));
    if (after.spill_store_bytes > before.spill_store_bytes) {
      timeline.warnings.push_back(fmt::format("with the clock reads, {} spills {} bytes and not {}",
                                              after.name, after.spill_store_bytes, before.spill_store_bytes));
    }
  }
}

// Of the statements and their lines, and not of the folders that their files are in.
std::string fingerprint_of(tile::ProgramOp program) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  program.print(stream);
  program.walk([&](Operation* op) {
    if (const auto line = op->getLoc()->findInstanceOf<mlir::FileLineColLoc>())
      stream << line.getLine() << ' ';
  });
  return fmt::format("{:016x}", llvm::xxh3_64bits(text));
}

}  // namespace
}  // namespace tlc

namespace tl {

namespace gpu = tlc::gpu;

std::string fingerprint(const Program& program) {
  return tlc::fingerprint_of(tlc::ParsedModule(program).program());
}

Profile profile(const Program& program, Arguments arguments, const ProfileOptions& options) {
  if (const std::optional<std::string> problem = gpu_problem())
    throw Error("profile needs a GPU, and " + *problem);
  tlc::ParsedModule source(program);
  const tlc::plan::Signature signature = source.take(tlc::plan::extract_signature(source.program()));
  const tlc::Launch launch = tlc::bind(signature, arguments);
  if (launch.idle)
    tlc::throw_error("{}: there is nothing to time: with these sizes every grid is empty", signature.name);
  const CompiledProgram compiled(program, {.arch = options.arch});
  // This also makes the tensors' context the current one.
  compiled.prepare(arguments, Coverage::exact);
  std::vector<std::function<void()>> contenders = {
      [&] { compiled.launch(arguments, nullptr, kPooledWorkspace); }};
  contenders[0]();
  compiled.synchronize();
  gpu::Context& context = gpu::Context::current();

  Profile profile{.program = signature.name,
                  .fingerprint = tlc::fingerprint_of(source.program()),
                  .gpu = context.name(),
                  .arch = options.arch.empty() ? std::string(context.target().name) : options.arch,
                  .warm = options.warm,
                  .repeats = options.repeats,
                  .flops = tlc::count_flops(source.program(), launch),
                  .kernels = tlc::describe_kernels(compiled, arguments, launch, context)};
  for (auto [size, number] : llvm::zip_equal(signature.sizes, launch.sizes))
    profile.sizes.emplace_back(size.name, number.value);
  tlc::add_bytes(profile, source.program(), launch);
  const double flops = profile.flops.value_or(0);
  tlc::find_peaks(
      profile, context,
      flops > 0
          ? tlc::count_half_precision_flops(source.program(), launch, context.target()).value_or(flops) /
                flops
          : 1);

  std::optional<tlc::ClockedProgram> clocked;
  if (options.timeline) {
    clocked.emplace(program, arguments, Device::gpu, *options.timeline, profile.arch);
    contenders.emplace_back([&] { clocked->launch(); });
  }
  const std::vector<gpu::Times> times =
      gpu::time_in_turns(contenders, {.repeats = options.repeats}, /*rewarm=*/options.warm);
  compiled.synchronize();
  profile.min_ms = times[0].quantile(0);
  profile.lower_quartile_ms = times[0].quantile(0.25);
  profile.median_ms = times[0].quantile(0.5);
  profile.upper_quartile_ms = times[0].quantile(0.75);
  profile.max_ms = times[0].quantile(1);
  if (!clocked) return profile;

  if (profile.median_ms > tlc::kLongestTimelineMs)
    tlc::throw_error("a timeline is of at most 1 s, and a launch takes {:.0f} ms; use smaller sizes",
                     profile.median_ms);
  Timeline& timeline = profile.timeline.emplace(clocked->timeline());
  // The products of a multiprocessor's other blocks are not recorded.
  for (Timeline::Site& site : timeline.sites) {
    const KernelProfile& kernel = profile.kernels[site.kernel];
    if (kernel.blocks_per_sm > 1 && kernel.blocks > context.multiprocessors()) site.tensor_cycles = 0;
  }
  estimate_tensor_cores(timeline);
  timeline.overhead = times[1].quantile(0.5) / profile.median_ms - 1;
  tlc::add_warnings(timeline, profile.kernels, clocked->binary().kernels);
  return profile;
}

Sweep sweep(std::string name, const std::vector<std::string>& values,
            const std::function<Profile(const std::string& value)>& measure) {
  Sweep sweep{.name = std::move(name)};
  for (const std::string& value : values) {
    Sweep::Point& point = sweep.points.emplace_back(Sweep::Point{.value = value});
    try {
      point.profile = measure(value);
    } catch (const Error& error) {
      point.error = error.what();
    }
  }
  return sweep;
}

}  // namespace tl
