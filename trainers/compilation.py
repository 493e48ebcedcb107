"""Where and how the jitted functions are compiled."""

import contextlib
import functools
import os
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeAlias

import jax

from ..utils.errors import InputError
from ..utils.process import owns_process, usable_cores
from .policy import Policy

# Below this many weights, a round trip to an accelerator for each environment step costs more than it saves.
_SMALL_POLICY = 1_000_000

# Leaves YNNPACK only the sums: on minibatch-sized products it is slower than XLA's own kernels.
_CPU_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE"}

Effort: TypeAlias = Literal["full", "quick", "least"]

_CPU_EFFORTS: dict[Effort, dict[str, Any]] = {
    "full": _CPU_OPTIONS,
    # A fifth less compile time, and the compiled driver's programs run as fast. Sums are rounded differently.
    "quick": _CPU_OPTIONS | {"xla_backend_optimization_level": 1, "xla_disable_hlo_passes": "tree_reduction_rewriter"},
    "least": {"xla_backend_optimization_level": 0},
}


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
    chosen = jax.config.values["jax_num_cpu_devices"] > 0 or "device_count" in os.environ.get("XLA_FLAGS", "")
    if owns_process() and not chosen:
        with contextlib.suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", usable_cores())


def acts_with_numpy(device: Any, policy: Policy) -> bool:
    """A policy that is worth an accelerator acts there too, and convolutions are worth a jitted call."""
    return device.platform == "cpu" and not policy.convolves and policy.own_network is None


def enable_compilation_cache() -> None:
    """Keeps compiled programs between runs, unless the user has set up JAX's cache already."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pathrl" / "compiled"
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError:
            return  # a read-only home costs only compile time
        jax.config.update("jax_compilation_cache_dir", str(folder))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def compile_in_background(lowered: Any, device: Any, effort: Effort = "full") -> Future[Any]:
    """Compiles a lowered function on another thread; XLA releases the interpreter while it works."""

    def run() -> Any:
        return _with_known_options(lowered.compile, _options(device, effort))

    pool = ThreadPoolExecutor(1)
    future = pool.submit(run)
    pool.shutdown(wait=False)
    return future


def jit_for(device: Any, function: Callable[..., Any], effort: Effort = "full", **jit_options: Any) -> Any:
    """`jax.jit` with the same care, for a function whose shapes are not known ahead. Keep its state on `device`."""

    @functools.wraps(function)
    def traced(*arguments: Any) -> Any:
        with jax.default_device(device):
            return function(*arguments)

    return jax.jit(traced, compiler_options=_working_options(device, effort), **jit_options)


def _options(device: Any, effort: Effort) -> dict[str, Any]:
    if device.platform != "cpu":
        return {}
    # XLA splits a program 32 ways for parallel code generation; parts beyond the cores only add overhead.
    effort = "least" if jax.config.values["jax_disable_most_optimizations"] else effort
    return _CPU_EFFORTS[effort] | {"xla_cpu_parallel_codegen_split_count": min(usable_cores(), 32)}


@functools.cache
def _working_options(device: Any, effort: Effort) -> dict[str, Any]:
    def tried(options: dict[str, Any]) -> dict[str, Any]:
        jax.jit(lambda x: x).lower(jax.device_put(0, device)).compile(options)
        return options

    return _with_known_options(tried, _options(device, effort))


def _with_known_options(compile_with: Callable[[dict[str, Any]], Any], options: dict[str, Any]) -> Any:
    try:
        return compile_with(options)
    except jax.errors.JaxRuntimeError as error:
        if "option" not in str(error):
            raise
        return compile_with({})  # XLA renames its options from time to time
