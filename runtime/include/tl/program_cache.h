// Builds a program once for each kind of call that it tells apart.
//
//   ProgramCache attention(find_program("attention"));
//   const std::vector<Argument> arguments = {{"q", q}, {"k", k}, {"v", v}, {"o", o}, {"lse", lse}};
//   attention.get({{"causal", "top_left"}}, arguments).launch(arguments, stream);
#pragma once

#include <tl/files.h>
#include <tl/runtime.h>

namespace tl {

// The value of a parameter, as `-D` would give it. No text is copied.
struct Setting {
  std::string_view name;
  std::variant<bool, int64_t, double, std::string_view> value;

  Setting(std::string_view name, bool flag) : name(name), value(flag) {}
  Setting(std::string_view name, std::signed_integral auto number) : name(name), value(int64_t{number}) {}
  Setting(std::string_view name, double number) : name(name), value(number) {}
  Setting(std::string_view name, std::string_view word) : name(name), value(word) {}
  Setting(std::string_view name, const char* word) : name(name), value(std::string_view(word)) {}
};

// A braced list or a vector of settings, borrowed for the length of a call.
class SettingList : public std::span<const Setting> {
 public:
  SettingList() = default;
  SettingList(std::initializer_list<Setting> list) : span(list.begin(), list.size()) {}
  SettingList(const std::vector<Setting>& list) : span(list) {}
};

// Two calls share a program if they have the same device, the same settings, arguments of the same names,
// types and ranks, and the same answers to all that the program has read through its Parameters: extents,
// classes of sizes, the target. Any number of threads may use a cache, and a hit neither locks nor allocates.
class ProgramCache {
 public:
  // The programs are compiled with `options`, but each for the device of its call.
  explicit ProgramCache(ProgramSource source, CompileOptions options = {});
  ProgramCache(const ProgramCache&) = delete;
  ProgramCache& operator=(const ProgramCache&) = delete;
  ~ProgramCache();

  // The program for a launch of these arguments, which all have names. It lives as long as the cache.
  const CompiledProgram& get(SettingList settings, Arguments arguments, Device device = Device::gpu);
  // How often the program has been built.
  [[nodiscard]] int64_t builds() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

// Throws for a value that the program has not asked for, unless it is a size, which it may have planned for.
void refuse_unused(const std::string& program, const Parameters& parameters, const Signature& signature);

}  // namespace tl
