// Prints the operations of the thread dialect that touch no data in memory, most as one instruction of inline
// PTX.
#include "compiler/emit/instruction.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/target/target.h"
#include "compiler/tile/ops.h"

namespace tlc::emit {
namespace {

using namespace thread;

// Thread IR outside a program may use every instruction.
bool target_has(Operation* op, Feature feature) {
  auto program = op->getParentOfType<tile::ProgramOp>();
  const Target* target = program ? find_target(program.getTarget().value_or("")) : nullptr;
  return target == nullptr || target->has(feature);
}

class Instructions : Instruction {
 public:
  Instructions(Printer& printer, Operation* op) : Instruction(printer, op) {}

  LogicalResult print() {
    return llvm::TypeSwitch<Operation*, LogicalResult>(op_)
        .Case<SpecialOp, ApproximateOp, RegistersOp, GetOp, SetOp, PinOp, PackOp, UnpackOp, RoundPairOp,
              RoundBytesOp, WidenBytesOp, PickBytesOp, PairOp, ShuffleOp, VoteAnyOp, ElectOp, SyncWarpOp,
              CommitOp, WaitOp, MmaSyncOp, WgmmaOp, BarrierOp, ClusterSyncOp, FenceOp, MbarrierInitOp,
              MbarrierArriveOp, MbarrierExpectOp, MbarrierWaitOp, SetMaxRegistersOp, PrintOp, ClockOp,
              CheckOp>([&](auto op) { return print(op); })
        .Default([&](Operation* op) { return print_access(printer_, op); });
  }

 private:
  // ---- Values and registers

  LogicalResult print(SpecialOp op) {
    const StringRef wish = stringifySpecial(op.getKind());
    switch (op.getKind()) {
      case Special::ThreadIndex: return define({"threadIdx.x"}, wish);
      case Special::BlockIndex: return define({"blockIdx.x"}, wish);
      case Special::BlockCount: return define({"gridDim.x"}, wish);
      case Special::BlockRow: return define({"blockIdx.y"}, wish);
      case Special::SharedBase: break;
    }
    return define(call(printer_.wrapper("shared_base", R"(TL_INLINE u32 shared_base() {
  extern __shared__ __align__(1024) char memory[];
  return u32(__cvta_generic_to_shared(memory));
})"),
                       {}),
                  wish);
  }

  LogicalResult print(ApproximateOp op) {
    const std::string function = stringifyApproximation(op.getFunction()).str();
    const char* flush = op.getFunction() == Approximation::Tanh ? "" : ".ftz";  // tanh has no such form
    return assembly({function + "_approx",
                     fmt::format("{}.approx{}.f32 $result, $value;", function, flush),
                     {{"value", op.getValue()}},
                     Effects::kNone});
  }

  // Zeroed, although no defined result reads them: ptxas takes an undefined register to equal whatever a
  // branch may put in it, and then reuses it for that value where the branch has not run.
  LogicalResult print(RegistersOp op) {
    const RegistersType type = op.getType();
    return statement(fmt::format("{} {}[{}] = {{}};", scalar_type(type.getElement()),
                                 printer_.name(op, op.getName()), std::max<int64_t>(type.getCount(), 1)));
  }

  LogicalResult print(GetOp op) {
    return define({fmt::format("{}[{}]", text(op.getRegisters()), text(op.getIndex()))});
  }

  LogicalResult print(SetOp op) {
    return statement(
        fmt::format("{}[{}] = {};", text(op.getRegisters()), text(op.getIndex()), text(op.getValue())));
  }

  LogicalResult print(PinOp op) {
    const Type element = op.getRegisters().getType().getElement();
    if (bit_width(element) != 32) return op.emitOpError("needs 32-bit registers");
    const std::string type = scalar_type(element);
    const std::string function =
        printer_.wrapper("pin_" + type, fmt::format(
                                            R"(template <int N> TL_INLINE void pin_{0}({0} (&registers)[N]) {{
  #pragma unroll
  for (int i = 0; i < N; ++i) asm volatile("" : "+{1}"(registers[i]) : : "memory");
}})",
                                            type, constraint(element)));
    return statement(call(function, printer_[op.getRegisters()]).text + ";");
  }

  LogicalResult print(PackOp op) {
    if (op.getValues().size() == 2)
      return assembly({"pack2", "mov.b32 $result, {$part};", {{"part", op.getValues()}}, Effects::kNone});
    SmallVector<Expression> parts;
    for (const Value value : op.getValues()) parts.push_back(printer_[value]);
    return define(call(printer_.wrapper("pack4", R"(TL_INLINE u32 pack4(u8 a, u8 b, u8 c, u8 d) {
  return u32(a) | u32(b) << 8 | u32(c) << 16 | u32(d) << 24;
})"),
                       parts));
  }

  LogicalResult print(UnpackOp op) {
    const uint64_t width = bit_width(op.getType());
    if (op.getIndex() >= 32 / width) return op.emitOpError("names a part beyond the word");
    // ptxas folds this form, but not a shift, into the half selectors of a conversion from f16.
    if (op.getType().isF16()) {
      const bool high = op.getIndex() == 1;
      return assembly(
          {high ? "high_half" : "low_half",
           fmt::format(".reg .b16 other; mov.b32 {{{}}}, $word;", high ? "other, $result" : "$result, other"),
           {{"word", op.getWord()}},
           Effects::kNone});
    }
    Expression word = printer_[op.getWord()];
    if (op.getIndex() > 0) word = binary(word, ">>", {std::to_string(op.getIndex() * width)});
    return define(call(scalar_type(op.getType()), word));
  }

  LogicalResult print(RoundPairOp op) {
    const char* element = element_name(op.getElement());
    return assembly({fmt::format("round_pair_{}", element),
                     fmt::format("cvt.rn.{}x2.f32 $result, $high, $low;", element),
                     {{"low", op.getLow()}, {"high", op.getHigh()}},
                     Effects::kNone});
  }

  // Only within one asm does ptxas let the second conversion fill the other half of the first one's word.
  LogicalResult print(RoundBytesOp op) {
    return assembly(
        {"round_four_e4m3",
         ".reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, $b, $a; "
         "cvt.rn.satfinite.e4m3x2.f32 high, $d, $c; mov.b32 $result, {low, high};",
         {{"a", op.getFirst()}, {"b", op.getSecond()}, {"c", op.getThird()}, {"d", op.getFourth()}},
         Effects::kNone});
  }

  LogicalResult print(WidenBytesOp op) {
    return assembly({"widen_pair_e4m3",
                     "cvt.rn.f16x2.e4m3x2 $result, $bytes;",
                     {{"bytes", op.getBytes()}},
                     Effects::kNone});
  }

  LogicalResult print(PickBytesOp op) {
    return define(
        call("__byte_perm",
             {printer_[op.getLow()], printer_[op.getHigh()], {fmt::format("{:#06x}", op.getChoice())}}));
  }

  // An explicit rounding keeps ptxas from fusing a product into a sum.
  LogicalResult print(PairOp op) {
    const std::string function = stringifyPairOperation(op.getFunction()).str();
    const char* element = element_name(op.getElement());
    const bool chooses =
        op.getFunction() == PairOperation::Maximum || op.getFunction() == PairOperation::Minimum;
    std::string ptx =
        fmt::format("{}.{}.{}x2 $result, $lhs, $rhs;", function, chooses ? "NaN" : "rn", element);
    if (op.getElement().isBF16() && !chooses && !target_has(op, kBf16Arithmetic)) {
      // lhs * rhs - 0, or lhs + rhs * 1 or -1.
      const bool multiplies = op.getFunction() == PairOperation::Multiply;
      ptx = fmt::format(".reg .b32 known; mov.b32 known, {}; fma.rn.bf16x2 $result, $rhs, {};",
                        multiplies                               ? "0x80008000"
                        : op.getFunction() == PairOperation::Add ? "0x3f803f80"
                                                                 : "0xbf80bf80",
                        multiplies ? "$lhs, known" : "known, $lhs");
    }
    return assembly({fmt::format("{}_{}x2", function, element),
                     ptx,
                     {{"lhs", op.getLhs()}, {"rhs", op.getRhs()}},
                     Effects::kNone});
  }

  // ---- Warps

  LogicalResult print(ShuffleOp op) {
    const Expression& value = printer_[op.getValue()];
    return evaluate(call(op.getButterfly() ? "__shfl_xor_sync" : "__shfl_sync",
                         {{"~0u"}, value, printer_[op.getLane()]}, value.is_signed));
  }

  LogicalResult print(VoteAnyOp op) {
    return evaluate(call("__any_sync", {{"~0u"}, printer_[op.getCondition()]}));
  }

  LogicalResult print(ElectOp) {
    if (!target_has(op_, kElect)) return define({"threadIdx.x % 32 == 0", Precedence::kOther});
    return assembly({"elect", "elect.sync _|$result, 0xffffffff;", {}, Effects::kInPlace});
  }

  LogicalResult print(SyncWarpOp) { return statement("__syncwarp();"); }

  // ---- Tensor cores

  LogicalResult print(MmaSyncOp op) {
    const ValueRange inputs = op.getInputs();
    const bool is_integer = op.getElement().isInteger();
    for (auto [index, input] : llvm::enumerate(inputs))
      if (input.getType().isF32() != (index >= 6 && !is_integer))
        return op.emitOpError("takes 6 words and 4 floats, or 10 words for integers");
    const char* element = element_name(op.getElement());
    const int depth = 8 * kMmaDepthBytes / bit_width(op.getElement());
    return assembly(
        {fmt::format("mma_m16n8k{}_{}{}", depth, element, op.getBElement() ? "_by_other" : ""),
         fmt::format(
             "mma.sync.aligned.m16n8k{0}.row.col.{2}.{1}.{3}.{2} {{$result}}, {{$a}}, {{$b}}, {{$c}};", depth,
             element, is_integer ? "s32" : "f32", element_name(op.getBElement().value_or(op.getElement()))),
         {{"a", inputs.slice(0, 4)}, {"b", inputs.slice(4, 2)}, {"c", inputs.slice(6, 4)}},
         Effects::kInPlace});
  }

  LogicalResult print(WgmmaOp op) { return print_wgmma(printer_, op); }

  // ---- Synchronisation

  static const char* queue_prefix(Queue queue) {
    return queue == Queue::Wgmma ? "wgmma" : queue == Queue::CpAsync ? "cp.async" : "cp.async.bulk";
  }

  LogicalResult print(CommitOp op) {
    const Queue queue = op.getQueue();
    return assembly(
        {stringifyQueue(queue).str() + "_commit", fmt::format("{}.commit_group{};", queue_prefix(queue),
                                                              queue == Queue::Wgmma ? ".sync.aligned" : "")});
  }

  LogicalResult print(WaitOp op) {
    const Queue queue = op.getQueue();
    const char* suffix = queue == Queue::Wgmma ? ".sync.aligned" : queue == Queue::TmaStore ? ".read" : "";
    return assembly({fmt::format("{}_wait_{}", stringifyQueue(queue).str(), op.getPending()),
                     fmt::format("{}.wait_group{} {};", queue_prefix(queue), suffix, op.getPending())});
  }

  LogicalResult print(BarrierOp op) {
    const char* kind = op.getArriveOnly() ? "arrive" : "sync";
    return assembly({fmt::format("barrier_{}_{}", kind, op.getThreads()),
                     fmt::format("bar.{} $id, {};", kind, op.getThreads()),
                     {{"id", op.getId()}}});
  }

  LogicalResult print(ClusterSyncOp op) {
    if (op.getArriveOnly()) return assembly({"cluster_arrive", "barrier.cluster.arrive.relaxed;"});
    if (op.getWaitOnly()) return assembly({"cluster_wait", "barrier.cluster.wait;"});
    return assembly({"cluster_sync", "barrier.cluster.arrive; barrier.cluster.wait;"});
  }

  LogicalResult print(FenceOp op) {
    const Fence kind = op.getKind();
    return assembly({"fence_" + stringifyFence(kind).str(),
                     kind == Fence::AsyncProxy     ? "fence.proxy.async.shared::cta;"
                     : kind == Fence::MbarrierInit ? "fence.mbarrier_init.release.cluster;"
                                                   : "wgmma.fence.sync.aligned;"});
  }

  LogicalResult print(MbarrierInitOp op) {
    return assembly({fmt::format("mbarrier_init_{}", op.getArrivals()),
                     fmt::format("mbarrier.init.shared::cta.b64 [$mbarrier], {};", op.getArrivals()),
                     {{"mbarrier", op.getMbarrier()}}});
  }

  // A remote arrival keeps the default scope: .release.cluster would add a fence over the whole GPU.
  LogicalResult print(MbarrierArriveOp op) {
    if (!op.getRank())
      return predicated(op.getActive(), {"mbarrier_arrive",
                                         "@$active mbarrier.arrive.shared::cta.b64 _, [$mbarrier];",
                                         {{"mbarrier", op.getMbarrier()}}});
    return predicated(op.getActive(), {"mbarrier_arrive_remote",
                                       ".reg .b32 remote; mapa.shared::cluster.u32 remote, $mbarrier, $rank; "
                                       "@$active mbarrier.arrive.shared::cluster.b64 _, [remote];",
                                       {{"mbarrier", op.getMbarrier()}, {"rank", op.getRank()}}});
  }

  LogicalResult print(MbarrierExpectOp op) {
    return assembly(
        {fmt::format("mbarrier_expect_{}", op.getBytes()),
         fmt::format("mbarrier.arrive.expect_tx.shared::cta.b64 _, [$mbarrier], {};", op.getBytes()),
         {{"mbarrier", op.getMbarrier()}}});
  }

  LogicalResult print(MbarrierWaitOp op) {
    return assembly(
        {"mbarrier_wait",
         fmt::format(
             ".reg .pred done; again: mbarrier.{}_wait.parity.shared::cta.b64 done, [$mbarrier], $parity; "
             "@!done bra again;",
             target_has(op, kTryWait) ? "try" : "test"),
         {{"mbarrier", op.getMbarrier()}, {"parity", op.getParity()}}});
  }

  LogicalResult print(SetMaxRegistersOp op) {
    const char* direction = op.getIncrease() ? "inc" : "dec";
    return assembly({fmt::format("setmaxnreg_{}_{}", direction, op.getCount()),
                     fmt::format("setmaxnreg.{}.sync.aligned.u32 {};", direction, op.getCount())});
  }

  // ---- Debugging

  LogicalResult print(PrintOp op) {
    if (op.getText().size() != op.getValues().size() + 1)
      return op.emitOpError("needs one more text than values");
    constexpr size_t kMostArguments = 32;  // of one printf on the device
    std::string format;
    SmallVector<std::string> arguments;
    const auto flush = [&] {
      printer_.statement(op.getLoc(), fmt::format(R"(::printf("{}"{});)", format, fmt::join(arguments, "")));
      format.clear();
      arguments.clear();
    };
    const auto convert = [&](const char* specifier, const std::string& argument) {
      if (arguments.size() == kMostArguments) flush();
      format += specifier;
      arguments.push_back(", " + argument);
    };
    for (auto [index, piece] : llvm::enumerate(op.getText().getAsValueRange<mlir::StringAttr>())) {
      for (const char c : piece) {
        if (c == '\0')
          convert("%c", "0");
        else
          format += c == '%' ? "%%" : escaped(StringRef(&c, 1));
      }
      if (index == op.getValues().size()) break;
      const Value value = op.getValues()[index];
      const bool real = value.getType().isF32();
      convert(real ? "%g" : "%lld", call(real ? "double" : "i64", printer_[value]).text);
    }
    flush();
    return success();
  }

  LogicalResult print(ClockOp op) {
    return op.getNanoseconds() ? assembly({"nanoseconds", "mov.u32 $result, %%globaltimer_lo;"})
                               : assembly({"cycles", "mov.u32 $result, %%clock;"});
  }

  LogicalResult print(CheckOp op) {
    return assembly({fmt::format("check_{}", op.getCode()),
                     fmt::format("@!$holds st.global.u32 [$status], {};", op.getCode()),
                     {{"holds", op.getCondition()}, {"status", op.getStatus()}}});
  }
};

}  // namespace

LogicalResult print_instruction(Printer& printer, Operation* op) { return Instructions(printer, op).print(); }

}  // namespace tlc::emit
