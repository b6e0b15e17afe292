"""The optional tensors of attention and decoding, through the command line."""

from pathlib import Path

import numpy as np

from tests.tools.command import tlc


def save(folder: Path, **tensors: np.ndarray) -> list[str]:
    for name, tensor in tensors.items():
        np.save(folder / f"{name}.npy", tensor)
    return [f"--in={name}={folder / name}.npy" for name in tensors]


def softmax(scores: np.ndarray) -> np.ndarray:
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return np.asarray(weights / weights.sum(-1, keepdims=True))


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float16)


def test_given_tensors_turn_their_options_on(tmp_path: Path) -> None:
    q, k, v, bias = normal(2, 9, 4, 8), normal(2, 7, 2, 8), normal(2, 7, 2, 16), normal(1, 4, 1, 7)
    key_mask = np.array([[1] * 7, [1] * 4 + [0] * 3])
    inputs = save(tmp_path, q=q, k=k, v=v, bias=bias, key_mask=key_mask)
    outputs = [f"--out={name}={tmp_path / name}.npy" for name in ("o", "probs")]
    tlc("run", "attention", "--device=sim", "-D", "out_dtype=f32", "-D", "scale=0.5", *inputs, *outputs)
    scores = 0.5 * np.einsum("bihd,bjhd->bhij", q.astype(float), k.repeat(2, 2)) + bias
    weights = softmax(np.where(key_mask[:, None, None], scores, -np.inf))
    np.testing.assert_allclose(np.load(tmp_path / "probs.npy"), weights, atol=1e-3)
    o = np.load(tmp_path / "o.npy")
    assert o.dtype == np.float32
    np.testing.assert_allclose(o, np.einsum("bhij,bjhd->bihd", weights, v.repeat(2, 2)), atol=3e-3)


def test_packed_sequences_and_their_padding(tmp_path: Path) -> None:
    x, bounds = normal(12, 2, 8), np.array([0, 5, 5, 12])
    inputs = save(tmp_path, q=x, k=x, v=x, cu_seqlens_q=bounds, cu_seqlens_k=bounds)
    tlc("run", "attention", "--device=sim", *inputs, f"--out=o={tmp_path}/o.npy")
    inputs = [f"--in=packed={tmp_path}/o.npy", *save(tmp_path, cu_seqlens=bounds)]
    assert "give -D S=" in tlc("run", "pad", *inputs, status=1)
    tlc("run", "pad", "--device=sim", "-D", "S=7", *inputs, f"--out=padded={tmp_path}/padded.npy")
    want = np.zeros((3, 7, 2, 8))
    for b, rows in ((0, x[:5].astype(float)), (2, x[5:].astype(float))):
        weights = softmax(np.einsum("ihd,jhd->hij", rows, rows) / 8**0.5)
        want[b, : len(rows)] = np.einsum("hij,jhd->ihd", weights, rows)
    np.testing.assert_allclose(np.load(tmp_path / "padded.npy"), want, atol=5e-3)


def test_inputs_that_were_forgotten_are_named(tmp_path: Path) -> None:
    x = normal(1, 4, 1, 8)
    report = tlc("run", "attention", "--device=ref", "-D", "seed=3", *save(tmp_path, q=x, k=x))
    assert "random, since no --in gives them: v\n" in report


def test_decoding_from_pages(tmp_path: Path) -> None:
    q, cache = normal(1, 4, 8), normal(3, 4, 1, 8)
    tables = {"page_table": np.array([[2, 0, -1]], np.int32), "lengths": np.array([6], np.int32)}
    inputs = save(tmp_path, q=q, k_cache=cache, v_cache=cache, **tables)
    tlc("run", "decode", "--device=sim", "-D", "splits=2", *inputs, f"--out=o={tmp_path}/o.npy")
    keys = cache[[2, 0]].reshape(8, 8)[:6].astype(float)
    np.testing.assert_allclose(
        np.load(tmp_path / "o.npy")[0], softmax(q[0] @ keys.T / 8**0.5) @ keys, atol=3e-3
    )
