// The passes that turn a tl.kernel into a thread.kernel, in the order in which they run. Each is described
// at the top of the file that is named for it.
#pragma once

#include "compiler/thread/ops.h"
#include "compiler/tile/ops.h"

namespace tlc {

// prepare/
LogicalResult fold_control(tile::KernelOp kernel);
LogicalResult fuse_products(tile::ProgramOp program);
LogicalResult normalize(tile::KernelOp kernel);
LogicalResult check_parallel_loops(tile::KernelOp kernel);
LogicalResult drop_bounds_checks(tile::KernelOp kernel);
LogicalResult stop_at_checks(tile::KernelOp kernel);
LogicalResult wrap_in_points(tile::KernelOp kernel);
LogicalResult read_schedules(tile::KernelOp kernel);

// select/
LogicalResult choose_threads(tile::KernelOp kernel);
LogicalResult partition_products(tile::KernelOp kernel);
LogicalResult hold_operands(tile::KernelOp kernel);
LogicalResult split_products(tile::KernelOp kernel);
LogicalResult find_gathers(tile::KernelOp kernel);
LogicalResult split_stores(tile::KernelOp kernel);
LogicalResult stage_loads(tile::KernelOp kernel);
LogicalResult choose_shared_layouts(tile::KernelOp kernel);
LogicalResult confirm_products(tile::KernelOp kernel);

// schedule/
LogicalResult open_channels(tile::KernelOp kernel);
LogicalResult choose_copy_units(tile::KernelOp kernel);
LogicalResult plan_stages(tile::KernelOp kernel);
LogicalResult expand_pipelines(tile::KernelOp kernel);
LogicalResult plan_grid(tile::KernelOp kernel);
LogicalResult specialize_warps(tile::KernelOp kernel);
LogicalResult shortcut_gathers(tile::KernelOp kernel);

// infer/
LogicalResult decompose(tile::KernelOp kernel);
LogicalResult guard_masks(tile::KernelOp kernel);
LogicalResult infer_layouts(tile::KernelOp kernel);
LogicalResult defer_sums(tile::KernelOp kernel);
LogicalResult skip_by_vote(tile::KernelOp kernel);
LogicalResult check_registers(tile::KernelOp kernel);
LogicalResult fuse_terms(tile::KernelOp kernel);

// memory/
LogicalResult allocate_shared(tile::KernelOp kernel);
LogicalResult defer_stores(tile::KernelOp kernel);
LogicalResult split_operand_loops(tile::KernelOp kernel);
LogicalResult await_products(tile::KernelOp kernel);
LogicalResult cover_waits(tile::KernelOp kernel);
LogicalResult anchor_operands(tile::KernelOp kernel);
LogicalResult insert_barriers(tile::KernelOp kernel);
LogicalResult take_turns(tile::KernelOp kernel);
LogicalResult wait_ahead(tile::KernelOp kernel);

// lower/. This one replaces the kernel.
LogicalResult lower_kernel(tile::KernelOp kernel);

// optimize/
LogicalResult select_arithmetic(thread::KernelOp kernel);
LogicalResult narrow_integers(thread::KernelOp kernel);
LogicalResult rejoin_warps(thread::KernelOp kernel);

}  // namespace tlc
