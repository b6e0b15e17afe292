// Compiles CUDA C++ with NVRTC, and reads what ptxas says about the result.
#include "runtime/jit/compile/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <charconv>
#include <sstream>

#include "runtime/jit/compile/build_id.h"
#include "runtime/launcher/support/fail.h"

namespace tlc {
namespace {

void check(nvrtcResult result) {
  if (result != NVRTC_SUCCESS) throw_error("NVRTC failed: {}", nvrtcGetErrorString(result));
}

std::string fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

std::string without_terminator(std::string text) {
  if (text.ends_with('\0')) text.pop_back();
  return text;
}

// Reads the 12 of "12 bytes spill stores".
void read_before(std::string_view line, std::string_view unit, int64_t& number) {
  const size_t end = line.find(unit);
  if (end == std::string_view::npos) return;
  const std::string_view digits = line.substr(0, end).substr(line.rfind(' ', end - 1) + 1);
  std::from_chars(digits.data(), digits.data() + digits.size(), number);
}

tl::Diagnostic warning(const plan::Kernel& kernel, std::string_view text) {
  tl::Diagnostic diagnostic{
      .severity = tl::Diagnostic::Severity::warning,
      .text = fmt::format("{}{}warning: {}", kernel.location, kernel.location.empty() ? "" : ": ", text),
      .message = std::string(text)};
  // A plan keeps a location as "file:line".
  const auto [file, line] = StringRef(kernel.location).rsplit(':');
  if (!line.getAsInteger(10, diagnostic.line)) diagnostic.file = file;
  return diagnostic;
}

CudaVersion nvrtc_version() {
  CudaVersion version;
  check(nvrtcVersion(&version.major, &version.minor));
  return version;
}

}  // namespace

Binary read_ptxas_log(const std::string& log, const plan::Plan& plan) {
  Binary binary{.plan = plan};
  for (const plan::Kernel& kernel : plan.kernels) {
    binary.kernels.push_back({.name = kernel.name,
                              .threads = kernel.threads,
                              .cluster = kernel.cluster,
                              .shared_bytes = kernel.shared_bytes});
  }
  if (plan.kernels.empty()) return binary;
  // A line is about the kernel that it names, or else the one named last.
  size_t current = 0;
  bool in_subroutine = false;
  std::istringstream lines(log);
  for (std::string line; std::getline(lines, line);) {
    for (size_t index = 0; index < plan.kernels.size(); ++index)
      if (line.find("'" + plan.kernels[index].name + "'") != std::string::npos) current = index;
    tl::KernelInfo& info = binary.kernels[current];
    if (line.find("Function properties for ") != std::string::npos)
      in_subroutine = !line.ends_with(" " + info.name);
    if (const size_t code = line.find("(C75"); code != std::string::npos) {
      info.serialized_wgmma |= line.find("serialized") != std::string::npos;
      binary.diagnostics.push_back(warning(plan.kernels[current], "ptxas: " + line.substr(code)));
    } else if (line.find(": Used ") != std::string::npos) {
      read_before(line, " registers", info.registers);
    } else if (!in_subroutine) {
      read_before(line, " bytes stack frame", info.stack_bytes);
      read_before(line, " bytes spill stores", info.spill_store_bytes);
      read_before(line, " bytes spill loads", info.spill_load_bytes);
    }
  }
  for (size_t index = 0; index < plan.kernels.size(); ++index) {
    const plan::Kernel& kernel = plan.kernels[index];
    const tl::KernelInfo& info = binary.kernels[index];
    if (info.spill_store_bytes > 0) {
      binary.diagnostics.push_back(warning(
          kernel,
          fmt::format(
              "kernel '{}' spills {} bytes of registers a thread; use smaller fragments or more threads",
              kernel.name, info.spill_store_bytes)));
    }
    if (kernel.entry_registers && *kernel.entry_registers != info.registers) {
      binary.diagnostics.push_back(warning(
          kernel,
          fmt::format("kernel '{}' must start with {} registers a thread and has {}, so no GPU will load it",
                      kernel.name, *kernel.entry_registers, info.registers)));
    }
  }
  return binary;
}

Workarounds nvrtc_workarounds() {
  const char* switches = std::getenv("TLC_ERRATA");
  llvm::Expected<Workarounds> chosen =
      Workarounds::choose(nvrtc_version(), switches != nullptr ? switches : "");
  if (!chosen) throw_error("TLC_ERRATA: {}", llvm::toString(chosen.takeError()));
  return *chosen;
}

std::string nvrtc_identity() {
  const auto [major, minor] = nvrtc_version();
  // The version leaves out the patch level. The text is in NVRTC's own memory.
  return fmt::format("{}.{} {}{}", major, minor, build_id(nvrtcGetErrorString(NVRTC_SUCCESS)),
                     nvrtc_workarounds().key());
}

Binary compile_cuda(const std::string& source, const plan::Plan& plan) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::shared_ptr<void> owner(program, [&](void*) { nvrtcDestroyProgram(&program); });
  const std::string architecture = "--gpu-architecture=" + plan.target;
  // NVRTC's own cache would start the driver, and a hit in it has no ptxas report. The IR has
  // decided which products fuse into sums.
  const std::array options = {architecture.c_str(), "--std=c++17",          "--ptxas-options=-v",
                              "--no-cache",         "--generate-line-info", "--fmad=false"};
  const nvrtcResult result = nvrtcCompileProgram(program, options.size(), options.data());
  const std::string log = without_terminator(fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog));
  if (result != NVRTC_SUCCESS) {
    throw_error(
        "NVRTC could not compile the CUDA code of '{}' ({}); `tlc compile --emit cuda` shows that code\n{}",
        plan.signature.name, nvrtcGetErrorString(result), log);
  }
  Binary binary = read_ptxas_log(log, plan);
  binary.ptx = without_terminator(fetch(program, nvrtcGetPTXSize, nvrtcGetPTX));
  binary.cubin = fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
  return binary;
}

}  // namespace tlc
