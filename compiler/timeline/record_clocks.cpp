// Stores the clock reads, in numbered groups, in a row of a new tensor. All threads run the same code between
// a role's start and end: one thread of each warpgroup of the chosen blocks has the stores switched on.
//
//   thread.set ... %s                     thread.set ... %s;  thread.pin %s
//   %a = thread.clock            ->       %a = thread.clock;  %at = cursor;  cursor = min(%at + 16, end)
//   ...                                   ...
//   %b = thread.clock                     %b = thread.clock;  thread.store_global [%at], group, %a, %b
#include "compiler/analysis/accesses.h"
#include "compiler/lower/code.h"
#include "compiler/target/target.h"
#include "compiler/timeline/clocks.h"

namespace tlc::timeline {
namespace {

constexpr int64_t kHeaderBytes = sizeof(Header);
// One store serves several reads, since stores are what a timeline costs most.
constexpr size_t kStoredWords = 4;

int64_t warpgroups_of(thread::ClockOp first) {
  return llvm::divideCeilSigned(first.getThreadsAttr().getInt(), kWarpgroupSize);
}

// Without this the CUDA compiler sinks a statement's arithmetic past the clock, to where it is used.
void pin_results(thread::ClockOp clock) {
  llvm::SetVector<Value> written;
  DenseSet<Value> in_flight;
  for (Operation* op = clock->getPrevNode(); op != nullptr && !contains<thread::ClockOp>(op);
       op = op->getPrevNode()) {
    op->walk([&](thread::SetOp set) {
      if (!op->isAncestor(set.getRegisters().getDefiningOp())) written.insert(set.getRegisters());
    });
    op->walk([&](thread::WgmmaOp wgmma) { in_flight.insert(wgmma->operand_begin(), wgmma->operand_end()); });
  }
  OpBuilder builder(clock);
  for (const Value registers : written) {
    // A ring's position is among the small arrays, and would leave the uniform registers.
    const auto type = cast<thread::RegistersType>(registers.getType());
    const bool is_data =
        type.getElement().isF32() || (type.getElement().isInteger(32) && type.getCount() > 2);
    if (is_data && !in_flight.contains(registers)) thread::PinOp::create(builder, clock.getLoc(), registers);
  }
}

bool is_branch_with_one_read(Operation* op) {
  const SmallVector<thread::ClockOp> clocks = all_in<thread::ClockOp>(op);
  return isa<scf::IfOp>(op) && clocks.size() == 1 && clocks.front()->getParentOp() == op;
}

class RoleRecorder {
 public:
  RoleRecorder(Recording& recording, int kernel, Value records, thread::ClockOp first)
      : recording_(recording),
        code_(first.getLoc()),
        kernel_(kernel),
        role_(first.getRoleAttr().str()),
        records_(records),
        first_(first) {}

  void run(int64_t first_thread, int blocks) {
    Block& body = *first_->getBlock();
    thread::ClockOp last = *llvm::find_if(body.getOps<thread::ClockOp>(),
                                          [](thread::ClockOp clock) { return !clock.getActivity(); });
    code_.setInsertionPoint(first_);
    open_row(first_thread, blocks);
    // The GPU's timer is slow to read.
    code_.when(active_, [&] {
      store(offsetof(Header, first_nanosecond), code_.make<thread::ClockOp>(/*nanoseconds=*/true));
      store(offsetof(Header, block), special(thread::Special::BlockIndex));
    });
    record(body);

    code_.setInsertionPointAfter(last);
    code_.when(active_, [&] {
      store(offsetof(Header, last_nanosecond), code_.make<thread::ClockOp>(/*nanoseconds=*/true));
      store(offsetof(Header, last_cycle), last);
      store(offsetof(Header, end), cursor());
    });
  }

 private:
  Int special(thread::Special kind) { return code_.integer(code_.make<thread::SpecialOp>(kind)); }
  Int row() { return code_.integer(end_) - recording_.capacity_bytes; }
  Int cursor() { return code_.integer(code_.make<thread::GetOp>(code_.getI32Type(), cursor_, code_.i32(0))); }
  void move_cursor(Value to) { code_.make<thread::SetOp>(to, cursor_, code_.i32(0)); }

  void store(Int at, int64_t offset, ValueRange words) {
    // Added last, the offset costs no instruction. But the CUDA compiler may then keep an address for each
    // offset, and the producer has few registers.
    if (role_ == "producer") at = at + std::exchange(offset, 0);
    const Int wide = code_.integer(code_.make<arith::ExtUIOp>(code_.getI64Type(), at));
    code_.make<thread::StoreGlobalOp>(records_, wide + offset, active_, words);
  }
  void store(int64_t offset, Value word) { store(row() + offset, 0, word); }

  void open_row(int64_t first_thread, int blocks) {
    const int64_t warpgroups = warpgroups_of(first_);
    // An odd stride does not fall in step with a grid's axes or a cluster.
    const Int stride = (special(thread::Special::BlockCount) - 1) / blocks + 1;
    const Int odd = stride + ((stride & 1) ^ 1);
    const Int block = special(thread::Special::BlockIndex);
    const Int thread = special(thread::Special::ThreadIndex) - first_thread;
    active_ = (block % odd).equals(0);
    const Int number = block / odd * warpgroups + thread / kWarpgroupSize + std::ssize(recording_.rows);
    const Int row = number * (recording_.row_words * 4);
    end_ = row + recording_.capacity_bytes;
    // After a shuffle, ptxas knows that a uniform register will do.
    if (!first_.getAlone()) end_ = code_.make<thread::ShuffleOp>(end_, code_.i32(0));
    if (!first_.getAlone()) active_ = code_.both(active_, (thread % kWarpgroupSize).equals(0));
    cursor_ = code_.make<thread::RegistersOp>(
        thread::RegistersType::get(code_.getContext(), 1, code_.getI32Type()), "record");
    move_cursor(row + kHeaderBytes);
    for (int64_t index = 0; index < blocks * warpgroups; ++index)
      recording_.rows.push_back({kernel_, role_, static_cast<int>(index % warpgroups)});
  }

  int site_of(thread::ClockOp clock) {
    const auto line = clock.getLoc()->findInstanceOf<mlir::FileLineColLoc>();
    const Site site{.kernel = kernel_,
                    .role = role_,
                    .activity = clock.getActivityAttr().str(),
                    .file = line ? line.getFilename().str() : "",
                    .line = line ? static_cast<int>(line.getLine()) : 0,
                    .text = clock.getText().str(),
                    .tensor_cycles = static_cast<int64_t>(clock.getTensorCycles())};
    if (!llvm::is_contained(recording_.sites, site)) recording_.sites.push_back(site);
    return static_cast<int>(llvm::find(recording_.sites, site) - recording_.sites.begin());
  }

  // Reads that follow one another share a record.
  void record_run(ArrayRef<thread::ClockOp> clocks) {
    if (clocks.empty()) return;
    code_.setInsertionPointAfter(clocks.front());
    const Int at = cursor();
    move_cursor((at + record_bytes(std::ssize(clocks))).min(end_));
    SmallVector<Value> words = {code_.i32(std::ssize(recording_.groups))};
    std::vector<int>& sites = recording_.groups.emplace_back();
    for (thread::ClockOp clock : clocks) {
      sites.push_back(site_of(clock));
      words.push_back(clock.getResult());
      if (words.size() < kStoredWords && clock != clocks.back()) continue;
      if (clock != clocks.front()) code_.setInsertionPointAfter(clock);
      code_.location = clock.getLoc();
      words.resize(llvm::PowerOf2Ceil(words.size()), words.front());
      store(at, record_bytes(std::ssize(sites)) - kRecordAlignment, std::exchange(words, {}));
    }
  }

  void record(Block& block) {
    SmallVector<thread::ClockOp> run;
    for (Operation* op : llvm::to_vector(llvm::make_pointer_range(block))) {
      if (auto clock = dyn_cast<thread::ClockOp>(op)) {
        if (clock.getActivity()) run.push_back(clock);
      } else if (contains<thread::ClockOp>(op)) {
        // A run goes on past a branch, whose record then follows the run's.
        if (!is_branch_with_one_read(op)) record_run(std::exchange(run, {}));
        for (mlir::Region& region : op->getRegions())
          for (Block& inner : region) record(inner);
      }
    }
    record_run(run);
  }

  Recording& recording_;
  Code code_;
  int kernel_;
  std::string role_;
  Value records_;
  thread::ClockOp first_;
  Value active_;
  // Byte offsets into the tensor.
  Value cursor_;
  Value end_;
};

std::string unused_name(tile::ProgramOp program) {
  std::string name = "timeline";
  while (llvm::any_of(*program.getBody(), [&](Operation& op) {
    return op.getAttr("name") == mlir::StringAttr::get(op.getContext(), name);
  }))
    name += '_';
  return name;
}

}  // namespace

FailureOr<Recording> record_clocks(tile::ProgramOp program, int blocks, int spans) {
  const SmallVector<thread::ClockOp> clocks = all_in<thread::ClockOp>(program);
  int64_t rows = 0;
  for (thread::ClockOp clock : clocks) {
    pin_results(clock);
    if (clock.getRole()) rows += blocks * warpgroups_of(clock);
  }
  // Once a row is full, each record goes to the bytes behind it. That spoils one that crosses its end.
  const int64_t longest = record_bytes(std::ssize(clocks));
  Recording recording{.tensor = unused_name(program),
                      .capacity_bytes = kHeaderBytes + spans * record_bytes(1) + longest,
                      .spans = spans};
  recording.row_words = (recording.capacity_bytes + longest) / 4;
  if (rows * recording.row_words * 4 > kMaxRecordedBytes)
    return mlir::emitError(program.getLoc())
           << "the timeline would take over 1 GiB; record fewer blocks or spans";

  Code host(program.getLoc());
  const SmallVector<thread::KernelOp> kernels = all_in<thread::KernelOp>(program);
  host.setInsertionPointToStart(program.getBody());
  for (Operation* tensor : program.getOps<tile::TensorOp>()) host.setInsertionPointAfter(tensor);
  auto tensor = host.make<tile::TensorOp>(
      tile::BufferType::get({rows, recording.row_words}, host.getI32Type(), tile::Space::Global),
      recording.tensor, tile::TensorUse::InOut, ValueRange(), nullptr, nullptr, nullptr);
  auto address = host.make<thread::AddressOp>(tensor);
  if (!kernels.empty() && kernels.front()->isBeforeInBlock(tensor)) {
    tensor->moveBefore(kernels.front());
    address->moveAfter(tensor);
  }

  for (auto [index, op] : llvm::enumerate(kernels)) {
    thread::KernelOp kernel = op;
    kernel.getArgumentsMutable().append(address.getResult());
    SmallVector<mlir::Attribute> names(kernel.getNames().getValue());
    names.push_back(tensor.getNameAttr());
    kernel.setNamesAttr(host.getArrayAttr(names));
    const Value records = kernel.getBody()->addArgument(address.getType(), kernel.getLoc());
    // The consumers come first, in the code as among the threads.
    int64_t first_thread = 0;
    for (thread::ClockOp first : all_in<thread::ClockOp>(kernel)) {
      if (!first.getRole()) continue;
      RoleRecorder(recording, static_cast<int>(index), records, first).run(first_thread, blocks);
      first_thread += first.getThreadsAttr().getInt();
    }
  }
  return recording;
}

}  // namespace tlc::timeline
