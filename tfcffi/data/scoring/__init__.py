"""Scores tables and files: `SavedModel.score` and `tfcffi score`.

`sources` reads files as chunks of rows, `inputs` turns a batch of rows into a signature's inputs,
`scorer` runs the model on those, and `writers` writes the results.
"""

from tfcffi.installation import require

require("pyarrow", "tables")
