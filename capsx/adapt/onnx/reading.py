"""Reading an ONNX file that nobody vouches for."""

from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from onnx2fx.op_registry import get_handler

from capsx.core import CapsxError
from capsx.core.errors import describe

#: The rewrites are written for this set of operators and later ones.
_OLDEST_OPSET = 13
#: The converter would generate Python source for these. A Loop is rewritten or refused later.
_WITH_SUBGRAPHS = {"If", "Scan", "SequenceMap"}


def read_model(path: Path) -> onnx.ModelProto:
    """A valid model of supported operators, with all its weights in memory."""
    if not path.is_file():
        raise CapsxError(f"There is no file {path}.")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except (DecodeError, OSError) as error:
        raise CapsxError(
            f"{path} is not an ONNX file, or it is cut short. Export or copy it again."
        ) from error
    _refuse_data_outside(model, path)
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
        if model.ByteSize() > onnx.checker.MAXIMUM_PROTOBUF:
            raise ValueError("its weights take more than 2 GB, which is the most that capsx reads")
        model = onnx.inliner.inline_local_functions(model) if model.functions else model
        _refuse_unsupported(model, path)
        onnx.checker.check_model(model)
        if opset_of(model) < _OLDEST_OPSET:
            model = onnx.version_converter.convert_version(model, _OLDEST_OPSET)
    except CapsxError:
        raise
    except Exception as error:  # onnx's errors have no common base
        raise CapsxError(f"{path} is not a valid ONNX file: {describe(error)}") from error
    return model


def opset_of(model: onnx.ModelProto) -> int:
    return next((each.version for each in model.opset_import if each.domain in ("", "ai.onnx")), 0)


def name_of(node: onnx.NodeProto) -> str:
    return f"{node.name or node.output[0]!r} ({node.op_type})"


def _graphs_in(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs_in(attribute.g)


def _refuse_data_outside(model: onnx.ModelProto, path: Path) -> None:
    folder = path.parent.resolve()
    for graph in _graphs_in(model.graph):
        attributes = [attribute for node in graph.node for attribute in node.attribute]
        if graph.sparse_initializer or any(each.HasField("sparse_tensor") for each in attributes):
            raise CapsxError(f"{path} has sparse tensors, which capsx does not read.")
        for tensor in [*graph.initializer, *(attribute.t for attribute in attributes)]:
            for place in (each.value for each in tensor.external_data if each.key == "location"):
                if "\0" in place or not (folder / place).resolve().is_relative_to(folder):
                    raise CapsxError(
                        f"{path} keeps weights in {place!r}, which is outside its own folder. "
                        "Export it again with its weights in the file or beside it."
                    )


def _refuse_unsupported(model: onnx.ModelProto, path: Path) -> None:
    unsupported = {
        node.op_type: name_of(node)
        for graph in _graphs_in(model.graph)
        for node in graph.node
        if node.domain not in ("", "ai.onnx")
        or node.op_type in _WITH_SUBGRAPHS
        or get_handler(node.op_type, "", max(opset_of(model), _OLDEST_OPSET)) is None
    }
    if unsupported:
        advice = "Write that step with other operations, and export again."
        if any("PartitionedCall" in operator for operator in unsupported):
            advice = 'Keras exports a grouped Conv2D so. See "When it fails" in docs/keras.md.'
        raise CapsxError(
            f"{path} has operators that capsx does not support, at the nodes "
            f"{', '.join(unsupported.values())}. {advice}"
        )
