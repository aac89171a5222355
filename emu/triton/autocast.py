"""`torch.autocast("cuda")` for tensors that lie on the CPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import torch
from torch.amp import autocast_mode

from emu.triton.patching import patched

# What a GPU's autocast runs in f32. The CPU's does so for the losses only.
_IN_F32 = """acos asin cosh sinh tan erfinv exp expm1 log log10 log1p log2 pow __rpow__ __rdiv__ rsqrt
    reciprocal sum prod cumsum cumprod logsumexp softmax softmin log_softmax softplus cross_entropy
    layer_norm group_norm rms_norm norm normalize renorm linalg_vector_norm linalg_matrix_norm dist cdist
    pdist cosine_similarity interpolate"""
_F32_OPERATIONS = frozenset(_IN_F32.split())


@contextmanager
def autocast_on_cpu() -> Iterator[None]:
    """The CPU's autocast does the work. The GPU's state follows it, since `custom_fwd` asks for that."""
    create, enter, leave = (vars(torch.autocast)[x] for x in ("__init__", "__enter__", "__exit__"))
    cast: Any = autocast_mode._cast

    @wraps(create)  # torch.compile reads its signature.
    def create_for_cpu(
        self: Any, device_type: str, dtype: Any = None, *rest: Any, **named: Any
    ) -> None:
        if device_type == "cuda":
            self._gpu_states = []
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        create(self, device_type, dtype, *rest, **named)

    def enter_both(self: Any) -> Any:
        if hasattr(self, "_gpu_states"):
            self._gpu_states.append(_swap_gpu_state(self._enabled, self.fast_dtype))
        return enter(self)

    def leave_both(self: Any, *error: Any) -> Any:
        if hasattr(self, "_gpu_states"):
            _swap_gpu_state(*self._gpu_states.pop())
        return leave(self, *error)

    def cast_on_cpu(value: Any, device_type: str, dtype: Any) -> Any:
        return cast(value, device_type.replace("cuda", "cpu"), dtype)

    with (
        patched(torch.autocast, __init__=create_for_cpu, __enter__=enter_both, __exit__=leave_both),
        patched(autocast_mode, _cast=cast_on_cpu),
    ):
        yield


def autocast_inputs(func: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """An operation's arguments, in f32 if a GPU's autocast would have them so."""
    if (
        not torch.is_autocast_enabled("cuda")
        or getattr(func, "__name__", "") not in _F32_OPERATIONS
    ):
        return args, kwargs
    if kwargs.get("out") is not None or kwargs.get("dtype") is not None:
        return args, kwargs
    return tuple(map(_widened, args)), {name: _widened(x) for name, x in kwargs.items()}


def _widened(value: Any) -> Any:
    is_narrow = isinstance(value, torch.Tensor) and value.dtype in (torch.half, torch.bfloat16)
    return value.float() if is_narrow else value


def _swap_gpu_state(enabled: bool, dtype: torch.dtype) -> tuple[bool, torch.dtype]:
    before = torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda")
    torch.set_autocast_enabled("cuda", enabled)
    torch.set_autocast_dtype("cuda", dtype)
    return before
