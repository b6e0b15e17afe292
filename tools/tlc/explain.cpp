// tlc explain: prints what the compiler made of a program, and writes the page that shows it.
#include <fmt/format.h>
#include <fmt/ranges.h>
#include <tl/explain.h>
#include <tl/profile.h>

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "tools/tlc/invocation.h"

namespace tlc::cli {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kPage =
#include "explain_page.inc"
    ;
constexpr std::string_view kDataMarker = "EXPLANATION";

std::string text(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

std::string kibibytes(const Json& bytes) { return fmt::format("{:.4g}", bytes.get<double>() / 1024); }

std::string place(const Json& explanation, const Json& at) {
  if (at.is_null()) return "";
  return fmt::format("{}:{}: ", text(explanation["files"][at[0].get<size_t>()]["name"]), text(at[1]));
}

void print_kernel(const Json& explanation, const Json& kernel) {
  std::vector<std::string> roles;
  for (const Json& role : kernel["roles"]) {
    roles.push_back(fmt::format("{} {} threads with {} registers each", text(role["threads"]),
                                text(role["role"]),
                                text(role["registers"].is_null() ? kernel["registers"] : role["registers"])));
  }
  const Json& shared = kernel["shared"];
  fmt::print("kernel {}: {}\n  {}\n  {} of {} KiB of shared memory; {} bytes of spills\n",
             text(kernel["name"]), text(kernel["grid"]), fmt::join(roles, ", "), kibibytes(shared["bytes"]),
             kibibytes(shared["limit"]), text(kernel["spill_bytes"]));
  const Json& expected = kernel["expected"];
  fmt::print("  expected time {:.3g} ms, bound by {}{}\n", expected["ms"].get<double>(),
             text(expected["bound"]),
             expected["is_guess"] ? "; a guess, since data decide how long loops run" : "");
  for (const Json& choice : kernel["choices"])
    fmt::print("  {}{}: {}\n", place(explanation, choice["at"]), text(choice["unit"]), text(choice["text"]));
  for (const Json& tile : shared["tiles"]) {
    for (const Json& access : tile["accesses"]) {
      if (!access.contains("ways") || access["ways"] == 1) continue;
      fmt::print("  {}{} in {} ({})\n", place(explanation, access["at"]),
                 access["ways"].is_null() ? "bank conflicts depend on run-time values"
                                          : text(access["ways"]) + "-way bank conflict",
                 text(tile["name"]), text(access["by"]));
    }
  }
}

void print_summary(const Json& explanation) {
  fmt::print("{}{} for {}\n", text(explanation["name"]), text(explanation["sizes"]),
             text(explanation["arch"]));
  for (const Json& kernel : explanation["kernels"]) print_kernel(explanation, kernel);
  for (const Json& remark : explanation["remarks"])
    fmt::print("{}{}: {}\n", place(explanation, remark["at"]), text(remark["severity"]),
               text(remark["text"]));
  if (!explanation["profile"].is_null()) fmt::print("{}\n", text(explanation["profile"]["verdict"]));
}

// The data stands in a <script> element, in which only a '<' could begin markup.
std::string page_of(const std::string& json) {
  const size_t marker = kPage.find(kDataMarker);
  std::string page(kPage.substr(0, marker));
  for (const char c : json) page += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  return page.append(kPage.substr(marker + kDataMarker.size()));
}

std::string default_file(std::string name) {
  constexpr size_t kLongest = 100;
  std::ranges::replace_if(name, [](unsigned char c) { return std::isalnum(c) == 0; }, '_');
  return name.substr(0, kLongest) + ".explain.html";
}

void expect_profile_of(const tl::Program& program, const tl::Profile& profile, const std::string& file) {
  if (profile.fingerprint == tl::fingerprint(program)) return;
  throw tl::Error(fmt::format(
      "{} is a profile of other code; give explain the source and the -D options that "
      "profile had{}",
      file, profile.tuned.empty() ? "" : ", and these tuned ones: " + tl::describe(profile.tuned)));
}

}  // namespace

int explain(const CommandLine& given) {
  CommandLine line = given;
  const std::filesystem::path extension = std::filesystem::path(line.output_file).extension();
  if (!extension.empty() && extension != ".html" && extension != ".htm")
    throw UsageError(fmt::format("-o {}: the page is HTML; name a .html file", line.output_file));
  ReservedOutput reserved({line.output_file});
  const auto profile =
      line.profile_file.empty() ? std::nullopt : std::optional(tl::load_profile(line.profile_file));
  // A program may choose its tiles by the target.
  if (profile && line.arch.empty()) line.arch = profile->arch;
  if (profile && profile->arch != line.arch)
    throw tl::Error(
        fmt::format("{} is a profile of code for {}, not {}", line.profile_file, profile->arch, line.arch));
  const Invocation invocation(line, tl::Device::gpu);
  const bool writes_page = !line.json || !line.output_file.empty();
  const std::string file =
      line.output_file.empty() ? default_file(invocation.signature().name) : line.output_file;
  if (writes_page) invocation.expect_unread("-o ", file);
  if (profile) expect_profile_of(invocation.program(), *profile, line.profile_file);
  Json explanation =
      Json::parse(line.arch.empty() ? tl::explain(invocation.program(), invocation.arguments())
                                    : tl::explain(invocation.program(), invocation.arguments(), line.arch));
  explanation["sizes"] = describe_sizes(invocation.signature(), invocation.shapes());
  explanation["profile"] = profile ? Json::parse(tl::to_json(*profile)) : Json();
  explanation["defines"] = line.defines;
  for (const auto& [name, value] : invocation.tuned()) explanation["defines"].push_back(name + "=" + value);
  const std::string json = explanation.dump(-1, ' ', false, Json::error_handler_t::replace);
  if (line.json) {
    fmt::print("{}\n", json);
  } else {
    print_summary(explanation);
  }
  reserved.release();
  if (writes_page) tl::save_file(path_of(file), page_of(json));
  if (!line.json && !tl::is_standard_output(path_of(file))) fmt::print("wrote {}\n", file);
  return 0;
}

}  // namespace tlc::cli
