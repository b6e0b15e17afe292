// The faults of NVRTC and ptxas that tlc works around. errata.cpp has the table.
#pragma once

#include <span>

#include "compiler/thread/ops.h"
#include "llvm/Support/Error.h"

namespace tlc {

struct CudaVersion {
  int major = 0;
  int minor = 0;

  auto operator<=>(const CudaVersion&) const = default;
};

struct Erratum {
  StringRef name;  // its switch, and its reproducer in tests/compiler/errata
  StringRef fault;
  CudaVersion first_seen;
  CudaVersion last_seen;
  // The workaround stays on for every version that is not known to be right.
  std::optional<CudaVersion> fixed_in;

  // A workaround is either a pass of the pipeline,
  StringRef pass;
  // or costs time, and is applied only if the PTX of a first translation shows the danger.
  bool (*shows_in)(StringRef ptx) = nullptr;
  LogicalResult (*work_around)(thread::KernelOp) = nullptr;
  // The user's cure if the danger still shows. Without one, what remains is meant.
  StringRef if_it_remains;
};

std::span<const Erratum> errata();

// Those whose workarounds are on.
class Workarounds {
 public:
  // All of them.
  Workarounds() = default;
  // Those that a version needs, and then `switches`, such as "-stale_address,+reused_operand". Otherwise the
  // switch that names none.
  static llvm::Expected<Workarounds> choose(CudaVersion version, StringRef switches);

  [[nodiscard]] bool has(const Erratum& erratum) const { return !off_.contains(erratum.name); }
  [[nodiscard]] bool allows_pass(StringRef pass) const;
  // Tells one choice from another.
  [[nodiscard]] std::string key() const;

  // Calls `translate`, which gives PTX, on the module, and again on changed copies until no danger shows.
  LogicalResult translate_safely(mlir::ModuleOp module,
                                 llvm::function_ref<StringRef(mlir::ModuleOp)> translate) const;

 private:
  std::set<StringRef> off_;
};

}  // namespace tlc
