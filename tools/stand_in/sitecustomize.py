"""Makes JAX call its CPU devices a TPU, in every Python that has this folder on its path.

The library is unchanged, and takes its TPU branches. With STAND_IN_ROUNDS set, each matrix product
and convolution rounds its inputs to bfloat16, as a TPU does by default. It is no TPU.
"""

import importlib.machinery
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


class _AfterJax:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = name == "jax.extend.mlir" and importlib.machinery.PathFinder.find_spec(
            name, path
        )
        if not spec:
            return None
        load = spec.loader.exec_module

        def load_and_patch(module: Any) -> None:
            load(module)
            vars(sys.modules["jax"])["default_backend"] = lambda: "tpu"
            if os.environ.get("STAND_IN_ROUNDS"):
                module.hlo_to_stablehlo = _rounding(module.hlo_to_stablehlo)

        spec.loader.exec_module = load_and_patch
        return spec


sys.meta_path.insert(0, _AfterJax())
