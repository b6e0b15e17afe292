"""An operator of PyTorch, with a short way past the dispatcher for plain eager calls."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils._pytree import tree_any_only

_PLAIN_TYPES = (Tensor, torch.nn.Parameter)


def autocast_operands(*tensors: Tensor) -> list[Tensor]:
    """As autocast hands them to a matrix product: it casts floats on its own device, except float64.
    8-bit floats stay too."""

    def cast(tensor: Tensor) -> Tensor:
        device = tensor.device.type
        is_on = device in ("cpu", "cuda") and torch.is_autocast_enabled(device)
        is_cast = is_on and tensor.is_floating_point() and tensor.itemsize in (2, 4)
        return tensor.to(torch.get_autocast_dtype(device)) if is_cast else tensor

    is_any_on = torch.compiler.is_compiling() or torch._C._is_any_autocast_enabled()
    return [cast(tensor) for tensor in tensors] if is_any_on else list(tensors)


def _is_watched() -> bool:
    """Whether something wants to see each operator: a mode, a tracer or a profiler."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_torch_function_mode_enabled()
        or torch._C._get_tracing_state()
        or torch.autograd._profiler_enabled()
    )


def _is_plain(x: Tensor) -> bool:
    return type(x) in _PLAIN_TYPES and not x.is_meta and not x.is_neg()


def only_runs(*tensors: Tensor | None) -> bool:
    """Whether a call on these tensors has nothing to do but launch: nothing records or watches it."""
    if torch.compiler.is_compiling() or torch._C._are_functorch_transforms_active() or _is_watched():
        return False
    records = torch.is_grad_enabled()
    for x in tensors:
        if x is not None and (not _is_plain(x) or (records and x.requires_grad)):
            return False
    return forward_ad._current_level < 0 and not torch._C._is_any_autocast_enabled()


def _has_tangent(x: Tensor) -> bool:
    """The dispatcher would drop it in silence."""
    return forward_ad.unpack_dual(x).tangent is not None


def _as_tuple(results: Any) -> Any:
    return tuple(results) if isinstance(results, list) else results


class Operator:
    """`allocate(*arguments)` makes the outputs, of fake tensors too, and `compute(outputs, *arguments)` fills
    them. `autocast` has the places of the arguments that take autocast's type. A call gives them all."""

    def __init__(
        self,
        name: str,
        schema: str,
        allocate: Callable[..., Any],
        compute: Callable[..., None],
        autocast: tuple[int, ...] = (),
        mutates: tuple[str, ...] = (),
    ) -> None:
        self._allocate, self._compute, self._autocast = allocate, compute, autocast
        self._definition = torch.library.custom_op(name, self._run, mutates_args=mutates, schema=schema)
        self._definition.register_fake(allocate)
        namespace, short_name = name.split("::")
        self.packet = getattr(getattr(torch.ops, namespace), short_name)
        self._overload = self.packet.default
        types = [str(argument.type) for argument in self._overload._schema.arguments]
        self._tensors = [place for place, kind in enumerate(types) if kind in ("Tensor", "Optional[Tensor]")]
        # Only the dispatcher looks into lists, and counts the versions of what changes.
        self._needs_dispatcher = bool(mutates) or "List[Tensor]" in types
        self._gives_list = schema.endswith("[]")
        self._eager: Any = None
        self._transformable: Any = None
        if not mutates:
            self._definition.register_vmap(self._map)
        self._library = torch.library.Library(namespace, "IMPL")
        for device in ("cuda", "cpu") if autocast else ():
            self._library.impl(short_name, partial(self._run_cast, device), f"Autocast{device.upper()}")

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling():
            return self._overload(*arguments)
        if forward_ad._current_level >= 0 and tree_any_only(Tensor, _has_tangent, arguments):
            raise NotImplementedError(f"{self.packet} has no jvp, which forward-mode AD needs")
        if self._autocast and torch._C._is_any_autocast_enabled():
            arguments = self._cast(arguments)
        if torch._C._are_functorch_transforms_active():
            return self._transformed(arguments)
        if self._needs_dispatcher or _is_watched():
            return self._overload(*arguments)
        wants_gradient = False
        for place in self._tensors:
            if (x := arguments[place]) is None:
                continue
            if not _is_plain(x):
                return self._overload(*arguments)
            wants_gradient |= x.requires_grad
        if wants_gradient and torch.is_grad_enabled():
            return self._eager.apply(*arguments) if self._eager else self._overload(*arguments)
        return self._run(*arguments)

    def with_autograd(self, differentiate: Callable[..., Any], save: Callable[..., None]) -> "Operator":
        """As `register_autograd` takes them."""
        self._definition.register_autograd(differentiate, setup_context=save)

        def forward(ctx: Any, *arguments: Any) -> Any:
            outputs = self._run(*arguments)
            save(ctx, arguments, outputs)
            return _as_tuple(outputs)

        def backward(ctx: Any, *gradients: Tensor) -> Any:
            return differentiate(ctx, list(gradients)) if self._gives_list else differentiate(ctx, *gradients)

        self._eager = self._function(forward=forward, backward=backward)
        self._transformable = self._transformable_function(setup_context=save, backward=backward)
        return self

    def _function(self, **methods: Any) -> Any:
        members = {name: staticmethod(x) if callable(x) else x for name, x in methods.items()}
        return type(self.packet.__name__, (torch.autograd.Function,), members)

    def _transformable_function(self, **methods: Any) -> Any:
        def forward(*arguments: Any) -> Any:
            return _as_tuple(self._overload(*arguments))

        return self._function(forward=forward, generate_vmap_rule=True, **methods)

    def _transformed(self, arguments: tuple[Any, ...]) -> Any:
        """torch.func takes gradients only from an autograd.Function, and not from register_autograd."""
        if self._needs_dispatcher:
            return self._overload(*arguments)
        if self._transformable is None:

            def refuse(ctx: Any, *gradients: Tensor) -> None:
                raise RuntimeError(f"{self.packet} has no gradients")

            self._transformable = self._transformable_function(setup_context=lambda *_: None, backward=refuse)
        return self._transformable.apply(*arguments)

    def _run(self, *arguments: Any) -> Any:
        outputs = self._allocate(*arguments)
        self._compute(outputs, *arguments)
        return outputs

    def _cast(self, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            autocast_operands(x)[0] if place in self._autocast and x is not None else x
            for place, x in enumerate(arguments)
        )

    def _run_cast(self, device: str, *arguments: Any) -> Any:
        arguments = self._cast(arguments)
        with torch.autocast(device, enabled=False):
            return self._overload(*arguments)

    def _map(self, info: Any, axes: tuple[Any, ...], *arguments: Any) -> tuple[Any, Any]:
        """vmap makes a call for each element of its batch."""

        def pick(x: Any, axis: Any, index: int) -> Any:
            if isinstance(axis, list):
                return [pick(*pair, index) for pair in zip(x, axis, strict=True)]
            return x if axis is None else x.select(axis, index)

        results = [
            self._overload(*(pick(*pair, index) for pair in zip(arguments, axes, strict=True)))
            for index in range(info.batch_size)
        ]
        if isinstance(results[0], Tensor):
            return torch.stack(results), 0
        kind = type(results[0])
        return kind(map(torch.stack, zip(*results, strict=True))), kind(0 for _ in results[0])
