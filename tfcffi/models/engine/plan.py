"""EnginePlan: which parts of a model run on OpenVINO. Using one does not load the runtime."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from tfcffi.graph.spec import Spec
from tfcffi.models.engine.direct_call import DirectCall, Wiring
from tfcffi.models.engine.region import Engine, Region

if TYPE_CHECKING:
    from tfcffi.models.signature_runner import SignatureRunner

MANIFEST = "manifest"
"""The name of the cache entry from which a model can start."""


@dataclasses.dataclass
class EnginePlan:
    """The regions of one model, which come from partitioning it or from the cache.

    Attributes:
        engine: What the regions share.
        regions: Each region, by name.
        wirings: For each signature that is one region, by key, how to call that region.
        report: Lines that say what runs where.
        on_close: What cancels the runs that regions have left to the runtime.
    """

    engine: Engine
    regions: dict[str, Region] = dataclasses.field(default_factory=dict)
    wirings: dict[str, Wiring] = dataclasses.field(default_factory=dict)
    report: list[str] = dataclasses.field(default_factory=list)
    on_close: list[Callable[[], None]] = dataclasses.field(default_factory=list)

    def direct_call(self, key: str, inputs: Sequence[Spec]) -> DirectCall | None:
        """Return a call of a signature with all its inputs in this order, if it is one region."""
        wiring = self.wirings.get(key)
        return wiring and DirectCall(self.regions[wiring.region], wiring, inputs, self.engine)

    def explain(self) -> str:
        """Return the report, followed by what has been compiled so far."""
        variants = [line for region in self.regions.values() for line in region.describe_variants()]
        return "\n".join([*self.report, *variants])

    def write_manifest(
        self, signatures: Mapping[str, SignatureRunner], tags: Sequence[str]
    ) -> None:
        """Store what a CachedSource needs, if the model can have one."""
        cache = self.engine.cache
        if cache is None or self.wirings.keys() != signatures.keys() or cache.read(MANIFEST):
            return
        manifest = {
            "tags": tags,
            "threads": self.engine.threads,
            "report": self.report,
            "regions": [region.interface for region in self.regions.values()],
            "wirings": self.wirings,
            "signatures": {
                key: [
                    [(spec.shape, spec.dtype.name, name) for name, spec in specs.items()]
                    for specs in (signature.inputs, signature.outputs)
                ]
                for key, signature in signatures.items()
            },
        }
        try:
            cache.write(MANIFEST, json.dumps(manifest).encode())
        except OSError as error:  # A model must still serve from a read-only folder.
            self.report.append(f"The cache cannot be written: {error}")

    def close(self) -> None:
        """Cancel the calls in progress, and free the regions."""
        for region in self.regions.values():
            region.close()
        while self.on_close:
            self.on_close.pop()()
