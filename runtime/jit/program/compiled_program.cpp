// A program that compiles its variants as they are needed, through the cache.
#include <tl/runtime.h>

#include <set>

#include "compiler/plan/extract.h"
#include "runtime/cpu/launch/cpu_launch.h"
#include "runtime/jit/cache/cache.h"
#include "runtime/jit/compile/forecast.h"
#include "runtime/jit/compile/variant.h"
#include "runtime/jit/program/flops.h"
#include "runtime/jit/program/lengths.h"
#include "runtime/jit/program/tile_bounds.h"
#include "runtime/launcher/dispatch/bundle.h"
#include "runtime/launcher/dispatch/dispatcher.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

class Jit final : public Dispatcher {
 public:
  Jit(tl::Program program, tl::CompileOptions options, std::unique_ptr<ParsedModule> source)
      : Dispatcher(source->take(plan::extract_signature(source->program())), options.device),
        program_(std::move(program)),
        options_(std::move(options)),
        source_(std::move(source)),
        cache_(options_.cache) {
    if (!options_.arch.empty()) checked_architecture(options_.arch);
  }

  [[nodiscard]] const tl::Program& program() const { return program_; }
  [[nodiscard]] ParsedModule& source() const { return *source_; }

  [[nodiscard]] Launch bind(tl::Arguments arguments) const {
    return tlc::bind(signature(), arguments, {.sizes = Omissions::Sizes::Unknown});
  }

  // For the context's GPU, if there is one.
  [[nodiscard]] Specialization specialization(const Launch& launch,
                                              const gpu::Context* context = nullptr) const {
    if (!options_.arch.empty()) return {options_.arch, launch};
    return {context != nullptr ? context->target().name : kDefaultTarget, launch};
  }

  Variant& lowered(const Specialization& wanted) {
    return lowered_.find_or_add([&](const Variant& variant) { return variant.suits(wanted); },
                                [&] { return Variant(program_, wanted); });
  }

  // `purpose` says what code is for that no launch has asked for.
  const SharedBinary& binary(const Specialization& wanted, std::string_view purpose = "") {
    return keep(wanted, purpose, [&] { return fetch(wanted); });
  }

  // The variants that `coverage` takes, that of the launch first.
  std::vector<SharedBinary> binaries(const Launch& launch, const Specialization& wanted,
                                     tl::Coverage coverage) {
    const std::scoped_lock lock(covering_);
    std::vector<SharedBinary> found = {binary(wanted)};
    for (size_t seen = 0; coverage >= tl::Coverage::lengths && seen < found.size();) {
      seen = found.size();
      llvm::append_range(found, in_parallel(at_other_lengths(signature(), launch, wanted, found)));
    }
    for (const tl::Coverage step : {tl::Coverage::sizes, tl::Coverage::layouts}) {
      const Specialization wider = wanted.widened(signature(), step);
      const auto serves = [&](const SharedBinary& code) { return wider.fitness(code->plan).has_value(); };
      if (step > coverage || llvm::any_of(found, serves)) continue;
      const std::string_view purpose =
          step == tl::Coverage::sizes ? "sizes that misalign rows" : "tensors with any strides";
      try {
        found.push_back(binary(wider, purpose));
      } catch (const tl::Error& error) {
        throw_error("{}\nnote: that is the code for {}; a narrower coverage does without it", error.what(),
                    purpose);
      }
    }
    return found;
  }

  void prepare(gpu::Context* context, const Launch& launch, tl::Coverage coverage) override {
    const Specialization wanted = specialization(launch, context);
    if (device() == tl::Device::sim) lowered(wanted);
    if (device() != tl::Device::gpu) return;
    const std::vector<SharedBinary> found = binaries(launch, wanted, coverage);
    for (const SharedBinary& binary : found) {
      try {
        load(*context, binary);
      } catch (const tl::Error&) {
        // As for code that does not compile, the error waits for a length that needs it.
        if (binary == found.front() || coverage > tl::Coverage::lengths) throw;
      }
    }
  }

  [[nodiscard]] bool is_prepared(const gpu::Context* context, const Launch& launch) const override {
    if (device() == tl::Device::gpu) return Dispatcher::is_prepared(context, launch);
    return device() == tl::Device::ref || find_lowered(specialization(launch)) != nullptr;
  }

  [[nodiscard]] std::vector<tl::Diagnostic> diagnostics() const {
    std::vector<std::vector<tl::Diagnostic>> newest_first = {cache_.warnings()};
    for (const auto& [binary, purpose] : binaries_) {
      for (tl::Diagnostic& diagnostic : newest_first.emplace_back(binary->diagnostics))
        if (!purpose.empty()) diagnostic.text += fmt::format(" (in the code for {})", purpose);
    }
    for (Variant& variant : lowered_) newest_first.push_back(variant.diagnostics());
    newest_first.push_back(source_->diagnostics());
    std::vector<tl::Diagnostic> all;
    std::set<std::string> seen;
    for (const std::vector<tl::Diagnostic>& diagnostics : llvm::reverse(newest_first))
      for (const tl::Diagnostic& diagnostic : diagnostics)
        if (seen.insert(diagnostic.text).second) all.push_back(diagnostic);
    return all;
  }

  [[nodiscard]] tl::CodeSources code_sources() const { return cache_.sources(); }

 private:
  struct Compiled {
    SharedBinary binary;
    std::string_view purpose;
  };

  [[nodiscard]] Variant* find_lowered(const Specialization& wanted) const {
    return lowered_.find([&](const Variant& variant) { return variant.suits(wanted); });
  }

  // The IR takes megabytes, and is kept only for those who ask for it.
  [[nodiscard]] Binary compile(const Specialization& wanted) const {
    Variant* variant = find_lowered(wanted);
    return variant != nullptr ? variant->compile() : Variant(program_, wanted).compile();
  }

  SharedBinary fetch(const Specialization& wanted) {
    return cache_.get(program_, wanted, [&] { return compile(wanted); });
  }

  static auto is_for(const Specialization& wanted) {
    return [&wanted](const Compiled& code) {
      return code.binary->plan.target == wanted.target && wanted.gives(code.binary->plan);
    };
  }

  const SharedBinary& keep(const Specialization& wanted, std::string_view purpose,
                           llvm::function_ref<SharedBinary()> get) {
    return binaries_.find_or_add(is_for(wanted), [&] { return Compiled{get(), purpose}; }).binary;
  }

  // Leaves out those that do not compile: a launch that needs one gets its error.
  std::vector<SharedBinary> in_parallel(const std::vector<Specialization>& lengths) {
    std::vector<std::future<SharedBinary>> fetches;
    fetches.reserve(lengths.size());
    for (const Specialization& wanted : lengths) {
      fetches.push_back(std::async([&] {
        const Compiled* kept = binaries_.find(is_for(wanted));
        return kept != nullptr ? kept->binary : fetch(wanted);
      }));
    }
    std::vector<SharedBinary> found;
    for (auto [wanted, fetched] : llvm::zip_equal(lengths, fetches)) {
      try {
        found.push_back(keep(wanted, "other lengths", [code = fetched.get()] { return code; }));
      } catch (const tl::Error&) {
        continue;
      }
    }
    return found;
  }

  gpu::LoadedPlan& on_miss(gpu::Context& context, const Launch& launch) override {
    if (options_.compile_on_launch) {
      prepare(&context, launch, tl::Coverage::lengths);
      return load(context, binary(specialization(launch, &context)));
    }
    if (gpu::LoadedPlan* closest = closest_loaded(context, launch)) return *closest;
    throw_error(
        "{} has no code on GPU {} for these tensors ({}), and compile_on_launch is off; prepare it first",
        signature().name, context.ordinal(), describe_layouts(launch));
  }

  void launch_on_cpu(Launch& launch) override {
    std::string printed;
    cpu::Console console(options_.print ? &printed : nullptr, options_.poll);
    try {
      run_on_cpu(launch, console);
    } catch (...) {
      // What a program printed before its fault is the best clue to it.
      if (!printed.empty()) options_.print(printed);
      throw;
    }
    if (!printed.empty()) options_.print(printed);
  }

  void run_on_cpu(Launch& launch, cpu::Console& console) {
    const auto poll = [&] { console.poll(); };
    if (device() == tl::Device::ref) {
      const auto lock = source_->lock(poll);
      return launch_on_ref(source_->program(), signature(), launch, console);
    }
    Variant& chosen = lowered(specialization(launch));
    with_tile_bounds_checked(*source_, signature(), launch, console, [&] {
      const auto lock = chosen.lowered().lock(poll);
      launch_on_sim(chosen.lowered().program(), chosen.plan(), launch, options_.seed, console);
    });
  }

  const tl::Program program_;
  const tl::CompileOptions options_;
  const std::unique_ptr<ParsedModule> source_;
  Cache cache_;
  AppendList<Variant> lowered_;
  AppendList<Compiled> binaries_;
  std::mutex covering_;  // so that threads do not fetch the same lengths' code side by side
};

Jit& jit_of(const tl::CompiledProgram& program) { return static_cast<Jit&>(program.dispatcher()); }

}  // namespace
}  // namespace tlc

namespace tl {

using tlc::Jit;
using tlc::jit_of;

std::vector<std::string> architectures() {
  std::vector<std::string> names;
  for (const tlc::Target& target : tlc::targets()) names.emplace_back(target.name);
  return names;
}

int64_t max_shared_bytes(std::string_view arch) {
  return tlc::find_target(tlc::checked_architecture(arch))->shared_bytes;
}

int64_t multiprocessors(std::string_view arch, int cluster) {
  return tlc::find_target(tlc::checked_architecture(arch))->multiprocessors_for(cluster);
}

std::string gpu_architecture(int gpu) {
  return std::string((gpu < 0 ? tlc::gpu::Context::current().target() : tlc::gpu::Device(gpu).target()).name);
}

CompiledProgram::CompiledProgram(const Program& program, CompileOptions options)
    : Executable(
          std::make_shared<Jit>(program, std::move(options), std::make_unique<tlc::ParsedModule>(program))) {}

std::optional<double> CompiledProgram::flops(Arguments arguments) const {
  const Jit& jit = jit_of(*this);
  const tlc::Launch launch =
      tlc::bind(jit.signature(), arguments, {.sizes = tlc::Omissions::Sizes::Examples});
  const auto lock = jit.source().lock();
  return tlc::count_flops(jit.source().program(), launch);
}

std::vector<ExpectedTime> CompiledProgram::expected_times(Arguments arguments) const {
  const Jit& jit = jit_of(*this);
  const tlc::Launch launch = jit.bind(arguments);
  return tlc::expected_times(jit.program(), jit.specialization(launch), launch);
}

std::string CompiledProgram::emit(Form form, Arguments arguments) const {
  Jit& jit = jit_of(*this);
  if (form == Form::tile) return jit.program().tile_ir;
  const tlc::Specialization wanted = jit.specialization(jit.bind(arguments));
  switch (form) {
    case Form::thread: return jit.lowered(wanted).thread_ir();
    case Form::cuda: return jit.lowered(wanted).cuda();
    case Form::ptx: return jit.binary(wanted)->ptx;
    case Form::plan: return tlc::plan::to_json(jit.binary(wanted)->plan);
    default: return jit.binary(wanted)->cubin;
  }
}

std::vector<KernelInfo> CompiledProgram::kernels(Arguments arguments) const {
  Jit& jit = jit_of(*this);
  return jit.binary(jit.specialization(jit.bind(arguments)))->kernels;
}

std::string CompiledProgram::bundle(Arguments arguments, const BundleOptions& options) const {
  Jit& jit = jit_of(*this);
  const tlc::Launch launch = jit.bind(arguments);
  tlc::Specialization wanted = jit.specialization(launch);
  std::set<std::string_view> targets;
  for (const std::string& name : options.architectures) targets.insert(tlc::checked_architecture(name));
  if (targets.empty()) targets.insert(wanted.target);
  std::vector<tlc::SharedBinary> variants;
  for (const std::string_view target : targets) {
    wanted.target = target;
    llvm::append_range(variants, jit.binaries(launch, wanted, options.coverage));
  }
  return tlc::write_bundle(jit.signature(), variants);
}

std::vector<Diagnostic> CompiledProgram::diagnostics() const { return jit_of(*this).diagnostics(); }

CodeSources CompiledProgram::code_sources() const { return jit_of(*this).code_sources(); }

}  // namespace tl
