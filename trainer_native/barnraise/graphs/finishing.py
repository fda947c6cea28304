"""This module makes an exported graph fit to be sent to strangers."""

from collections.abc import Mapping
from typing import Any

import onnx
import onnx_ir as ir
from onnx_ir.passes import common as passes
from onnxscript.optimizer import fold_constants

from barnraise.protocol.errors import Code, RefusedError

_FLOAT_BYTES = 4
_MOST_FOLDED = 1_024
"""Constants of more values than this are cheaper to work out in the tab than to download."""
_GRAPH_TYPES = (onnx.AttributeProto.GRAPH, onnx.AttributeProto.GRAPHS)


def finish(model: ir.Model, external: Mapping[str, str]) -> bytes:
    """Simplify a graph, strip its metadata, and return its bytes.

    `external` says which inputs become external data, and under what name each is found.
    """
    passes.InlinePass()(model)
    fold_constants(model, output_size_limit=_MOST_FOLDED)
    for node in list(model.graph):
        _fold_transposes(node)
    passes.RemoveUnusedNodesPass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.DeduplicateInitializersPass()(model)
    for value in [value for value in model.graph.inputs if value.name in external]:
        _make_external(model.graph, value, external[str(value.name)])
    passes.ClearMetadataAndDocStringPass()(model)  # They hold the site's paths.
    proto = ir.to_proto(model)
    graph = proto.graph
    for described in (*graph.input, *graph.output, *graph.initializer):
        described.ClearField("metadata_props")
    graph.ClearField("value_info")
    require_plain(proto)
    content: bytes = proto.SerializeToString()
    return content


def require_plain(model: onnx.ModelProto) -> None:
    """Refuse a graph unless it has only standard operators, each of which runs once.

    That rules out extensions, functions, loops and branches.
    """
    for node in model.graph.node:
        nested = any(attribute.type in _GRAPH_TYPES for attribute in node.attribute)
        if node.domain or nested or model.functions or not onnx.defs.has(node.op_type):
            raise RefusedError(Code.BAD_RECIPE, f"{node.op_type} is not a plain ONNX operator.")


def _fold_transposes(node: ir.Node) -> None:
    """Turn a product of two matrices into a Gemm that does their transposes itself.

    Otherwise the runtime would keep a second, transposed copy of every frozen matrix.
    """
    sides: list[Any] = list(node.inputs)
    if node.op_type != "MatMul" or any(not s.shape or len(s.shape) != 2 for s in sides):
        return
    node.op_type = "Gemm"
    for place, flag in enumerate(("transA", "transB")):
        side, swaps = sides[place], 0
        while (producer := side.producer()) and producer.op_type == "Transpose":
            side = producer.inputs[0]
            swaps += list(producer.attributes["perm"].as_ints()) == [1, 0]
        node.replace_input_with(place, side)
        node.attributes.add(ir.AttrInt64(flag, swaps % 2))


def _make_external(graph: ir.Graph, value: ir.Value, location: str) -> None:
    assert value.shape is not None
    assert value.name
    size = _FLOAT_BYTES
    for length in value.shape.numpy():
        size *= length
    graph.inputs.remove(value)
    value.const_value = ir.ExternalTensor(
        location, 0, size, ir.DataType.FLOAT, shape=value.shape, name=value.name
    )
    graph.register_initializer(value)
