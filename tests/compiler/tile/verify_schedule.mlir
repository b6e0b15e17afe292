// RUN: %scheduled %s | tlc-opt --split-input-file --verify-diagnostics
// RUN: %scheduled %s PHASE=allocated | not tlc-opt --split-input-file 2>&1 | FileCheck %s
// CHECK: 'tl.commit' op cannot stand before phase awaited

tl.channel_wait %ring : !Channel
%old = tl.commit : !tl.token<wgmma>
%new = tl.commit : !tl.token<wgmma>
tl.await wgmma pending 1 frees %row : !Row for %old : !tl.token<wgmma>
tl.channel_release %ring age 1 : !Channel
tl.barrier_arrive
tl.barrier_wait
tl.handover
// -----
// expected-error @+1 {{must be}}
tl.channel_wait %s : !Shared
// -----
// expected-error @+1 {{must stand in the role producer}}
tl.channel_acquire %ring : !Channel
// -----
// expected-error @+1 {{must stand in the role producer}}
tl.channel_commit %ring : !Channel
// -----
// expected-error @+1 {{must stand in the role producer}}
tl.channel_deliver %ring : !Channel
// -----
// expected-error @+1 {{needs a tl.channel_advance in its kernel}}
tl.channel_wait_ahead %ring : !Channel
// -----
// expected-error @+1 {{needs a tl.channel_wait_ahead in its kernel}}
tl.channel_advance %ring : !Channel
// -----
// expected-error @+1 {{names a slot that its ring does not have}}
tl.channel_release %ring age 2 : !Channel
// -----
// expected-error @+1 {{names a slot that its ring does not have}}
%slot = tl.slot %s age 1 : !Shared
// -----
%slot = tl.slot %s age 0 : !Shared
// expected-error @+1 {{works on a whole tile}}
tl.rotate %slot : !Shared
// -----
// expected-error @+1 {{writes a channel, which only the producer's loads may}}
tl.copy %x, %ring by cp_async : !Tensor, !Channel
// -----
%last = tl.commit : !tl.token<wgmma>
// expected-error @+1 {{leaves its token pending}}
tl.await wgmma pending 1 for %last : !tl.token<wgmma>
// -----
%copies = tl.commit : !tl.token<cp_async>
// expected-error @+1 {{has a token of another queue}}
tl.await wgmma pending 0 for %copies : !tl.token<cp_async>
// -----
// expected-error @+1 {{frees fragments, which only products hold}}
tl.await cp_async pending 0 frees %row : !Row
// -----
// expected-error @+1 {{needs a tl.barrier_arrive in its kernel}}
tl.barrier_wait
// -----
// expected-error @+1 {{needs a tl.turn_pass in its kernel}}
tl.turn_take
// -----
// expected-error @+1 {{needs a tl.turn_take in its kernel}}
tl.turn_pass
// -----
// expected-error @+1 {{needs more blocks in its cluster}}
tl.cluster_barrier
// -----
// expected-error @+1 {{needs more blocks in its cluster}}
%rank = tl.cluster_rank
// -----
// expected-error @+1 {{needs more blocks in its cluster}}
%peer = tl.peer %s rank 1 : !Shared
// -----
// expected-error @+1 {{needs a fragment of bools}}
%any = tl.warp_any %row : !Row
// -----
// expected-error @+1 {{needs shapes that differ only along its axis}}
tl.partial_reduce sum %row, %row axis 1 : !Row, !Row
// -----
// expected-error @+1 {{stores a matrix to a box of as many elements}}
tl.staged_store %row through %s, %x {pieces = 1} : !Row, !Shared, !Tensor
// -----
// expected-error @+1 {{clips a dimension of a slice's tensor}}
%clipped = tl.clip %x dim 0 from %c0 to %c1 : !Tensor
// -----
// expected-error @+1 {{needs a unit in phase synchronized}}
tl.copy %x, %s : !Tensor, !Shared
// -----
// expected-error @+1 {{must have no placement}}
tl.barrier {tl.placement = #tl.placement<0, 0>}
// -----
// expected-error @+1 {{tl.arrived}}
tl.channel_wait %ring {tl.arrived} : !Channel
