"""The half of `make tpu-compile` that runs beside jax and libtpu, and has no TensorFlow."""

import json
import os
import re
import sys
from pathlib import Path
from typing import Any

# libtpu wants a host to describe, and would otherwise ask a cloud metadata server for one.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["TPU_WORKER_HOSTNAMES"] = "localhost"
os.environ["TPU_ACCELERATOR_TYPE"] = "v5litepod-8"
os.environ["JAX_PLATFORMS"] = "cpu"

import numpy as np  # noqa: E402
from jax._src.lib import xla_client  # noqa: E402
from jax.experimental import topologies  # noqa: E402
from jax.extend import backend, mlir  # noqa: E402


def compile_for(devices: list[Any], job: dict[str, Any]) -> tuple[int, float, int]:
    """All-reduces, FLOPs and bytes of device memory, each for one core."""
    assignment = np.reshape([device.id for device in devices], (-1, 1))
    options = backend.get_compile_options(len(devices), 1, assignment)
    program = job["program"]
    if job.get("hlo"):  # as xla_strategy does it
        options.executable_build_options.use_spmd_partitioning = False
        options.executable_build_options.use_shardy_partitioner = False
        program = mlir.hlo_to_stablehlo(bytes.fromhex(program))
    compiled = devices[0].client.compile(program, xla_client.DeviceList(tuple(devices)), options)
    memory = compiled.get_compiled_memory_stats()
    return (
        len(re.findall(r" all-reduce(?:-start)?\(", compiled.hlo_modules()[0].to_string())),
        compiled.cost_analysis()["flops"],
        memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes,
    )


def main() -> int:
    surprises = 0
    print(f"{'program':60}{'chip':6}{'cores':>6}{'all-reduces':>13}{'MFLOP':>10}{'KiB':>9}")
    for chip in ("v5e", "v6e"):
        devices = topologies.get_topology_desc(f"{chip}:2x4", "tpu").devices
        for job in json.loads(Path(sys.argv[1]).read_text()):
            try:
                sums, flops, memory = compile_for(devices[: job["cores"]], job)
                result = f"{sums:13}{flops / 1e6:10.2f}{memory / 1024:9.0f}"
                shared = job["cores"] > 1 and "samples" not in job["name"]
                expected = not job.get("must_fail") and (sums > 0) == shared
            except Exception as error:
                reason = " ".join(str(error).split())
                result, expected = (
                    f"  refused: {reason[:160]}",
                    job.get("must_fail") and "lapack" in reason,
                )
            surprises += not expected
            mark = "" if expected else "  UNEXPECTED"
            print(f"{job['name']:60}{chip:6}{job['cores']:6}{result}{mark}", flush=True)
    print(f"{surprises} unexpected result(s). These programs were compiled, not run.")
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
