#include "compiler/errata/errata.h"

#include "compiler/analysis/accesses.h"
#include "compiler/errata/extrema.h"
#include "compiler/errata/signed_zeros.h"
#include "compiler/errata/stale_addresses.h"
#include "llvm/ADT/StringExtras.h"

namespace tlc {

std::span<const Erratum> errata() {
  static const std::array kErrata = {
      Erratum{.name = "hoisted_wait",
              .fault = "ptxas hoists a wait for wgmma above the work that should cover it",
              .first_seen = {13, 0},
              .last_seen = {13, 0},
              .pass = "tl-cover-waits"},
      Erratum{
          .name = "carried_accumulator",
          .fault =
              "ptxas waits for every wgmma where a loop uses an accumulator before the first wait (C7517)",
          .first_seen = {13, 0},
          .last_seen = {13, 0},
          .pass = "tl-wait-for-nothing"},
      Erratum{.name = "skipped_accumulator",
              .fault =
                  "ptxas serialises every wgmma if a second loop may get an accumulator of constants (C7515)",
              .first_seen = {13, 0},
              .last_seen = {13, 0},
              .pass = "tl-settle-accumulators"},
      Erratum{.name = "reused_operand",
              .fault = "ptxas gives the registers of a wgmma's unchanging operand to another wgmma",
              .first_seen = {13, 0},
              .last_seen = {13, 2},
              .fixed_in = CudaVersion{13, 3},
              .pass = "tl-anchor-operands"},
      Erratum{.name = "constant_fp8_word",
              .fault = "ptxas widens a constant word of 8-bit floats wrongly for mma.sync",
              .first_seen = {13, 0},
              .last_seen = {13, 0},
              .pass = "tl-hide-constant-factors"},
      Erratum{
          .name = "split_warp",
          .fault =
              "ptxas takes a warp that enters a branch in pieces to be whole after it, and a barrier hangs",
          .first_seen = {13, 0},
          .last_seen = {13, 5},
          .pass = "tl-rejoin-warps"},
      Erratum{.name = "doubled_constant",
              .fault = "NVRTC adds a constant twice to a value that it has made a running sum",
              .first_seen = {13, 0},
              .last_seen = {13, 0},
              .pass = "tl-hide-steps"},
      Erratum{
          .name = "lost_minus",
          .fault = "ptxas joins two minima or two maxima, and loses the minus of an operand",
          .first_seen = {13, 0},
          .last_seen = {13, 0},
          .shows_in = may_lose_minus,
          .work_around = hide_extrema,
          .if_it_remains = "if two min.s32 or two max.s32 are in inline PTX, write them with `min` or `max`"},
      Erratum{.name = "stale_address",
              .fault = "ptxas makes a shared address of a register's later value",
              .first_seen = {13, 0},
              .last_seen = {13, 0},
              .shows_in = may_use_stale_address,
              .work_around = hide_addresses,
              .if_it_remains = "if inline PTX accesses shared memory, use a shared tile instead"},
      Erratum{.name = "wrong_zero",
              .fault = "NVRTC makes a minimum or maximum of a choice between a float and a zero",
              .first_seen = {13, 0},
              .last_seen = {13, 0},
              .shows_in = may_change_sign_of_zero,
              .work_around = hide_compared_floats},
  };
  return kErrata;
}

llvm::Expected<Workarounds> Workarounds::choose(CudaVersion version, StringRef switches) {
  Workarounds chosen;
  for (const Erratum& erratum : errata())
    if (erratum.fixed_in && version >= *erratum.fixed_in) chosen.off_.insert(erratum.name);
  for (const StringRef word : llvm::split(switches, ',')) {
    if (word.empty()) continue;
    const auto erratum = std::ranges::find(errata(), word.drop_front(), &Erratum::name);
    if (erratum == errata().end() || !llvm::is_contained({'+', '-'}, word.front())) {
      return llvm::createStringError(
          "'" + word + "' is not + or - followed by one of " +
          llvm::join(llvm::map_range(errata(), std::mem_fn(&Erratum::name)), ", "));
    }
    if (word.front() == '+')
      chosen.off_.erase(erratum->name);
    else
      chosen.off_.insert(erratum->name);
  }
  return chosen;
}

bool Workarounds::allows_pass(StringRef pass) const {
  return llvm::all_of(errata(), [&](const Erratum& erratum) { return erratum.pass != pass || has(erratum); });
}

std::string Workarounds::key() const {
  std::string key;
  for (const StringRef name : off_) key += ("-" + name).str();
  return key;
}

LogicalResult Workarounds::translate_safely(mlir::ModuleOp module,
                                            llvm::function_ref<StringRef(mlir::ModuleOp)> translate) const {
  mlir::OwningOpRef<mlir::ModuleOp> changed;
  std::set<StringRef> applied;
  for (bool shows = true; shows;) {
    const StringRef ptx = translate(changed ? *changed : module);
    shows = false;
    for (const Erratum& erratum : errata()) {
      if (erratum.shows_in == nullptr || !has(erratum) || !erratum.shows_in(ptx)) continue;
      if (applied.contains(erratum.name) && erratum.if_it_remains.empty()) continue;
      shows = true;
      if (!changed) changed = module.clone();
      const SmallVector<thread::KernelOp> kernels = all_in<thread::KernelOp>(*changed);
      if (!applied.insert(erratum.name).second)
        return mlir::emitError(kernels.front()->getLoc()) << erratum.fault << "; " << erratum.if_it_remains;
      for (const thread::KernelOp kernel : kernels)
        if (failed(erratum.work_around(kernel))) return failure();
    }
  }
  return success();
}

}  // namespace tlc
