"""Statistics that padding cannot change, whatever it holds."""

from typing import TypeAlias

from .arrays import Array, as_floating, namespace

Axis: TypeAlias = int | tuple[int, ...] | None

STANDARDIZE_EPSILON = 1e-5


def _aligned(values: Array, mask: Array) -> tuple[Array, Array]:
    """Floating values, and the mask as booleans of their shape."""
    xp = namespace(values, mask)
    values, live = xp.asarray(as_floating(values)), xp.asarray(mask) != 0
    if values.shape[: live.ndim] != live.shape:
        raise ValueError(f"values of shape {values.shape} must start with the mask's shape {live.shape}")
    return values, xp.broadcast_to(live.reshape(live.shape + (1,) * (values.ndim - live.ndim)), values.shape)


def masked_mean(values: Array, mask: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The mean of `values [B, T, ...]` where `mask [B, T]` is not 0; 0 where there is no data."""
    values, live = _aligned(values, mask)
    xp = namespace(values)
    wide = xp.promote_types(values.dtype, xp.float32)  # half-precision sums overflow
    total = xp.where(live, values, 0).sum(axis=axis, keepdims=keepdims, dtype=wide)
    count = xp.maximum(live.sum(axis=axis, keepdims=keepdims), 1)
    return (total / count.astype(wide)).astype(values.dtype)


def masked_variance(values: Array, mask: Array, axis: Axis = None, keepdims: bool = False) -> Array:
    """The population variance, under the rules of `masked_mean`."""
    values, live = _aligned(values, mask)
    centred = namespace(values).where(live, values, 0) - masked_mean(values, live, axis, keepdims=True)
    return masked_mean(centred**2, live, axis, keepdims)


def masked_standardize(values: Array, mask: Array, axis: Axis = None, epsilon: float = STANDARDIZE_EPSILON) -> Array:
    """`(values - mean) / (std + epsilon)` with the population std of the data; 0 on padding."""
    values, live = _aligned(values, mask)
    xp = namespace(values)
    centred = xp.where(live, values - masked_mean(values, live, axis, keepdims=True), 0)
    return centred / (xp.sqrt(masked_mean(centred**2, live, axis, keepdims=True)) + epsilon)
