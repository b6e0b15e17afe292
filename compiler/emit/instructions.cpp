// Prints the operations of the thread dialect, most as one instruction of inline PTX.
#include "compiler/emit/assembly.h"
#include "compiler/layout/fragment_layouts.h"
#include "compiler/target/target.h"
#include "compiler/tile/ops.h"

namespace tlc::emit {
namespace {

using namespace thread;

// The values that one load or store moves.
struct Access {
  mlir::TypeRange types;

  bool is_legal() const {
    return llvm::is_contained<size_t>({1, 2, 4}, types.size()) && llvm::all_equal(types) &&
           types.size() * bit_width(types[0]) <= size_t{8} * kVectorBytes;
  }
  // As in `v4.f32`, with the given separator.
  std::string form(char separator) const {
    const std::string element = types[0].isF32() ? "f32" : integer_type(bit_width(types[0]), false);
    return types.size() == 1 ? element : fmt::format("v{}{}{}", types.size(), separator, element);
  }
  std::string list(const std::string& name) const { return types.size() == 1 ? name : "{" + name + "}"; }
};

// Thread IR outside a program may use every instruction.
bool target_has(Operation* op, Feature feature) {
  auto program = op->getParentOfType<tile::ProgramOp>();
  const Target* target = program ? find_target(program.getTarget().value_or("")) : nullptr;
  return target == nullptr || target->has(feature);
}

// As in `add.noftz.v2.f16`.
template <class Op>
std::string atomic_operation(Op op) {
  const Type type = op.getValues().empty() ? op.getOld().getType() : op.getValues()[0].getType();
  const Atomic kind = op.getKind();
  const std::string name = stringifyAtomic(kind).str();
  if (kind > Atomic::Max) return fmt::format("{}.b{}", name, bit_width(type));
  if (type.isInteger())
    return fmt::format("{}.{}{}", name, op.getIsUnsigned() || kind == Atomic::Add ? 'u' : 's',
                       bit_width(type));
  const std::string vector = op.getValues().size() > 1 ? fmt::format("v{}.", op.getValues().size()) : "";
  return type.isF32() ? fmt::format("{}.{}f32", name, vector)
                      : fmt::format("{}.noftz.{}{}", name, vector, element_name(type));
}

// `place` is the memory order, the scope and the state space.
template <class Op>
Assembly atomic_assembly(Op op, const std::string& place, Operand target) {
  const std::string operation = atomic_operation(op);
  const bool loads = op.getKind() == Atomic::Load;
  const std::string instruction =
      loads ? "ld." + place + operation.substr(2)
            : fmt::format("{}.{}.{}", op.getOld() ? "atom" : "red", place, operation);
  const bool is_vector = op.getKind() == Atomic::Add && op.getValues().size() > 1;
  // The same instruction moves the bits of an integer or of a float.
  const bool moves_floats = op.getKind() > Atomic::Max && op.getOld() && op.getOld().getType().isF32();
  std::string name = instruction + (moves_floats ? "_as_f32" : "");
  std::ranges::replace(name, '.', '_');
  return {name,
          fmt::format("@$active {} {}[$target]{};", instruction, op.getOld() ? "$result, " : "",
                      loads       ? ""
                      : is_vector ? ", {$value}"
                                  : ", $value"),
          {std::move(target), {"value", op.getValues()}}};
}

class Instructions {
 public:
  Instructions(Printer& printer, Operation* op) : printer_(printer), op_(op) {}

  LogicalResult print() {
    return llvm::TypeSwitch<Operation*, LogicalResult>(op_)
        .Case<SpecialOp, ApproximateOp, RegistersOp, GetOp, SetOp, PinOp, PackOp, UnpackOp, RoundPairOp,
              RoundBytesOp, PickBytesOp, PairOp, ShuffleOp, VoteAnyOp, ElectOp, SyncWarpOp, LoadSharedOp,
              StoreSharedOp, PostOp, PrefetchOp, MisalignmentOp, LoadGlobalOp, StoreGlobalOp, AtomicSharedOp,
              AtomicGlobalOp, TakeTicketOp, LoadMatrixOp, StoreMatrixOp, CpAsyncOp, CpAsyncArriveOp,
              TmaLoadOp, TmaStoreOp, TmaPrefetchOp, CommitOp, WaitOp, MmaSyncOp, WgmmaOp, BarrierOp,
              ClusterSyncOp, FenceOp, MbarrierInitOp, MbarrierArriveOp, MbarrierExpectOp, MbarrierWaitOp,
              SetMaxRegistersOp, PrintOp, ClockOp, CheckOp>([&](auto op) { return print(op); })
        .Default([](Operation* op) { return op->emitOpError("cannot be printed as CUDA"); });
  }

 private:
  const std::string& text(Value value) { return printer_[value].text; }

  LogicalResult assembly(const Assembly& assembly) {
    print_assembly(printer_, op_, assembly);
    return success();
  }
  LogicalResult statement(const std::string& text) {
    printer_.statement(op_->getLoc(), text);
    return success();
  }
  LogicalResult define(const Expression& expression, StringRef wish = "") {
    printer_.define(op_->getResult(0), expression, wish);
    return success();
  }
  LogicalResult evaluate(const Expression& expression) {
    printer_.evaluate(op_->getResult(0), expression);
    return success();
  }

  // Predicates the instruction that `@$active ` stands before. A branch would end ptxas's basic block,
  // and with it the batching of loads.
  LogicalResult predicated(Value active, Assembly form) {
    constexpr std::string_view kGuard = "@$active ";
    if (mlir::matchPattern(active, mlir::m_One())) {
      form.ptx.erase(form.ptx.find(kGuard), kGuard.size());
    } else {
      form.name += "_if";
      form.operands.insert(form.operands.begin(), {"active", active});
      form.zeroed = true;
    }
    return assembly(form);
  }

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

  LogicalResult print(RoundBytesOp op) {
    return assembly({"round_pair_e4m3",
                     "cvt.rn.satfinite.e4m3x2.f32 $result, $high, $low;",
                     {{"low", op.getLow()}, {"high", op.getHigh()}},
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

  // ---- Memory

  LogicalResult bad_access() {
    return op_->emitOpError("must move 1, 2 or 4 values of one type, at most 16 bytes");
  }

  LogicalResult print(LoadSharedOp op) {
    const Access access{op.getResultTypes()};
    if (!access.is_legal()) return bad_access();
    if (op.getRank()) {
      return assembly({"load_remote_" + access.form('_'),
                       fmt::format(".reg .b32 remote; mapa.shared::cluster.u32 remote, $address, $rank; "
                                   "ld.shared::cluster.{} {}, [remote];",
                                   access.form('.'), access.list("$result")),
                       {{"address", op.getAddress()}, {"rank", op.getRank()}}});
    }
    return assembly({"load_shared_" + access.form('_'),
                     fmt::format("ld.shared.{} {}, [$address];", access.form('.'), access.list("$result")),
                     {{"address", op.getAddress()}}});
  }

  LogicalResult print(StoreSharedOp op) {
    const Access access{op.getValues().getTypes()};
    if (!access.is_legal()) return bad_access();
    if (const std::optional<uint64_t> rank = op.getRank()) {
      return assembly({fmt::format("store_to_block_{}_{}", *rank, access.form('_')),
                       fmt::format(".reg .b32 remote; mapa.shared::cluster.u32 remote, $address, {}; "
                                   "st.shared::cluster.{} [remote], {};",
                                   *rank, access.form('.'), access.list("$value")),
                       {{"address", op.getAddress()}, {"value", op.getValues()}}});
    }
    return assembly({"store_shared_" + access.form('_'),
                     fmt::format("st.shared.{} [$address], {};", access.form('.'), access.list("$value")),
                     {{"address", op.getAddress()}, {"value", op.getValues()}}});
  }

  // NVRTC would add an offset's constant term to the base first, and keep a pointer for each constant. It
  // cannot see into the sum of the other two, so the constant ends up in the instruction.
  Expression address(const Expression& base, Value offset) {
    auto sum = offset.getDefiningOp<arith::AddIOp>();
    if (!sum || sum->getNextNode() != op_ || !thread::is_constant_when_unrolled(sum.getRhs()))
      return binary(base, "+", printer_[offset]);
    const std::string seal = printer_.wrapper("seal", R"(TL_INLINE Pointer seal(Pointer address) {
  asm("" : "+l"(address));
  return address;
})");
    return binary(call(seal, binary(base, "+", printer_[sum.getLhs()])), "+", printer_[sum.getRhs()]);
  }

  // The address is summed in C++, where the compiler can share and strength-reduce it. The base value
  // stands for the sum while the instruction is printed.
  template <class Op>
  LogicalResult at_offset(Op op, Assembly form) {
    const Expression base = printer_[op.getBase()];
    printer_.bind(op.getBase(), address(base, op.getOffset()));
    const LogicalResult result =
        isa<CpAsyncOp>(op_) ? assembly(form) : predicated(op.getActive(), std::move(form));
    printer_.bind(op.getBase(), base);
    return result;
  }

  LogicalResult print(MisalignmentOp op) {
    return define(binary(call("u32", printer_[op.getBase()]), "&", {"3u"}));
  }

  // Even a read-only load is volatile, so that it never leaves the branch that guards it. That binds only
  // the front end: ptxas still moves ld.global.nc above stores.
  LogicalResult print(LoadGlobalOp op) {
    const Access access{op.getResultTypes()};
    if (!access.is_legal()) return bad_access();
    const bool read_only = op.getReadOnly();
    const auto after = [&](std::string_view sign) {
      return op.getDisplacement() == 0 ? "" : fmt::format("{}{}", sign, op.getDisplacement());
    };
    return at_offset(
        op, {(read_only ? "load_read_only_" : "load_global_") + access.form('_') + after("_plus_"),
             fmt::format("@$active ld.global{}.{} {}, [$source{}];", read_only ? ".nc" : "", access.form('.'),
                         access.list("$result"), after("+")),
             {{"source", op.getBase()}},
             read_only ? Effects::kInPlace : Effects::kMemory});
  }

  LogicalResult print(StoreGlobalOp op) {
    const Access access{op.getValues().getTypes()};
    if (!access.is_legal()) return bad_access();
    return at_offset(
        op, {"store_global_" + access.form('_'),
             fmt::format("@$active st.global.{} [$target], {};", access.form('.'), access.list("$value")),
             {{"target", op.getBase()}, {"value", op.getValues()}}});
  }

  LogicalResult print(AtomicSharedOp op) {
    return predicated(op.getActive(), atomic_assembly(op, "relaxed.cta.shared", {"target", op.getAddress()}));
  }

  LogicalResult print(AtomicGlobalOp op) {
    return at_offset(op, atomic_assembly(op, stringifyOrder(op.getOrder()).str() + ".gpu.global",
                                         {"target", op.getBase()}));
  }

  LogicalResult print(TakeTicketOp op) {
    return assembly({"take_ticket",
                     "atom.global.inc.u32 $result, [$counter], $last;",
                     {{"counter", op.getCounter()}, {"last", op.getLast()}}});
  }

  LogicalResult print(LoadMatrixOp op) {
    if (!Access{op.getResultTypes()}.is_legal()) return bad_access();
    const bool transpose = op.getTranspose();
    return assembly({fmt::format("ldmatrix_x{}{}", op.getNumResults(), transpose ? "_trans" : ""),
                     fmt::format("ldmatrix.sync.aligned.m8n8.x{}{}.shared.b16 {{$result}}, [$address];",
                                 op.getNumResults(), transpose ? ".trans" : ""),
                     {{"address", op.getAddress()}}});
  }

  LogicalResult print(StoreMatrixOp op) {
    if (!Access{op.getValues().getTypes()}.is_legal()) return bad_access();
    const bool transpose = op.getTranspose();
    return assembly({fmt::format("stmatrix_x{}{}", op.getValues().size(), transpose ? "_trans" : ""),
                     fmt::format("stmatrix.sync.aligned.m8n8.x{}{}.shared.b16 [$address], {{$value}};",
                                 op.getValues().size(), transpose ? ".trans" : ""),
                     {{"address", op.getAddress()}, {"value", op.getValues()}}});
  }

  // ---- Asynchronous copies

  LogicalResult print(CpAsyncOp op) {
    const uint64_t bytes = op.getBytes();
    if (bytes != 4 && bytes != 8 && bytes != 16) return op.emitOpError("must move 4, 8 or 16 bytes");
    return at_offset(op,
                     {fmt::format("cp_async_{}", bytes),
                      fmt::format(".reg .b32 size; selp.b32 size, {0}, 0, $active; "
                                  "cp.async.{1}.shared.global [$address], [$source], {0}, size;",
                                  bytes, bytes == 16 ? "cg" : "ca"),
                      {{"address", op.getAddress()}, {"source", op.getBase()}, {"active", op.getActive()}}});
  }

  LogicalResult print(CpAsyncArriveOp op) {
    return assembly({"cp_async_arrive",
                     "cp.async.mbarrier.arrive.noinc.shared.b64 [$mbarrier];",
                     {{"mbarrier", op.getMbarrier()}}});
  }

  LogicalResult tma(ValueRange coordinates, const Assembly& form) {
    if (coordinates.empty() || coordinates.size() > kTmaMaxRank)
      return op_->emitOpError("needs 1 to 5 coordinates");
    return assembly(form);
  }

  LogicalResult print(TmaLoadOp op) {
    const size_t rank = op.getCoordinates().size();
    const auto mask = op.getMulticast();
    return tma(op.getCoordinates(),
               {fmt::format("tma_load_{}d{}", rank, mask ? fmt::format("_multicast_{}", *mask) : ""),
                fmt::format("cp.async.bulk.tensor.{}d.shared::cluster.global.mbarrier::complete_tx::bytes{} "
                            "[$address], [$map, {{$x}}], [$mbarrier]{};",
                            rank, mask ? ".multicast::cluster" : "", mask ? fmt::format(", {}", *mask) : ""),
                {{"address", op.getAddress()},
                 {"map", op.getMap()},
                 {"mbarrier", op.getMbarrier()},
                 {"x", op.getCoordinates()}}});
  }

  LogicalResult print(TmaStoreOp op) {
    const size_t rank = op.getCoordinates().size();
    return tma(
        op.getCoordinates(),
        {fmt::format("tma_{}_{}d", op.getAdd() ? "add" : "store", rank),
         fmt::format("cp{}.async.bulk.tensor.{}d.global.shared::cta{}.bulk_group [$map, {{$x}}], [$address];",
                     op.getAdd() ? ".reduce" : "", rank, op.getAdd() ? ".add" : ""),
         {{"address", op.getAddress()}, {"map", op.getMap()}, {"x", op.getCoordinates()}}});
  }

  LogicalResult print(TmaPrefetchOp op) {
    const size_t rank = op.getCoordinates().size();
    if (rank == 0)
      return assembly({"prefetch_tensor_map", "prefetch.tensormap [$map];", {{"map", op.getMap()}}});
    return tma(op.getCoordinates(),
               {fmt::format("tma_prefetch_{}d", rank),
                fmt::format("cp.async.bulk.prefetch.tensor.{}d.L2.global [$map, {{$x}}];", rank),
                {{"map", op.getMap()}, {"x", op.getCoordinates()}}});
  }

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

  LogicalResult print(PostOp op) {
    return assembly(
        {"post",
         ".reg .b32 remote, counter; mapa.shared::cluster.u32 remote, $address, $rank; "
         "mapa.shared::cluster.u32 counter, $mbarrier, $rank; "
         "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [remote], $value, [counter];",
         {{"address", op.getAddress()},
          {"value", op.getValue()},
          {"mbarrier", op.getMbarrier()},
          {"rank", op.getRank()}}});
  }

  LogicalResult print(PrefetchOp op) {
    return at_offset(op, {"prefetch",
                          "@$active prefetch.global.L2 [$source];",
                          {{"source", op.getBase()}},
                          Effects::kInPlace});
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

  Printer& printer_;
  Operation* op_;
};

}  // namespace

LogicalResult print_instruction(Printer& printer, Operation* op) { return Instructions(printer, op).print(); }

}  // namespace tlc::emit
