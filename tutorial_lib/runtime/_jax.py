"""JAX's half of `xla_strategy`, with all the unstable APIs that it needs. It only runs programs."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.experimental
import numpy as np
from jax.extend import backend, mlir
from jaxlib.mlir.dialects import stablehlo

Cores = tuple[Any, ...]
_MOST_INPUTS = 2_000  # that a TPU takes one by one; JAX itself passes more as a single tuple
# It was still experimental in jax 0.7.2.
_enable_x64 = vars(jax if hasattr(jax, "enable_x64") else jax.experimental)["enable_x64"]


def devices(cpus: int) -> tuple[str, list[Any]]:
    """The TPU's cores, or else XLA's CPU devices: `cpus` of them, unless JAX is set otherwise."""
    if jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # JAX has started
            jax.config.update("jax_num_cpu_devices", cpus)
    if jax.default_backend() == "tpu":
        return "TPU", jax.local_devices()
    return "XLA_CPU", jax.local_devices(backend="cpu")


def portable(hlo: bytes) -> bytes:
    """The program as a TPU's client sends it to the compiler: StableHLO of twelve weeks before.

    The CPU's client skips this step, and so accepts ops that a chip's would refuse.
    """
    age = stablehlo.StablehloCompatibilityRequirement.WEEK_12
    version = stablehlo.get_version_from_compatibility_requirement(age)
    try:
        return bytes(mlir.serialize_portable_artifact(mlir.hlo_to_stablehlo(hlo), version))
    except jax.errors.JaxRuntimeError as error:
        op = re.search(r"'(\w*hlo\.\w+)'", str(error))
        raise ValueError(f"a TPU's client would refuse {op[1] if op else error}") from error


@functools.lru_cache(16)  # a step that is traced again, but is the same, is not compiled again
def load(hlo: bytes, cores: Cores, inputs: int) -> Callable[[list[Any]], list[Any]]:
    """Compile a program. The result launches it once, on every core, with arrays from `put`."""
    options = backend.get_compile_options(len(cores), 1, np.array([[core.id] for core in cores]))
    options.parameter_is_tupled_arguments = inputs > _MOST_INPUTS
    # It is already one core's program, so the compiler has nothing to divide between the cores.
    options.executable_build_options.use_spmd_partitioning = False
    options.executable_build_options.use_shardy_partitioner = False
    executable = cores[0].client.compile_and_load(portable(hlo), list(cores), options)

    def launch(inputs: list[Any]) -> list[Any]:
        outputs = executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
        return [_joined(each, cores) for each in outputs]

    return launch


def put(values: Sequence[np.ndarray], cores: Cores) -> Any:
    """Send each core its value. They must all have one shape."""
    # Copies, because the runtime may go on reading an array that its owner then changes.
    copies = [np.array(value) for value in values]
    with _enable_x64(True):  # a step count is an int64, which JAX would otherwise narrow
        return _joined(jax.device_put(copies, list(cores)), cores)


def fetch(arrays: list[Any], from_every_core: list[bool]) -> list[list[np.ndarray]]:
    """Wait for these arrays, and fetch each one's copies: every core's, or only the first's."""
    pieces = [
        [shard.data for shard in array.addressable_shards[: None if every else 1]]
        for array, every in zip(arrays, from_every_core, strict=True)
    ]
    return list(jax.device_get(pieces))


def _joined(each: list[Any], cores: Cores) -> Any:
    """JAX takes these for equal copies and never compares them, so each core keeps its own."""
    if len(cores) == 1:
        return each[0]
    return jax.make_array_from_single_device_arrays(each[0].shape, _everywhere(cores), each)


@functools.cache
def _everywhere(cores: Cores) -> Any:
    return jax.NamedSharding(jax.sharding.Mesh(np.array(cores), "cores"), jax.P())
