// Searches a program's parameter space for the fastest settings, stores them, and uses them later.
//
//   const ProgramSource gemm = find_program("gemm");
//   tune(gemm, {}, {{"M", 128}});  // once, on the GPU
//   const CompiledProgram fast = load_tuned(gemm, {}, {{"a", a}, {"b", b}}).compiled;
#pragma once

#include <tl/files.h>
#include <tl/runtime.h>

namespace tl {

// Values of parameters, by name.
using Settings = std::map<std::string, std::string>;
// "block_m=64 block_n=128".
std::string describe(const Settings& settings);

// One point of a space, and what became of it.
struct Candidate {
  enum class Fate : uint8_t {
    kept,
    refused,      // by the program or the compiler, as when it does not fit shared memory or the registers
    duplicate,    // gives the code of an earlier candidate
    slow_code,    // spills more than the default does, or has its wgmma serialised
    failed,       // gives a wrong result, or does not launch
    unpromising,  // is not among TuneOptions::best
  };

  Settings settings;
  Fate fate = Fate::kept;
  std::string reason;                 // why it was not kept
  std::optional<double> ms;           // its median time
  bool finalist = false;              // `ms` is from the second, longer timing
  std::optional<double> expected_ms;  // by the cost model
};

struct TuneProgress {
  std::string_view step;  // "pruning", "compiling", "checking", "timing" or "retiming"
  int64_t done = 0;
  int64_t total = 0;
};

struct TuneOptions {
  // Stops after compiling: needs no GPU, and neither reads nor writes the file.
  bool dry_run = false;
  // Of a dry run. Empty: sm_90a.
  std::string arch;
  // Empty: default_tuning_file().
  std::string file;
  // Compilations at a time. 0: one for each processor.
  int jobs = 0;
  // Of the random inputs.
  uint64_t seed = 0;
  // For floats, as in tl::compare. Unset: twice that of the program's least precise tensor.
  std::optional<double> tolerance;
  // Called from one thread at a time. An exception ends the search, with nothing stored.
  std::function<void(const TuneProgress&)> progress;
  // Any device but the GPU needs a `timer`.
  Device device = Device::gpu;
  // The milliseconds of one call of `launch`. Empty: by GPU events, with the L2 cache flushed.
  std::function<double(const Settings&, const std::function<void()>& launch)> timer;
  // Tries only so many beside the default, those that the cost model expects to be fastest. 0: all.
  int best = 0;
};

struct TuneResult {
  std::vector<Parameters::Axis> space;  // each axis starts with its default
  std::vector<Candidate> candidates;    // the first is the default
  size_t winner = 0;
  Shapes shapes;            // at which the candidates were timed
  Shapes checked_shapes;    // at which they were compared with ref
  std::string shape_class;  // "K~4096 M~128 N~4096"
  std::string file;         // where the winner went
};

inline constexpr int64_t kMaxCandidates = 2048;
inline constexpr int64_t kMaxTuningFileBytes = int64_t{16} << 20;

// $TLC_TUNING_FILE, or tlc/tuning.json in $XDG_DATA_HOME or ~/.local/share. Empty if there is no home.
std::string default_tuning_file();

// Tries every combination of the candidates that the program declares, but for the parameters that
// `parameters` gives. If it declares none, they are the choices that its longest kernel leaves to the
// compiler. `arguments` are any sizes, scalars and inputs; other sizes take their examples and other inputs
// are random. No tensor of the caller's is written.
TuneResult tune(const ProgramSource& source, const Parameters& parameters, Arguments arguments = {},
                const TuneOptions& options = {});

struct TunedProgram {
  Program program;
  CompiledProgram compiled;
  Settings settings;  // of the stored winner; empty if none is used
  // A line for the user: which winner is used, or why the file or a winner could not be. Otherwise empty.
  std::string note;
};

// Builds the program with the winner that is stored for it, these parameters, the current GPU and the class
// of the sizes in `arguments`. Without one, or if `parameters` contradicts it, the program has its defaults.
TunedProgram load_tuned(const ProgramSource& source, const Parameters& parameters, Arguments arguments = {},
                        const CompileOptions& options = {}, const std::string& file = "");

}  // namespace tl
