#include "compiler/lower/grid.h"

#include "compiler/analysis/ranges.h"

namespace tlc {

Grid::Grid(Lowering& code) : code_(code), cluster_(cluster_points(code.kernel)) {
  Code& host = code.host;
  Int points = host.i64(1);
  Int units = points;
  Ranges ranges;
  for (const Value axis : code.kernel.getGrid()) {
    const Int extent = ranges.of(axis).low >= 0 ? host.integer(axis) : host.integer(axis).max(0);
    extents_.push_back(extents_.empty() ? (extent + (cluster_ - 1)) / cluster_ : extent);
    points = points * extent;
    units = units * extents_.back();
  }
  points_ = points;
  units_ = units;
  if (code.kernel.getGroup() && extents_.size() > 1) {
    const std::optional<uint64_t> uneven = code.kernel.getUnevenAxis();
    Bands& bands = bands_.emplace();
    bands.column_axis = uneven.value_or(1);
    Int rows = host.i64(1);
    for (const size_t axis : llvm::seq(extents_.size())) {
      if (axis == bands.column_axis) continue;
      (uneven || axis == 0 ? bands.row_axes : bands.plane_axes).push_back(axis);
      if (bands.plane_axes.empty()) rows = rows * extents_[axis];
    }
    const Int band = (host.integer(code.kernel.getGroup()).max(0) / cluster_).min(rows).max(1);
    bands.all_rows = rows;
    bands.rows = band;
    bands.last_rows = (rows.max(1) - 1) % band + 1;
    bands.units = band * extents_[bands.column_axis];
    bands.plane_units = rows * extents_[bands.column_axis];
  }
  if (is_persistent(code.kernel)) {
    const Int resident = host.integer(host.make<thread::MultiprocessorsOp>()) * blocks_per_sm(code.kernel);
    units = units.min((resident / cluster_).max(1));
  }
  blocks_ = (units * cluster_size(code.kernel) + (points_per_block(code.kernel) - 1)) /
            points_per_block(code.kernel);
}

// CUDA may start blocks in any order. With a ticket for its point, a block that waits for an earlier point
// waits for a block that has started.
void Grid::initialize_tickets(int warps, bool has_lone_thread) {
  if (code_.kernel.getPersistence() == tile::Persistence::Queue) {
    const int readers = cluster_ == 1 ? warps : cluster_ * (warps + (has_lone_thread ? 1 : 0));
    Ring::initialize(code_, code_.control.ticket_mbarriers, kTicketSlots, 1, readers);
  } else if (const std::optional<int64_t> mailbox = code_.control.tickets) {
    const Int last = code_.count_argument(units_, "units") - 1;
    const Value ticket = code_.make<thread::TakeTicketOp>(code_.counter(), last);
    code_.make<thread::StoreSharedOp>(code_.shared(*mailbox), ticket);
  }
}

SmallVector<Int> Grid::decode(Int unit) {
  auto extent = [&](size_t axis) {
    return code_.count_argument(extents_[axis], fmt::format("grid{}", axis));
  };
  unit = code_.integer(code_.make<thread::AssumeOp>(unit, 0, kMaxGridBlocks - 1));
  SmallVector<Int> point(extents_.size(), unit);
  const auto deal = [&](Int number, ArrayRef<size_t> axes) {
    for (const size_t axis : axes) {
      point[axis] = axis == axes.back() ? number : number % extent(axis);
      if (axis != axes.back()) number = number / extent(axis);
    }
  };
  if (bands_) {
    // Every divisor comes from the host, so that its reciprocal can too.
    const Int band = code_.count_argument(bands_->rows, "band");
    const Int last_band = code_.count_argument(bands_->last_rows, "last_band");
    const Int band_units = code_.count_argument(bands_->units, "band_units");
    Int in_plane = unit;
    if (!bands_->plane_axes.empty()) {
      const Int plane_units = code_.count_argument(bands_->plane_units, "plane_units");
      in_plane = unit % plane_units;
      deal(unit / plane_units, bands_->plane_axes);
    }
    const Int top = in_plane / band_units * band;
    const Int in_band = in_plane % band_units;
    const Value is_last = (code_.count_argument(bands_->all_rows, "rows") - top).equals(last_band);
    const Int of_last = in_band / last_band;
    const Int column = code_.select(is_last, of_last, in_band / band);
    const Int height = code_.select(is_last, last_band, band);
    deal(top + in_band - column * height, bands_->row_axes);
    point[bands_->column_axis] = column;
  } else {
    deal(unit, llvm::to_vector(llvm::seq(extents_.size())));
  }
  if (const std::optional<uint64_t> axis = code_.kernel.getUnevenAxis(); axis && code_.kernel.getDescends())
    point[*axis] = extent(*axis) - 1 - point[*axis];
  return point;
}

void Grid::run_point(tile::PointsOp points, Int unit) {
  code_.point_scope = code_.getInsertionBlock();

  SmallVector<Int> point = decode(unit);
  if (cluster_ > 1) {
    const Int extent = code_.index(code_.kernel.getGrid()[0]).to_i32();
    const Int first = point[0] * cluster_;
    const Int own = first + code_.cluster_rank();
    code_.point_is_real = own.below(extent);
    point[0] = code_.select(code_.point_is_real, own, first);
  }
  Ranges ranges;
  for (auto [index, coordinate] : llvm::zip_equal(points.getBody()->getArguments(), point))
    code_.values.map(
        index, code_.integer(code_.make<thread::AssumeOp>(coordinate, 0, ranges.of(index).high)).to_i64());
  lower_point(code_, *points.getBody());
}

// Gives the next unit. Each unit that is run takes one ticket, so the last ticket clears the counter for the
// next launch. A cluster's first block takes it, and has the mbarriers at which all blocks free their
// mailboxes.
Value Grid::pass_ticket(Ring& tickets, Int units, bool takes_tickets) {
  constexpr int64_t kTicketBytes = sizeof(uint32_t);
  tickets.rotate();
  const Int mailbox = code_.shared(code_.control.tickets.value_or(0)) + tickets.slot() * kTicketBytes;
  const Int full = tickets.full();
  Value next;
  const auto take = [&] {
    const Int ticket = code_.integer(code_.make<thread::TakeTicketOp>(code_.counter(), units - 1));
    next =
        ticket + Value(code_.integer(code_.make<thread::SpecialOp>(thread::Special::BlockCount)) / cluster_);
    tickets.wait_until_empty();
  };
  if (takes_tickets && cluster_ == 1) {
    code_.in_one_thread([&] {
      take();
      code_.make<thread::StoreSharedOp>(mailbox, next);
      code_.make<thread::MbarrierArriveOp>(full, code_.boolean(true), Value());
    });
    if (code_.single_thread) return next;
  } else if (takes_tickets) {
    code_.in_one_thread([&] {
      code_.make<thread::MbarrierExpectOp>(full, kTicketBytes);
      code_.when(code_.cluster_rank().equals(0), [&] {
        take();
        code_.repeat(cluster_, [&](Int rank) { code_.make<thread::PostOp>(mailbox, next, full, rank); });
      });
    });
  }
  tickets.wait_until_full();
  const Value reads = code_.single_thread ? code_.boolean(true) : code_.lane().equals(0);
  next = code_
             .make<thread::AtomicSharedOp>(code_.getI32Type(), mailbox, reads, ValueRange(),
                                           thread::Atomic::Load, false)
             .getOld();
  if (!code_.single_thread) next = code_.make<thread::ShuffleOp>(next, code_.i32(0));
  const Int empty = tickets.empty();
  code_.make<thread::MbarrierArriveOp>(empty, reads, cluster_ > 1 ? Value(code_.i32(0)) : Value());
  return next;
}

void Grid::run_queue(tile::PointsOp points, Int first, bool takes_tickets) {
  const Int units = code_.count_argument(units_, "units");
  Ring tickets(code_, Ring::declare_cursor(code_, "ticket", kTicketSlots), kTicketSlots,
               code_.control.ticket_mbarriers);
  const Type i32 = code_.getI32Type();
  auto loop = code_.make<scf::WhileOp>(i32, Value(first));
  const Value tested = code_.createBlock(&loop.getBefore(), {}, i32, code_.location)->getArgument(0);
  code_.make<scf::ConditionOp>(code_.integer(tested).below(units), tested);
  run_point(points,
            code_.integer(code_.createBlock(&loop.getAfter(), {}, i32, code_.location)->getArgument(0)));
  code_.location = points.getLoc();
  const Value next = pass_ticket(tickets, units, takes_tickets);
  code_.make<scf::YieldOp>(next);
  code_.setInsertionPointAfter(loop);
}

void Grid::lower(tile::PointsOp points, bool takes_tickets) {
  if (const std::optional<int64_t> mailbox = code_.control.tickets; mailbox && !is_persistent(code_.kernel)) {
    auto ticket = code_.make<thread::LoadSharedOp>(code_.getI32Type(), code_.shared(*mailbox), Value());
    return run_point(points, code_.integer(ticket.getValues()[0]));
  }
  const Int first =
      code_.integer(code_.make<thread::SpecialOp>(thread::Special::BlockIndex)) / cluster_size(code_.kernel);
  if (points_per_block(code_.kernel) > 1) {
    const Int unit = first * points_per_block(code_.kernel) + Value(code_.block_warp());
    return code_.when(unit.below(Value(code_.count_argument(units_, "units"))),
                      [&] { run_point(points, unit); });
  }
  if (!is_persistent(code_.kernel)) return run_point(points, first);
  if (code_.kernel.getPersistence() == tile::Persistence::Queue)
    return run_queue(points, first, takes_tickets);
  // Counting turns, not units, keeps the last increment from overflowing.
  const Int stride = code_.integer(code_.make<thread::SpecialOp>(thread::Special::BlockCount)) / cluster_;
  const Int turns = (code_.count_argument(units_, "units") - first - 1) / stride + 1;
  const Value zero = code_.i32(0);
  auto loop = code_.make<scf::ForOp>(zero, turns, code_.i32(1));
  code_.setInsertionPointToStart(loop.getBody());
  run_point(points, code_.integer(loop.getInductionVar()) * stride + first);
  code_.setInsertionPointAfter(loop);
}

}  // namespace tlc
