// Formulas, launch plans, and the report of ptxas.
#include "runtime/jit/compile/nvrtc.h"
#include "tests/runtime/lowered_program.h"
#include "tests/runtime/support.h"

namespace tlc::plan {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Number apply(Opcode opcode, int64_t a, int64_t b, int bits = 64) {
  const std::vector<Formula> formulas = {{.bits = bits, .value = a},
                                         {.bits = bits, .value = b},
                                         {.opcode = opcode, .bits = bits, .operands = {0, 1}}};
  return evaluate(formulas, {}).back();
}

TEST(Formula, AgreesWithMlirsFolders) {
  mlir::MLIRContext context(dialects(), mlir::MLIRContext::Threading::DISABLED);
  context.loadAllAvailableDialects();
  OpBuilder builder(&context);
  Block block;
  builder.setInsertionPointToEnd(&block);
  const Location location = builder.getUnknownLoc();
  int compared = 0;
  for (auto code = static_cast<size_t>(Opcode::Add); code < static_cast<size_t>(Opcode::Select); ++code) {
    const std::string name(opcode_names()[code]);
    const std::optional<arith::CmpIPredicate> predicate = arith::symbolizeCmpIPredicate(name);
    for (const int a : {-127, -7, -1, 0, 1, 6, 7, 127}) {
      for (const int b : {-7, -2, 1, 2, 7}) {
        const std::array<Value, 2> operands = {arith::ConstantIntOp::create(builder, location, a, 8),
                                               arith::ConstantIntOp::create(builder, location, b, 8)};
        Operation* op = predicate
                            ? arith::CmpIOp::create(builder, location, *predicate, operands[0], operands[1])
                            : builder.create(location, builder.getStringAttr("arith." + name), operands,
                                             builder.getI8Type());
        SmallVector<Value> folded;
        llvm::APInt expected;
        if (failed(builder.tryFold(op, folded)) || folded.empty() ||
            !mlir::matchPattern(folded[0], mlir::m_ConstantInt(&expected)))
          continue;
        const Number got = apply(static_cast<Opcode>(code), a, b, 8);
        ASSERT_TRUE(got.known()) << name << ' ' << a << ' ' << b;
        ASSERT_EQ(zero_extend(got.value, 8), expected.getZExtValue()) << name << ' ' << a << ' ' << b;
        ++compared;
      }
    }
  }
  EXPECT_GT(compared, 1100);
}

TEST(Formula, FaultsMatterOnlyIfUsed) {
  EXPECT_EQ(apply(Opcode::CeilDivS, 1, 0).fault, Fault::DivisionByZero);
  EXPECT_EQ(apply(Opcode::Mul, int64_t{1} << 32, int64_t{1} << 31).fault, Fault::Overflow);
  EXPECT_EQ(apply(Opcode::DivS, INT64_MIN, -1).fault, Fault::Overflow);
  EXPECT_EQ(apply(Opcode::Shl, 5, 62).fault, Fault::Overflow);
  EXPECT_EQ(apply(Opcode::ShrS, 5, 64).fault, Fault::Overflow);
  const std::vector<Formula> guarded = {{.bits = 1, .value = 0},
                                        {.value = 0},
                                        {.value = 9},
                                        {.opcode = Opcode::DivS, .operands = {2, 1}},
                                        {.opcode = Opcode::Select, .operands = {0, 3, 2}}};
  const Number chosen = evaluate(guarded, {}).back();
  EXPECT_TRUE(chosen.known());
  EXPECT_EQ(chosen.value, 9);
}

TEST(Plan, HoldsTheKernelAndItsAssumptions) {
  const Plan plan = example_plan();
  ASSERT_EQ(plan.kernels.size(), 1);
  EXPECT_EQ(plan.kernels[0].location, "user.cpp:5");
  EXPECT_EQ(plan.signature.describe(plan.kernels[0].blocks), "min(ceildiv(M, 128), multiprocessors())");
  EXPECT_TRUE(plan.assumptions[0].admits({2, 16}));
  EXPECT_FALSE(plan.assumptions[0].admits({2, 8}));
  EXPECT_TRUE(plan.assumptions[1].admits({0, 16}));
  EXPECT_FALSE(plan.assumptions[1].admits({-1, 4}));
}

TEST(Plan, RoundTripsThroughJsonAndRefusesDamage) {
  Plan plan = example_plan();
  std::string text = to_json(plan);
  EXPECT_EQ(plan_from_json(text), plan);
  const auto refusal = [](const char* words) { return ThrowsMessage<std::runtime_error>(HasSubstr(words)); };
  EXPECT_THAT([&] { plan_from_json(text.substr(0, 100)); }, refusal("invalid launch plan"));
  text.replace(text.find("\"version\":1"), 11, "\"version\":7");
  EXPECT_THAT([&] { plan_from_json(text); }, refusal("its version is 7"));
  plan.kernels[0].blocks = 999;
  EXPECT_THAT([&] { plan_from_json(to_json(plan)); }, refusal("there is no formula 999"));
}

TEST(Nvrtc, ReportsRegistersAndSpills) {
  const Plan plan{.target = "sm_90a",
                  .kernels = {{.name = "light"}, {.name = "heavy", .location = "a.cpp:3"}}};
  const Binary binary = compile_cuda(R"(
    extern "C" __global__ void light(float* x) { x[threadIdx.x] = 1; }
    extern "C" __global__ __launch_bounds__(1024, 2) void heavy(volatile float* x) {
      float held[48];
      for (int i = 0; i < 48; ++i) held[i] = x[i];
      for (int i = 0; i < 48; ++i) x[i + 48] = held[i];
    })",
                                     plan);
  EXPECT_TRUE(binary.cubin.starts_with("\177ELF"));
  EXPECT_THAT(binary.ptx, HasSubstr(".target sm_90a"));
  EXPECT_THAT(binary.kernels[0].registers, testing::AllOf(testing::Gt(0), testing::Lt(32)));
  EXPECT_EQ(binary.kernels[0].spill_store_bytes, 0);
  EXPECT_EQ(binary.kernels[1].registers, 32);
  EXPECT_GT(binary.kernels[1].spill_store_bytes, 0);
  ASSERT_EQ(binary.diagnostics.size(), 1);
  EXPECT_THAT(binary.diagnostics[0].text, HasSubstr("a.cpp:3: warning: kernel 'heavy' spills"));
  EXPECT_ERROR("kernel.cu(1)", compile_cuda("not CUDA", plan));
}

TEST(Nvrtc, SerialisedWgmmaIsAWarning) {
  const Binary binary = read_ptxas_log(
      "ptxas info    : (C7512) Potential Performance Loss: wgmma.mma_async instructions are serialized due "
      "to "
      "insufficient register resources for the function 'second'\n",
      {.kernels = {{.name = "first"}, {.name = "second"}}});
  EXPECT_FALSE(binary.kernels[0].serialized_wgmma);
  EXPECT_TRUE(binary.kernels[1].serialized_wgmma);
  ASSERT_EQ(binary.diagnostics.size(), 1);
  EXPECT_THAT(binary.diagnostics[0].text, HasSubstr("warning: ptxas: (C7512)"));
}

}  // namespace
}  // namespace tlc::plan
