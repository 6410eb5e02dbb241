"""Exports the test models with TensorFlow, into an empty folder outside the repository.

Run as a script, so that TF1's global graph state stays out of the test process.
"""

import argparse
import pickle
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

v1 = tf.compat.v1
_parser = argparse.ArgumentParser(description=__doc__)
_parser.add_argument("--into", type=Path, required=True, metavar="FOLDER")
ROOT = _parser.parse_args().into.resolve()
if not ROOT.is_dir() or any(ROOT.iterdir()) or Path(__file__).resolve().parents[2] in ROOT.parents:
    _parser.error(f"{ROOT} is not an empty folder outside the repository")
VECTOR = tf.TensorSpec([None], tf.float32, name="x")
X = np.array([1.0, -2.0, 3.0], np.float32)
# For each model, the calls to make in order, with the results that TensorFlow gave.
CALLS = {}


def save(name, module, signatures, calls):
    tf.saved_model.save(module, str(ROOT / name), signatures)
    record(name, calls)


def record(name, calls):
    loaded = tf.saved_model.load(str(ROOT / name))
    CALLS[name] = []
    for key, inputs in calls:
        outputs = loaded.signatures[key](**{k: tf.constant(v) for k, v in inputs.items()})
        CALLS[name].append((key, inputs, {k: np.asarray(v) for k, v in outputs.items()}))


def traced(function, *specs, **options):
    return tf.function(function, input_signature=specs, autograph=False, **options)


def vocabulary():
    path = ROOT / "vocabulary.txt"
    path.write_text("zero\none\ntwo\n")
    return str(path)


def affine():
    module = tf.Module()
    module.w, module.b = tf.Variable([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]]), tf.Variable([0.5, 1.0])
    serve = traced(lambda x: {"y": x @ module.w + module.b}, tf.TensorSpec([None, 3], name="x"))
    save("affine", module, serve, [("serving_default", {"x": X[None]})])


def table_from_asset():
    module = tf.Module()
    lines = tf.lookup.TextFileInitializer(vocabulary(), tf.string, -2, tf.int64, -1)
    module.table = tf.lookup.StaticHashTable(lines, -1)
    module.rows = tf.Variable(np.arange(6, dtype=np.float32).reshape(3, 2))
    module.seen = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.seen.insert(["two"], tf.constant([7], tf.int64))

    def serve(words):
        ids = module.table.lookup(words)
        rows = tf.gather(module.rows, tf.maximum(ids, 0))
        return {"ids": ids, "rows": rows, "seen": module.seen.lookup(words)}

    calls = [("serving_default", {"words": ["two", "nine", "zero"]})]
    save("table", module, traced(serve, tf.TensorSpec([None], tf.string, name="words")), calls)


def control_flow():
    """Variables that reach loops, branches and nested calls, one of them written in a branch."""
    module = tf.Module()
    module.scale, module.shift = tf.Variable(1.5), tf.Variable([0.25, 0.5, 0.75])
    module.count, module.grid = tf.Variable(0.0), tf.Variable([[1.0, 2.0], [3.0, 4.0]])
    times = tf.function(lambda variable, x: variable * x, autograph=False)
    compiled = tf.function(lambda x: x * module.shift + 1, jit_compile=True, autograph=False)

    def serve(x):
        _, looped = tf.while_loop(
            lambda i, y: i < 2 * module.scale,
            lambda i, y: (i + 1, times(module.scale, y)),
            (0.0, x),
        )
        return {
            "looped": looped,
            "branched": tf.cond(x[0] > 0, lambda: x + module.shift, lambda: x * module.scale),
            "switched": tf.switch_case(tf.size(x) - 2, [lambda: x, lambda: x - module.shift]),
            "counted": times(module.count, x) + times(module.scale, x),
            "picked": module.grid.gather_nd([[1, 0]]),
            "batched": tf.raw_ops.ResourceGather(
                resource=module.grid.handle, indices=[1, 0], dtype=tf.float32, batch_dims=1
            ),
            "compiled": compiled(x),
        }

    def bump(x):
        count = module.count
        return {"count": tf.cond(x[0] > 0, lambda: count.assign_add(1.0) + 0, lambda: count + 0)}

    signatures = {"serving_default": traced(serve, VECTOR), "bump": traced(bump, VECTOR)}
    keys = ["serving_default", "bump", "bump", "serving_default"]
    calls = [(key, {"x": X}) for key in keys] + [("serving_default", {"x": -X})]
    save("control_flow", module, signatures, calls)


def defaults():
    two = tf.constant(2.0)
    serve = traced(
        lambda x, factor=two: {"y": x * factor}, VECTOR, tf.TensorSpec([], name="factor")
    )
    save("defaults", tf.Module(), serve, [("serving_default", {"x": X, "factor": np.float32(3)})])


def without_outputs():
    module = tf.Module()
    module.total = tf.Variable(1.0)

    def add(x):
        module.total.assign_add(tf.reduce_sum(x))
        return {}

    def reset():
        module.total.assign(0.0)
        return {}

    signatures = dict.fromkeys(["add", "serving_default"], traced(add, VECTOR))
    signatures |= {"reset": traced(reset), "get": traced(lambda: {"total": module.total + 0})}
    get, x = ("get", {}), {"x": X}
    calls = [get, ("add", x), get, ("serving_default", x), get, ("reset", {}), get]
    save("without_outputs", module, signatures, calls)


def anonymous_tables():
    module, lookup = tf.Module(), tf.lookup.experimental
    anonymous = {"experimental_is_anonymous": True}
    pairs = tf.lookup.KeyValueTensorInitializer(["a"], [1.0])
    module.fixed = tf.lookup.StaticHashTable(pairs, -1.0, **anonymous)
    module.tables = [
        lookup.MutableHashTable(tf.string, tf.float32, 0.0, **anonymous),
        lookup.MutableHashTable(tf.string, tf.float32, 1.0, **anonymous),
        lookup.DenseHashTable(tf.string, tf.float32, 2.0, "", "-", **anonymous),
    ]
    for table in module.tables:
        table.insert(["b"], [5.0])

    def count(words):
        for table in module.tables:
            table.insert(words, table.lookup(words) + 1)
        return {"y": tf.stack([each.lookup(words) for each in (module.fixed, *module.tables)])}

    module.count = traced(count, tf.TensorSpec([None], tf.string, name="words"))
    calls = [("serving_default", {"words": ["a", "b"]})] * 2
    save("anonymous", module, module.count, calls)
    again = tf.saved_model.load(str(ROOT / "anonymous"))
    save("saved_again", again, again.signatures, calls)
    tf.saved_model.save(tf.Module(), str(ROOT / "no_signatures"))


def keras_text():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((3,), dtype="string", name="words"),
            layers.StringLookup(vocabulary=["a", "b"]),
            layers.Embedding(3, 4, mask_zero=True),
            layers.GRU(2),
        ]
    )
    words = [["a", "b", "unknown"]]
    model(tf.constant(words))
    model.export(str(ROOT / "keras_text"))
    record("keras_text", [("serving_default", {"words": words})])


def keras_convolution():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    norm = layers.BatchNormalization(moving_mean_initializer="normal", gamma_initializer="normal")
    model = keras.Sequential(
        [
            keras.Input((8, 8, 1), name="image"),
            *(layers.Conv2D(4, 3), norm, layers.ReLU(), layers.Dropout(0.5)),
            *(layers.Reshape((6, 24)), layers.LSTM(3)),
        ]
    )
    image = np.random.default_rng(0).random((2, 8, 8, 1), np.float32)
    model(image)
    model.export(str(ROOT / "keras"))
    record("keras", [("serving_default", {"image": image})])


def v1_model(name, build, tag_sets=(["serve"],), as_text=False):
    builder = v1.saved_model.Builder(str(ROOT / name))
    for index, tags in enumerate(tag_sets):
        with tf.Graph().as_default(), v1.Session() as session:
            signatures = {
                key: v1.saved_model.predict_signature_def(*each)
                if each[0]
                else v1.saved_model.build_signature_def(
                    {}, {k: v1.saved_model.build_tensor_info(v) for k, v in each[1].items()}
                )
                for key, each in build(tags).items()
            }
            options = {
                "signature_def_map": signatures,
                "assets_collection": v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS),
                "main_op": v1.tables_initializer(),
                "strip_default_attrs": True,
            }
            session.run(v1.global_variables_initializer())
            if index:
                builder.add_meta_graph(tags, **options)
            else:
                builder.add_meta_graph_and_variables(session, tags, **options)
    builder.save(as_text=as_text)


def v1_tagged(tags):
    x = v1.placeholder(tf.float32, [None])
    w = v1.Variable(2.0, name="w", use_resource=False)
    return {"serving_default": ({"x": x}, {"y": x * w + 100.0 * len(tags)})}


def v1_table(tags):
    lines = tf.lookup.TextFileInitializer(vocabulary(), tf.string, -2, tf.int64, -1)
    table = tf.lookup.StaticHashTable(lines, -1)
    words = v1.placeholder(tf.string, [None])
    (asset,) = v1.get_collection(v1.GraphKeys.ASSET_FILEPATHS)
    outputs = {"ids": table.lookup(words), "text": tf.io.read_file(asset)}
    return {"lookup": ({"words": words}, outputs)}


def v1_composite(tags):
    sparse = v1.sparse_placeholder(tf.float32, [None, 3])
    weights = v1.Variable([[1.0], [10.0], [100.0]], use_resource=True)
    product = tf.sparse.sparse_dense_matmul(sparse, weights)
    ragged = v1.ragged.placeholder(tf.int32, 1, [])
    return {
        "sparse": ({"x": sparse}, {"y": product, "doubled": sparse * 2.0}),
        "ragged": ({"x": ragged}, {"sums": tf.reduce_sum(ragged, 1), "next": ragged + 1}),
    }


def v1_odd(tags):
    x = v1.placeholder(tf.float32, [None])
    factor = v1.placeholder_with_default(2.0, [])
    queue = tf.queue.FIFOQueue(1, tf.float32, [[]])
    w = v1.Variable(3.0, use_resource=True)
    v1.disable_control_flow_v2()
    _, looped = tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, y * w), (0, x))
    branched = tf.cond(x[0] > 0, lambda: x + w, lambda: x - w)
    v1.enable_control_flow_v2()
    return {
        "optional": ({"x": x, "factor": factor}, {"y": x * factor}),
        "echo": ({"a/b:0": x, "self": factor}, {"same": x, "again": x}),
        "wait": ({}, {"y": queue.dequeue()}),
        "flow": ({"x": x}, {"looped": looped, "branched": branched}),
    }


def v1_without_init_op():
    with tf.Graph().as_default(), v1.Session() as session:
        words, local = v1.placeholder(tf.string, [None]), [v1.GraphKeys.LOCAL_VARIABLES]
        table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a"], [1.0]), -1.0)
        scale, shift = v1.Variable(2.0), v1.Variable(5.0, collections=local)
        v1.Variable(tf.io.read_file("only for training"), collections=local)
        fed = v1.Variable(v1.placeholder(tf.float32, []), collections=local)
        session.run(scale.initializer)
        outputs = {"y": table.lookup(words) * scale + shift, "fed": v1.is_variable_initialized(fed)}
        v1.saved_model.simple_save(session, str(ROOT / "no_init_op"), {"words": words}, outputs)


def checkpoints():
    inner = tf.train.Checkpoint(kernel=tf.Variable([[1.0, 2.0]]), bias=tf.Variable([3]))
    root = tf.train.Checkpoint(layer=inner)
    root.save(str(ROOT / "object_checkpoint" / "ckpt"))
    inner.bias.assign([4])
    root.save(str(ROOT / "object_checkpoint" / "ckpt"))
    with tf.Graph().as_default(), v1.Session() as session:
        parts = v1.fixed_size_partitioner(2)
        v1.get_variable(
            "w", shape=[4], initializer=v1.constant_initializer([1, 2]), partitioner=parts
        )
        whole = v1.Variable([1.0, 2.0, 1.0, 2.0])
        session.run(v1.global_variables_initializer())
        for version in (1, 2):
            (ROOT / f"format_{version}").mkdir()
            saver = v1.train.Saver({"w": whole} if version == 1 else None, write_version=version)
            saver.save(session, str(ROOT / f"format_{version}" / "model.ckpt"))


affine()
table_from_asset()
control_flow()
defaults()
without_outputs()
anonymous_tables()
keras_text()
keras_convolution()
v1_without_init_op()
v1_model("tagged", v1_tagged, [["serve"], ["serve", "gpu"]])
v1_model("text", v1_table, as_text=True)
v1_model("composite", v1_composite)
v1_model("odd", v1_odd)
checkpoints()
(ROOT / "calls.pickle").write_bytes(pickle.dumps(CALLS))
