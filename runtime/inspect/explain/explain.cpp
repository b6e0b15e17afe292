// Compiles a program, looking at its IR at the end of two phases.
#include <tl/explain.h>

#include "compiler/analysis/accesses.h"
#include "compiler/driver/pipeline.h"
#include "compiler/plan/extract.h"
#include "runtime/inspect/explain/choices.h"
#include "runtime/inspect/explain/listings.h"
#include "runtime/inspect/explain/pipelines.h"
#include "runtime/inspect/explain/tiles.h"
#include "runtime/jit/compile/forecast.h"
#include "runtime/jit/compile/machine_code.h"
#include "runtime/jit/compile/nvrtc.h"
#include "runtime/jit/compile/variant.h"

namespace tlc::explain {
namespace {

class Explainer {
 public:
  explicit Explainer(const tl::Program& program) : parsed_(program) {}

  Json run(tl::Arguments arguments, std::string_view arch) {
    const plan::Signature signature = parsed_.take(plan::extract_signature(parsed_.program()));
    add_listing("tile", list_ir(parsed_.program()));
    const Launch launch = bind(signature, arguments, {.sizes = Omissions::Sizes::Unknown});
    specialize(parsed_.program(), Specialization(arch, launch));
    lower(launch);
    const plan::Plan plan = parsed_.take(plan::extract_plan(parsed_.program()));
    const auto [cuda, binary] = compile_threads(parsed_, plan);
    add_listing("cuda", cuda);
    add_listing("ptx", list_ptx(binary.ptx, sources_.names()));

    const SmallVector<thread::KernelOp> lowered = all_in<thread::KernelOp>(parsed_.program());
    for (size_t index = 0; index < lowered.size(); ++index)
      finish_kernel(kernels_.at(index), lowered[index], binary.kernels.at(index));
    for (const tl::Diagnostic& diagnostic : parsed_.diagnostics()) add_remark(diagnostic);
    for (const tl::Diagnostic& diagnostic : binary.diagnostics) add_remark(diagnostic);
    return {{"name", signature.name}, {"arch", arch},          {"kernels", kernels_},
            {"remarks", remarks_},    {"listings", listings_}, {"files", sources_.quote()}};
  }

 private:
  void lower(const Launch& launch) {
    Forecast forecast(parsed_.program(), launch);
    const auto look = [&](tile::Phase phase, tile::KernelOp kernel) {
      forecast.look(phase, kernel);
      if (phase == tile::Phase::Planned) pipelines_.mark(kernel);
      if (phase == tile::Phase::Synchronized) add_kernel(kernel, forecast.times().at(kernels_.size()));
    };
    parsed_.check(
        lower_to_threads(parsed_.module(), {.workarounds = nvrtc_workarounds(), .at_end_of_phase = look}));
  }

  void add_kernel(tile::KernelOp kernel, const tl::ExpectedTime& time) {
    if (kernels_.empty()) add_listing("scheduled", list_ir(parsed_.program()));
    kernels_.push_back({{"at", sources_.at(kernel)},
                        {"grid", describe_grid(kernel)},
                        {"expected", {{"ms", time.ms}, {"bound", time.bound}, {"is_guess", time.is_guess}}},
                        {"roles", describe_roles(kernel)},
                        {"choices", describe_choices(kernel, sources_)},
                        {"pipelines", pipelines_.describe(kernel, sources_)},
                        {"shared", describe_shared_memory(kernel, sources_)},
                        {"fragments", describe_fragments(kernel, sources_)}});
  }

  void finish_kernel(Json& kernel, thread::KernelOp lowered, const tl::KernelInfo& info) {
    kernel.update({{"name", info.name},
                   {"threads", info.threads},
                   {"registers", info.registers},
                   {"spill_bytes", info.spill_store_bytes}});
    kernel["shared"]["bytes"] = info.shared_bytes;
    add_instructions(kernel["shared"], count_bank_conflicts(lowered), sources_);
  }

  void add_listing(const char* name, const Listing& listing) {
    Json& lines = listings_[name] = Json::array();
    for (const auto& [text, origin, parts] : listing.lines) {
      Json& line = lines.emplace_back(Json{{"text", text}, {"at", sources_.at(origin)}});
      for (const mlir::FileLineColLoc part : parts)
        if (part && part != origin) add_once(line["parts"], sources_.at(part));
    }
  }

  void add_remark(const tl::Diagnostic& diagnostic) {
    const std::string severity =
        diagnostic.severity == tl::Diagnostic::Severity::remark ? "remark" : "warning";
    mlir::FileLineColLoc origin;
    if (!diagnostic.file.empty())
      origin = mlir::FileLineColLoc::get(parsed_.module().getContext(), diagnostic.file, diagnostic.line, 0);
    add_once(remarks_, {{"at", sources_.at(origin)},
                        {"severity", severity},
                        {"text", diagnostic.message},
                        {"technique", diagnostic.technique}});
  }

  ParsedModule parsed_;
  Sources sources_;
  Pipelines pipelines_;
  Json listings_;
  Json kernels_ = Json::array();
  Json remarks_ = Json::array();
};

}  // namespace
}  // namespace tlc::explain

std::string tl::explain(const Program& program, Arguments arguments, std::string_view arch) {
  using tlc::explain::Json;
  return tlc::explain::Explainer(program)
      .run(arguments, tlc::checked_architecture(arch))
      .dump(-1, ' ', false, Json::error_handler_t::replace);
}
