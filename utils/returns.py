"""Return estimators over arrays with a time axis, for NumPy and under `jit`."""

from .arrays import Array, as_floating, is_traced, namespace, reverse_linear_scan

__all__ = ["discounted_returns", "gae", "td_lambda_returns"]


def td_lambda_returns(
    rewards: Array,
    values: Array,
    gamma: float,
    td_lambda: float,
    *,
    mask: Array = None,
    terminated: Array = None,
    truncated: Array = None,
    final_values: Array = None,
    time_axis: int = -1,
) -> Array:
    """Time is the last axis, `[..., T]`; for `[T, N]` arrays pass `time_axis=0`.

    Computes TD(lambda) returns (Sutton, 1988):
    `G[t] = r[t] + gamma * ((1 - lambda) * V[t + 1] + lambda * G[t + 1])`. A row holds one padded path, or several
    end to end.

    Args:
        rewards: `[..., T]`.
        values: `[..., T + 1]`, with each path's final value after its last step; or `[..., T]`.
        gamma: the discount.
        td_lambda: from 0, for one-step targets, to 1, for Monte Carlo returns.
        mask: `[..., T]`, 0 on padding.
        terminated: `[..., T]`, set where a step reaches a terminal state, or `[...]` with one flag for each row's
            last step. It zeroes the bootstrap and cuts the trace.
        truncated: shaped likewise, set where a path is cut short. It bootstraps from `final_values` and cuts the
            trace. With both flags set, termination wins.
        final_values: `[..., T]` or `[...]`, the value of the true final observation of each path that ends without
            terminating. Outside `jit` it may be left out if no path needs it.
        time_axis: where T is in every array that has it, the result included.

    Returns:
        The returns `[..., T]`. They are 0 on padding, whatever the inputs hold there.

    Examples:
        >>> td_lambda_returns([1, 2], [0, 4, 8], gamma=0.5, td_lambda=0.5).tolist()
        [3.5, 6.0]
        >>> td_lambda_returns([1, 2], [0, 4, 8], gamma=0.5, td_lambda=0.5, terminated=True).tolist()
        [2.5, 2.0]
    """
    xp = namespace(rewards, values, gamma, td_lambda, mask, terminated, truncated, final_values)
    rewards, values = xp.asarray(as_floating(rewards)), xp.asarray(as_floating(values))
    ends = {"mask": mask, "terminated": terminated, "truncated": truncated, "final_values": final_values}
    given = {name: xp.asarray(array) for name, array in ends.items() if array is not None} | {"values": values}
    _require_layout(rewards.shape, {name: array.shape for name, array in given.items()}, time_axis)
    given = {name: xp.moveaxis(x, time_axis, -1) if x.ndim == rewards.ndim else x for name, x in given.items()}
    rewards, values = xp.moveaxis(rewards, time_axis, -1), given["values"]
    shape = rewards.shape

    def per_step(name: str) -> Array:
        own = given[name]
        return own if own.shape == shape else xp.where(last, own[..., None], xp.zeros((), own.dtype))

    def shifted(steps: Array) -> Array:
        return xp.concatenate([steps[..., 1:], xp.zeros_like(steps[..., :1])], axis=-1)

    live = xp.ones(shape, bool) if mask is None else given["mask"] != 0
    last = live & ~shifted(live)
    cut = last if truncated is None else last | (per_step("truncated") != 0)
    terminal = xp.zeros(shape, bool) if terminated is None else per_step("terminated") != 0
    next_values = shifted(values)[..., : shape[-1]]
    if final_values is not None:
        next_values = xp.where(cut, as_floating(per_step("final_values")), next_values)
    elif values.shape == shape or truncated is not None:
        unknown = live & cut & ~terminal & (~last | (values.shape == shape))
        if is_traced(unknown) or unknown.any():
            raise ValueError(
                "the value after a path's last step is missing: pass final_values, or for one path a row and no "
                "truncated flags, values with T + 1 steps"
            )
    if terminated is not None:
        next_values, cut = xp.where(terminal, 0, next_values), cut | terminal

    dtype = xp.result_type(rewards, next_values)
    trace = xp.where(live & ~cut, td_lambda, 0).astype(dtype)
    own = xp.where(live, rewards, 0) + gamma * (1 - trace) * xp.where(live, next_values, 0)
    returns = reverse_linear_scan(*(xp.moveaxis(part.astype(dtype), -1, 0) for part in (own, gamma * trace)))
    return xp.moveaxis(returns, 0, time_axis)


def _misfit(rewards: tuple[int, ...], shapes: dict[str, tuple[int, ...]], axis: int) -> str | None:
    """What is wrong with the first shape that does not fit, if time is that axis."""
    longer, rows = (*rewards[:axis], rewards[axis] + 1, *rewards[axis + 1 :]), rewards[:axis] + rewards[axis + 1 :]
    for name, shape in shapes.items():
        allowed = {"values": (longer, rewards), "mask": (rewards,)}.get(name, (rewards, rows))
        if shape not in allowed:
            wanted = f"shape {' or '.join(map(str, allowed))}, not {shape}"
            return (
                f"rewards of shape {rewards} need values of {wanted}"
                if name == "values"
                else f"{name} must have {wanted}"
            )
    return None


def _require_layout(rewards: tuple[int, ...], shapes: dict[str, tuple[int, ...]], time_axis: int) -> None:
    if time_axis not in range(-len(rewards), len(rewards)):
        raise ValueError(f"rewards of shape {rewards} have no axis {time_axis!r} for time; correct them or time_axis")
    if problem := _misfit(rewards, shapes, time_axis % len(rewards)):
        fitting = [axis for axis in range(len(rewards)) if not _misfit(rewards, shapes, axis)]
        hint = f"; these shapes have time on axis {fitting[0]}, so pass time_axis={fitting[0]}" if fitting else ""
        raise ValueError(problem + hint)


def gae(
    rewards: Array,
    values: Array,
    gamma: float,
    gae_lambda: float,
    *,
    mask: Array = None,
    terminated: Array = None,
    truncated: Array = None,
    final_values: Array = None,
    time_axis: int = -1,
) -> Array:
    """Time is the last axis, `[..., T]`; for `[T, N]` arrays pass `time_axis=0`.

    Computes generalised advantage estimates (Schulman et al., 2016): `td_lambda_returns` less the values.

    Args:
        rewards: `[..., T]`.
        values: `[..., T + 1]`, or `[..., T]`.
        gamma: the discount.
        gae_lambda: from 0, for one-step errors, to 1, for Monte Carlo advantages.
        mask, terminated, truncated, final_values, time_axis: as for `td_lambda_returns`.

    Returns:
        The advantages `[..., T]`, and 0 on padding.

    Examples:
        >>> gae([1, 2], [0, 4, 8], gamma=0.5, gae_lambda=0.5).tolist()
        [3.5, 2.0]
    """
    ends = {"terminated": terminated, "truncated": truncated, "final_values": final_values}
    returns = td_lambda_returns(rewards, values, gamma, gae_lambda, mask=mask, time_axis=time_axis, **ends)
    xp = namespace(returns)
    advantages = returns - xp.asarray(as_floating(values))[tuple(map(slice, returns.shape))]
    return advantages if mask is None else xp.where(xp.asarray(mask) != 0, advantages, 0)


def discounted_returns(
    rewards: Array,
    gamma: float,
    *,
    mask: Array = None,
    terminated: Array = None,
    truncated: Array = None,
    final_values: Array = None,
    time_axis: int = -1,
) -> Array:
    """Time is the last axis, `[..., T]`; for `[T, N]` arrays pass `time_axis=0`.

    Computes the discounted sum of rewards from each step to its path's end.

    Args:
        rewards: `[..., T]`.
        gamma: the discount.
        mask, terminated, truncated, final_values, time_axis: as for `td_lambda_returns`, but final values are 0 by
            default.

    Returns:
        `G[t] = r[t] + gamma * G[t + 1]` as `[..., T]`, and 0 on padding.

    Examples:
        >>> discounted_returns([1, 1, 1], gamma=0.5, terminated=[0, 1, 0]).tolist()
        [1.5, 1.0, 1.0]
        >>> discounted_returns([[1, 10], [1, 10]], gamma=0.5, time_axis=0).tolist()
        [[1.5, 15.0], [1.0, 10.0]]
    """
    rewards = as_floating(rewards)
    zeros = namespace(rewards).zeros_like(rewards)
    ends = {"terminated": terminated, "truncated": truncated, "time_axis": time_axis}
    final_values = zeros if final_values is None else final_values
    return td_lambda_returns(rewards, zeros, gamma, 1.0, mask=mask, final_values=final_values, **ends)
