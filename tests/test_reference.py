"""The API reference covers every public name."""

import inspect
import re

from support import ROOT

import tfcffi as tfc

REFERENCE = "".join(page.read_text() for page in (ROOT / "docs/reference").glob("*.md"))


def public_names(module, prefix):
    """Yield each public name and its value, also from the submodules that list theirs."""
    for name in getattr(module, "__all__", ()):
        value = getattr(module, name)
        yield f"{prefix}.{name}", value
        if inspect.ismodule(value):
            yield from public_names(value, f"{prefix}.{name}")


def test_every_public_name_is_in_the_reference():
    entries = set(re.findall(r"^::: (\S+)$", REFERENCE, re.MULTILINE))
    mentions = set(re.findall(r"`(tfcffi\.[\w.]+)`", REFERENCE))
    values = dict(public_names(tfc, "tfcffi"))
    rendered = [value for name, value in values.items() if name in entries]
    rendered += vars(tfc.errors).values()  # That module has one entry for all of its members.

    def is_covered(name, value):
        # A mention is enough for a constant, a module, or a second name for what has an entry.
        needs_entry = inspect.isfunction(value) or inspect.isclass(value)
        has_entry = any(value is other for other in rendered)
        return name in entries or (name in mentions and (has_entry or not needs_entry))

    assert len(values) > 250
    assert [name for name, value in values.items() if not is_covered(name, value)] == []
