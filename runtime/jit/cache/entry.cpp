// Cache entries as bytes. Only the build that wrote one reads it, so the format is free to change.
#include "runtime/jit/cache/entry.h"

#include <nlohmann/json.hpp>

#include "runtime/launcher/dispatch/container.h"

namespace tl {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(KernelInfo, name, threads, cluster, shared_bytes, registers, stack_bytes,
                                   spill_store_bytes, spill_load_bytes, serialized_wgmma)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Diagnostic, severity, text, message, file, line, technique)

}  // namespace tl

namespace tlc {
namespace {

using Json = nlohmann::json;

// The sections are the key, then the plan, the cubin, the PTX and the report of each variant.
constexpr ContainerKind kEntry{.magic = "TLCCACHE", .version = 1, .name = "cache entry"};
constexpr size_t kVariantSections = 4;

}  // namespace

std::string write_entry(const std::string& key, const CacheEntry& entry) {
  std::vector<std::string> sections = {key};
  for (const SharedBinary& binary : entry) {
    const Json report = {{"kernels", binary->kernels}, {"diagnostics", binary->diagnostics}};
    sections.insert(sections.end(), {plan::to_json(binary->plan), binary->cubin, binary->ptx,
                                     report.dump(-1, ' ', false, Json::error_handler_t::replace)});
  }
  return pack(kEntry, sections);
}

CacheEntry read_entry(const std::string& key, std::string_view contents) {
  try {
    const std::vector<std::string_view> sections = unpack(kEntry, contents);
    if (sections.size() % kVariantSections != 1 || sections[0] != key) return {};
    CacheEntry entry;
    for (size_t first = 1; first < sections.size(); first += kVariantSections) {
      const Json report = Json::parse(sections[first + 3]);
      entry.push_back(std::make_shared<Binary>(Binary{.plan = plan::plan_from_json(sections[first]),
                                                      .cubin = std::string(sections[first + 1]),
                                                      .ptx = std::string(sections[first + 2]),
                                                      .kernels = report.at("kernels"),
                                                      .diagnostics = report.at("diagnostics")}));
    }
    return entry;
  } catch (const std::exception&) {
    return {};
  }
}

}  // namespace tlc
