"""Decoding for sequences that share a prefix, whose keys and values are then read once for them all."""

import tlc.torch
from torch import Tensor

# A page table, and the lengths of its sequences.
Pages = tuple[Tensor, Tensor]


def decode_with_prefix(q: Tensor, k_cache: Tensor, v_cache: Tensor, prefix: Pages, own: Pages) -> Tensor:
    """q is [B, H, D]. `prefix` has one sequence, and `own` has what follows it in each of the B."""

    def attend(queries: Tensor, pages: Pages) -> tuple[Tensor, Tensor]:
        o, lse = tlc.torch.attention(queries, k_cache, v_cache, page_table=pages[0], key_lengths=pages[1])
        return o.flatten(0, 1), lse.transpose(1, 2).flatten(0, 1)

    # For the prefix, all queries are one sequence's. None is masked, since all come after it.
    o, _ = tlc.torch.merge_state(*attend(q[None], prefix), *attend(q[:, None], own), base="e")
    return o
