"""ONNX graphs: that they match ffx on other inputs, and keep to what TensorRT supports."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from ffx import Fuser, match_stereo, sim
from ffx.export import export_onnx, export_rig
from ffx.models import Lite, PsmNet, Raft, Sgm
from ffx.models.raft.network import Layout, RaftNetwork

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

#: Each of these is listed as supported in docs/operators.md of onnx-tensorrt, for TensorRT 10.
IN_TENSORRT = """Abs Add And ArgMax AveragePool Cast Ceil Concat Conv CumSum DepthToSpace Div Equal
Exp Expand Floor Gather GatherElements Greater GreaterOrEqual GridSample Identity IsNaN Less
LessOrEqual Log LogSoftmax Loop MatMul Max MaxPool Min Mod Mul Neg Not Or Pad Pow Reciprocal
ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape Resize ScatterElements Sigmoid Slice Softmax
Sqrt Sub Tanh TopK Transpose Where"""
FLOATING = sim.make_rig((128, 96), 120, (0.1, 0, 0))
RIG = replace(FLOATING, main=replace(FLOATING.main, floating=False))


def run(path, **inputs):
    """Runs a graph, after checking its operators and types."""
    graph = onnx.load(path).graph
    nodes = [*graph.node, *(own for node in graph.node for a in node.attribute for own in a.g.node)]
    assert {node.op_type for node in nodes} <= set(IN_TENSORRT.split())
    types = {t.data_type for t in graph.initializer}
    types |= {node.attribute[0].i for node in nodes if node.op_type == "Cast"}
    assert not types & {onnx.TensorProto.UINT8, onnx.TensorProto.DOUBLE}
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    return session.run(None, {name: tensor.numpy() for name, tensor in inputs.items()})


@pytest.mark.parametrize("model", [Lite(), Raft(RaftNetwork(Layout(realtime=True)).eval(), 2)])
def test_a_model_matches_ffx_on_another_pair(room, tmp_path, model):
    export_onnx(model, tmp_path / "model.onnx", (71, 45), (0, 40))
    left, right = (room.snapshot.main[90:135, x : x + 71].contiguous() for x in (100, 111))
    expected = match_stereo(left, right, model=model, disparity_range=(0, 40))
    for actual, own in zip(
        run(tmp_path / "model.onnx", left=left, right=right), expected, strict=True
    ):
        assert np.quantile(abs(actual - own.numpy()), 0.98) < 0.01


@pytest.mark.parametrize(
    ("rig", "model"), [(RIG, "planar"), (replace(RIG, tof=None, tof_sensor=None), "sgm")]
)
def test_a_rigs_graph_gives_the_depth_of_another_scene(ffx, rig, model):
    rig.save("rig.json")
    command = "export", "-o", "rig.onnx", "--rig", "rig.json", "--depths", 0.7, 5
    assert ffx(*command, "--model", model)[0] == 0
    truth = sim.capture(sim.room(0.8), RIG)
    inputs = {"main": truth.snapshot.main, "wide": truth.snapshot.wide}
    if rig.tof:
        inputs["tof"] = truth.scene.render(rig.tof)[1]
    depth, confidence = run("rig.onnx", **inputs)
    expected = Fuser(rig, model=model)(**inputs)
    errors = [
        np.abs(d / truth.depth.numpy() - 1).clip(0, 0.2).mean()
        for d in (depth, expected.depth.numpy())
    ]
    assert errors[0] < 1.2 * errors[1] < 0.1
    assert abs(confidence.mean() - float(expected.confidence.mean())) < 0.05


def test_what_cannot_be_exported_is_named(ffx, tmp_path):
    with pytest.raises(ValueError, match="only the models planar, lite, sgm and raft"):
        export_onnx(PsmNet(PsmNet.kind()), "x.onnx", (70, 45))
    for rig, depths, message in (
        (FLOATING, (1, 5), "main camera floats"),
        (replace(RIG, wide=None), (1, 5), "wide"),
        (RIG, (5, 1), "in order"),
        (RIG, (0.001, 5), "nearest depth must be at least 0.01"),
    ):
        with pytest.raises(ValueError, match=message):
            export_rig(Sgm(), "x.onnx", rig, depths)
    assert "--depths needs --rig" in ffx("export", "-o", "x.onnx", "--depths", 1, 5)[2]
    assert (
        "--rig gives the size"
        in ffx("export", "-o", "x.onnx", "--rig", "r.json", "--size", "8x8")[2]
    )
    assert not list(tmp_path.iterdir())


def test_a_write_reaches_every_view_of_a_traced_tensor():
    from ffx.export.tracing import trace

    def function(x):
        x = x + 1
        row, turned = x[1], x.T
        turned[2].mul_(2)
        x[:, :1] = -1
        row.add_(turned[3, 0])
        return x, row, turned

    x = torch.arange(12.0).view(3, 4)
    model = trace(function, {"x": x}, ["whole", "row", "turned"]).SerializeToString()
    found = onnxruntime.InferenceSession(model).run(None, {"x": x.numpy()})
    assert [a.tolist() for a in found] == [e.tolist() for e in function(x)]
