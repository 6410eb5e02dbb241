"""Train a small convolutional network on scikit-learn's handwritten digits, and export it.

    python examples/train_digits.py [FOLDER]

It trains for half the epochs, starts again from the checkpoint with new variables, and finishes.
FOLDER keeps the checkpoint and the model, and a later run resumes from it.
It needs scikit-learn and tqdm.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from tqdm import trange

import tfcffi as tfc
from tfcffi import ops

EPOCHS, BATCH, RATE, MOMENTUM = 20, 32, 0.03, 0.9
IMAGES = tfc.Spec((None, 8, 8), tfc.float32, "images")
LABELS = tfc.Spec((None,), tfc.int64)
SHAPES = {"first": (3, 3, 1, 16), "second": (3, 3, 16, 32), "dense": (4 * 4 * 32, 10)}


class Network:
    def __init__(self) -> None:
        random = np.random.default_rng(0)
        self.weights = {}
        for name, shape in SHAPES.items():
            spread = np.sqrt(2 / np.prod(shape[:-1]))
            self.weights[name] = tfc.Variable(random.normal(0, spread, shape), tfc.float32)
            self.weights[f"{name}_bias"] = tfc.Variable(np.zeros(shape[-1], np.float32))
        self.velocities = {name: tfc.Variable(0 * each) for name, each in self.weights.items()}
        self.epoch = tfc.Variable(0)
        self.state = {"weights": self.weights, "velocities": self.velocities, "epoch": self.epoch}

    def logits(self, images: Any) -> Any:
        x = images[..., None] / 16
        for name in ("first", "second"):
            x = ops.Conv2D(x, self.weights[name], strides=[1, 1, 1, 1], padding="SAME")
            x = ops.Relu(x + self.weights[f"{name}_bias"])
        x = ops.MaxPool(x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding="VALID")
        return x.reshape(-1, 4 * 4 * 32) @ self.weights["dense"] + self.weights["dense_bias"]

    @tfc.function(signature=[IMAGES, LABELS])
    def step(self, images: Any, labels: Any) -> Any:
        with tfc.GradientTape() as tape:
            loss = ops.SparseSoftmaxCrossEntropyWithLogits(self.logits(images), labels).loss.mean()
        for name, gradient in tape.gradient(loss, self.weights).items():
            ops.ResourceApplyMomentum(
                self.weights[name], self.velocities[name], RATE, gradient, MOMENTUM
            )
        return loss

    @tfc.function(signature=[IMAGES])
    def predict(self, images: Any) -> dict[str, Any]:
        logits = self.logits(images)
        return {"digit": ops.ArgMax(logits, 1), "probabilities": ops.Softmax(logits)}


def train(images: np.ndarray, labels: np.ndarray, checkpoint: Path, until: int) -> Network:
    """A new network, restored from the checkpoint if there is one, and trained up to an epoch."""
    network = Network()
    if checkpoint.with_suffix(".index").exists():
        tfc.Checkpoint(checkpoint).restore(network.state)
        print(f"Resuming after epoch {int(network.epoch)}")
    progress = trange(int(network.epoch), until, unit="epoch")
    for epoch in progress:
        order = np.random.default_rng(epoch).permutation(len(images))
        batches = np.array_split(order, len(order) // BATCH)
        losses = [float(network.step(images[rows], labels[rows])) for rows in batches]
        progress.set_postfix(loss=f"{np.mean(losses):.4f}")
        network.epoch.assign_add(1)
        tfc.Checkpoint.save(checkpoint, network.state)
    return network


def main(folder: Path) -> None:
    digits = load_digits()
    images, held_images, labels, held_labels = train_test_split(
        digits.images.astype(np.float32), digits.target, stratify=digits.target, random_state=0
    )
    train(images, labels, folder / "checkpoint", until=EPOCHS // 2)
    network = train(images, labels, folder / "checkpoint", until=EPOCHS)
    exported = tfc.SavedModel.export(folder / "model", {"serving_default": network.predict})

    with tfc.SavedModel(exported) as model:
        ours = model(images=held_images)["digit"]
    print(f"Held-out accuracy in tfcffi: {np.mean(ours == held_labels):.1%}")

    import tensorflow as tf  # Only to show that it loads the same model.

    loaded = tf.saved_model.load(exported)
    serve = loaded.signatures["serving_default"]
    theirs = serve(images=tf.constant(held_images))["digit"].numpy()
    print(f"Held-out accuracy in TensorFlow: {np.mean(theirs == held_labels):.1%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", nargs="?", type=Path, help="by default, a temporary one")
    with tempfile.TemporaryDirectory() as temporary:
        main(parser.parse_args().folder or Path(temporary))
