import copy
import pickle
import subprocess
import sys

import cloudpickle
import numpy as np
import pytest
import torch

import capsx
from capsx.adapt.onnx.loading import load_onnx
from capsx.core import CapsxError

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx2fx")

from support.onnx_graphs import GraphWriter, capsule_network, saved, value_info  # noqa: E402

IMAGES = torch.rand(7, 3, 12, 12, generator=torch.Generator().manual_seed(1))


def runtime_outputs(file, inputs, batch=None, labels=None):
    """ONNX Runtime's outputs for each input on its own, repeated to fill a fixed batch."""
    session, rows = onnxruntime.InferenceSession(file.SerializeToString()), []
    for place, one in enumerate(inputs.movedim(1, -1).numpy()):
        feed = {"x": np.stack([one] * (batch or 2))}
        if len(file.graph.input) > 1:
            label = 0 if labels is None else labels[place]
            feed["y"] = np.eye(3, dtype=np.float32)[[label] * (batch or 2)]
        rows.append([output[0] for output in session.run(None, feed)])
    return [torch.tensor(np.stack(column)) for column in zip(*rows, strict=True)]


def check_capsule_network(model, inputs, scores):
    for count in (1, 2, len(inputs)):
        torch.testing.assert_close(model(inputs[:count]), scores[:count], atol=1e-5, rtol=0)
    assert {"class-capsules", "capsule-layers", "routing"} <= model.capabilities
    assert "in 3 iterations" in model.found["routing"]
    assert model.images_per_pass is None
    assert capsx.explain(model, inputs[:1], "vote-map").details["exact"]


@pytest.mark.parametrize(
    ("habits", "batch"),
    [
        (["map_fn", "batch norm"], None),
        (["map_fn", "batch_dot", "norm", "decoder"], None),
        (["conv1d", "softmax"], None),
        (["map_fn", "labels", "decoder"], 4),
        (["norm", "softmax"], 1),
        (["conv1d"], 3),
    ],
)
def test_habits_of_keras_code(habits, batch, tmp_path):
    file = capsule_network(*habits, batch=batch or -1)
    model = load_onnx(saved(file, tmp_path), IMAGES[:2])
    check_capsule_network(model, IMAGES, runtime_outputs(file, IMAGES, batch)[0])
    assert ("decoder" in model.capabilities) == ("decoder" in habits)


def test_the_decoder_draws_the_chosen_class_with_channels_first(tmp_path):
    file, labels = capsule_network("labels", "decoder"), [2, 0, 1]
    model = load_onnx(saved(file, tmp_path))
    drawn = model.decoder(model.trace(IMAGES[:3]).capsules * torch.eye(3)[labels, :, None])
    expected = runtime_outputs(file, IMAGES[:3], labels=labels)[1]
    torch.testing.assert_close(drawn, expected.movedim(-1, 1))


def test_signals_are_given_as_they_are_and_have_convolutions_of_their_own_kind(tmp_path):
    signals = 5 * torch.randn(4, 3, 36, generator=torch.Generator().manual_seed(0))
    file = capsule_network("signal")
    model = load_onnx(saved(file, tmp_path), list(signals))
    check_capsule_network(model, signals, runtime_outputs(file, signals)[0])
    assert capsx.explain(model, signals, "layer-grad-cam").maps.shape == (4, 36)


@pytest.mark.parametrize(
    ("first_steps", "white"),
    [
        (lambda graph, x: graph.Add(graph.Mul(x, 1 / 127.5), -1.0), 255),
        (lambda graph, x: graph.Sub(graph.Gather(x, [2, 1, 0], axis=3), [104.0, 117, 124]), 255),
        (lambda graph, x: graph.Div(graph.Sub(x, [0.48, 0.45, 0.4]), 0.22), 1),
        (lambda graph, x: graph.Div(graph.Mul(x, 255.0), 255.0), 1),
    ],
)
def test_the_range_of_values_is_read_from_the_first_steps(first_steps, white, tmp_path):
    file = capsule_network(first_steps=first_steps)
    model = load_onnx(saved(file, tmp_path), IMAGES)
    expected = runtime_outputs(file, IMAGES * white)[0]
    torch.testing.assert_close(model(IMAGES), expected, atol=1e-5, rtol=0)


def test_an_input_of_bytes_is_given_0_to_255(tmp_path):
    file = capsule_network(first_steps=lambda graph, x: graph.Mul(graph.Cast(x, to=1), 0.004))
    file.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UINT8
    pixels = (IMAGES * 255).to(torch.uint8)
    model = load_onnx(saved(file, tmp_path))
    torch.testing.assert_close(model(pixels / 255), runtime_outputs(file, pixels)[0])


def test_originals_are_prepared_and_copies_score_alike(tmp_path):
    originals = [torch.full((1, 24, 24), 0.2), torch.full((3, 30, 30), 0.4)]
    model = load_onnx(saved(capsule_network("map_fn"), tmp_path), originals)
    torch.testing.assert_close(model.baseline.flatten(), torch.full((3,), 0.3))
    for other in (copy.deepcopy(model), pickle.loads(cloudpickle.dumps(model))):
        assert torch.equal(other(IMAGES), model(IMAGES))


def test_relu6_rules_out_an_exact_vote_map_even_below_its_cap(tmp_path):
    model = load_onnx(saved(capsule_network("relu6"), tmp_path))
    assert not capsx.explain(model, IMAGES[:1], "vote-map").details["exact"]


@pytest.mark.parametrize(
    ("habits", "keywords", "message"),
    [
        (["norm of bytes"], {}, r"first batch norm.*Rescaling\(255"),
        ([], {"first_steps": lambda graph, x: graph.Mul(x, 1 / 4095)}, "suits neither"),
        (["labels", "labelled scores"], {}, "depend on a further input"),
        ([], {"first_steps": lambda graph, x: graph.Own(x, domain="own")}, r"support.*n/Own_0"),
        ([], {"first_steps": lambda graph, x: graph.Relu("missing")}, "not a valid ONNX file"),
    ],
)
def test_refusals(habits, keywords, message, tmp_path):
    with pytest.raises(CapsxError, match=message):
        load_onnx(saved(capsule_network(*habits, **keywords), tmp_path))


def test_a_doubt_about_the_scores_advises_no_argument_that_load_lacks(tmp_path):
    graph = GraphWriter()
    features = graph.Flatten(graph.Transpose("x", perm=[0, 3, 1, 2]))
    heads = {
        graph.Softmax(graph.MatMul(features, graph.weights(432, classes))): ["batch", classes]
        for classes in (3, 5)
    }
    file = graph.model({"x": ["batch", 12, 12, 3]}, heads)
    with pytest.raises(CapsxError, match=r"Cannot tell which output.*Export a model") as refusal:
        load_onnx(saved(file, tmp_path), IMAGES)
    assert "scores=" not in str(refusal.value)


def test_statistics_that_were_exported_as_inputs_are_refused(tmp_path):
    file = capsule_network(first_steps=lambda graph, x: graph.Sub(x, "mean"))
    file.graph.input.append(value_info("mean", [1, 1, 1, 3]))
    with pytest.raises(CapsxError, match=r"'mean', which is no batch of labels"):
        load_onnx(saved(file, tmp_path))


def test_an_example_with_its_channels_last_is_never_misread(tmp_path):
    with pytest.raises(CapsxError, match=r"\(3, 12, 12\), with the channels first"):
        load_onnx(saved(capsule_network(), tmp_path), IMAGES[:, :, :10].movedim(1, -1))


def test_a_difference_from_onnx_runtime_names_the_first_node(tmp_path, monkeypatch):
    from onnx2fx.op_registry import get_handler

    def wrong_handler(operator, *rest):
        return get_handler("Abs" if operator == "Relu" else operator, *rest)

    monkeypatch.setattr("capsx.adapt.onnx.network.get_handler", wrong_handler)
    with pytest.raises(CapsxError, match=r"first node that differs is 'n/Relu_2' \(Relu\)"):
        load_onnx(saved(capsule_network(), tmp_path))


@pytest.mark.parametrize("share", [0, 0.5, 0.999])
def test_a_truncated_file_is_refused(share, tmp_path):
    path = saved(capsule_network(), tmp_path)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(CapsxError, match=r"cut short|not a valid ONNX file"):
        load_onnx(path)


def test_external_data_is_read_from_the_models_folder_only(tmp_path):
    folder, expected = tmp_path / "model", runtime_outputs(capsule_network(), IMAGES)[0]
    folder.mkdir()
    path = folder / "network.onnx"
    onnx.save(capsule_network(), path, save_as_external_data=True, location="weights")
    torch.testing.assert_close(load_onnx(path)(IMAGES), expected)

    (folder / "weights").rename(tmp_path / "weights")
    with pytest.raises(CapsxError, match="not a valid ONNX file"):
        load_onnx(path)
    (folder / "link").symlink_to(tmp_path / "weights")
    for place in ("../weights", str(tmp_path / "weights"), "link"):
        file = onnx.load(path, load_external_data=False)
        for tensor in file.graph.initializer:
            for entry in (each for each in tensor.external_data if each.key == "location"):
                entry.value = place
        path.write_bytes(file.SerializeToString())
        with pytest.raises(CapsxError, match="outside its own folder"):
            load_onnx(path)


def test_names_stay_text_and_channels_may_be_first(tmp_path):
    graph = GraphWriter("a name'\"); \n with marks")
    features = graph.Flatten(graph.Relu(graph.Conv("x", graph.weights(2, 3, 12, 12))))
    scores = graph.Softmax(graph.MatMul(features, graph.weights(2, 4)))
    file = graph.model({"x": ["batch", 3, 12, 12]}, {scores: ["batch", 4]})
    session = onnxruntime.InferenceSession(file.SerializeToString())
    (expected,) = session.run(None, {"x": IMAGES.numpy()})
    torch.testing.assert_close(load_onnx(saved(file, tmp_path))(IMAGES), torch.tensor(expected))


def test_the_entry_imports_without_the_extra_and_names_it():
    program = (
        "import sys; sys.modules['onnx'] = None\n"
        "from capsx.adapt.onnx.loading import load_onnx\n"
        "load_onnx('network.onnx')"
    )
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "CapsxError" in result.stderr
    assert "capsx[onnx]" in result.stderr


@pytest.mark.realdata
@pytest.mark.parametrize("name", ["map_fn", "norm_and_decoder", "shared_votes"])
def test_networks_that_keras_exported(name, data_root):
    path = data_root / "keras" / f"{name}.onnx"
    if not path.is_file():
        pytest.skip("the data root has no keras folder")
    stored = np.load(path.with_suffix(".npz"))
    images = torch.tensor(stored["inputs"]).movedim(-1, 1)
    assert load_onnx(path).vote_sum.exact  # on grey, one of them scores 0.0007
    model = load_onnx(path, images)
    check_capsule_network(model, images, torch.tensor(stored["scores"]))
    assert ("decoder" in model.capabilities) == (name == "norm_and_decoder")
