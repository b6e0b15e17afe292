// The passes that turn a tl.kernel into a thread.kernel. Each is described at the top of the file that is
// named for it, and driver/steps.cpp has their order and the phase that each needs.
#pragma once

#include "compiler/thread/ops.h"
#include "compiler/tile/ops.h"
#include "compiler/tile/remarks.h"

namespace tlc {

class Budget;

// budget/
LogicalResult check_budget(tile::KernelOp kernel, const Budget& budget);

// prepare/
LogicalResult fold_control(tile::ProgramOp program);
LogicalResult fuse_products(tile::ProgramOp program);
LogicalResult normalize(tile::KernelOp kernel);
LogicalResult simplify_updates(tile::KernelOp kernel);
LogicalResult check_parallel_loops(tile::KernelOp kernel);
LogicalResult drop_bounds_checks(tile::KernelOp kernel);
LogicalResult stop_at_checks(tile::KernelOp kernel);
LogicalResult wrap_in_points(tile::KernelOp kernel);
LogicalResult read_schedules(tile::KernelOp kernel);
LogicalResult bound_loops(tile::KernelOp kernel);
LogicalResult relax_maxima(tile::KernelOp kernel);
LogicalResult expose_products(tile::KernelOp kernel);
LogicalResult fit_target(tile::KernelOp kernel, const Budget& budget);

// select/
LogicalResult choose_threads(tile::KernelOp kernel);
LogicalResult split_factors(tile::KernelOp kernel, const Budget& budget);
LogicalResult partition_products(tile::KernelOp kernel);
LogicalResult hold_operands(tile::KernelOp kernel, const Budget& budget);
LogicalResult split_products(tile::KernelOp kernel, const Budget& budget);
LogicalResult reorder_depths(tile::KernelOp kernel, const Budget& budget);
LogicalResult align_halos(tile::KernelOp kernel, const Budget& budget);
LogicalResult find_gathers(tile::KernelOp kernel);
LogicalResult split_stores(tile::KernelOp kernel, const Budget& budget);
LogicalResult stage_loads(tile::KernelOp kernel, const Budget& budget);
LogicalResult choose_shared_layouts(tile::KernelOp kernel);
LogicalResult turn_factors(tile::KernelOp kernel, const Budget& budget);
LogicalResult confirm_products(tile::KernelOp kernel);

// schedule/
LogicalResult open_channels(tile::KernelOp kernel);
LogicalResult choose_copy_units(tile::KernelOp kernel);
LogicalResult check_schedules(tile::KernelOp kernel);
LogicalResult overlap_products(tile::KernelOp kernel, const Budget& budget);
LogicalResult plan_stages(tile::KernelOp kernel, const Budget& budget);
LogicalResult expand_pipelines(tile::KernelOp kernel);
LogicalResult order_points(tile::KernelOp kernel);
LogicalResult plan_grid(tile::KernelOp kernel);
LogicalResult specialize_warps(tile::KernelOp kernel);
LogicalResult shortcut_gathers(tile::KernelOp kernel);

// infer/
LogicalResult decompose(tile::KernelOp kernel);
LogicalResult guard_masks(tile::KernelOp kernel);
LogicalResult fold_exponents(tile::KernelOp kernel);
LogicalResult infer_layouts(tile::KernelOp kernel);
LogicalResult defer_sums(tile::KernelOp kernel);
LogicalResult resolve_conflicts(tile::KernelOp kernel);
LogicalResult skip_by_vote(tile::KernelOp kernel);
LogicalResult defer_maxima(tile::KernelOp kernel);
LogicalResult join_votes(tile::KernelOp kernel);
LogicalResult hold_loads(tile::KernelOp kernel);
LogicalResult prefetch_loads(tile::KernelOp kernel);

// memory/
LogicalResult avoid_bank_conflicts(tile::KernelOp kernel);
LogicalResult pack_points(tile::KernelOp kernel);
LogicalResult allocate_shared(tile::KernelOp kernel);
LogicalResult defer_stores(tile::KernelOp kernel, const Budget& budget);
LogicalResult split_operand_loops(tile::KernelOp kernel);
LogicalResult await_products(tile::KernelOp kernel);
LogicalResult insert_barriers(tile::KernelOp kernel);
LogicalResult take_turns(tile::KernelOp kernel);
LogicalResult wait_ahead(tile::KernelOp kernel);

// lower/. This one replaces the kernel.
LogicalResult lower_kernel(tile::KernelOp kernel);

// optimize/
LogicalResult select_arithmetic(thread::KernelOp kernel);
LogicalResult narrow_integers(thread::KernelOp kernel);

// errata/
LogicalResult cover_waits(tile::KernelOp kernel);
LogicalResult wait_for_nothing(tile::KernelOp kernel);
LogicalResult settle_accumulators(tile::KernelOp kernel);
LogicalResult anchor_operands(tile::KernelOp kernel);
LogicalResult hide_constant_factors(thread::KernelOp kernel);
LogicalResult rejoin_warps(thread::KernelOp kernel);
LogicalResult hide_steps(thread::KernelOp kernel);

}  // namespace tlc
