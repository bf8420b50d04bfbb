"""JAX's half of `xla_strategy`, with all the unstable APIs that it needs. It only runs programs."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import backend, mlir


def devices(cpus: int) -> tuple[str, list[Any]]:
    """The TPU's cores, or else XLA's CPU devices: `cpus` of them, unless JAX is set otherwise."""
    if jax.config.jax_num_cpu_devices < 0:  # type: ignore[attr-defined]
        with contextlib.suppress(RuntimeError):  # JAX has started
            jax.config.update("jax_num_cpu_devices", cpus)
    if jax.default_backend() == "tpu":
        return "TPU", jax.local_devices()
    return "XLA_CPU", jax.local_devices(backend="cpu")


def load(hlo: bytes, cores: list[Any]) -> Callable[[list[Any]], list[Any]]:
    """Compile a program. The result launches it once, on every core, with arrays from `put`."""
    options = backend.get_compile_options(len(cores), 1, np.array([[core.id] for core in cores]))
    executable = cores[0].client.compile_and_load(mlir.hlo_to_stablehlo(hlo), cores, options)

    def launch(inputs: list[Any]) -> list[Any]:
        outputs = executable.execute_sharded(inputs).disassemble_into_single_device_arrays()
        # JAX takes these for equal copies and never compares them, so each core keeps its own.
        return [
            jax.make_array_from_single_device_arrays(each[0].shape, inputs[0].sharding, each)
            for each in outputs
        ]

    return launch


def put(value: np.ndarray, cores: list[Any]) -> Any:
    """A copy on each core."""
    everywhere = jax.NamedSharding(jax.sharding.Mesh(np.array(cores), "cores"), jax.P())
    before = jax.config.jax_enable_x64  # type: ignore[attr-defined]
    try:  # the step count is an int64, which JAX would otherwise narrow
        jax.config.update("jax_enable_x64", before or value.itemsize == 8)
        return jax.device_put(value, everywhere)
    finally:
        jax.config.update("jax_enable_x64", before)


def is_put(value: object) -> bool:
    return isinstance(value, jax.Array)


def first_copies(arrays: list[Any]) -> list[np.ndarray]:
    """Wait for these arrays, and fetch the first core's."""
    return list(jax.device_get([array.addressable_data(0) for array in arrays]))
