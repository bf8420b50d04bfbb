"""Gives JAX a stand-in for a TPU, in every Python that has this folder on its path.

The stand-in has STAND_IN_CORES devices, and JAX is made to call it a TPU, so that the unchanged
library takes its TPU branches. With STAND_IN_PLUG_IN set it is OpenXLA's CPU plug-in, which JAX
reaches through the PJRT C API, as it reaches a chip; otherwise it is JAX's own CPU client. With
STAND_IN_ROUNDS set, each matrix product and convolution of `xla_strategy` rounds its inputs to
bfloat16, as a TPU does by default. The compiler and the layouts are still a CPU's.
"""

import importlib.machinery
import importlib.resources
import os
import sys
from typing import Any


def _rounding(convert: Any) -> Any:
    from jax._src.interpreters import mlir
    from jax._src.lib.mlir.dialects import hlo

    def convert_and_round(program: bytes) -> str:
        with mlir.make_ir_context(), mlir.ir.Location.unknown():
            module, products = mlir.ir.Module.parse(convert(program)), []

            def note(op: Any) -> Any:
                if op.name in ("stablehlo.dot", "stablehlo.dot_general", "stablehlo.convolution"):
                    products.append(op)
                return mlir.ir.WalkResult.ADVANCE

            module.operation.walk(note)
            for op in products:
                with mlir.ir.InsertionPoint(op):
                    for i in (0, 1):
                        op.operands[i] = hlo.reduce_precision(op.operands[i], 8, 7)
            return str(module)

    return convert_and_round


def _stand_in(jax: Any) -> None:
    from jax._src import xla_bridge
    from jax.extend import mlir

    cores = int(os.environ["STAND_IN_CORES"])
    if os.environ.get("STAND_IN_PLUG_IN"):
        library = importlib.resources.files("xla_plugins.xla_cpu_pjrt") / "xla_cpu_pjrt.so"
        options = {"cpu_device_count": cores}
        xla_bridge.register_plugin("stand_in", library_path=str(library), options=options)
        jax.config.update("jax_platforms", "stand_in,cpu")  # the first is the default
    else:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", cores)
    jax.default_backend = lambda: "tpu"
    if os.environ.get("STAND_IN_ROUNDS"):
        mlir.hlo_to_stablehlo = _rounding(mlir.hlo_to_stablehlo)


class _AfterJax:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = name == "jax" and importlib.machinery.PathFinder.find_spec(name, path)
        if not spec:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            _stand_in(module)

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, _AfterJax())
