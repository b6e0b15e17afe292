"""gemm on the linear layers of public models. LAYER_SEED in the environment draws other rows."""

import math
import os
import random
from collections.abc import Iterator

from rows import Row, gemm

FLOOR = 0.88
MOST_TOKENS = 16384
# The hidden size, the widths of QKV and of the MLP, and the vocabulary, from each model's configuration.
MODELS = {
    "Llama 3.1 8B": (4096, 6144, 14336, 128256),
    "Llama 3.2 3B": (3072, 5120, 8192, 128256),
    "Qwen2.5 7B": (3584, 4608, 18944, 152064),
    "Qwen2.5 1.5B": (1536, 2048, 8960, 151936),
    "Gemma 2 2B": (2304, 4096, 9216, 256000),
    "Phi-3 medium": (5120, 7680, 17920, 32064),
    "BERT large": (1024, 3072, 4096, 30528),
}
# Few tiles of a deep product, and a last wave that is nearly empty.
HARD = (((200, 3584, 18944), "nt"), ((1500, 3072, 8192), "nt"), ((256, 256, 262144), "tn"))


def all_rows() -> Iterator[Row]:
    draws = random.Random(int(os.environ.get("LAYER_SEED", "0")))

    def tokens(least: int = 1, most: int = MOST_TOKENS) -> int:
        return round(least * math.pow(most / least, draws.random()))

    problems = list(HARD)
    for hidden, qkv, mlp, vocabulary in MODELS.values():
        layers = [(qkv, hidden), (hidden, hidden), (mlp, hidden), (hidden, mlp)]
        problems += [((tokens(), n, k), "nt") for n, k in layers]
        problems.append(((tokens(most=1024), vocabulary, hidden), "nt"))
        # The gradients of a layer's input and of its weights.
        n, k = draws.choice(layers)
        problems += [((tokens(256), k, n), "nn"), ((n, k, tokens(256)), "tn")]
        # A low-rank adapter: down, up, or the gradient of its weights.
        rank, m = draws.choice((8, 16, 32, 64, 128)), tokens(256)
        problems.append(draws.choice((((m, rank, k), "nt"), ((m, n, rank), "nt"), ((rank, k, m), "tn"))))
    for size, transposes in dict.fromkeys(problems):
        yield gemm("layers", "bf16", size, transposes, FLOOR)
