"""Runs a function of scalar tensors on stand-ins, and gives its steps as a formula for attention's hooks.

kernels/attention/host/formulas.h has the form of the text.
"""

from collections.abc import Callable
from functools import partialmethod, reduce
from math import sqrt
from numbers import Integral, Real
from typing import Any, NoReturn

import tlc
import torch
from torch import Tensor

_BOOL, _INTEGER, _FLOAT = torch.bool, torch.int64, torch.float32
_CASTS = {_BOOL: "bool", _INTEGER: "long", _FLOAT: "float"}
_CASTS |= {getattr(torch, name): name for name in ("uint8", "int8", "int16", "int32")}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_ON_FLOATS = (
    *("div", "exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt"),
    *("tanh", "sigmoid", "erf", "sin", "cos"),
)
_OF_ANY_TYPE = (
    *("add", "sub", "mul", "floor_divide", "remainder", "neg", "abs", "minimum", "maximum"),
    *("and", "or", "xor", "invert", "lshift", "rshift"),
)
_SYNONYMS = {
    **{"truediv": "div", "true_divide": "div", "divide": "div", "multiply": "mul", "subtract": "sub"},
    **{"floordiv": "floor_divide", "mod": "remainder", "negative": "neg", "absolute": "abs", "clip": "clamp"},
    **{"min": "minimum", "max": "maximum", "bitwise_not": "invert", "type": "to", "special_expit": "sigmoid"},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
    **{"bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge", "not_equal": "ne"},
}
_OPERATORS = (
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
)


def _kind(dtype: torch.dtype) -> torch.dtype:
    if not dtype.is_floating_point and dtype not in _CASTS:
        _refuse(f"the type {dtype}")
    return _FLOAT if dtype.is_floating_point else dtype


def _refuse(what: str) -> NoReturn:
    raise tlc.Error(f"tlc cannot trace {what} in a score_mod or mask_mod")


class Value:
    """Stands for a tensor of one element, or for a Python number, which has no say in a result's type.
    Floats are float32."""

    shape = torch.Size()

    def __init__(self, trace: "Trace", word: str, dtype: torch.dtype, is_number: bool = False) -> None:
        self.trace, self.word, self.dtype, self.is_number = trace, word, dtype, is_number
        self.device = trace.device

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        flat = [y for x in (*arguments, *named.values()) for y in (x if isinstance(x, tuple | list) else [x])]
        trace = next(x.trace for x in flat if isinstance(x, Value))
        return trace.call(function.__name__, *arguments, **named)

    def _call(self, name: str, *arguments: Any, **named: Any) -> Any:
        return self.trace.call(name, self, *arguments, **named)

    def _update(self, name: str, other: Any) -> "Value":
        self.word = self.trace.value(self._call(name, other), self.dtype).word
        return self

    def __pos__(self) -> "Value":
        return self

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_"):
            raise AttributeError(name)
        if name == "where":
            return lambda condition, other: self.trace.call(name, condition, self, other)
        return lambda *arguments, **named: self._call(name, *arguments, **named)

    def __bool__(self) -> NoReturn:
        _refuse("a Python `if`, `and`, `or` or `not` (use torch.where, &, | and ~)")

    def __index__(self) -> NoReturn:
        _refuse("a conversion to a Python number, as by `math` or the index of a list,")


for _name in (*_OPERATORS, *(f"r{name}" for name in _OPERATORS), *_COMPARISONS, "neg", "abs", "invert"):
    setattr(Value, f"__{_name}__", partialmethod(Value._call, f"__{_name}__"))
for _name in _OPERATORS:
    setattr(Value, f"__i{_name}__", partialmethod(Value._update, f"__{_name}__"))


class _Row:
    """A captured tensor that has some of its indices."""

    def __init__(self, trace: "Trace", tensor: Tensor, indices: tuple[Any, ...]) -> None:
        self.trace, self.tensor, self.indices = trace, tensor, indices

    def __getitem__(self, more: Any) -> Any:
        return self.trace.index(self.tensor, (*self.indices, *(more if isinstance(more, tuple) else (more,))))


class Trace:
    """Its formulas share the tensors that they capture."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.captured: list[Tensor] = []
        self._steps: list[str] = []
        self._has_gradients = torch.is_grad_enabled()

    def formula(self, function: Callable[..., Any], of_score: bool) -> str:
        self._steps = []
        position = [Value(self, word, _INTEGER) for word in ("batch", "head", "query", "key")]
        result = function(*[Value(self, "score", _FLOAT)] * of_score, *position)
        self.step(_CASTS[_FLOAT if of_score else _BOOL], _FLOAT, self.value(result))
        return ";".join(self._steps)

    def step(self, operation: str, dtype: torch.dtype, *operands: Value) -> Value:
        if self._has_gradients and dtype == _FLOAT and not torch.is_grad_enabled():
            _refuse("torch.no_grad()")
        self._steps.append(" ".join((operation, *(x.word for x in operands))))
        return Value(self, f"${len(self._steps) - 1}", dtype)

    def value(self, x: Any, dtype: torch.dtype | None = None) -> Value:
        if isinstance(x, Tensor):
            x = self.index(x, (0,) * x.dim()) if x.numel() == 1 else _Row(self, x, ())
        if isinstance(x, _Row):
            _refuse(f"a captured tensor of {x.tensor.dim()} dimensions with {len(x.indices)} indices")
        if isinstance(x, torch.SymInt | torch.SymFloat):
            x = int(x) if isinstance(x, torch.SymInt) else float(x)
        if isinstance(x, bool):
            x = Value(self, str(x).lower(), _BOOL, is_number=True)
        elif isinstance(x, Integral):
            x = Value(self, str(int(x)), _INTEGER, is_number=True)
        elif isinstance(x, Real):
            x = Value(self, repr(float(x)), _FLOAT, is_number=True)
        if not isinstance(x, Value):
            _refuse(f"an operand of type {type(x).__name__}")
        kind = _kind(dtype or x.dtype)
        return x if x.dtype == kind else self.step(_CASTS[kind], kind, x)

    def index(self, tensor: Tensor, indices: tuple[Any, ...]) -> Value | _Row:
        if len(indices) < tensor.dim():
            return _Row(self, tensor, indices)
        places = [self.value(index) for index in indices]
        if len(places) > tensor.dim() or any(place.dtype in (_BOOL, _FLOAT) for place in places):
            _refuse(f"indices of a captured tensor that are not {tensor.dim()} integers")
        if tensor.dtype == torch.float64:
            _refuse("a captured tensor of float64 (cast it to float32)")
        number = next((n for n, known in enumerate(self.captured) if known is tensor), len(self.captured))
        self.captured[number : number + 1] = [tensor]
        return self.step(f"load {number}", _kind(tensor.dtype), *places)

    def call(self, written: str, *arguments: Any, **named: Any) -> Any:
        name = written.strip("_") if written.startswith("__") else written
        if written.startswith("__r") and name[1:] in (*_OPERATORS, "div"):
            name, arguments = name[1:], arguments[::-1]
        elif written.startswith("__i") and name[1:] in _OPERATORS:
            name = name[1:]
        name = _SYNONYMS.get(name, name)
        if name in ("to", "type_as") and isinstance(arguments[0], Tensor):
            return arguments[0].to(arguments[1].dtype)
        if not arguments:
            _refuse(f"the operation '{name}' with all its operands given by name")
        if name == "getitem":
            return _Row(self, arguments[0], ())[arguments[1]]
        composite = _COMPOSITES.get(name)
        if composite is None and (named or name not in (*_COMPARISONS, *_ON_FLOATS, *_OF_ANY_TYPE)):
            _refuse(f"the operation '{name}'" + "".join(f" with {key}=" for key in named))
        if composite is None:
            return self.primitive(name, *arguments)
        try:
            return composite(self.value(arguments[0]), *arguments[1:], **named)
        except TypeError:
            _refuse(f"the operation '{name}' with these arguments")

    def primitive(self, name: str, *arguments: Any) -> Value:
        values = [self.value(x) for x in arguments]
        dtype = _FLOAT if name in _ON_FLOATS else _common(*values)
        if dtype == _BOOL:
            name = {"add": "or", "maximum": "or", "mul": "and", "minimum": "and"}.get(name, name)
        operands = [self.value(x, dtype) for x in values]
        if name in _COMPARISONS:
            return self.step(name, _BOOL, *operands)
        # Integers are computed in 64 bits, and then wrap.
        return self.value(self.step(name, dtype if dtype in (_BOOL, _FLOAT) else _INTEGER, *operands), dtype)


def _common(*values: Value) -> torch.dtype:
    if any(x.dtype == _FLOAT for x in values):
        return _FLOAT
    strong = reduce(torch.promote_types, (x.dtype for x in values if not x.is_number), _BOOL)
    return _INTEGER if strong == _BOOL and any(x.dtype != _BOOL for x in values) else strong


def _where(condition: Value, then: Any, otherwise: Any) -> Value:
    trace = condition.trace
    values = trace.value(then), trace.value(otherwise)
    dtype = _common(*values)
    return trace.step("where", dtype, condition, *(trace.value(x, dtype) for x in values))


def _clamp(x: Value, min: Any = None, max: Any = None) -> Value:
    x = x if min is None else _where(x.lt(min), min, x)
    return x if max is None else _where(x.gt(max), max, x)


def _power(x: Value, exponent: Any) -> Value:
    """Small whole powers are products, which are exact and quick."""
    if isinstance(exponent, int | float) and exponent in range(1, 9):
        result = x.trace.value(x, _common(x, x.trace.value(exponent)))
        for _ in range(int(exponent) - 1):
            result = result.mul(x)
        return result
    values = x, x.trace.value(exponent)
    real = x.trace.step("pow", _FLOAT, *(x.trace.value(y, _FLOAT) for y in values))
    if _common(*values) == _FLOAT:
        return real
    if x.word != "2":
        _refuse("a power of integers, unless its base is 2 or its exponent a number from 1 to 8,")
    return _where(values[1].lt(0), 0, x.trace.primitive("lshift", 1, exponent))


def _to(x: Value, *targets: Any, dtype: torch.dtype | None = None, **placement: Any) -> Value:
    for target in targets:
        dtype = target if isinstance(target, torch.dtype) else getattr(target, "dtype", dtype)
    return x.trace.value(x, dtype)


def _full(x: Value, fill_value: Any, dtype: torch.dtype | None = None, **placement: Any) -> Value:
    return x.trace.value(fill_value, dtype or x.dtype)


def _rounding(name: str) -> Callable[[Value], Value]:
    return lambda x: x.trace.step(name, _FLOAT, x) if x.dtype == _FLOAT else x


def _truncate(x: Value) -> Value:
    return _where(x.lt(0), x.ceil(), x.floor())


def _divide(x: Value, other: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode == "trunc":
        return x.abs().floor_divide(abs(other)) * x.sign() * x.trace.value(other).sign()
    return x.trace.primitive("floor_divide" if rounding_mode else "div", x, other)


def _gelu(x: Any, approximate: str = "none") -> Any:
    is_exact = approximate == "none"
    return (
        0.5
        * x
        * (1 + ((x * sqrt(0.5)).erf() if is_exact else (sqrt(2 / torch.pi) * (x + 0.044715 * x**3)).tanh()))
    )


_COMPOSITES: dict[str, Callable[..., Any]] = {
    **{name: _rounding(name) for name in ("floor", "ceil", "round")},
    **dict.fromkeys(("to", "type_as", "clone", "contiguous"), _to),
    **dict.fromkeys(("float", "half", "bfloat16", "double"), lambda x: x.to(_FLOAT)),
    "int": lambda x: x.to(torch.int32),
    "long": lambda x: x.to(_INTEGER),
    "bool": lambda x: x.to(_BOOL),
    "where": _where,
    "masked_fill": lambda x, mask, value: _where(x.trace.value(mask), _full(x, value), x),
    "clamp": _clamp,
    "clamp_min": lambda x, min: _clamp(x, min),
    "clamp_max": lambda x, max: _clamp(x, None, max),
    "pow": _power,
    "square": lambda x: x * x,
    "div": _divide,
    "rsub": lambda x, other: other - x,
    "fmod": lambda x, other: x - _divide(x, other, "trunc") * other,
    "reciprocal": lambda x: 1 / x,
    "trunc": _truncate,
    "sign": lambda x: ((x > 0).long() - (x < 0).long()).to(x.dtype),
    "isnan": lambda x: x.trace.step("isnan", _BOOL, x),
    "isinf": lambda x: x.trace.step("isinf", _BOOL, x),
    "logical_and": lambda x, other: x.bool() & x.trace.value(other, _BOOL),
    "logical_or": lambda x, other: x.bool() | x.trace.value(other, _BOOL),
    "logical_xor": lambda x, other: x.bool() ^ x.trace.value(other, _BOOL),
    "logical_not": lambda x: ~x.bool(),
    "relu": lambda x, inplace=False: _where(x <= 0, 0, x),
    "silu": lambda x, inplace=False: x * x.sigmoid(),
    "gelu": _gelu,
    "softplus": lambda x: _where(x > 20, x, x.exp().log1p()),
    "log_sigmoid": lambda x: -(-x).softplus(),
    "full_like": _full,
    "ones_like": lambda x, **options: _full(x, 1, **options),
    "zeros_like": lambda x, **options: _full(x, 0, **options),
    "new_full": lambda x, size, fill_value, **options: _full(x, fill_value, **options),
    "new_ones": lambda x, size, **options: _full(x, 1, **options),
    "new_zeros": lambda x, size, **options: _full(x, 0, **options),
}
