"""Ship a SavedModel as one zip file, and run it from there without unpacking."""

import shutil
import tempfile

import fsspec
import numpy as np

import tfcffi as tfc

weights = tfc.Variable([[1.0], [2.0], [3.0]])


@tfc.function(signature=[tfc.Spec((None, 3), tfc.float32)])
def score(x: tfc.Tensor) -> dict[str, tfc.Tensor]:
    return {"score": x @ weights}


with tempfile.TemporaryDirectory() as folder:
    tfc.SavedModel.export(f"{folder}/ranker", {"serving_default": score})
    archive = shutil.make_archive(f"{folder}/release", "zip", folder, "ranker")
    shutil.rmtree(f"{folder}/ranker")

    tfc.fs.register("release", fsspec.filesystem("zip", fo=archive))
    print("In the archive:", tfc.fs.listdir("release://ranker"))
    model = tfc.SavedModel("release://ranker")
    print("Score:", model(x=np.ones((1, 3), np.float32))["score"].item())
