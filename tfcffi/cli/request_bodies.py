"""Lets `tfcffi run` take TensorFlow Serving's request bodies, and tf.Example features as JSON."""

from collections.abc import Collection, Mapping
from typing import Any

from tfcffi.cli.inputs import is_collection
from tfcffi.data.features import Features, build_example
from tfcffi.errors import InvalidArgumentError
from tfcffi.models.paths import listing
from tfcffi.models.signature import Signature

_FORMS = "instances", "inputs", "examples"


def body_form(given: Mapping[str, Any], keys: Collection[str]) -> str | None:
    """Return which key of a Serving request body holds its data, or None if this is no such body.

    `keys` are the model's inputs, which may have the same names as a body's keys.
    """
    forms = [form for form in _FORMS if form in given]
    if len(forms) != 1:
        return None
    if others := given.keys() - {*forms, "signature_name", "context"}:
        if forms[0] not in keys and others.isdisjoint(keys):
            raise InvalidArgumentError(
                f"A request body with {forms[0]!r} cannot also have {listing(sorted(others))}"
            )
        return None
    value = given[forms[0]]
    rows = value[:1] if isinstance(value, list) else [value]
    names_inputs = any(is_collection(row) and row and set(row) <= set(keys) for row in rows)
    return forms[0] if names_inputs or not set(given) <= set(keys) else None


def unwrap_body(body: Mapping[str, Any], form: str, signature: Signature) -> dict[str, Any]:
    """Return the inputs in a request body, by key."""
    value = body[form]
    if form == "inputs":
        return value if is_collection(value) else signature.inputs_by_key(value, {})
    if not isinstance(value, list) or not value:
        raise InvalidArgumentError(f"{form!r} must be a list with an item for each row")
    are_objects = all(map(is_collection, value))
    if form == "examples":
        context = body.get("context", {})
        if not are_objects or not isinstance(context, dict):
            raise InvalidArgumentError("Each example, and the context, must be a JSON object")
        value = [context | example for example in value]
    elif are_objects and (len(signature.inputs) > 1 or value[0].keys() == signature.inputs.keys()):
        if any(row.keys() != value[0].keys() for row in value):
            raise InvalidArgumentError(f"Each instance must have the keys {listing(value[0])}")
        return {key: [row[key] for row in value] for key in value[0]}
    return signature.inputs_by_key(value, {})


def serialize_examples(
    given: dict[str, Any], signature: Signature, features: Mapping[str, Features]
) -> dict[str, Any]:
    """Replace JSON objects by records, for the inputs that the model parses as tf.Example."""
    if len(features) == 1 and given and not given.keys() & signature.inputs.keys():
        given = {next(iter(features)): given}

    def serialized(value: Any, key: str) -> Any:
        if isinstance(value, list):
            return [serialized(item, key) for item in value]
        return build_example(value, features[key]) if isinstance(value, dict) else value

    inputs = dict(given)
    for key in features.keys() & given.keys():
        value = given[key]
        if isinstance(value, dict) and signature.inputs[key].shape != ():
            value = [value]
        inputs[key] = serialized(value, key)
    return inputs
