"""JAX's half of `xla_strategy`, with all the unstable APIs that it needs. It only runs programs."""

import contextlib
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax._src.interpreters.pxla import global_aval_to_result_handler
from jax.extend import backend, mlir
from jaxlib.mlir.dialects import stablehlo
from jaxlib.xla_client import SingleDeviceSharding, batched_device_put

Cores = tuple[Any, ...]
_MOST_INPUTS = 2_000  # that a TPU takes one by one; JAX itself passes more as a single tuple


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
    executable = cores[0].client.compile_and_load(portable(hlo), list(cores), options)
    handlers: list[Any] = []  # made by the first launch, they wrap later ones' outputs quickly

    def launch(inputs: list[Any]) -> list[Any]:
        outputs = executable.execute_sharded(inputs)
        if handlers:
            return list(outputs.consume_with_handlers(handlers))
        arrays = [_joined(each, cores) for each in outputs.disassemble_into_single_device_arrays()]
        handlers[:] = [global_aval_to_result_handler(a.aval, a.sharding, True) for a in arrays]
        return arrays

    return launch


def put(values: Sequence[np.ndarray], cores: Cores) -> Any:
    """Send each core its value. They must all have one shape."""
    kind = jax.core.ShapedArray(values[0].shape, values[0].dtype)
    # jax.device_put's own last step, without its narrowing of an int64 such as a step count.
    send = functools.partial(batched_device_put, kind, enable_x64=True)
    # Copies, because the runtime may go on reading an array that its owner then changes.
    pairs = zip(map(np.array, values), cores, strict=True)
    return _joined([send(SingleDeviceSharding(c), [copy], [c]) for copy, c in pairs], cores)


def fetch(arrays: list[Any], from_every_core: list[bool]) -> list[list[np.ndarray]]:
    """Wait for these arrays, and fetch each one's copies: every core's, or only the first's."""
    pieces = [_copies(array, every) for array, every in zip(arrays, from_every_core, strict=True)]
    for piece in (piece for each in pieces for piece in each):
        piece._copy_single_device_array_to_host_async()  # so that the transfers overlap
    return [[piece._single_device_array_to_np_array_did_copy()[0] for piece in x] for x in pieces]


def _copies(array: Any, every: bool) -> list[Any]:
    if isinstance(array.sharding, SingleDeviceSharding):
        return [array]
    return [shard.data for shard in array.addressable_shards[: None if every else 1]]


def _joined(each: list[Any], cores: Cores) -> Any:
    """JAX takes these for equal copies and never compares them, so each core keeps its own."""
    if len(cores) == 1:
        return each[0]
    return jax.make_array_from_single_device_arrays(each[0].shape, _everywhere(cores), each)


@functools.cache
def _everywhere(cores: Cores) -> Any:
    return jax.NamedSharding(jax.sharding.Mesh(np.array(cores), "cores"), jax.P())
