// The operations that the compiler adds to tile IR to say who runs a statement and when.
include "compiler/tile/dialect.td"

// tile/verifiers_schedule.cpp has the verifiers, and says in which role and from which phase on each may stand.
class ScheduleOp<string mnemonic, list<Trait> traits = []> : TileOp<mnemonic, traits> {
  let hasVerifier = 1;
}
class ScheduleViewOp<string mnemonic, list<Trait> traits = []> : ViewOp<mnemonic, traits> {
  let hasVerifier = 1;
}
class NullaryOp<string mnemonic, list<Trait> traits = []> : ScheduleOp<mnemonic, traits> {
  let assemblyFormat = "attr-dict";
}
class ChannelOp<string mnemonic> : ScheduleOp<mnemonic> {
  let arguments = (ins Channel:$tile);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def RoleOp : ScheduleOp<"role", [HasParent<"KernelOp">, NoTerminator, SingleBlock, NoRegionArguments]> {
  let summary = "code that only `threads` threads of the block run, beside the other role's";
  let arguments = (ins Role:$role, I64Attr:$threads, OptionalAttr<I64Attr>:$registers);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$role `threads` $threads (`registers` $registers^)? attr-dict-with-keyword $region";
}

def GatherOp : ScheduleViewOp<"gather", [SingleBlock]> {
  let summary = "a view of a tensor that the kernel does not write, whose body finds each element";
  let description = [{
    The block arguments are an element's indices in the view. `inputs` lists all that the body uses from
    outside. Along `run_dim` (-1: none), each aligned `run` of elements is an aligned run of the tensor.
  }];
  let arguments = (ins Tensor:$tensor, Variadic<AnyType>:$inputs, SI64Attr:$run_dim, I64Attr:$run);
  let results = (outs Tensor:$result);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    $tensor `[` $inputs `]` attr-dict `:` functional-type(operands, results) $region
  }];
}

def ElementOp : ScheduleOp<"element", [Pure, Terminator, HasParent<"GatherOp">]> {
  let summary = "the tensor's element at `indices` if it is `wanted`, and otherwise zero";
  let arguments = (ins Variadic<I64>:$indices, I1:$wanted);
  let assemblyFormat = "`[` $indices `]` `if` $wanted attr-dict";
}

def ClipOp : ScheduleViewOp<"clip", [AllTypesMatch<["slice", "result"]>]> {
  let summary = "a slice of a tensor that TMA loads, with zeros where index `dim` is outside [start, end)";
  let description = [{ Both bounds are formulas that the launch evaluates, so a tensor map can end there. }];
  let arguments = (ins Tensor:$slice, I64Attr:$dim, I64:$start, I64:$end);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$slice `dim` $dim `from` $start `to` $end attr-dict `:` qualified(type($slice))";
}

def NoPointFailedOp : NullaryOp<"no_point_failed"> {
  let summary = "whether no point of the kernel has failed a check so far, as one thread sees it";
  let results = (outs I1:$result);
}

def RotateOp : ScheduleOp<"rotate"> {
  let summary = "makes the next slot of a ring the current one";
  let arguments = (ins SharedTile:$tile);
  let assemblyFormat = "$tile attr-dict `:` qualified(type($tile))";
}

def SlotOp : ScheduleViewOp<"slot", [AllTypesMatch<["tile", "result"]>]> {
  let summary = "the slot of a ring that was current `age` rotations before each use of the result";
  let arguments = (ins SharedTile:$tile, I64Attr:$age);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$tile `age` $age attr-dict `:` qualified(type($tile))";
}

def AcquireOp : ChannelOp<"channel_acquire"> {
  let summary = "the producer rotates a channel and waits until the consumers have released that slot";
}
def DeliverOp : ChannelOp<"channel_deliver"> {
  let summary = "the producer's threads have filled a slot that TMA fills at other times, and arrive in its place";
}
def PublishOp : ChannelOp<"channel_commit"> {
  let summary = "the producer hands over the current slot, once its writes have landed";
}
def ReceiveOp : ChannelOp<"channel_wait"> {
  let summary = "the consumers rotate a channel and wait until the producer has committed that slot";
}
def ReceiveAheadOp : ChannelOp<"channel_wait_ahead"> {
  let summary = "the first half of a wait: the consumers wait for the next slot, and keep the current one";
}
def AdvanceOp : ChannelOp<"channel_advance"> {
  let summary = "the second half of a wait: the consumers rotate to the slot that they have waited for";
}
def ReleaseOp : ScheduleOp<"channel_release"> {
  let summary = "one lane of each consumer warp hands back the slot that was current `age` rotations ago";
  let arguments = (ins Channel:$tile, DefaultValuedAttr<I64Attr, "0">:$age);
  let assemblyFormat = "$tile (`age` $age^)? attr-dict `:` qualified(type($tile))";
}

def HandoverOp : NullaryOp<"handover"> {
  let summary = "the producer and the consumers meet, after which a channel may take the memory of dead tiles";
}

def CommitOp : ScheduleOp<"commit"> {
  let summary = "makes one token of the asynchronous operations that have joined its queue since the last";
  let results = (outs Token:$token);
  let builders = [OpBuilder<(ins "Queue":$queue), [{
    $_state.addTypes(TokenType::get($_builder.getContext(), queue));
  }]>];
  let assemblyFormat = "attr-dict `:` qualified(type($token))";
  let extraClassDeclaration = "Queue getQueue() { return getToken().getType().getQueue(); }";
}

def AwaitOp : ScheduleOp<"await", [AttrSizedOperandSegments]> {
  let summary = "waits for all but the `pending` newest tokens of a queue, which frees `fragments`";
  let description = [{
    `token` is the newest that must end here, if it comes from this block. The verifier holds `pending` to it.
  }];
  let arguments = (ins Queue:$queue, I64Attr:$pending, Optional<Token>:$token, Variadic<Fragment>:$fragments);
  let builders = [OpBuilder<(ins "Queue":$queue, "uint64_t":$pending), [{
    build($_builder, $_state, queue, pending, mlir::Value(), mlir::ValueRange());
  }]>];
  let assemblyFormat = [{
    $queue `pending` $pending (`frees` $fragments^ `:` type($fragments))?
    (`for` $token^ `:` qualified(type($token)))? attr-dict
  }];
}

def BarrierOp : NullaryOp<"barrier"> {
  let summary = "the consumer threads meet";
}
def ArriveOp : NullaryOp<"barrier_arrive"> {
  let summary = "the first half of a barrier: a consumer warp says that it has come this far";
}
def MeetOp : NullaryOp<"barrier_wait"> {
  let summary = "the second half of a barrier: a consumer warp waits until all have arrived";
}
def WarpBarrierOp : NullaryOp<"warp_barrier"> {
  let summary = "the lanes of each consumer warp meet";
}

def ClusterBarrierOp : NullaryOp<"cluster_barrier"> {
  let summary = "the blocks of a cluster meet, once in a kernel and after the producer's last load";
}

def ClusterRankOp : NullaryOp<"cluster_rank", [Pure]> {
  let summary = "this block's place in its cluster";
  let results = (outs I64:$result);
}

def PeerOp : ScheduleViewOp<"peer", [AllTypesMatch<["tile", "result"]>]> {
  let summary = "a shared tile as block `rank` of the cluster has it, for reading";
  let arguments = (ins SharedTile:$tile, I64Attr:$rank);
  let results = (outs Buffer:$result);
  let assemblyFormat = "$tile `rank` $rank attr-dict `:` qualified(type($tile))";
}

def BoundaryOp : ScheduleOp<"boundary"> {
  let summary = "keeps ptxas from moving a later wait above the work that computes `fragments`";
  let arguments = (ins Variadic<Fragment>:$fragments);
  let assemblyFormat = "$fragments attr-dict `:` type($fragments)";
}

def FenceOp : NullaryOp<"fence"> {
  let summary = "orders the threads' shared-memory accesses before later ones by TMA or wgmma";
}

def PointsOp : ScheduleOp<"points", [ParentOneOf<["KernelOp", "RoleOp"]>, NoTerminator, SingleBlock, RecursiveMemoryEffects]> {
  let summary = "runs its body for each point of the kernel's grid that falls to this thread block";
  let description = [{
    The block arguments are the point. Tiles hold nothing when a point begins, but channels keep counting.
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "attr-dict-with-keyword $region";
}

def TakeTurnOp : NullaryOp<"turn_take"> {
  let summary = "a warpgroup waits for the one turn that circles among the consumers";
}
def PassTurnOp : NullaryOp<"turn_pass"> {
  let summary = "a warpgroup hands the turn on to the next";
}

def ConvertOp : ScheduleOp<"convert", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "moves elements between two fragments within each warp, by shuffles and byte permutes";
  let description = [{ `holders` is a `Route`: it says where each place of each lane finds its element. }];
  let arguments = (ins Fragment:$source, Fragment:$destination, DenseI32ArrayAttr:$holders);
  let assemblyFormat = [{
    $source `,` $destination `:` qualified(type($source)) `,` qualified(type($destination)) `from` $holders attr-dict
  }];
}

def PrefetchOp : ScheduleOp<"prefetch"> {
  let summary = "asks L2 for an element of a tensor if `wanted`, in a parallel loop; it changes no result";
  let arguments = (ins Buffer:$tensor, I1:$wanted, Variadic<I64>:$indices);
  let assemblyFormat = "$tensor `[` $indices `]` `if` $wanted attr-dict `:` qualified(type($tensor))";
}

def PartialReduceOp : ScheduleOp<"partial_reduce"> {
  let summary = "reduces within each warp, or each lane; `axis` of the destination counts those that share it";
  let description = [{ It also reduces the other dimensions that have extent 1 in the destination. }];
  let arguments = (ins Reduction:$kind, Arg<Fragment, "", [MemRead]>:$source,
                       Arg<Fragment, "", [MemWrite]>:$destination, I64Attr:$axis);
  let assemblyFormat = [{
    $kind $source `,` $destination `axis` $axis attr-dict `:` qualified(type($source)) `,`
    qualified(type($destination))
  }];
}

def WarpAnyOp : ScheduleOp<"warp_any"> {
  let summary = "whether any element that this warp holds of a bool fragment is true";
  let arguments = (ins Arg<Fragment, "", [MemRead]>:$flags);
  let results = (outs I1:$result);
  let assemblyFormat = "$flags attr-dict `:` qualified(type($flags))";
}

def StagedStoreOp : ScheduleOp<"staged_store", [Asynchronous]> {
  let summary = "copies a fragment to a tensor by TMA, each warp through its own rows of `staging`";
  let description = [{
    A warp stores its part in so many `pieces`, each 16 rows or, of a swapped product, 16 columns: all of them, or
    only number `piece`. Registers have no run-time index, so that one is taken from the front of the fragment,
    and the rest move up. The stores may still be reading `staging` afterwards, in the `tma_store` queue.
    `add` is as on `tl.copy`.
    With `staging_in_use`, an earlier store may still be reading `staging`, and each warp waits for its own.
  }];
  let arguments = (ins Arg<Fragment, "", [MemRead]>:$source, Arg<SharedTile, "", [MemWrite]>:$staging,
                       Arg<Tensor, "", [MemWrite]>:$destination, I64Attr:$pieces, Optional<I64>:$piece, UnitAttr:$add,
                       UnitAttr:$staging_in_use);
  let assemblyFormat = [{
    $source `through` $staging `,` $destination (`piece` $piece^)? attr-dict `:`
    qualified(type($source)) `,`
    qualified(type($staging)) `,` qualified(type($destination))
  }];
}
