// Reads the command line of tlc, and turns faults into exit statuses.
#include <CLI/CLI.hpp>
#include <iostream>

#include "tools/tlc/commands.h"

namespace {

using tlc::cli::CommandLine;
using tlc::cli::Export;

constexpr int kFault = 1;
constexpr int kWrongCommandLine = 2;

template <typename Value, typename Destination>
void add_choice(CLI::App& command, const std::string& name, Destination& destination,
                const std::map<std::string, Value>& choices, const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&destination, choices](const std::string& text) { destination = choices.at(text); }, help)
      ->check(CLI::IsMember(choices));
}

void add_pairs(CLI::App& command, const std::string& name, std::vector<std::string>& pairs,
               const std::string& form, const std::string& help) {
  command.add_option(name, pairs, help)->type_name(form)->allow_extra_args(false);
}

CLI::App& add_command(CLI::App& app, CommandLine& line, const std::string& name, const std::string& help) {
  CLI::App& command = *app.add_subcommand(name, help);
  command.add_option("PROGRAM", line.program, "A shipped name, file.cpp, file.cpp:name or file.mlir")
      ->required(name != "list");
  add_pairs(command, "-D", line.defines, "NAME=VALUE", "Set a parameter, a size or a scalar");
  if (name != "list" && name != "tune") {
    if (name != "explain") command.add_flag("--remarks", line.remarks, "Show the compiler's remarks");
    command.add_flag("--untuned", line.untuned, "Ignore what tlc tune has stored");
  }
  if (name != "list" && name != "compile") {
    add_pairs(command, "--in", line.inputs, "NAME=FILE",
              "Read a tensor from a .npy or .safetensors[:KEY] file; the rest are random");
  }
  if (name != "list" && name != "compile" && name != "explain") {
    command.add_option("--seed", line.seed, "Seed of the random inputs and of the simulator's schedule")
        ->check(CLI::NonNegativeNumber);
  }
  return command;
}

int dispatch(int argc, char** argv) {
  CommandLine line;
  CLI::App app("Compiles, runs, times and tunes tile programs.", "tlc");
  app.set_version_flag("--version", "tlc " TLC_VERSION);
  app.require_subcommand(0, 1);

  const CLI::App& list = add_command(app, line, "list", "List the shipped programs, or show what one takes");

  CLI::App& compile = add_command(app, line, "compile", "Compile a program; needs no GPU");
  compile
      .add_option("--arch", line.architectures,
                  "GPU architecture (default: sm_90a); a bundle may have several")
      ->check(CLI::IsMember(tl::architectures()))
      ->allow_extra_args(false)
      ->delimiter(',');
  add_choice<tlc::cli::Product>(compile, "--emit", line.product,
                                {{"tile", tl::Form::tile},
                                 {"thread", tl::Form::thread},
                                 {"cuda", tl::Form::cuda},
                                 {"ptx", tl::Form::ptx},
                                 {"cubin", tl::Form::cubin},
                                 {"plan", tl::Form::plan},
                                 {"bundle", Export::bundle},
                                 {"header", Export::header}},
                                "What to write (default: ptx)");
  add_choice<tl::Coverage>(compile, "--cover", line.coverage,
                           {{"exact", tl::Coverage::exact},
                            {"lengths", tl::Coverage::lengths},
                            {"sizes", tl::Coverage::sizes},
                            {"layouts", tl::Coverage::layouts}},
                           "The tensors that a bundle serves: aligned ones, dense ones of any length or of "
                           "any size, or all (the default)");
  compile.add_option("--prefix", line.prefix, "Of a header's functions (default: the program's name)");
  compile.add_option("-o", line.output_file, "Where to write it (default, or -: standard output)")
      ->type_name("FILE");
  compile.add_flag("--timing", line.timing, "Show how long tlc's passes and NVRTC take");

  CLI::App& run = add_command(app, line, "run", "Run a program");
  add_choice<tl::Device>(run, "--device", line.device,
                         {{"gpu", tl::Device::gpu}, {"sim", tl::Device::sim}, {"ref", tl::Device::ref}},
                         "Default: gpu if there is one; otherwise ref, or sim with --check");
  run.add_option("--arch", line.arch, "GPU architecture (default: the GPU's, and sm_90a on sim)")
      ->check(CLI::IsMember(tl::architectures()));
  add_pairs(run, "--out", line.outputs, "NAME=FILE", "Write a tensor to a .npy or .safetensors[:KEY] file");
  CLI::Option* check =
      run.add_flag("--check", line.check, "Compare the outputs with those of the ref device");
  run.add_option("--tolerance", line.tolerance, "Of --check, relative to the scale of each output")
      ->check(CLI::Range(0.0, 1.0))
      ->needs(check);

  CLI::App& profile = add_command(app, line, "profile", "Time a program on the GPU and say what bounds it");
  profile.add_flag("--json", line.json, "Print JSON");
  profile.add_option("--repeats", line.repeats, "Timed launches (default: 30)")->check(CLI::Range(1, 100000));
  profile.add_option("--arch", line.arch, "GPU architecture, if not that of the GPU")
      ->check(CLI::IsMember(tl::architectures()));
  profile.add_flag("--warm", line.warm,
                   "Leave the L2 cache as the launch before left it (default: flush it)");
  profile.add_flag("--timeline", line.timeline,
                   "Show the time in each statement and wait, from inside the kernel");
  CLI::Option* trace = profile.add_option("--trace", line.trace_file, "The same, and write it for Perfetto")
                           ->type_name("FILE.json");
  CLI::Option* compare =
      profile.add_option("--compare", line.profile_file, "Compare with what --json printed earlier")
          ->type_name("FILE");
  profile.add_option("--sweep", line.sweep, "Profile each value of a parameter, a size or a scalar")
      ->type_name("NAME=A,B,...")
      ->excludes(trace, compare);

  CLI::App& tune = add_command(app, line, "tune", "Find a program's fastest parameters, and store them");
  CLI::Option* dry_run =
      tune.add_flag("--dry-run", line.dry_run, "Show the space and its pruning; needs no GPU");
  tune.add_option("--arch", line.arch, "GPU architecture of a dry run (default: sm_90a)")
      ->check(CLI::IsMember(tl::architectures()))
      ->needs(dry_run);
  tune.add_option("--jobs", line.jobs, "Compilations at a time (default: one for each processor)")
      ->check(CLI::Range(1, 1024));
  tune.add_option("--tolerance", line.tolerance, "Of the checks, relative to the scale of each output")
      ->check(CLI::Range(0.0, 1.0));
  tune.add_option("--best", line.best, "Try only so many, those that are expected to be fastest")
      ->check(CLI::PositiveNumber);
  tune.add_flag("--all", line.all, "Show every candidate");

  CLI::App& explain =
      add_command(app, line, "explain", "Show what the compiler makes of a program; needs no GPU");
  explain.add_option("--arch", line.arch, "GPU architecture (default: sm_90a)")
      ->check(CLI::IsMember(tl::architectures()));
  explain.add_option("-o", line.output_file, "Where to write the page (default: NAME.explain.html)")
      ->type_name("FILE.html");
  explain.add_option("--profile", line.profile_file, "Show what tlc profile --json printed for this program")
      ->type_name("FILE");
  explain.add_flag("--json", line.json, "Print the page's data, and write the page only if -o is given");

  CLI::App& cache = *app.add_subcommand("cache", "Show or clear the cache of compiled code");
  cache.add_option("ACTION", line.cache_action, "Default: show")->check(CLI::IsMember({"show", "clear"}));

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kWrongCommandLine;
  }
  if (!line.architectures.empty()) line.arch = line.architectures[0];
  const bool launches = profile.parsed() || (tune.parsed() && !line.dry_run) ||
                        (run.parsed() && line.device.value_or(tl::Device::gpu) == tl::Device::gpu);
  if (launches && line.arch.empty() && tl::has_gpu()) line.arch = tl::gpu_architecture();
  if (list.parsed()) return tlc::cli::list(line);
  if (compile.parsed()) return tlc::cli::compile(line);
  if (run.parsed()) return tlc::cli::run(line);
  if (profile.parsed()) return tlc::cli::profile(line);
  if (tune.parsed()) return tlc::cli::tune(line);
  if (explain.parsed()) return tlc::cli::explain(line);
  if (cache.parsed()) return tlc::cli::cache(line);
  std::cerr << app.help();
  return kWrongCommandLine;
}

int report(std::string_view message, int status) {
  const bool has_location = message.substr(0, message.find('\n')).find("error: ") != std::string_view::npos;
  std::fflush(stdout);
  std::cerr << (has_location ? "" : "tlc: error: ") << message << '\n';
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const int status = dispatch(argc, argv);
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
      return report("cannot write to standard output", kFault);
    return status;
  } catch (const tlc::cli::UsageError& error) {
    return report(error.what(), kWrongCommandLine);
  } catch (const std::bad_alloc&) {
    return report("out of memory; use smaller sizes", kFault);
  } catch (const std::exception& error) {
    return report(error.what(), kFault);
  }
}
