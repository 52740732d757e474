"""Each way of saving a model gives the same result as its clean twin."""

import ml_dtypes
import numpy as np
import onnx
import onnx.reference
import pytest
from onnx import TensorProto, helper, numpy_helper
from twins import LIMIT, SHAPES, X, assert_computes_the_same, clean, parse, run, save, save_external, weights

VARIANTS = {}


def variant(function):
    """Registers a function that edits the model, and may save it itself and return the path."""
    VARIANTS[function.__name__] = function
    return function


def edit_of_batch(name, **fields):
    def edit(model, folder):
        for value in (model.graph.input[0], model.graph.output[0]):
            value.type.tensor_type.shape.dim[0].CopyFrom(onnx.TensorShapeProto.Dimension(**fields))

    VARIANTS[name] = edit


edit_of_batch("batch_as_minus_one", dim_value=-1)
edit_of_batch("batch_as_zero", dim_value=0)
edit_of_batch("batch_without_a_name")
edit_of_batch("batch_as_an_expression", dim_param="2*floor(s0/2) + 1")


@variant
def as_it_is(model, folder):
    pass


@variant
def producer_named_like_another_format(model, folder):
    model.producer_name = "ORTModule"


@variant
def typed_fields(model, folder):
    for tensor, values in zip(model.graph.initializer, weights().values(), strict=True):
        tensor.CopyFrom(helper.make_tensor(tensor.name, TensorProto.FLOAT, values.shape, values.flatten()))


@variant
def explicit_default_location(model, folder):
    for tensor in model.graph.initializer:
        tensor.data_location = TensorProto.DEFAULT


@variant
def constant_nodes(model, folder):
    for tensor in model.graph.initializer:
        model.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del model.graph.initializer[:]


@variant
def external_constant_nodes(model, folder):
    constant_nodes(model, folder)
    return save_external(model, folder / "m.onnx", convert_attribute=True)


@variant
def sparse_weights(model, folder):
    for flat, (name, values) in zip((True, False), weights().items(), strict=True):
        indices = np.flatnonzero(values) if flat else np.argwhere(values)
        parts = numpy_helper.from_array(values[values != 0], name), numpy_helper.from_array(indices)
        model.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, values.shape))
    del model.graph.initializer[:]


@variant
def one_file_for_each_tensor(model, folder):
    return save_external(model, folder / "m.onnx", all_tensors_to_one_file=False)


@variant
def gaps_and_no_lengths(model, folder):
    (folder / "sub").mkdir()
    with open(folder / "sub" / "m.onnx_data", "wb") as data:
        for tensor in reversed(model.graph.initializer):
            data.write(b"gap")
            onnx.external_data_helper.set_external_data(tensor, "./sub/m.onnx_data", data.tell())
            data.write(tensor.raw_data)
            tensor.ClearField("raw_data")


@variant
def hugging_face_cache(model, folder):
    (folder / "snapshot").mkdir()
    (folder / "blobs").mkdir()
    save_external(model, folder / "snapshot" / "m.onnx")
    for name, blob in {"m.onnx": "9f2c", "weights.bin": "07ab"}.items():
        (folder / "snapshot" / name).rename(folder / "blobs" / blob)
        (folder / "snapshot" / name).symlink_to(f"../blobs/{blob}")
    return folder / "snapshot" / "m.onnx"


@variant
def spaces_and_accents(model, folder):
    (folder / "mes modèles").mkdir()
    return save_external(model, folder / "mes modèles" / "l'été 2.onnx", location="poids é.data")


@variant
def weights_listed_as_inputs(model, folder):
    for tensor in model.graph.initializer:
        model.graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims))


@variant
def opset_9(model, folder):
    weights_listed_as_inputs(model, folder)
    model.ir_version, model.opset_import[0].version = 3, 9


@variant
def duplicate_node_names(model, folder):
    for node in model.graph.node:
        node.name = "layer"


@variant
def nodes_out_of_order(model, folder):
    model.graph.node.reverse()


@variant
def stale_value_info(model, folder):
    model.graph.value_info.extend(helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, 128]) for name in "hr")


@variant
def long_name_of_the_domain(model, folder):
    for item in (model.opset_import[0], *model.graph.node):
        item.domain = "ai.onnx"


@variant
def local_functions(model, folder):
    text = """g (float[N, 32] x) => (float[N, 16] y) { y = local.Block(x, up, down) }
        <domain: "local", opset_import: ["": 17, "local": 1]>
        Block <slope> (a, u, d) => (b) { h = MatMul(a, u)  r = local.Act<k: float = @slope>(h)  b = MatMul(r, d) }
        <domain: "local", opset_import: ["": 17]>
        Act <k: float = 0.0> (a) => (b) { b = LeakyRelu<alpha: float = @k>(a) }"""
    model.CopyFrom(parse(text, **weights()))


@variant
def all_inside_an_if(model, folder):
    branch = helper.make_graph(model.graph.node, "branch", [], model.graph.output, model.graph.initializer)
    branch.node[-1].output[0] = branch.output[0].name = "result"
    text = """g (float[N, 32] x) => (float[N, 16] y) {
        top = ReduceMax<keepdims = 0>(x)  zero = Constant<value_float = 0.0>()  positive = Greater(top, zero) }"""
    model.CopyFrom(parse(text))
    model.graph.node.append(helper.make_node("If", ["positive"], ["y"], then_branch=branch, else_branch=branch))
    return save_external(model, folder / "m.onnx")


@pytest.mark.parametrize("name", VARIANTS)
def test_fits_like_its_clean_twin(cli, tmp_path, name):
    model = clean()
    path = VARIANTS[name](model, tmp_path) or save(model, tmp_path / "m.onnx")
    report = cli.json("inspect", path, *SHAPES, LIMIT, status=1, cwd="/")
    assert {tuple(tensor["shape"]) for tensor in report["oversize"]} == {(256, 128)}
    assert report["unknown"] == []
    assert cli.json("fit", path.name, "-o", tmp_path / "out.onnx", *SHAPES, LIMIT, cwd=path.parent)["rewrites"]
    if name == "batch_as_zero":  # the inputs stay as they were declared, and ONNX Runtime takes 0 at its word
        fitted = onnx.load(tmp_path / "out.onnx")
        VARIANTS["batch_without_a_name"](fitted, tmp_path)
        save(fitted, tmp_path / "out.onnx")
    assert_computes_the_same(tmp_path / "out.onnx")


@pytest.mark.parametrize(
    "profile",
    [
        ["--minShapes", "scope/in:0:1x32", "--maxShapes", "scope/in:0:256x32"],
        ["--minShapes='scope/in:0':1x32", "--maxShapes='scope/in:0':256x32"],
        ["--minShapes=*:1x32", "--optShapes=*:8x32", "--maxShapes=*:256x32"],
        ["--profile=0", "--shapes=scope/in:0:1x32", "--profile=1", "--shapes=scope/in:0:256x32"],
        ["--trt-min-shapes", "scope/in:0:[1,32]", "--trt-max-shapes", "scope/in:0:[256,32]"],
        ['trt_profile_min_shapes="scope/in:0:1x32"', 'trt_profile_max_shapes="scope/in:0:256x32"'],
    ],
)
def test_takes_profiles_as_typed_for_other_tools(cli, tmp_path, profile):
    model = clean()
    model.graph.input[0].name = model.graph.node[0].input[0] = "scope/in:0"
    path = save(model, tmp_path / "m.onnx")
    cli("fit", path, "-o", tmp_path / "plain.onnx", "--minShapes=scope/in:0:1x32", "--maxShapes=scope/in:0:256x32")
    assert cli.json("fit", path, "-o", tmp_path / "out.onnx", *profile, LIMIT)["before"]["largest_elements"] == 32768
    assert_computes_the_same(tmp_path / "out.onnx", "scope/in:0")


def test_polygraphy_lists_several_inputs_and_one_name_may_have_two_sizes(cli, tmp_path):
    model = parse("g (float[N] a, float[N] b) => (float[M] y) { y = Concat<axis = 0>(a, b) }")
    report = cli.json("inspect", save(model, tmp_path / "m.onnx"), "--trt-max-shapes", "a:[3]", "b:[5]")
    assert report["largest_elements"] == 8


def test_scalar_inputs_and_inputs_that_carry_a_shape(cli, tmp_path):
    model = parse("g (float t, int64[2] size) => (float[A, B] y) { y = Expand(t, size) }")
    path = save(model, tmp_path / "m.onnx")
    report = cli.json("inspect", path, "--shapes=t:scalar,size:70000x70000", status=1)
    assert report["oversize"][0]["shape"] == [70000, 70000]


def test_a_constant_and_an_input_as_outputs(cli, tmp_path):
    model = clean()
    model.graph.node.append(helper.make_node("Constant", [], ["c"], value_ints=[4, 2]))
    model.graph.output.extend([helper.make_tensor_value_info("c", TensorProto.INT64, [2]), model.graph.input[0]])
    cli("fit", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *SHAPES, LIMIT)
    assert_computes_the_same(tmp_path / "out.onnx")
    _, constant, same = run(tmp_path / "out.onnx", {"x": X})
    assert list(constant) == [4, 2] and np.array_equal(same, X)


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("dtype", [np.int8, ml_dtypes.int4, ml_dtypes.float8_e4m3fn])
def test_quantised_weights_stay_quantised(cli, tmp_path, dtype, raw):
    packed = np.random.default_rng(0).integers(-7, 8, (32, 129)).astype(dtype)
    text = """g (float[N, 32] x) => (float[N] y) <float s = {0.25}, int8 z = {0}, int64[1] axes = {1}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)  w = DequantizeLinear(packed, s)
        h = MatMul(d, w)  y = ReduceMax<keepdims = 0>(h, axes) }"""
    model = parse(text, 21, packed=packed)
    if not raw:
        tensor = model.graph.initializer[-1]
        tensor.CopyFrom(helper.make_tensor("packed", tensor.data_type, packed.shape, packed.flatten()))
    cli("fit", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *SHAPES, LIMIT)
    graph = onnx.load(tmp_path / "out.onnx").graph
    kept = numpy_helper.to_array(next(tensor for tensor in graph.initializer if tensor.name == "packed"))
    assert kept.dtype == dtype and np.array_equal(kept, packed)
    exact = (np.rint(X * 4) / 4 @ (packed.astype(float) / 4)).max(1)
    np.testing.assert_allclose(
        onnx.reference.ReferenceEvaluator(str(tmp_path / "out.onnx")).run(None, {"x": X})[0], exact
    )


@pytest.mark.parametrize("op", ["Gelu", "FastGelu", "QuickGelu"])
def test_microsoft_operators_are_cut(cli, tmp_path, op):
    model = clean()
    model.graph.node[1].op_type, model.graph.node[1].domain = op, "com.microsoft"
    path = save(model, tmp_path / "m.onnx")
    cli("fit", path, "-o", tmp_path / "out.onnx", *SHAPES, LIMIT, "--target=ort-cpu")
    np.testing.assert_allclose(run(tmp_path / "out.onnx", {"x": X}), run(path, {"x": X}), rtol=1e-4, atol=1e-3)


def test_an_unknown_operator_has_its_declared_shape_or_none(cli, tmp_path):
    model = clean()
    model.graph.node[1].op_type, model.graph.node[1].domain = "Mystery", "local"
    path = save(model, tmp_path / "m.onnx")
    assert "r" in cli.json("inspect", path, *SHAPES, status=1)["unknown"]
    assert "'r'" in cli("fit", path, "-o", tmp_path / "out.onnx", *SHAPES, status=1).stderr

    model.graph.value_info.append(helper.make_tensor_value_info("r", TensorProto.FLOAT, ["N", 128]))
    report = cli.json("fit", save(model, path), "-o", tmp_path / "out.onnx", *SHAPES)
    assert report["declared"] == ["r"] and "'r'" in report["warnings"][0]


def test_metadata_and_unknown_fields_pass_through(cli, tmp_path):
    model = clean()
    model.doc_string, model.graph.doc_string, model.graph.input[0].doc_string = "model", "graph", "input"
    model.producer_name, model.model_version = "exporter", 7
    helper.set_model_props(model, {"labels": "cat, dog"})
    future_field = b"\xfa\x3e\x06future"
    for message in (model, model.graph, model.graph.node[0], model.graph.initializer[0]):
        message.MergeFromString(future_field)
    cli("fit", save(model, tmp_path / "m.onnx"), "-o", tmp_path / "out.onnx", *SHAPES)
    fitted = onnx.load(tmp_path / "out.onnx")
    for each in (model, fitted):
        each.opset_import.sort(key=lambda entry: entry.domain)
    for node in model.graph.node:
        node.ClearField("domain")
    assert fitted == model
