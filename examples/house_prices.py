"""Write the small model and table that the README and the manual use.

Usage: python examples/house_prices.py

It creates the SavedModel `model` and the file `houses.csv` in the current folder.
"""

from pathlib import Path

import tfcffi as tfc

weights = tfc.Variable([[3.0], [10.0]], name="weights")


@tfc.function(signature=[tfc.Spec((None,)), tfc.Spec((None,))])
def predict(area: tfc.Tensor, rooms: tfc.Tensor) -> dict[str, tfc.Tensor]:
    features = tfc.stack([area, rooms], axis=1)
    return {"price": (features @ weights)[:, 0]}


if Path("model").exists() or Path("houses.csv").exists():
    raise SystemExit("This folder already has a `model` or a `houses.csv`. Run this in another.")
tfc.SavedModel.export("model", predict)
Path("houses.csv").write_text("id,area,rooms\n007,50,2\n008,80,3\n")
print("Wrote model/ and houses.csv")
