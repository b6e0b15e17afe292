#include "tests/sim/fixture.h"

namespace tlc {
namespace {

constexpr uint64_t kSeeds = 12;

constexpr const char* kValues = R"(
  %true = arith.constant true
  %false = arith.constant false
  %tid = thread.special thread_index
  %block = thread.special block_index
  %shared = thread.special shared_base
  %lane = arith.remui %tid, %c32 : i32
  %warp = arith.divui %tid, %c32 : i32
  %first = arith.cmpi eq, %tid, %c0 : i32
  %lane0 = arith.cmpi eq, %lane, %c0 : i32
  %warp0 = arith.cmpi eq, %warp, %c0 : i32
  %block0 = arith.cmpi eq, %block, %c0 : i32
  %bytes = arith.muli %tid, %c4 : i32
  %mine = arith.addi %shared, %bytes : i32
  %offset = arith.extui %bytes : i32 to i64
)";

std::string constants_of(StringRef text) {
  std::set<std::string> definitions;
  for (StringRef rest : llvm::split(text, '%')) {
    const bool narrow = rest.consume_front("c");
    uint64_t value = 0;
    if ((narrow || rest.consume_front("l")) && !rest.consumeInteger(10, value))
      definitions.insert(
          fmt::format("%{0}{1} = arith.constant {1} : i{2} ", narrow ? 'c' : 'l', value, narrow ? 32 : 64));
  }
  return fmt::to_string(fmt::join(definitions, ""));
}

}  // namespace

Sim::Sim()
    : x(size_t{kSide} * kSide),
      y(x.size()),
      x_tensor(host_tensor("x", x, {kSide, kSide}, false)),
      y_tensor(host_tensor("y", y, {kSide, kSide}, true)) {
  std::iota(x.begin(), x.end(), 0);
}

std::string Sim::run(const std::string& body, uint64_t seed) {
  std::string text = fmt::format(R"(
    !P = !thread.pointer
    !M = !thread.tensor_map
    %one = arith.constant 1 : i64
    %given:4 = builtin.unrealized_conversion_cast to !P, !P, !M, !M
    thread.kernel "test" points %one blocks %one arguments %given#0, %given#1, %given#2, %given#3 : !P, !P, !M, !M
        attributes {{names = ["x", "y", "xmap", "ymap"], threads = {}, shared_bytes = 32768, cluster = {},
                    blocks_per_sm = 1, entry_registers = {}, checks = []}} {{
    ^body(%x: !P, %y: !P, %xmap: !M, %ymap: !M): {} {})",
                                 threads, cluster, entry_registers, constants_of(kValues + body), kValues);
  text.append(99 - std::ranges::count(text, '\n'), '\n');
  auto module = parse_module(text + body + "}");
  const std::vector<KernelArgument> arguments = {&x_tensor, &y_tensor,
                                                 TensorMapArgument{&x_tensor, {1, 0}, box, swizzle},
                                                 TensorMapArgument{&y_tensor, {1, 0}, box, swizzle}};
  llvm::fill(y, 0);
  printed.clear();
  cpu::Console console(&printed);
  return error_of(
      [&] { sim::run(*module->getOps<thread::KernelOp>().begin(), blocks, arguments, seed, console); });
}

testing::AssertionResult Sim::passes(const std::string& body) {
  for (uint64_t seed = 0; seed < kSeeds; ++seed)
    if (const std::string report = run(body, seed); !report.empty())
      return testing::AssertionFailure() << "seed " << seed << ": " << report;
  return testing::AssertionSuccess();
}

testing::AssertionResult Sim::reports(const std::string& body, std::initializer_list<StringRef> parts) {
  for (uint64_t seed = 0; seed < kSeeds; ++seed)
    if (testing::AssertionResult result = mentions(run(body, seed), parts); !result)
      return result << ", seed " << seed;
  return testing::AssertionSuccess();
}

std::string Sim::with(std::string body, std::string_view from, std::string_view to) {
  return body.replace(body.find(from), from.size(), to);
}

}  // namespace tlc
