// Prints the loads, stores, atomics and copies of the thread dialect as inline PTX.
#include "compiler/emit/instruction.h"
#include "compiler/target/target.h"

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

class Accesses : Instruction {
 public:
  Accesses(Printer& printer, Operation* op) : Instruction(printer, op) {}

  LogicalResult print() {
    return llvm::TypeSwitch<Operation*, LogicalResult>(op_)
        .Case<LoadSharedOp, StoreSharedOp, PostOp, PrefetchOp, MisalignmentOp, LoadGlobalOp, StoreGlobalOp,
              AtomicSharedOp, AtomicGlobalOp, TakeTicketOp, LoadMatrixOp, StoreMatrixOp, CpAsyncOp,
              CpAsyncArriveOp, TmaLoadOp, TmaStoreOp, TmaPrefetchOp>([&](auto op) { return print(op); })
        .Default([](Operation* op) { return op->emitOpError("cannot be printed as CUDA"); });
  }

 private:
  // ---- Loads, stores and atomics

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
};

}  // namespace

LogicalResult print_access(Printer& printer, Operation* op) { return Accesses(printer, op).print(); }

}  // namespace tlc::emit
