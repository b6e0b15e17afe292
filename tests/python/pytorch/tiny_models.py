"""A tiny model with random weights for any architecture of transformers, and calls that it takes."""

import re
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from inspect import signature
from typing import Any

import torch
import transformers
from tiny_configurations import Fields, configurations, parts_of
from torch import Tensor
from transformers.initialization import no_init_weights
from transformers.models.auto import modeling_auto

BATCH, TOKENS = 2, 12
MAX_WEIGHTS = 70_000_000

# Runs a model, and gives its results.
Call = Callable[[Any], Any]


def architectures() -> dict[str, str]:
    """The name of a class for each type of model: the one without a head, if there is one."""
    mappings = [x for name, x in vars(modeling_auto).items() if re.fullmatch("MODEL_.*MAPPING_NAMES", name)]
    found: dict[str, str] = {}
    for mapping in (modeling_auto.MODEL_MAPPING_NAMES, *mappings):
        for kind, names in mapping.items():
            found.setdefault(kind, names if isinstance(names, str) else names[0])
    return dict(sorted(found.items()))


def build(model_class: Any, fields: Fields, implementation: str, device: str = "cpu") -> Any:
    """Its weights are NaN."""
    config = model_class.config_class.from_dict(deepcopy(fields))
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True)  # which fills uninitialized memory
    try:
        with no_init_weights(), torch.device(device):
            model = model_class._from_config(config, attn_implementation=implementation, dtype=torch.float32)
    finally:
        torch.use_deterministic_algorithms(False)
    return model.eval()


def _randomize(model: Any) -> None:
    """Unlike a model's own initialization, this closes no gate and leaves no attention uniform."""
    noise = torch.randn(100_003, generator=torch.Generator().manual_seed(0))
    unset = [(name, x) for name, x in model.named_buffers() if x.isnan().any()]
    for place, (name, weight) in enumerate([*model.named_parameters(), *unset]):
        if not weight.is_floating_point() or weight.numel() == 0:
            continue
        values = noise.roll(-997 * place)
        if weight.dim() > 1:
            values = values * (weight.numel() / len(weight)) ** -0.5
        else:
            values = 0.1 * values + (0 if "bias" in name else 1)
        weight.data = values.repeat(-(-weight.numel() // len(noise)))[: weight.numel()].view(weight.shape)


def _inputs(config: Any) -> tuple[Fields, list[Fields]]:
    """Arguments for text, and alternatives for another medium. Each is for functions that have its names."""
    generator = torch.Generator().manual_seed(0)
    parts = sorted(parts_of(config.to_dict()), key=lambda part: "vision" not in str(part.get("model_type")))

    def field(names: str, default: Any) -> Any:
        return next((x[name] for x in parts for name in names.split() if x.get(name) is not None), default)

    def pair(size: Any) -> list[int]:
        return [min(x, 256) for x in ([size, size] if isinstance(size, int) else size[-2:])]

    def real(*shape: int) -> Tensor:
        return torch.randn(shape, generator=generator)

    def whole(*shape: int) -> Tensor:
        return torch.randint(4, 24, shape, generator=generator)

    def ones(*shape: int) -> Tensor:
        return torch.ones(shape, dtype=torch.int64)

    # No token repeats, since a choice among equal scores would depend on rounding.
    tokens = 4 + torch.randperm(BATCH * TOKENS, generator=generator).view(BATCH, TOKENS)
    text = {"input_ids": tokens, "qformer_input_ids": tokens}
    text |= {"decoder_input_ids": whole(BATCH, 7), "bbox": whole(BATCH, TOKENS, 4).sort().values}
    channels, frames = field("num_channels in_channels", 3), field("num_frames", 2)
    image, patch = pair(field("image_size", 128)), pair(field("patch_size", 16))
    area = channels * patch[0] * patch[1]
    patches = real(32, area * field("temporal_patch_size patch_temporal", 1))
    grid = torch.tensor(BATCH * [[1, 4, 4]])
    bins = field(
        "num_mel_bins feature_projection_input_dim input_feat_per_channel feature_size input_size", 80
    )
    steps = 2 * field("max_source_positions n_window", 48)
    series = real(BATCH, field("context_length", 32), field("num_input_channels", 1))
    places = torch.cartesian_prod(torch.arange(6), torch.arange(6)).expand(BATCH, -1, -1)
    first_tokens = (torch.arange(TOKENS) < 4).expand(BATCH, -1)
    media: list[Fields] = [
        *({name: patches, "grid_thw": grid} for name in ("hidden_states", "pixel_values")),
        {"pixel_values": patches, "grid_thw": grid, "merge_sizes": ones(BATCH)},
        {"pixel_values": patches, "image_grid_thw": grid},
        *(
            {"pixel_values": real(32, channels, *patch), name: grid}
            for name in ("grid_thw", "image_grid_thw")
        ),
        {
            "pixel_values": real(BATCH, 16, area),
            "spatial_shapes": grid[:, 1:],
            "pixel_attention_mask": ones(BATCH, 16),
        },
        {"pixel_values": real(BATCH, 36, area), "pixel_position_ids": places},
        {
            "flattened_patches": torch.cat(
                [places + 1, real(BATCH, 36, field("patch_embed_hidden_size", 1))], 2
            )
        },
        {"pixel_values": real(BATCH, channels, *image)},
        {"pixel_values": real(BATCH, channels, *image), "image_sizes": torch.tensor(BATCH * [image])},
        *({name: real(BATCH, frames, channels, *image)} for name in ("pixel_values", "pixel_values_videos")),
        {"input_values": real(BATCH, 4000)},
        {"input_values": real(BATCH, 1, 8000)},
        {"input_values": real(BATCH, field("max_length", 1), bins)},
        *(
            {"input_features": features} | mask
            for features in (real(BATCH, steps, bins), real(BATCH, bins, steps))
            for mask in ({"input_features_mask": ones(BATCH, steps)}, {})
        ),
        {"input_features": real(BATCH, 1, 1001, bins)},
        {
            "input_features": real(BATCH, steps, bins * field("num_stacked_frames", 4)),
            "input_features_mask": ones(BATCH, steps),
        },
        {"input_features": real(BATCH, steps, bins * 4)},
        {"pixel_values": real(BATCH, channels, *image), "image_embeds_position_mask": first_tokens},
        {"pixel_values": real(BATCH, 1, channels, *image), "image_attention_mask": ones(BATCH, TOKENS, 1)},
        {"past_values": series},
        {"past_values": series[..., 0]},
        {
            "past_values": series[..., 0],
            "past_values_padding": 0 * ones(*series.shape[:2]),
            "freq": ones(BATCH, 1),
        },
        {
            "past_values": real(BATCH, 32),
            "past_time_features": real(BATCH, 32, 1),
            "past_observed_mask": ones(BATCH, 32).float(),
            "future_values": real(BATCH, 4),
            "future_time_features": real(BATCH, 4, 1),
        },
        {
            "query_embeds": real(BATCH, 4, field("hidden_size", 1)),
            "encoder_hidden_states": real(BATCH, 5, field("encoder_hidden_size", 1)),
        },
        {
            "states": real(BATCH, 4, field("state_dim", 1)),
            "actions": real(BATCH, 4, field("act_dim", 1)),
            "returns_to_go": real(BATCH, 4, 1),
            "timesteps": whole(BATCH, 4),
        },
        {},
        # These replace the text, for the models that take it in another form.
        {"input_ids": whole(BATCH, TOKENS, 1 + field("num_codebooks", 0))},
        {"decoder_input_ids": whole(BATCH, 7, channels)},
        {"decoder_input_ids": whole(BATCH * field("num_codebooks", 1), 7)},
    ]
    return text, media


def _with_padding(arguments: Fields) -> Fields:
    """One sequence is padded on the right, and the other on the left."""
    names = ("input_ids", "input_values", "input_features", "flattened_patches")
    length = next(arguments[name] for name in names if name in arguments).shape[1]
    mask = torch.ones(BATCH, length, dtype=torch.int64)
    mask[0, -(length // 4) :] = mask[1, : length // 4] = 0
    return arguments | {"attention_mask": mask}


def _through_cache(model: Any, arguments: Fields) -> list[Any]:
    """A prompt, two more tokens, and one more."""
    results, cache = [], None
    for start, end in ((0, TOKENS - 3), (TOKENS - 3, TOKENS - 1), (TOKENS - 1, TOKENS)):
        mask = {name: x[:, :end] for name, x in arguments.items() if name == "attention_mask"}
        results.append(
            model(arguments["input_ids"][:, start:end], **mask, past_key_values=cache, use_cache=True)
        )
        cache = results[-1].past_key_values
        assert cache is not None
    return results


def tensors_in(results: Any) -> Iterator[Tensor]:
    if isinstance(results, Tensor):
        yield results
    elif isinstance(results, Mapping | list | tuple):
        named = results.items() if isinstance(results, Mapping) else enumerate(results)
        for name, part in named:
            # Some models pass on the weights that eager attention gives, though nobody asked for them.
            if not str(name).endswith("attentions"):
                yield from tensors_in(part)


def run(call: Call, model: Any) -> list[Tensor]:
    torch.manual_seed(0)
    with torch.no_grad():
        return list(tensors_in(call(model)))


class Reference:
    """A model with attention of transformers' own, and its results for each kind of call that it takes."""

    def __init__(self, model_class: Any, fields: Fields, implementation: str) -> None:
        weights = sum(x.numel() for x in build(model_class, fields, implementation, "meta").parameters())
        if weights > MAX_WEIGHTS:
            raise ValueError(f"it has {weights} weights")
        self.fields, self.model = fields, build(model_class, fields, implementation)
        self.calls: dict[str, tuple[Call, list[Tensor]]] = {}
        self.problems: list[str] = []
        _randomize(self.model)

        text, media = _inputs(self.model.config)
        given = self._add_first("forward", text, media)
        if given is None:
            raise ValueError("; ".join(dict.fromkeys(self.problems)))
        if "attention_mask" in signature(self.model.forward).parameters:
            self._add("padded", lambda model: model(**_with_padding(given)))
        if "input_ids" in given and "decoder_input_ids" not in given:
            self._add("cached", lambda model: _through_cache(model, given))
            self._add("padded and cached", lambda model: _through_cache(model, _with_padding(given)))
        # Where text has no tokens that stand for an image or a sound, `forward` leaves their towers out.
        for method in ("get_image_features", "get_audio_features"):
            if hasattr(self.model, method) and given.keys() <= text.keys():
                self._add_first(method, text, media)

    def _add(self, name: str, call: Call) -> bool:
        try:
            results = run(call, self.model)
            if not results or any(x.isnan().any() for x in results):
                raise ValueError("it gives no numbers")
        except Exception as error:
            self.problems.append(f"{name}: {error!r}")
            return False
        self.calls[name] = (call, results)
        return True

    def _add_first(self, method: str, text: Fields, media: list[Fields]) -> Fields | None:
        """Finds the fullest arguments that the method takes."""
        parameters = signature(getattr(self.model, method)).parameters
        for medium in media:
            if not medium.keys() <= parameters.keys():
                continue
            given = {name: x for name, x in text.items() if name in parameters} | medium
            if self._add(method, lambda model, given=given: getattr(model, method)(**given)):  # type: ignore[misc]
                return given
        return None

    def twin(self, implementation: str) -> Any:
        """The same model with other attention."""
        twin = build(type(self.model), self.fields, implementation)
        _randomize(twin)
        return twin


def reference_for(class_name: str) -> Reference:
    """Raises if no tiny model of that class runs."""
    model_class = getattr(transformers, class_name)
    # These read eager's mask as if it were boolean, and so attend to just the keys that it hides.
    implementation = "sdpa" if re.match("Nemotron.*Asr|Gemma4Audio", class_name) else "eager"
    problems = []
    for fields in configurations(model_class):
        try:
            return Reference(model_class, fields, implementation)
        except Exception as error:
            problems.append(repr(error))
    raise ValueError(problems[0])
