"""A Griffe extension that prepares tfcffi's docstrings for the API reference."""

from typing import Any

import griffe


class PublicDocstrings(griffe.Extension):
    """Adds what cannot be read from the source, and removes what is not for users."""

    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        # The elementwise functions get their signatures and docstrings when they are imported.
        module = pkg["array.elementwise"]
        for name, function in griffe.inspect(module.path).functions.items():
            if not function.is_alias and module[name].is_attribute:
                module.set_member(name, function)
        # Griffe follows the `else` of `if TYPE_CHECKING`, but users should see what checkers see.
        pkg["array.types"].set_member("Tensor", griffe.Alias("Tensor", pkg["eager.tensor.Tensor"]))
        # Griffe looks for a name in the enclosing packages too. So the dtype `tfcffi.bool` would
        # stand for the built-in type, and the errors, put there, get links from every "Raises".
        pkg.del_member("bool")
        for name, error in pkg["errors"].classes.items():
            pkg.set_member(name, griffe.Alias(name, error))
        prepare_members(pkg)


def prepare_members(parent: griffe.Object) -> None:
    """Drop the members that are not for users, and put sections in the form Griffe expects."""
    for name, member in list(parent.members.items()):
        if isinstance(member, griffe.Alias):
            continue
        if docstring := member.docstring:
            docstring.value = docstring.value.replace("\nExample:\n", "\nExamples:\n")
            # Griffe takes whatever comes before the first colon for the type of the result.
            docstring.value = docstring.value.replace("\nReturns:\n    ", "\nReturns:\n    : ")
            if parent.is_class and docstring.value.endswith(":meta private:"):
                parent.del_member(name)
            # Users do not call a constructor whose arguments are not described.
            if "__init__" in member.members and "\nArgs:\n" not in docstring.value:
                member.del_member("__init__")
        prepare_members(member)
