// The search: lists a space, prunes it, and compiles, checks and times what is left.
#include <algorithm>
#include <atomic>
#include <future>
#include <mutex>
#include <ranges>
#include <thread>

#include "runtime/jit/tune/choices.h"
#include "runtime/jit/tune/store.h"
#include "runtime/jit/tune/trial.h"
#include "runtime/launcher/gpu/context.h"
#include "runtime/launcher/support/fail.h"

namespace tlc::tune {
namespace {

using Fate = tl::Candidate::Fate;

constexpr int kRounds = 3;
constexpr int kFinalRounds = 11;
constexpr size_t kFinalists = 5;
// A smaller gain over the default is within the noise.
constexpr double kLeastGain = 1.01;

std::vector<tl::Parameters::Axis> open_axes(const tl::ProgramSource& source, const tl::Parameters& asked) {
  std::vector<tl::Parameters::Axis> axes;
  for (tl::Parameters::Axis axis : asked.space()) {
    const auto request = std::ranges::find(asked.requests(), axis.name, &tl::Parameters::Request::name);
    if (request == asked.requests().end())
      throw_error("{} declares candidates for '{}', and reads no parameter of that name", source.name,
                  axis.name);
    if (asked.given(axis.name)) continue;
    std::erase(axis.values, request->value);
    axis.values.insert(axis.values.begin(), request->value);
    axes.push_back(std::move(axis));
  }
  if (axes.empty()) throw_error("every parameter that {} could vary is given; leave some open", source.name);
  return axes;
}

// Those of the kernel that is expected to take longest.
std::vector<tl::Parameters::Axis> compilers_axes(const tl::Program& program, const std::string& arch,
                                                 const Problem& full) {
  const std::vector<tl::ExpectedTime> times =
      tl::CompiledProgram(program, {.arch = arch}).expected_times(full.numbers());
  std::vector<tl::Parameters::Axis> axes;
  if (!times.empty())
    axes = open_choices(program, std::ranges::max_element(times, {}, &tl::ExpectedTime::ms) - times.begin());
  if (axes.empty())
    throw_error(
        "the program leaves nothing to the compiler, and declares nothing to tune; call "
        "parameters.candidates(name, {{values}}) in it");
  return axes;
}

std::vector<tl::Candidate> combinations(const std::vector<tl::Parameters::Axis>& axes) {
  double count = 1;
  for (const tl::Parameters::Axis& axis : axes) count *= static_cast<double>(axis.values.size());
  if (count > tl::kMaxCandidates) {
    throw_error("the space has {:.0f} candidates, and the limit is {}; give some parameters a value", count,
                tl::kMaxCandidates);
  }
  std::vector<tl::Candidate> candidates(static_cast<size_t>(count));
  size_t index = 0;
  for (tl::Candidate& candidate : candidates) {
    size_t rest = index++;
    for (const tl::Parameters::Axis& axis : std::views::reverse(axes)) {
      candidate.settings[axis.name] = axis.values[rest % axis.values.size()];
      rest /= axis.values.size();
    }
  }
  return candidates;
}

double median(std::vector<double> times) {
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// Candidate 0, the default, is the measure of the others, so whatever would drop it ends the search.
class Search {
 public:
  Search(std::vector<tl::Candidate>& candidates, const tl::TuneOptions& options)
      : candidates_(candidates), options_(options), programs_(candidates.size()) {}

  // One at a time, since a user's function need not be safe in threads.
  void build(const std::function<tl::Program(const tl::Settings&)>& with, const tl::CompileOptions& options) {
    for (const size_t index : kept())
      attempt(index, Fate::refused,
              [&] { programs_[index].emplace(with(candidates_[index].settings), options); });
  }

  // The compiler's passes are the resource model: they refuse what does not fit, long before NVRTC would.
  void prune(const Problem& full) {
    std::vector<std::string> codes(candidates_.size());
    in_parallel("pruning", [&](size_t index) {
      codes[index] = program(index).emit(tl::Form::thread, full.numbers());
      candidates_[index].expected_ms = tl::total_ms(program(index).expected_times(full.numbers()));
    });
    std::map<std::string_view, size_t> first_with;
    for (const size_t index : kept()) {
      if (const size_t first = first_with.emplace(codes[index], index).first->second; first != index)
        drop(index, Fate::duplicate, "the same code as " + tl::describe(candidates_[first].settings));
    }
    if (options_.best == 0) return;
    for (const size_t index : kept() | std::views::drop(options_.best + 1))
      drop(index, Fate::unpromising,
           fmt::format("not among the {} that are expected to be fastest", options_.best));
  }

  void compile(const Problem& full, const Problem& small) {
    std::vector<tl::KernelInfo> totals(candidates_.size());
    in_parallel("compiling", [&](size_t index) {
      for (const tl::KernelInfo& kernel : program(index).kernels(full.numbers())) {
        totals[index].spill_store_bytes += kernel.spill_store_bytes;
        totals[index].serialized_wgmma |= kernel.serialized_wgmma;
      }
      std::ignore = program(index).kernels(small.numbers());
    });
    for (const size_t index : kept()) {
      if (totals[index].spill_store_bytes > totals[0].spill_store_bytes) {
        drop(index, Fate::slow_code,
             fmt::format("spills {} bytes a thread", totals[index].spill_store_bytes));
      } else if (totals[index].serialized_wgmma && !totals[0].serialized_wgmma) {
        drop(index, Fate::slow_code, "ptxas serialises its wgmma");
      }
    }
  }

  // Returns the winner.
  size_t run(const Problem& full, const Problem& small, const tl::CompiledProgram& reference) {
    std::optional<Trial> against_ref;
    std::optional<Trial> against_default;
    report("checking", 0, kept().size());
    attempt(0, Fate::failed, [&] {
      against_ref.emplace(small, reference, options_).check(program(0));
      against_default.emplace(full, program(0), options_);
    });
    const std::vector<size_t> compiled = kept();
    for (size_t done = 0; const size_t index : compiled) {
      attempt(index, Fate::failed, [&] {
        against_ref->check(program(index));
        against_default->check(program(index));
      });
      report("checking", ++done, compiled.size());
    }

    std::vector<size_t> leaders = time("timing", kept(), kRounds, *against_default);
    leaders.resize(std::min(leaders.size(), kFinalists));
    if (std::ranges::find(leaders, 0) == leaders.end()) leaders.push_back(0);
    leaders = time("retiming", leaders, kFinalRounds, *against_default);
    for (const size_t index : leaders) {
      candidates_[index].finalist = true;
      // State that one launch leaves to the next shows only now.
      attempt(index, Fate::failed, [&] { against_default->check(program(index)); });
    }
    const size_t best = *std::ranges::find_if(leaders, [&](size_t index) { return is_kept(index); });
    return ms(best) * kLeastGain < ms(0) ? best : 0;
  }

  [[nodiscard]] double ms(size_t index) const { return candidates_[index].ms.value_or(0); }

 private:
  [[nodiscard]] bool is_kept(size_t index) const { return candidates_[index].fate == Fate::kept; }
  [[nodiscard]] const tl::CompiledProgram& program(size_t index) const { return *programs_[index]; }

  // The default, and then the cost model's best first.
  [[nodiscard]] std::vector<size_t> kept() const {
    std::vector<size_t> indices;
    for (size_t index = 0; index < candidates_.size(); ++index)
      if (is_kept(index)) indices.push_back(index);
    std::ranges::sort(indices, {}, [&](size_t index) {
      return std::tuple(index > 0, candidates_[index].expected_ms, index);
    });
    return indices;
  }

  void drop(size_t index, Fate fate, std::string reason) {
    candidates_[index].fate = fate;
    candidates_[index].reason = std::move(reason);
    programs_[index].reset();
  }

  void attempt(size_t index, Fate on_error, const std::function<void()>& work) {
    try {
      work();
    } catch (const tl::Error& error) {
      const std::string settings = tl::describe(candidates_[index].settings);
      if (index == 0) throw_error("cannot tune, since the default ({}) fails:\n{}", settings, error.what());
      if (on_error == Fate::failed && options_.device == tl::Device::gpu &&
          gpu::driver().cuCtxSynchronize() != CUDA_SUCCESS)
        throw_error("cannot go on tuning, since {} faulted on the GPU:\n{}", settings, error.what());
      drop(index, on_error, error.what());
    }
  }

  void report(std::string_view step, size_t done, size_t total) const {
    if (options_.progress)
      options_.progress(
          {.step = step, .done = static_cast<int64_t>(done), .total = static_cast<int64_t>(total)});
  }

  void in_parallel(std::string_view step, const std::function<void(size_t)>& work) {
    const std::vector<size_t> indices = kept();
    std::atomic<size_t> next = 0;
    std::mutex reporting;
    size_t done = 0;
    report(step, done, indices.size());
    const auto take_turns = [&] {
      try {
        for (size_t at = next++; at < indices.size(); at = next++) {
          attempt(indices[at], Fate::refused, [&] { work(indices[at]); });
          const std::scoped_lock lock(reporting);
          report(step, ++done, indices.size());
        }
      } catch (...) {
        next = indices.size();
        throw;
      }
    };
    const size_t jobs = options_.jobs > 0 ? options_.jobs : std::thread::hardware_concurrency();
    std::vector<std::future<void>> workers(std::clamp<size_t>(jobs, 1, indices.size()));
    for (std::future<void>& worker : workers) worker = std::async(std::launch::async, take_turns);
    for (std::future<void>& worker : workers) worker.get();
  }

  // Returns the candidates that are still kept, fastest first.
  std::vector<size_t> time(std::string_view step, std::vector<size_t> indices, int rounds,
                           const Trial& trial) {
    std::map<size_t, std::vector<double>> times;
    size_t done = 0;
    report(step, done, rounds * indices.size());
    for (int round = 0; round < rounds; ++round) {
      for (const size_t index : indices) {
        const auto launch = [&] { trial.launch(program(index)); };
        const auto measure = [&] {
          times[index].push_back(options_.timer
                                     ? options_.timer(candidates_[index].settings, launch)
                                     : tl::time_on_gpu(launch, {.warmups = 1, .repeats = 3}).median_ms);
          program(index).synchronize();
        };
        if (is_kept(index)) attempt(index, Fate::failed, measure);
        report(step, ++done, rounds * indices.size());
      }
      // The card's clock drifts with its power, so no candidate keeps its place.
      std::ranges::rotate(indices, indices.begin() + ((std::ssize(indices) + rounds - 1) / rounds));
    }
    std::erase_if(indices, [&](size_t index) { return !is_kept(index); });
    for (const size_t index : indices) candidates_[index].ms = median(times[index]);
    std::ranges::sort(indices, {}, [&](size_t index) { return std::pair(ms(index), index); });
    return indices;
  }

  std::vector<tl::Candidate>& candidates_;
  const tl::TuneOptions& options_;
  std::vector<std::optional<tl::CompiledProgram>> programs_;  // of the candidates that are kept
};

std::string architecture(const tl::TuneOptions& options) {
  if (options.dry_run || options.device != tl::Device::gpu) return options.arch;
  if (const std::optional<std::string> problem = tl::gpu_problem())
    throw_error("tuning needs a GPU, and {}; a dry run needs none", *problem);
  const std::string arch(gpu::Context::current().target().name);
  if (!options.arch.empty() && options.arch != arch)
    throw_error("the GPU is {}, so only a dry run can be for {}", arch, options.arch);
  return arch;
}

}  // namespace
}  // namespace tlc::tune

tl::TuneResult tl::tune(const ProgramSource& source, const Parameters& parameters, Arguments arguments,
                        const TuneOptions& options) {
  using namespace tlc::tune;
  if (options.best < 0)
    tlc::throw_error("the number of candidates to try must not be negative, and is {}", options.best);
  const auto discard = [](std::string_view) {};
  Record record{.program = program_key(source), .arch = architecture(options)};
  Parameters asked = parameters.with({});
  const Program defaults = source.build(asked);
  const bool is_declared = !asked.space().empty();
  const CompiledProgram reference(defaults, {.device = Device::ref, .print = discard});
  const Problem full(reference, arguments);
  const Problem small = full.reduced();
  TuneResult result{
      .space = is_declared ? open_axes(source, asked) : compilers_axes(defaults, record.arch, full),
      .shapes = full.shapes(),
      .checked_shapes = small.shapes(),
      .shape_class = shape_class(full.shapes())};
  result.candidates = combinations(result.space);
  if (!options.dry_run) {
    if (options.device != Device::gpu && !options.timer)
      tlc::throw_error("tuning on {} needs a timer", device_name(options.device));
    result.file = options.file.empty() ? default_tuning_file() : options.file;
    check_storable(result.file);
  }

  Search search(result.candidates, options);
  // The losers would push code that is in use out of the cache.
  search.build(
      [&](const Settings& settings) { return build_with(source, parameters, settings, is_declared); },
      {.device = options.device, .arch = record.arch, .print = discard, .cache = {.enabled = false}});
  search.prune(full);
  search.compile(full, small);
  if (options.dry_run) return result;
  result.winner = search.run(full, small, reference);

  record.gpu = gpu_key(options.device);
  record.shape_class = result.shape_class;
  record.winner = result.candidates[result.winner].settings;
  for (const Parameters::Request& request : asked.requests())
    if (!record.winner.contains(request.name)) record.fixed[request.name] = request.value;
  record.fingerprint = program_fingerprint(source, record.fixed);
  record.sizes = result.shapes.sizes;
  record.ms = search.ms(result.winner);
  record.default_ms = search.ms(0);
  try {
    store_record(result.file, record);
  } catch (const Error& error) {
    tlc::throw_error("the winner, {}, was not stored: {}", describe(record.winner), error.what());
  }
  return result;
}
