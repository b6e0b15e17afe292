// The operations of thread IR.
include "compiler/thread/dialect.td"

class ThreadOp<string mnemonic, list<Trait> traits = []> : Op<ThreadDialect, mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}
// An operation whose types all follow from its name.
class PlainOp<string mnemonic, list<Trait> traits = []> : ThreadOp<mnemonic, traits> {
  let assemblyFormat = "operands attr-dict";
}
// Without operands. An empty `operands` would read on into the next line's results.
class NullaryOp<string mnemonic, list<Trait> traits = []> : ThreadOp<mnemonic, traits> {
  let assemblyFormat = "attr-dict";
}

def Scalar : AnyTypeOf<[I1, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32]>;
def Stored : AnyTypeOf<[I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32]>;
def Part : AnyTypeOf<[I8, I16, F8E4M3FN, F8E5M2, F16, BF16]>;
def Word : AnyTypeOf<[I32, F32]>;

// ---- The host side. These stand in a tl.program, and the launch plan is made of them.

def AddressOp : ThreadOp<"address", [Pure]> {
  let summary = "the address of a tensor's element 0";
  let arguments = (ins AnyType:$tensor);
  let results = (outs Pointer:$result);
}

def StrideOp : ThreadOp<"stride", [Pure]> {
  let summary = "a tensor's stride along `dim`, in elements";
  let arguments = (ins AnyType:$tensor, I64Attr:$dim);
  let results = (outs I64:$result);
}

def MakeTensorMapOp : ThreadOp<"make_tensor_map", [Pure]> {
  let summary = "a tiled TMA descriptor of a tensor";
  let description = [{
    `dims` lists all of the tensor's dimensions, the contiguous one first, and `box` the extent of one
    copy along each. `swizzle` is 0, 32, 64 or 128. Only a `typed` map knows its elements as numbers.
    With `clipped_dim`, the map covers a part of that dimension: `clip` has its start and its extent.
  }];
  let arguments = (ins AnyType:$tensor, Variadic<I64>:$clip, DenseI64ArrayAttr:$dims, DenseI64ArrayAttr:$box,
                       I64Attr:$swizzle, UnitAttr:$typed, OptionalAttr<I64Attr>:$clipped_dim);
  let results = (outs TensorMap:$result);
}

def MultiprocessorsOp : NullaryOp<"multiprocessors", [Pure]> {
  let summary = "how many multiprocessors the device has";
  let results = (outs I64:$result);
}

def CounterOp : NullaryOp<"counter"> {
  let summary = "a 32-bit zero that no concurrent launch shares, and that the kernel leaves zero";
  let results = (outs Pointer:$result);
}

def StatusOp : NullaryOp<"status", [Pure]> {
  let summary = "the 32-bit word in which a failed `thread.check` leaves its code";
  let results = (outs Pointer:$result);
}

def FailureMarkOp : NullaryOp<"failure_mark", [Pure]> {
  let summary = "a 64-bit word that the kernels of a call share; one that fails a check leaves its number there";
  let results = (outs Pointer:$result);
}

def CallNumberOp : NullaryOp<"call_number", [Pure]> {
  let summary = "the number of the call's first kernel; the failure mark starts below it";
  let results = (outs I64:$result);
}

def KernelOp : ThreadOp<"kernel", [IsolatedFromAbove, NoTerminator, SingleBlock]> {
  let summary = "launches `blocks` blocks, or nothing if that is not positive";
  let description = [{
    The block arguments receive `arguments`, and `names` has the user's name for each. `points` is the size
    of the program's grid; the launch is refused if it exceeds `kMaxGridBlocks`. `blocks` is a multiple of
    `cluster`. `blocks_per_sm` is the second launch bound. A kernel that moves registers between warpgroups
    would hang unless it starts with exactly `entry_registers` a thread. `checks` has the message of each
    `thread.check`, with its source line: code n is entry n - 1. `fused_math` and `narrow_indices` are the
    options of the `tl.kernel`.
  }];
  let arguments = (ins I64:$points, I64:$blocks, Variadic<AnyType>:$arguments, StrAttr:$name,
                       StrArrayAttr:$names, I64Attr:$threads, I64Attr:$shared_bytes, I64Attr:$cluster,
                       I64Attr:$blocks_per_sm, OptionalAttr<I64Attr>:$entry_registers, StrArrayAttr:$checks,
                       OptionalAttr<BoolAttr>:$fused_math, OptionalAttr<BoolAttr>:$narrow_indices);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $name `points` $points `blocks` $blocks (`arguments` $arguments^ `:` type($arguments))?
    attr-dict-with-keyword $region
  }];
  let hasVerifier = 1;
}

// ---- Values and registers

def SpecialOp : ThreadOp<"special", [Pure]> {
  let summary = "reads a special register; the shared base is a multiple of 1024, and the block row is 0";
  let arguments = (ins Special:$kind);
  let results = (outs I32:$result);
  let assemblyFormat = "$kind attr-dict";
}

def AssumeOp : ThreadOp<"assume", [Pure, SameOperandsAndResultType]> {
  let summary = "its operand, known to lie in [low, high]; gone before a kernel is printed or simulated";
  let arguments = (ins AnySignlessInteger:$value, I64Attr:$low, I64Attr:$high);
  let results = (outs AnySignlessInteger:$result);
}

def OpaqueOp : ThreadOp<"opaque", [NoMemoryEffect, SameOperandsAndResultType]> {
  let summary = "its operand, which NVRTC takes for a new value each time; ptxas sees a move";
  let arguments = (ins AnySignlessInteger:$value);
  let results = (outs AnySignlessInteger:$result);
}

def ApproximateOp : ThreadOp<"approximate", [Pure]> {
  let summary = "one instruction of the special function unit";
  let arguments = (ins Approximation:$function, F32:$value);
  let results = (outs F32:$result);
  let assemblyFormat = "$function $value attr-dict";
}

def RegistersOp : ThreadOp<"registers", [DeclareOpInterfaceMethods<OpAsmOpInterface, ["getAsmResultNames"]>]> {
  let summary = "declares an array of registers, whose contents start undefined";
  let arguments = (ins StrAttr:$name);
  let results = (outs Res<Registers, "", [MemAlloc]>:$result);
  let assemblyFormat = "$name attr-dict `:` type($result)";
}

class HoldsElement<string value> : TypesMatchWith<"the value has the registers' type", "registers", value,
    "llvm::cast<RegistersType>($_self).getElement()">;

def GetOp : ThreadOp<"get", [HoldsElement<"result">]> {
  let summary = "reads a register";
  let arguments = (ins Arg<Registers, "", [MemRead]>:$registers, I32:$index);
  let results = (outs Scalar:$result);
  let assemblyFormat = "$registers `[` $index `]` attr-dict `:` type($registers)";
}

def SetOp : ThreadOp<"set", [HoldsElement<"value">]> {
  let summary = "writes a register";
  let arguments = (ins Scalar:$value, Arg<Registers, "", [MemWrite]>:$registers, I32:$index);
  let assemblyFormat = "$value `,` $registers `[` $index `]` attr-dict `:` type($registers)";
}

def PinOp : ThreadOp<"pin"> {
  let summary = "no instruction: keeps the CUDA compiler from moving uses of 32-bit registers across it";
  let arguments = (ins Registers:$registers);
}

def PackOp : ThreadOp<"pack", [Pure]> {
  let summary = "a word of two 16-bit or four 8-bit values, the first lowest";
  let arguments = (ins Variadic<Part>:$values);
  let results = (outs I32:$result);
  let hasVerifier = 1;
  let hasFolder = 1;
}

def UnpackOp : ThreadOp<"unpack", [Pure]> {
  let summary = "part `index` of a word, as `pack` numbers them";
  let arguments = (ins I32:$word, I64Attr:$index);
  let results = (outs Part:$result);
  let hasFolder = 1;
}

def RoundPairOp : PlainOp<"round_pair", [Pure]> {
  let summary = "cvt.rn.f16x2.f32 or cvt.rn.bf16x2.f32: rounds two floats to `element` and packs them";
  let arguments = (ins F32:$low, F32:$high, TypeAttr:$element);
  let results = (outs I32:$result);
}

def RoundBytesOp : PlainOp<"round_bytes", [Pure]> {
  let summary = "two cvt.rn.satfinite.e4m3x2.f32: rounds four floats to e4m3, the first into the low byte";
  let arguments = (ins F32:$first, F32:$second, F32:$third, F32:$fourth);
  let results = (outs I32:$result);
}

def WidenBytesOp : PlainOp<"widen_bytes", [Pure]> {
  let summary = "cvt.rn.f16x2.e4m3x2: two e4m3 as a word of two f16, the low byte first";
  let arguments = (ins I16:$bytes);
  let results = (outs I32:$result);
}

def PickBytesOp : PlainOp<"pick_bytes", [Pure]> {
  let summary = "prmt: each hexadecimal digit of `choice` picks a byte, 0 to 3 of `low` or 4 to 7 of `high`";
  let arguments = (ins I32:$low, I32:$high, I64Attr:$choice);
  let results = (outs I32:$result);
}

def PairOp : ThreadOp<"pair", [Pure]> {
  let summary = "an f16x2 or bf16x2 instruction on two words of `element`; a NaN wins max and min";
  let arguments = (ins PairOperation:$function, I32:$lhs, I32:$rhs, TypeAttr:$element);
  let results = (outs I32:$result);
  let assemblyFormat = "$function $lhs `,` $rhs attr-dict";
}

// ---- Warps. All 32 lanes must run these together.

def ShuffleOp : ThreadOp<"shuffle", [AllTypesMatch<["value", "result"]>]> {
  let summary = "shfl.sync: the value of lane `lane`, or with `butterfly` of the lane that is this one XOR it";
  let arguments = (ins Word:$value, I32:$lane, UnitAttr:$butterfly);
  let results = (outs Word:$result);
}

def VoteAnyOp : PlainOp<"vote_any"> {
  let summary = "vote.sync.any";
  let arguments = (ins I1:$condition);
  let results = (outs I1:$result);
}

def ElectOp : NullaryOp<"elect"> {
  let summary = "elect.sync: true in one lane, the same one every time";
  let results = (outs I1:$result);
}

def SyncWarpOp : NullaryOp<"sync_warp"> {
  let summary = "bar.warp.sync: orders the memory accesses of a warp's lanes";
  let description = [{ With `meet_only` it is there to bring the lanes together, and nothing may rely on the order. }];
  let arguments = (ins UnitAttr:$meet_only);
}

// ---- Memory. An access moves 1, 2 or 4 values of one type, at most 16 bytes, aligned to its whole size.

def LoadSharedOp : ThreadOp<"load_shared", [MemoryEffects<[MemRead]>]> {
  let summary = "ld.shared: here, or at the same address in block `rank` of the cluster";
  let arguments = (ins I32:$address, Optional<I32>:$rank);
  let results = (outs Variadic<Stored>:$values);
}

def StoreSharedOp : ThreadOp<"store_shared"> {
  let summary = "st.shared: here, or at the same address in block `rank` of the cluster";
  let arguments = (ins I32:$address, Variadic<Stored>:$values, OptionalAttr<I64Attr>:$rank);
  let builders = [OpBuilder<(ins "mlir::Value":$address, "mlir::ValueRange":$values), [{
    build($_builder, $_state, address, values, nullptr);
  }]>];
}

def PostOp : PlainOp<"post"> {
  let summary = "st.async of one word to block `rank` of the cluster, which counts its bytes at its `mbarrier`";
  let arguments = (ins I32:$address, I32:$value, I32:$mbarrier, I32:$rank);
}

def PrefetchOp : PlainOp<"prefetch"> {
  let summary = "prefetch.global.L2 at a byte offset if `active`";
  let arguments = (ins Pointer:$base, I64:$offset, I1:$active);
}

def MisalignmentOp : ThreadOp<"misalignment", [Pure]> {
  let summary = "the low two bits of a pointer";
  let arguments = (ins Pointer:$base);
  let results = (outs I32:$result);
}

def LoadGlobalOp : ThreadOp<"load_global", [MemoryEffects<[MemRead]>]> {
  let summary = "ld.global at a byte offset if `active`, else zeros; `read_only`: the kernel never writes it";
  let description = [{ `displacement` adds to the offset in the instruction itself, and so takes no register. }];
  let arguments = (ins Pointer:$base, I64:$offset, I1:$active, UnitAttr:$read_only,
                       DefaultValuedOptionalAttr<I64Attr, "0">:$displacement);
  let results = (outs Variadic<Stored>:$values);
}

def StoreGlobalOp : ThreadOp<"store_global"> {
  let summary = "st.global at a byte offset if `active`";
  let arguments = (ins Pointer:$base, I64:$offset, I1:$active, Variadic<Stored>:$values);
}

def AtomicSharedOp : ThreadOp<"atomic_shared"> {
  let summary = "a relaxed atom or ld on shared memory if `active`, else zero; without a result, red";
  let arguments = (ins I32:$address, I1:$active, Variadic<Stored>:$values, Atomic:$kind, UnitAttr:$is_unsigned);
  let results = (outs Optional<Stored>:$old);
}

def AtomicGlobalOp : ThreadOp<"atomic_global"> {
  let summary = "the same at a byte offset, for the whole GPU; a red may add a vector of floats";
  let arguments = (ins Pointer:$base, I64:$offset, I1:$active, Variadic<Stored>:$values, Atomic:$kind,
                       UnitAttr:$is_unsigned, Order:$order);
  let results = (outs Optional<Stored>:$old);
}

def TakeTicketOp : PlainOp<"take_ticket"> {
  let summary = "atom.inc: gives the counter and adds 1 to it, or clears it if it has reached `last`";
  let arguments = (ins Pointer:$counter, I32:$last);
  let results = (outs I32:$result);
}

def LoadMatrixOp : ThreadOp<"ldmatrix"> {
  let summary = "ldmatrix.m8n8.b16 of 1, 2 or 4 matrices";
  let arguments = (ins I32:$address, UnitAttr:$transpose);
  let results = (outs Variadic<I32>:$values);
}

def StoreMatrixOp : ThreadOp<"stmatrix"> {
  let summary = "stmatrix.m8n8.b16 of 1, 2 or 4 matrices";
  let arguments = (ins I32:$address, Variadic<I32>:$values, UnitAttr:$transpose);
}

// ---- Asynchronous copies

def CpAsyncOp : PlainOp<"cp_async"> {
  let summary = "cp.async of 4, 8 or 16 bytes; unless `active` it reads nothing and writes zeros";
  let arguments = (ins I32:$address, Pointer:$base, I64:$offset, I1:$active, I64Attr:$bytes);
}

def CpAsyncArriveOp : PlainOp<"cp_async_arrive"> {
  let summary = "cp.async.mbarrier.arrive.noinc: arrives once this thread's earlier cp.async have landed";
  let arguments = (ins I32:$mbarrier);
}

def TmaLoadOp : ThreadOp<"tma_load"> {
  let summary = "cp.async.bulk.tensor to shared memory; coordinates are in the order of the map's `dims`";
  let description = [{
    With `multicast`, the box lands at the same address, and is counted on the same mbarrier, in each block
    of the cluster whose bit is set.
  }];
  let arguments = (ins I32:$address, TensorMap:$map, I32:$mbarrier, Variadic<I32>:$coordinates,
                       OptionalAttr<I64Attr>:$multicast);
}

def TmaStoreOp : ThreadOp<"tma_store"> {
  let summary = "cp.async.bulk.tensor from shared memory, in this thread's bulk group";
  let description = [{ With `add`, the type of the elements, it is cp.reduce.async.bulk.tensor on a typed map. }];
  let arguments = (ins I32:$address, TensorMap:$map, Variadic<I32>:$coordinates, OptionalAttr<TypeAttr>:$add);
}

def TmaPrefetchOp : ThreadOp<"tma_prefetch"> {
  let summary = "a hint: brings a box into L2 or, given no coordinates, the map into its cache";
  let arguments = (ins TensorMap:$map, Variadic<I32>:$coordinates);
}

def CommitOp : ThreadOp<"commit"> {
  let summary = "commit_group";
  let arguments = (ins Queue:$queue);
  let assemblyFormat = "$queue attr-dict";
}

def WaitOp : ThreadOp<"wait"> {
  let summary = "wait_group; for TMA stores it is .read, and says only that the source may be reused";
  let arguments = (ins Queue:$queue, I64Attr:$pending);
  let assemblyFormat = "$queue `pending` $pending attr-dict";
}

// ---- Tensor cores

def MmaSyncOp : ThreadOp<"mma_sync", [Pure]> {
  let summary = "mma.sync.m16n8.row.col on 32 bytes of `element`; operands are 4 words of A, 2 of B and 4 of C";
  let description = [{
    `element` is a float, of which f32 stands for tf32, or i8 or ui8. C is f32, or i32 for those. `b_element` is
    that of B, if it is another type of 8 bits.
  }];
  let arguments = (ins Variadic<Word>:$inputs, TypeAttr:$element, OptionalAttr<TypeAttr>:$b_element);
  let results = (outs Variadic<Word>:$values);
  let hasVerifier = 1;
}

def WgmmaOp : ThreadOp<"wgmma", [AttrSizedOperandSegments]> {
  let summary = "wgmma.mma_async.m64nN on 32 bytes of `element`, as for mma_sync, into the N/2 registers from `first` on";
  let description = [{
    A is the four words of `a_registers` from `a_first` on, or is in shared memory. A descriptor is given as
    its low word, a value, and its high word, an attribute. Unless `accumulate`, the registers are
    overwritten.
  }];
  let arguments = (ins Registers:$accumulator, I32:$first, Optional<Registers>:$a_registers,
                       Optional<I32>:$a_first, Optional<I32>:$a_low, I32:$b_low, I1:$accumulate,
                       I64Attr:$n, TypeAttr:$element, I64Attr:$a_high, I64Attr:$b_high,
                       UnitAttr:$transpose_a, UnitAttr:$transpose_b,
                       OptionalAttr<TypeAttr>:$b_element);
  let assemblyFormat = [{
    $accumulator `[` $first `]` (`a_registers` $a_registers^ `[` $a_first `]` `:` type($a_registers))?
    (`a` $a_low^)? `b` $b_low `accumulate` $accumulate attr-dict `:` type($accumulator)
  }];
  let hasVerifier = 1;
}

// ---- Synchronisation

def BarrierOp : PlainOp<"barrier"> {
  let summary = "bar.sync on named barrier `id` among `threads` threads, or bar.arrive with `arrive_only`";
  let arguments = (ins I32:$id, I64Attr:$threads, UnitAttr:$arrive_only);
}

def ClusterSyncOp : NullaryOp<"cluster_sync"> {
  let summary = "barrier.cluster.arrive and barrier.cluster.wait (not .aligned), by every thread of the cluster";
  let description = [{ A thread may run the two apart. An arrival on its own is relaxed: it publishes only the mbarriers that a fence has. }];
  let arguments = (ins UnitAttr:$arrive_only, UnitAttr:$wait_only);
}

def FenceOp : ThreadOp<"fence"> {
  let summary = "a fence";
  let arguments = (ins Fence:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def MbarrierInitOp : PlainOp<"mbarrier_init"> {
  let summary = "mbarrier.init";
  let arguments = (ins I32:$mbarrier, I64Attr:$arrivals);
}

def MbarrierArriveOp : PlainOp<"mbarrier_arrive"> {
  let summary = "mbarrier.arrive if `active`: here, or at the same address in block `rank` of the cluster";
  let arguments = (ins I32:$mbarrier, I1:$active, Optional<I32>:$rank);
  let assemblyFormat = "$mbarrier `,` $active (`rank` $rank^)? attr-dict";
}

def MbarrierExpectOp : PlainOp<"mbarrier_expect"> {
  let summary = "mbarrier.arrive.expect_tx";
  let arguments = (ins I32:$mbarrier, I64Attr:$bytes);
}

def MbarrierWaitOp : PlainOp<"mbarrier_wait"> {
  let summary = "spins on mbarrier.try_wait.parity; on a new mbarrier, parity 1 passes at once";
  let arguments = (ins I32:$mbarrier, I32:$parity);
}

def SetMaxRegistersOp : NullaryOp<"setmaxnreg"> {
  let summary = "setmaxnreg.inc or .dec, by a whole warpgroup";
  let arguments = (ins I64Attr:$count, UnitAttr:$increase);
}

// ---- Debugging

def PrintOp : ThreadOp<"print"> {
  let summary = "as tl.print, by each thread that reaches it";
  let arguments = (ins StrArrayAttr:$text, Variadic<AnyTypeOf<[I64, F32]>>:$values);
}

def ClockOp : NullaryOp<"clock"> {
  let summary = "the multiprocessor's cycle counter, or with `nanoseconds` the low word of the GPU's timer";
  let description = [{
    In a timeline, a clock with an `activity` begins a span, which lasts until the next clock and has `text`
    and `tensor_cycles`. A role's first clock also has its name and its threads, and is `alone` if only one
    of them runs.
  }];
  let arguments = (ins UnitAttr:$nanoseconds, OptionalAttr<StrAttr>:$activity, DefaultValuedStrAttr<StrAttr, "">:$text,
                       DefaultValuedAttr<I64Attr, "0">:$tensor_cycles, OptionalAttr<StrAttr>:$role,
                       DefaultValuedAttr<I64Attr, "0">:$threads, UnitAttr:$alone);
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins CArg<"bool", "false">:$nanoseconds), [{
    $_state.addTypes($_builder.getI32Type());
    if (nanoseconds) $_state.getOrAddProperties<Properties>().nanoseconds = $_builder.getUnitAttr();
  }]>];
  let results = (outs I32:$result);
}

def CheckOp : PlainOp<"check"> {
  let summary = "unless the condition holds, stores `code` in the status word; the thread goes on";
  let arguments = (ins I1:$condition, Pointer:$status, I64Attr:$code);
}
