"""Where and how the jitted functions are compiled."""

import contextlib
import contextvars
import functools
import os
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, TypeAlias

import jax

from ...utils.errors import InputError
from ...utils.system.resources import owns_process, usable_cores
from ..policies.policy import Policy

# Below this many weights, a round trip to an accelerator for each environment step costs more than it saves.
_SMALL_POLICY = 1_000_000

# Leaves YNNPACK only the sums: on minibatch-sized products it is slower than XLA's own kernels.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}

Effort: TypeAlias = Literal["full", "quick", "least"]

_CPU_EFFORTS: dict[Effort, dict[str, Any]] = {
    "full": _CPU_OPTIONS,
    # A fifth less compile time, and the compiled driver's programs run as fast. Sums are rounded differently.
    "quick": _CPU_OPTIONS | {"xla_backend_optimization_level": 1, "xla_disable_hlo_passes": "tree_reduction_rewriter"},
    # The older emitters take a third of the time to compile.
    "least": {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False},
}

_GPU_DETERMINISM = {
    # Each rules out kernels whose threads race, and has the autotuner take its first candidate without timing any.
    # As a compile option neither implies the other, and some of XLA's passes read only one.
    "xla_gpu_deterministic_ops": True,
    "xla_gpu_exclude_nondeterministic_ops": True,
    # The autotuner would still prefer what another process has timed and left in the compilation cache.
    "xla_gpu_per_fusion_autotune_cache_dir": "",
}

_REFUSED_OPTION = re.compile(r"(?:No such compile option: '|While setting option )(\w+)")

_deterministic = contextvars.ContextVar("deterministic", default=True)


def device_for_host(name: str, policy: Policy) -> str:
    """The device setting for host environments, where "auto" keeps a small policy on the CPU."""
    return "cpu" if name == "auto" and not policy.convolves and policy.weight_count < _SMALL_POLICY else name


def choose_devices(name: str) -> list[Any]:
    """The devices for "cpu", "gpu" or "auto", which takes an accelerator if there is one."""
    if name == "cpu" and owns_process() and not jax.config.values["jax_platforms"]:
        # Asking for any device starts every backend, which on a GPU takes seconds and claims its memory.
        jax.config.update("jax_platforms", "cpu")
    try:
        return jax.local_devices(backend=None if name == "auto" else name)
    except RuntimeError:
        raise InputError(
            f"device={name} is not available; set device=auto, or in pathrl's folder run: pip install '.[cuda]'"
        ) from None


def use_cores_as_devices() -> None:
    """Gives JAX a CPU device for each core, unless the user has chosen a number or JAX has already started.

    Small matrix products gain nothing from threads, so runs that each have a core go faster.
    """
    if owns_process():
        ask_for_cpu_devices(usable_cores())


def ask_for_cpu_devices(count: int) -> None:
    if not (jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")):
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", count)


def acts_with_numpy(device: Any, policy: Policy) -> bool:
    """A policy that is worth an accelerator acts there too, and convolutions are worth a jitted call."""
    return device.platform == "cpu" and not policy.convolves and policy.own_network is None


@contextlib.contextmanager
def deterministic(on: bool) -> Iterator[None]:
    """Whether the programs that this thread asks for in the block give the same bits in every run on a GPU.

    A program keeps the setting, whenever it is compiled or called. On a CPU it makes no difference.
    """
    token = _deterministic.set(on)
    try:
        yield
    finally:
        _deterministic.reset(token)


def compile_in_background(lowered: Any, device: Any, effort: Effort = "full") -> Future[Any]:
    """Compiles a lowered function on another thread; XLA releases the interpreter while it works."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(_with_known_options, lowered.compile, _options(device, effort))
    pool.shutdown(wait=False)
    return future


def jit_for(device: Any, function: Callable[..., Any], effort: Effort = "full", **jit_options: Any) -> Any:
    """`jax.jit` with the same care, for a function whose shapes are not known ahead. Keep its state on `device`."""

    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        with jax.default_device(device):
            return function(*arguments)

    return jax.jit(traced, compiler_options=_working_options(device, **_options(device, effort)), **jit_options)


def _options(device: Any, effort: Effort) -> dict[str, Any]:
    if device.platform != "cpu":
        return _GPU_DETERMINISM if device.platform == "gpu" and _deterministic.get() else {}
    # XLA splits a program 32 ways for parallel code generation; parts beyond the cores only add overhead.
    effort = "least" if jax.config.values["jax_disable_most_optimizations"] else effort
    return _CPU_EFFORTS[effort] | {"xla_cpu_parallel_codegen_split_count": min(usable_cores(), 32)}


@functools.cache
def _working_options(device: Any, **wanted: Any) -> dict[str, Any]:
    def tried(options: dict[str, Any]) -> dict[str, Any]:
        jax.jit(lambda x: x).lower(jax.device_put(0, device)).compile(options)
        return options

    return _with_known_options(tried, wanted)


def _with_known_options(compile_with: Callable[[dict[str, Any]], Any], options: dict[str, Any]) -> Any:
    """XLA renames its options from time to time. One that it refuses is left out, and the rest stay."""
    try:
        return compile_with(options)
    except jax.errors.JaxRuntimeError as error:
        refusal = _REFUSED_OPTION.search(str(error))
        if refusal is None or (refused := refusal[1]) not in options:
            raise
    if refused in _GPU_DETERMINISM:
        warnings.warn(
            f"JAX {jax.__version__} refuses the option {refused}, so runs on this GPU may not repeat; "
            "check with benchmarks/gpu.py",
            stacklevel=2,
        )
    return _with_known_options(compile_with, {name: value for name, value in options.items() if name != refused})
