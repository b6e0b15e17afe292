// Each report fires under every schedule, and the same kernel with its synchronisation in place passes.
#include "tests/sim/fixture.h"

namespace tlc {
namespace {

// ---- Races between threads

constexpr const char* kExchange = R"(thread.store_shared %mine, %tid : (i32, i32) -> ()
  thread.barrier %c0 {threads = 64}
  %other = arith.xori %mine, %c128 : i32
  %v = thread.load_shared %other : (i32) -> i32
  thread.barrier %c1 {threads = 64}
  thread.store_shared %mine, %v : (i32, i32) -> ())";

TEST_F(Sim, WarpsNeedABarrier) {
  threads = 64;
  EXPECT_TRUE(passes(kExchange));
  EXPECT_TRUE(
      reports(without(kExchange, "thread.barrier %c0 {threads = 64}"), {"race on shared", "test:103"}));
  EXPECT_TRUE(reports(without(kExchange, "thread.barrier %c1 {threads = 64}"),
                      {"race on shared", "test:103", "test:105", "no barrier"}));
  EXPECT_TRUE(
      reports(with(kExchange, "thread.barrier %c0 {threads = 64}", "thread.sync_warp"), {"race on shared"}));
}

TEST_F(Sim, LanesNeedSyncWarp) {
  const std::string body = R"(thread.store_shared %mine, %tid : (i32, i32) -> ()
                              thread.sync_warp
                              %v = thread.load_shared %shared : (i32) -> i32)";
  EXPECT_TRUE(passes(body));
  EXPECT_TRUE(reports(without(body, "thread.sync_warp"), {"test:102: error: race", "test:100: note"}));
  EXPECT_TRUE(reports(with(body, "thread.sync_warp", "thread.sync_warp {meet_only}"), {"race on shared"}));
  EXPECT_TRUE(
      reports("thread.store_shared %shared, %c1 : (i32, i32) -> ()", {"race on shared memory at 1024"}));
}

TEST_F(Sim, AnOldReadSurvivesCompactionOfTheLog) {
  const std::string body = R"(%v = thread.load_shared %c4096 : (i32) -> i32
    scf.for %i = %c0 to %c140000 step %c1 : i32 { %w = thread.load_shared %mine : (i32) -> i32 }
    thread.sync_warp
    scf.if %first { thread.store_shared %c4096, %c0 : (i32, i32) -> () })";
  EXPECT_EQ(run(body), "");
  EXPECT_TRUE(mentions(run(without(body, "thread.sync_warp")), {"test:103: error: race", "test:100: note"}));
}

TEST_F(Sim, BlocksRaceOnGlobalMemory) {
  const std::string store = "thread.store_global %y, %offset, %true, %c1 : (!P, i64, i1, i32) -> ()\n";
  const std::string load = "%v = thread.load_global %y, %offset, %true : (!P, i64, i1) -> i32\n";
  EXPECT_TRUE(passes(store + load));
  EXPECT_TRUE(
      reports(store + with(load, "%true", "%true {read_only}"), {"race on byte 0 of y", "read-only"}));
  blocks = 2;
  EXPECT_TRUE(reports(store, {"race on byte 0 of y", "of block 0", "of block 1"}));
  EXPECT_TRUE(
      reports(load + with(store, "%true", "%block0"), {"race on byte 0 of y", "test:100", "test:101"}));
}

// ---- Asynchronous work

TEST_F(Sim, CpAsyncGroupsCompleteInOrder) {
  const std::string body = R"(%next = arith.addi %mine, %c128 : i32
    thread.cp_async %mine, %x, %offset, %true {bytes = 4}
    thread.commit cp_async
    thread.cp_async %next, %x, %offset, %true {bytes = 4}
    thread.commit cp_async
    thread.wait cp_async pending 1
    thread.sync_warp
    %v = thread.load_shared %shared : (i32) -> i32
    thread.wait cp_async pending 0)";
  EXPECT_TRUE(passes(body));
  EXPECT_TRUE(
      reports(with(body, "pending 1", "pending 2"), {"test:107: error: race", "cp.async", "test:101"}));
  EXPECT_TRUE(reports(without(body, "thread.sync_warp"), {"race on shared"}));
  EXPECT_TRUE(reports(with(body, "load_shared %shared", "load_shared %next"), {"test:103: note"}));
  EXPECT_TRUE(
      reports(without(body, "thread.wait cp_async pending 0"), {"test:103: error: block 0 can exit"}));
}

constexpr const char* kTmaStore = R"(thread.store_shared %mine, %tid : (i32, i32) -> ()
  thread.fence async_proxy
  thread.sync_warp
  %e = thread.elect
  scf.if %e {
    thread.tma_store %shared, %ymap, %c0, %c0 : (i32, !M, i32, i32) -> ()
    thread.commit tma_store
    thread.wait tma_store pending 0
  })";

TEST_F(Sim, TmaStoresNeedAFenceAndAWait) {
  box = {kSide, 1};
  const std::string reuse = "thread.store_shared %mine, %c0 : (i32, i32) -> ()";
  const std::string unfenced = without(kTmaStore, "thread.fence async_proxy");
  EXPECT_TRUE(passes(kTmaStore + ("thread.sync_warp\n" + reuse)));
  EXPECT_TRUE(passes(with(unfenced, "thread.tma_store", "thread.fence async_proxy thread.tma_store")));
  EXPECT_TRUE(reports(unfenced, {"test:105: error", "no proxy fence", "test:100: note"}));
  EXPECT_TRUE(reports("thread.fence async_proxy " + unfenced, {"no proxy fence"}));
  EXPECT_TRUE(reports(kTmaStore + reuse, {"race on shared", "a TMA read"}));
  EXPECT_TRUE(reports(without(kTmaStore, "thread.commit tma_store"), {"can exit while this tma_store"}));
  EXPECT_TRUE(reports(
      with(kTmaStore, "thread.wait tma_store pending 0", "} scf.if %lane0 { thread.wait tma_store pending 0"),
      {"can exit while this tma_store"}));
  EXPECT_TRUE(reports(std::string(kTmaStore) +
                          "thread.sync_warp\n"
                          "%v = thread.load_global %y, %offset, %true : (!P, i64, i1) -> i32",
                      {"race on byte 0 of y", "a TMA write"}));
}

constexpr const char* kWgmma = R"(%d = thread.registers "d" : <8, f32>
  thread.store_shared %mine, %c0 : (i32, i32) -> ()
  thread.fence async_proxy
  thread.barrier %c0 {threads = 128}
  thread.fence wgmma
  thread.wgmma %d[%c0] a %c64 b %c64 accumulate %false {n = 8, element = f16, a_high = 0, b_high = 0} : <8, f32>
  thread.wgmma %d[%c0] a %c64 b %c64 accumulate %true {n = 8, element = f16, a_high = 0, b_high = 0} : <8, f32>
  thread.commit wgmma
  thread.wait wgmma pending 0
  %v = thread.get %d[%c3] : <8, f32>
  thread.barrier %c1 {threads = 128}
  thread.store_shared %mine, %v : (i32, f32) -> ())";

TEST_F(Sim, WgmmaOwnsItsOperandsUntilAWait) {
  threads = 128;
  EXPECT_TRUE(passes(kWgmma));
  EXPECT_TRUE(reports(without(kWgmma, "thread.fence async_proxy"), {"a wgmma read", "no proxy fence"}));
  EXPECT_TRUE(reports(without(kWgmma, "thread.fence wgmma"), {"test:105: error: no wgmma.fence"}));
  EXPECT_TRUE(
      reports(with(kWgmma, "thread.fence wgmma", "thread.fence wgmma %u = thread.get %d[%c1] : <8, f32>"),
              {"test:105: error: no wgmma.fence", "test:104: note"}));
  EXPECT_TRUE(
      reports(without(kWgmma, "thread.commit wgmma"), {"test:109: error: race on the registers of d"}));
  EXPECT_TRUE(reports(with(kWgmma, "pending 0", "pending 1"), {"registers of d", "test:106: note"}));
  EXPECT_TRUE(
      reports(with(kWgmma, "%true {n = 8", "%true {n = 16"), {"test:106: error: race on the registers"}));
  EXPECT_TRUE(
      reports(without(kWgmma, "thread.barrier %c1 {threads = 128}"), {"race on shared", "a wgmma read"}));
  EXPECT_TRUE(
      reports(with(kWgmma, "thread.fence wgmma\n  thread.wgmma %d[%c0] a %c64",
                   "thread.fence wgmma %low = arith.addi %c64, %warp : i32 thread.wgmma %d[%c0] a %low"),
              {"different descriptors"}));
}

// ---- mbarriers

// One slot, which warp 0 fills five times and warp 1 reads.
constexpr const char* kRing = R"(scf.if %first {
    thread.mbarrier_init %c1024 {arrivals = 1}
    thread.mbarrier_init %c1032 {arrivals = 1}
    thread.fence mbarrier_init
  }
  thread.barrier %c0 {threads = 64}
  %e = thread.elect
  scf.for %i = %c0 to %c5 step %c1 : i32 {
    %phase = arith.andi %i, %c1 : i32
    %before = arith.xori %phase, %c1 : i32
    scf.if %warp0 { scf.if %e {
      thread.mbarrier_wait %c1032, %before
      thread.mbarrier_expect %c1024 {bytes = 1024}
      thread.tma_load %c2048, %xmap, %c1024, %c0, %i : (i32, !M, i32, i32, i32) -> ()
    } } else {
      thread.mbarrier_wait %c1024, %phase
      %v = thread.load_shared %c2048 : (i32) -> i32
      thread.fence async_proxy
      thread.sync_warp
      thread.mbarrier_arrive %c1032, %lane0
    }
  })";

TEST_F(Sim, RingsNeedEveryWait) {
  threads = 64;
  EXPECT_TRUE(passes(kRing));
  EXPECT_TRUE(
      reports(without(kRing, "thread.fence async_proxy"), {"test:113: error", "no proxy fence", "test:116"}));
  EXPECT_TRUE(reports(without(kRing, "thread.sync_warp"), {"race on shared", "a TMA write"}));
  EXPECT_TRUE(reports(without(kRing, "thread.mbarrier_wait %c1032, %before"), {"mbarrier at 1024"}));
  EXPECT_TRUE(reports(without(kRing, "thread.mbarrier_wait %c1024, %phase"), {"error: "}));
  EXPECT_TRUE(reports(without(kRing, "thread.barrier %c0 {threads = 64}"), {"before it is initialised"}));
  EXPECT_TRUE(reports(without(kRing, "thread.fence mbarrier_init"), {"test:113: error", "need a fence"}));
  EXPECT_TRUE(reports(with(kRing, "%c1032, %lane0", "%c1032, %true"), {"more than its 1 arrivals"}));
  EXPECT_TRUE(
      reports(with(kRing, "load_shared %c2048", "load_shared %c1036"), {"these bytes are an mbarrier"}));
  EXPECT_TRUE(
      reports(with(kRing, "bytes = 1024", "bytes = 1040"),
              {"deadlock", "test:111: note: warp 0 of block 0 waits", "test:115: note: warp 1", "16 bytes"}));
}

TEST_F(Sim, CpAsyncArrivesOnceItHasLanded) {
  const std::string body = R"(scf.if %first { thread.mbarrier_init %c2048 {arrivals = 32} }
    thread.sync_warp
    thread.cp_async %mine, %x, %offset, %true {bytes = 4}
    thread.cp_async_arrive %c2048
    thread.mbarrier_wait %c2048, %c0
    %v = thread.load_shared %shared : (i32) -> i32)";
  EXPECT_TRUE(passes(body));
  EXPECT_TRUE(
      reports(with(body, "cp_async_arrive %c2048", "mbarrier_arrive %c2048, %true"), {"a cp.async write"}));
}

TEST_F(Sim, AWaitMustNameItsPhaseUnambiguously) {
  threads = 64;
  // Warp 0 runs through phases 0 and 1 by itself.
  const std::string body = R"(scf.if %first { thread.mbarrier_init %c1024 {arrivals = 1} }
    thread.barrier %c0 {threads = 64}
    scf.if %warp0 {
      thread.mbarrier_arrive %c1024, %lane0
      thread.barrier %c1 {threads = 64}
      thread.mbarrier_wait %c1024, %c0
      thread.mbarrier_arrive %c1024, %lane0
      thread.barrier %c2 {threads = 64}
    } else {
      thread.barrier %c1 {threads = 64, arrive_only}
      thread.barrier %c2 {threads = 64}
      thread.mbarrier_wait %c1024, %c1
    })";
  const std::string early = "thread.barrier %c1 {threads = 64, arrive_only}";
  EXPECT_TRUE(passes(with(body, early, "thread.mbarrier_wait %c1024, %c0 " + early)));
  EXPECT_TRUE(reports(with(body, early, early + " thread.mbarrier_wait %c1024, %c0"), {"test:109"}));
  EXPECT_TRUE(reports(without(body, "thread.mbarrier_wait %c1024, %c0"), {"counting in the phase before"}));
  std::string seen;
  for (uint64_t seed = 0; seed < 40; ++seed) {
    const std::string report = run(with(body, early + "\n      thread.barrier %c2 {threads = 64}",
                                        early + " thread.barrier %c2 {threads = 64, arrive_only}"),
                                   seed);
    EXPECT_NE(report, "");
    seen += report;
  }
  EXPECT_TRUE(mentions(seen, {"can be lapped", "wrong phase"}));
}

// ---- Clusters

// Each block fetches one row for both, and tells the other when it has read them.
constexpr const char* kMulticast = R"(scf.if %first {
    thread.mbarrier_init %c1024 {arrivals = 1}
    thread.mbarrier_init %c1032 {arrivals = 1}
    thread.fence mbarrier_init
  }
  thread.cluster_sync // started
  %half = arith.muli %block, %c128 : i32
  scf.if %first {
    %to = arith.addi %half, %c2048 : i32
    thread.mbarrier_expect %c1024 {bytes = 256}
    thread.tma_load %to, %xmap, %c1024, %c0, %block {multicast = 3} : (i32, !M, i32, i32, i32) -> ()
  }
  thread.mbarrier_wait %c1024, %c0
  %index = arith.addi %half, %bytes : i32
  %swapped = arith.xori %index, %c2176 : i32
  %v = thread.load_shared %swapped : (i32) -> i32
  %o = arith.extui %index : i32 to i64
  thread.store_global %y, %o, %true, %v : (!P, i64, i1, i32) -> ()
  %partner = arith.xori %block, %c1 : i32
  thread.mbarrier_arrive %c1032, %first rank %partner
  thread.cluster_sync // finished
)";

TEST_F(Sim, ClustersMulticastAndOutliveRemoteArrivals) {
  blocks = cluster = 2;
  box = {kSide, 1};
  ASSERT_TRUE(passes(kMulticast));
  for (int index = 0; index < 128; ++index) EXPECT_EQ(y[index], index ^ 64);
  EXPECT_TRUE(
      passes(with(kMulticast, "thread.cluster_sync // finished", "thread.mbarrier_wait %c1032, %c0")));
  EXPECT_TRUE(
      reports(without(kMulticast, "thread.cluster_sync // finished"), {"test:119: error", "can exit"}));
  EXPECT_TRUE(
      reports(with(kMulticast, "thread.cluster_sync", "thread.sync_warp"), {"before it is initialised"}));
}

// ---- Named barriers and registers

TEST_F(Sim, NamedBarriersCountWholeRounds) {
  threads = 64;
  const std::string ping_pong = R"(scf.for %i = %c0 to %c3 step %c1 : i32 {
    scf.if %warp0 {
      thread.barrier %c1 {threads = 64, arrive_only}
      thread.barrier %c2 {threads = 64}
    } else {
      thread.barrier %c1 {threads = 64}
      thread.barrier %c2 {threads = 64, arrive_only}
    }
  })";
  EXPECT_TRUE(passes(ping_pong));
  EXPECT_TRUE(reports(without(without(ping_pong, "thread.barrier %c2 {threads = 64}"),
                              "thread.barrier %c2 {threads = 64, arrive_only}"),
                      {"race on a barrier"}));
  EXPECT_TRUE(reports("thread.barrier %c3 {threads = 96}", {"deadlock", "barrier 3, which 64 of 96"}));
}

TEST_F(Sim, RegistersComeFromAPool) {
  threads = 256;
  const std::string body = R"(%producer = arith.cmpi ult, %warp, %c4 : i32
    scf.if %producer { thread.setmaxnreg {count = 24} } else { thread.setmaxnreg {count = 232, increase} })";
  EXPECT_TRUE(passes(body));
  EXPECT_TRUE(reports(with(body, "232", "240"), {"deadlock", "112 more registers", "104 to spare"}));
  EXPECT_TRUE(reports(with(body, "%c4", "%c3"), {"divergence"}));
}

// ---- Single operations

TEST_F(Sim, CollectivesNeedAllLanes) {
  for (const std::string op :
       {"thread.sync_warp", "%e = thread.elect", "%v = thread.vote_any %true",
        "%v = thread.shuffle %tid, %c0 : (i32, i32) -> i32", "thread.barrier %c0 {threads = 32}",
        "%v = thread.ldmatrix %shared : (i32) -> i32", "thread.commit wgmma"})
    EXPECT_TRUE(reports("scf.if %first { " + op + " }", {"test:100: error: divergence"}));
}

TEST_F(Sim, ALoopThatCannotEndIsReported) {
  EXPECT_TRUE(reports("scf.for %i = %c0 to %c1 step %tid : i32 {}", {"step of a loop is 0"}));
}

TEST_F(Sim, AccessesStayInBoundsAndAligned) {
  const std::string load = "%v:2 = thread.load_global %x, %l0, %true : (!P, i64, i1) -> (i32, i32)";
  EXPECT_TRUE(passes(with(load, "%l0", "%l8184")));
  EXPECT_TRUE(reports(with(load, "%l0", "%l8192"), {"out of bounds", "byte 8192 of x"}));
  EXPECT_TRUE(reports(with(load, "%l0", "%l4"), {"misaligned"}));
  x_tensor.shape = {kSide, 6};
  EXPECT_TRUE(passes(with(load, "%l0", "%l128")));
  EXPECT_TRUE(reports(with(load, "%l0", "%l136"), {"out of bounds"}));
  EXPECT_TRUE(reports("%v = thread.load_shared %c1020 : (i32) -> i32", {"out of bounds"}));
  EXPECT_TRUE(reports("%v = thread.load_shared %c33792 : (i32) -> i32", {"out of bounds"}));
  EXPECT_TRUE(reports("%v = thread.load_shared %c1026 : (i32) -> i32", {"misaligned"}));
  EXPECT_TRUE(reports("%v = thread.ldmatrix %c1032 : (i32) -> i32", {"misaligned"}));
  const std::string store = "thread.tma_store %c1024, %ymap, %c0, %c0 : (i32, !M, i32, i32) -> ()";
  EXPECT_TRUE(reports(with(store, "%c1024", "%c1088"), {"misaligned", "128"}));
  EXPECT_TRUE(reports(with(store, "%c0", "%c4"), {"misaligned", "element 4"}));
  y_tensor.strides[0] = 60;
  EXPECT_TRUE(reports(store, {"tensor map of y is invalid", "stride"}));
}

TEST_F(Sim, UndefinedValuesMayBeCopiedButNotUsed) {
  const std::string copied = R"(%junk = thread.load_shared %mine : (i32) -> f16
    %good = arith.constant 1.0 : f16
    %word = thread.pack %good, %junk : (f16, f16) -> i32
    thread.store_shared %mine, %word : (i32, i32) -> ()
    %low, %high = thread.load_shared %mine : (i32) -> (i16, i16)
    %chosen = arith.select %true, %low, %high : i16
    %v = arith.extui %high : i16 to i32
    %b = arith.trunci %v : i32 to i1
  )";
  const std::string store = "thread.store_global %y, %offset, %true, %chosen : (!P, i64, i1, i16) -> ()";
  EXPECT_TRUE(passes(copied + store));
  EXPECT_TRUE(passes(copied + with(store, "%true, %chosen", "%false, %high")));
  EXPECT_TRUE(reports(copied + with(store, "%chosen", "%high"),
                      {"test:108: error: what is stored at byte 0 of y", "test:100: note"}));
  EXPECT_TRUE(reports(copied + "scf.if %b {}", {"a branch depends on a value that nothing wrote"}));
  EXPECT_TRUE(reports(copied + "%w = thread.load_shared %v : (i32) -> i32", {"an address depends"}));
  EXPECT_TRUE(reports(copied + "thread.barrier %v {threads = 32}", {"a barrier's number depends"}));
  EXPECT_TRUE(
      reports("%r = thread.registers \"r\" : <2, i16>\n %chosen = thread.get %r[%c1] : <2, i16>\n" + store,
              {"nothing wrote", "test:101: note"}));
  EXPECT_TRUE(reports("%chosen = thread.load_global %y, %offset, %true : (!P, i64, i1) -> i16\n" + store,
                      {"nothing wrote"}));
  EXPECT_TRUE(passes("%q = arith.divsi %c1, %lane : i32"));
  EXPECT_TRUE(reports("%q = arith.divsi %c1, %lane : i32\n %chosen = arith.trunci %q : i32 to i16\n" + store,
                      {"a division by zero", "test:100: note"}));
}

}  // namespace
}  // namespace tlc
