// A check at a random place of a random program changes nothing if it passes. If it fails, the launch ends
// with its message, and with no report of the simulator.
#include <gtest/gtest.h>

#include <random>

#include "compiler/analysis/accesses.h"
#include "compiler/tile/placement.h"
#include "runtime/jit/compile/module.h"
#include "tests/kernels/seeds.h"
#include "tools/fuzz/examine.h"
#include "tools/fuzz/generator.h"

namespace tlc::fuzz {
namespace {

// The check passes if the new argument `passes` is true.
tl::Program with_check(const tl::Program& program, uint64_t seed) {
  const ParsedModule parsed(program);
  std::mt19937_64 random(seed);
  SmallVector<Operation*> places;
  parsed.program().walk([&](Operation* op) {
    if (op->getParentOfType<tile::KernelOp>() && !has_explicit_schedule(op->getParentOp()))
      places.push_back(op);
  });
  const Location location = parsed.program().getLoc();
  auto builder = OpBuilder::atBlockBegin(parsed.program().getBody());
  Value passes = tile::ScalarOp::create(builder, location, builder.getI1Type(), "passes", nullptr, false);
  if (!places.empty()) {
    builder.setInsertionPoint(places[random() % places.size()]);
    // No producer can repeat a check of a variable.
    if (random() % 2 == 0) {
      const Value variable = tile::AllocOp::create(
          builder, location, tile::BufferType::get({}, passes.getType(), tile::Space::Variable), "held");
      tile::StoreOp::create(builder, location, passes, variable, ValueRange());
      passes = tile::LoadOp::create(builder, location, passes.getType(), variable, ValueRange());
    }
    tile::CheckOp::create(builder, location, passes, "planted");
  }
  tl::Program changed = {.origin = program.origin};
  llvm::raw_string_ostream text(changed.tile_ir);
  parsed.program().print(text);
  return changed;
}

struct Outcome {
  std::string error;
  std::map<std::string, std::vector<double>> tensors;
};

Outcome run(const Sketch& sketch, const tl::CompiledProgram& program, bool passes) {
  std::map<std::string, tl::HostTensor> tensors = initial_tensors(sketch);
  std::map<std::string, int64_t> sizes;
  for (const int64_t id : arguments(sketch))
    if (sketch.names[id].kind == Name::Kind::kSize) sizes[sketch.scalar_name(id)] = sketch.names[id].value;
  std::vector<tl::Argument> all = {{"passes", passes}};
  for (const auto& [name, size] : sizes) all.emplace_back(name, size);
  for (auto& [name, tensor] : tensors) all.emplace_back(name, tensor);
  Outcome outcome;
  try {
    program.run(all);
  } catch (const tl::Error& error) {
    outcome.error = error.what();
  }
  for (const auto& [name, tensor] : tensors) outcome.tensors[name] = tensor.values();
  return outcome;
}

void expect_planted_checks_to_hold(tl::Device device) {
  int failures = 0;
  for (uint64_t seed = 0; seed < tl::test::seeded_count(150); ++seed) {
    if (rounds(seed)) continue;
    SCOPED_TRACE("seed " + std::to_string(seed));
    const Sketch sketch = generate(seed);
    const tl::Program program = with_check(build(sketch), seed);
    const tl::CompiledProgram reference(program, {.device = tl::Device::ref});
    const tl::CompiledProgram compiled(program, {.device = device, .seed = seed});
    const bool is_reached = !run(sketch, reference, false).error.empty();
    const std::string error = run(sketch, compiled, false).error;
    EXPECT_TRUE(is_reached ? error.ends_with("check failed: planted") : error.empty()) << error;
    failures += is_reached ? 1 : 0;
    const Outcome got = run(sketch, compiled, true);
    EXPECT_EQ(got.error, "");
    EXPECT_TRUE(got.tensors == run(sketch, reference, true).tensors);
  }
  EXPECT_GT(failures, 20);
}

TEST(PlantedChecks, OnSim) { expect_planted_checks_to_hold(tl::Device::sim); }

TEST(PlantedChecks, OnGpu) {
  if (const auto problem = tl::gpu_problem()) GTEST_SKIP() << *problem;
  expect_planted_checks_to_hold(tl::Device::gpu);
}

}  // namespace
}  // namespace tlc::fuzz
