// Each workaround against its reproducers. To see whether a new toolkit still has a fault, run the tests of
// `Reproducers` on a GPU with TLC_ERRATA=-NAME.
#include "compiler/errata/errata.h"

#include <gmock/gmock.h>

#include "compiler/errata/signed_zeros.h"
#include "llvm/ADT/ScopeExit.h"
#include "tests/compiler/errata/reproducers.h"
#include "tests/compiler/programs/against_ref.h"

namespace tl::test {
namespace {

using testing::HasSubstr;
using tlc::Erratum;
using tlc::Workarounds;

template <typename Work>
auto with_switches(const std::string& switches, Work work) {
  setenv("TLC_ERRATA", switches.c_str(), /*replace=*/1);
  const llvm::scope_exit restore([] { unsetenv("TLC_ERRATA"); });
  return work();
}

std::string ptx_with(const std::string& switches, const Program& program) {
  return with_switches(switches,
                       [&] { return CompiledProgram(program, {.arch = "sm_90a"}).emit(Form::ptx); });
}

class Reproducers : public AgainstRef {};
TL_ON_SIM_AND_GPU(Reproducers);

TEST_P(Reproducers, AgreeWithRef) {
  for (const Erratum& erratum : tlc::errata()) {
    SCOPED_TRACE(erratum.name.str());
    for (const Program& program : reproducers(erratum.name)) expect_as_ref(program);
  }
}

TEST(Errata, EachSwitchChangesTheCodeOfItsReproducer) {
  for (const Erratum& erratum : tlc::errata()) {
    const std::string name = erratum.name.str();
    const std::vector<Program> programs = reproducers(name);
    ASSERT_FALSE(programs.empty()) << name;
    EXPECT_TRUE(ptx_with("+" + name, programs.front()) != ptx_with("-" + name, programs.front())) << name;
  }
}

TEST(Errata, AWorkaroundEndsWithTheVersionThatIsKnownToBeRight) {
  const auto key = [](tlc::CudaVersion version, llvm::StringRef switches) {
    return llvm::cantFail(Workarounds::choose(version, switches)).key();
  };
  EXPECT_EQ(key({13, 2}, ""), "");
  EXPECT_EQ(key({13, 3}, ""), "-reused_operand");
  EXPECT_EQ(key({14, 0}, "+reused_operand,-lost_minus"), "-lost_minus");
}

TEST(Errata, AnUnknownSwitchIsAnError) {
  const Program program = reproducers("stale_address").front();
  EXPECT_THAT(error_of([&] { ptx_with("-stale", program); }),
              HasSubstr("TLC_ERRATA: '-stale' is not + or - followed by one of hoisted_wait, "));
}

TEST(Errata, ACostlyWorkaroundIsAppliedOnlyWhereTheDangerShows) {
  constexpr std::string_view kIdleMove = "0x3210";
  for (const std::string_view name : {"lost_minus", "stale_address"})
    for (const Program& program : reproducers(name)) EXPECT_THAT(ptx_with("", program), HasSubstr(kIdleMove));
  const Maximum of_halves = [](const Expr& p, const Expr& q) { return max(p, q >> 1); };
  for (const Program& program : {maximum_of_three(of_halves), reproducers("doubled_constant").front()})
    EXPECT_THAT(ptx_with("", program), Not(HasSubstr(kIdleMove)));
}

TEST(Errata, NoChoiceOfAZeroBecomesAnExtremum) {
  const Program program = reproducers("wrong_zero").front();
  EXPECT_TRUE(tlc::may_change_sign_of_zero(ptx_with("-wrong_zero", program)));
  EXPECT_FALSE(tlc::may_change_sign_of_zero(ptx_with("", program)));
}

TEST(Errata, APairOfExtremaInInlinePtxIsRefused) {
  const Program program = maximum_of_three(
      [](const Expr& p, const Expr& q) { return inline_ptx("max.s32 $0, $1, $2;", {p, q}, max(p, q)); });
  EXPECT_THAT(error_of([&] { ptx_with("", program); }), HasSubstr("write them with `min` or `max`"));
}

TEST(Errata, PtxasKeepsTrackOfAccumulators) {
  for (const std::string name : {"carried_accumulator", "skipped_accumulator"}) {
    const CompiledProgram program(reproducers(name).front(), {.device = Device::sim});
    EXPECT_FALSE(program.kernels().front().serialized_wgmma) << name;
    for (const Diagnostic& diagnostic : program.diagnostics())
      EXPECT_NE(diagnostic.severity, Diagnostic::Severity::warning) << diagnostic.text;
  }
}

}  // namespace
}  // namespace tl::test
