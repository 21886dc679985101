"""Reads artifacts with jaxlib's StableHLO. Run by the Python that has JAX.

For each NAME.mlirbc in the folder it writes NAME.read, and for each NAME.mlir it writes
NAME.expected. Both come from one printer, so equal programs give equal text.
"""

import sys
from pathlib import Path

from jaxlib.mlir import ir
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import stablehlo


def printed(read, source):
    try:
        module = read(source)
        module.operation.verify()
    except (ValueError, ir.MLIRError) as error:
        return f"refused by {read.__name__}: {error}"
    return str(module)


def deserialize(artifact):
    return stablehlo.deserialize_portable_artifact(ir.Context.current, artifact)


def parse(text):
    return ir.Module.parse(text)


registry = ir.DialectRegistry()
_jax_mlir_ext.register_dialects(registry)
with ir.Context() as context:
    context.append_dialect_registry(registry)
    stablehlo.register_dialect(context)
    context.load_all_available_dialects()
    for file in Path(sys.argv[1]).glob("*.mlirbc"):
        file.with_suffix(".read").write_text(printed(deserialize, file.read_bytes()))
    for file in Path(sys.argv[1]).glob("*.mlir"):
        file.with_suffix(".expected").write_text(printed(parse, file.read_text()))
