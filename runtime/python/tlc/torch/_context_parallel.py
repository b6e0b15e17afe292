"""Attention over a sequence that is split among the ranks of a process group.

The ranks form a ring. Each keeps its queries, and passes the keys and values that it holds to the next rank
while it attends to them. Going backward, their gradients travel behind them and come home after a round.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import tlc
import torch
import torch.distributed as dist
from tlc.torch._attention import Problem, backward, forward
from tlc.torch._library import demand_rank
from tlc.torch._merge import merge_state
from tlc.torch._operator import autocast_operands
from torch import Tensor


@dataclass(frozen=True)
class _Piece:
    """Consecutive tokens on one rank."""

    rows: slice  # of that rank's tensors
    start: int  # in the whole sequence
    length: int


@dataclass(frozen=True)
class _Transfer:
    requests: list[Any]
    sent: Sequence[Tensor]  # alive until they have gone
    received: list[Tensor]

    def wait(self) -> list[Tensor]:
        for request in self.requests:
            request.wait()
        return self.received


@dataclass(frozen=True)
class _Ring:
    group: Any
    rank: int
    lengths: tuple[int, ...]
    zigzag: bool
    causal: bool
    window_left: int
    scale: float | None
    softcap: float

    def pieces(self, rank: int) -> list[_Piece]:
        length, before = self.lengths[rank], sum(self.lengths[:rank])
        if not self.zigzag:
            return [_Piece(slice(None), before, length)]
        half = length // 2
        from_end = sum(self.lengths) - before // 2 - half
        return [_Piece(slice(half), before // 2, half), _Piece(slice(half, None), from_end, half)]

    def pass_on(self, tensors: Sequence[Tensor], owner: int, tag: int) -> _Transfer:
        """Sends those of `owner` to the next rank, and takes those of the owner before it."""
        size = len(self.lengths)
        if size == 1:
            return _Transfer([], (), list(tensors))
        received = [x.new_empty((x.shape[0], self.lengths[owner - 1], *x.shape[2:])) for x in tensors]
        operations = [
            dist.P2POp(move, x, group=self.group, tag=tag + index, group_peer=(self.rank + step) % size)
            for move, step, moved in ((dist.isend, 1, tensors), (dist.irecv, -1, received))
            for index, x in enumerate(moved)
            if x.numel()
        ]
        return _Transfer(dist.batch_isend_irecv(operations) if operations else [], tensors, received)

    def visits(self, k: Tensor, v: Tensor) -> Iterator[tuple[int, Tensor, Tensor]]:
        """Each rank with its keys and values. The next ones are on their way during each visit."""
        size, held = len(self.lengths), [k.contiguous(), v.contiguous()]
        for step in range(size):
            owner = (self.rank - step) % size
            transfer = self.pass_on(held, owner, tag=0) if step + 1 < size else None
            yield owner, held[0], held[1]
            if transfer:
                held = transfer.wait()

    def problems(self, q: Tensor, owner: int, k: Tensor, v: Tensor) -> Iterator[tuple[slice, slice, Problem]]:
        """The rows of queries and of keys that see one another."""
        for queries in self.pieces(self.rank):
            for keys in self.pieces(owner):
                # How far a query lies after a key, at the least and at the most.
                nearest = queries.start - (keys.start + keys.length - 1)
                farthest = queries.start + queries.length - 1 - keys.start
                is_hidden = (self.causal and farthest < 0) or 0 <= self.window_left < nearest
                if is_hidden or not queries.length or not keys.length:
                    continue
                is_cut, is_windowed = self.causal and nearest < 0, 0 <= self.window_left < farthest
                problem = Problem(
                    q[:, queries.rows],
                    k[:, keys.rows],
                    v[:, keys.rows],
                    causal="bottom_right" if is_cut else "none",
                    offset=nearest + queries.length - 1 if is_cut or is_windowed else 0,
                    window_left=self.window_left if is_windowed else -1,
                    scale=self.scale,
                    softcap=self.softcap,
                    float32_results=True,
                )
                yield queries.rows, keys.rows, problem


class _Attention(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, q: Tensor, k: Tensor, v: Tensor, ring: _Ring) -> Tensor:
        states: dict[int | None, tuple[Tensor, Tensor]] = {}
        for visit in ring.visits(k, v):
            for rows, _, problem in ring.problems(q, *visit):
                part, lse = forward(*problem)
                state = (part, lse.transpose(1, 2))
                states[rows.start] = (
                    merge_state(*states[rows.start], *state, base="e") if rows.start in states else state
                )
        o = q.new_empty((*q.shape[:3], v.shape[3]))
        lse = q.new_empty((q.shape[0], q.shape[2], q.shape[1]), dtype=torch.float32)
        # Every query sees at least its own key.
        for piece in ring.pieces(ring.rank) if states else ():
            o[:, piece.rows], lse.transpose(1, 2)[:, piece.rows] = states[piece.rows.start]
        ctx.save_for_backward(q, k, v, o, lse)
        ctx.ring = ring
        return o

    @staticmethod
    def backward(ctx: Any, d_o: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        q, k, v, o, lse = ctx.saved_tensors
        ring: _Ring = ctx.ring
        d_q = q.new_zeros(q.shape, dtype=torch.float32)
        sums = _Transfer([], (), [x.new_zeros(x.shape, dtype=torch.float32) for x in (k, v)])
        for owner, keys, values in ring.visits(k, v):
            parts = [
                (rows, key_rows, backward(d_o[:, rows], None, o[:, rows], lse[:, :, rows], False, *problem))
                for rows, key_rows, problem in ring.problems(q, owner, keys, values)
            ]
            d_k, d_v = sums.wait()
            for rows, key_rows, (part_q, part_k, part_v) in parts:
                d_q[:, rows].add_(part_q)
                d_k[:, key_rows].add_(part_k)
                d_v[:, key_rows].add_(part_v)
            sums = ring.pass_on((d_k, d_v), owner, tag=2)
        d_k, d_v = sums.wait()
        return d_q, d_k, d_v, None


def _agreed_lengths(form: tuple[Any, ...], length: int, group: Any) -> list[int]:
    """Every rank raises, so that none is left waiting."""
    everyone: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(everyone, (form, length), group)
    for rank, (other, _) in enumerate(everyone):
        if other != everyone[0][0]:
            raise tlc.Error(
                f"context_parallel_attention: ranks 0 and {rank} differ in more than their lengths: "
                f"{everyone[0][0]} and {other}"
            )
    return [length for _, length in everyone]


def context_parallel_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    *,
    group: Any = None,
    causal: bool = False,
    zigzag: bool = False,
    window_left: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    lengths: Sequence[int] | None = None,
) -> Tensor:
    """This rank's rows of o, given its rows of q [B, S, H, D], k and v. Every rank of `group` must call it.

    The ranks have the sequence's tokens in order. With `zigzag`, only the first half of each rank's are; the
    second halves follow in the reverse order of the ranks. Giving all ranks' `lengths` saves a gather.
    """
    q, k, v = autocast_operands(q, k, v)
    demand_rank("context_parallel_attention", 4, q=q, k=k, v=v)
    options = (zigzag, causal, window_left, scale, softcap)
    if lengths is None:
        shapes = [(x.dtype, x.shape[0], x.shape[1] - q.shape[1], *x.shape[2:]) for x in (q, k, v)]
        lengths = _agreed_lengths((*shapes, *options), q.shape[1], group)
    rank = dist.get_rank(group)
    if len(lengths) != dist.get_world_size(group) or any(x.shape[1] != lengths[rank] for x in (q, k, v)):
        raise tlc.Error(
            "context_parallel_attention: each rank must have its entry of `lengths` in q, k and v"
        )
    if zigzag and any(length % 2 for length in lengths):
        raise tlc.Error(f"context_parallel_attention: zigzag needs even lengths, not {list(lengths)}")
    if window_left < -1:
        raise tlc.Error("context_parallel_attention: window_left must be a number of keys, or -1 for all")
    return _Attention.apply(q, k, v, _Ring(group, rank, tuple(lengths), *options))
