"""Follows a variable's handle through a GraphDef and its functions, to see if it is only read."""

import collections
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

Source = tuple[str, int]
"""A node or an argument, and which of its outputs."""

# The ops that read their first input, and those that do the same to a value.
READERS = {
    "ReadVariableOp": "Identity",
    "ResourceGather": "Gather",
    "ResourceGatherNd": "GatherNd",
    "VariableShape": "Shape",
}
FORWARDERS = frozenset({"Identity", "IdentityN", "Enter", "Switch"})
LOOPS = frozenset({"While", "StatelessWhile"})
CALLS = frozenset({"PartitionedCall", "StatefulPartitionedCall"})
BRANCHES = frozenset({"If", "StatelessIf", "Case", "StatelessCase"})


def source_of(reference: str) -> Source:
    """What an input such as "a", "a:1" or, in a function, "a:output:1" refers to."""
    name, _, output = reference.partition(":")
    index = output.rpartition(":")[2]
    return name, int(index) if index.isdigit() else 0


def callees(node: Any) -> tuple[list[Any], int]:
    """The NameAttrLists that get a node's inputs as arguments, and how many inputs come first."""
    if node.op in CALLS:
        return [node.attr["f"].func], 0
    if node.op in LOOPS:
        return [node.attr["cond"].func, node.attr["body"].func], 0
    if node.op not in BRANCHES:
        return [], 0
    if node.op.endswith("Case"):
        return list(node.attr["branches"].list.func), 1
    return [node.attr["then_branch"].func, node.attr["else_branch"].func], 1


class Body:
    """Who consumes each value in a graph or function, and which of its `results` each one is."""

    def __init__(self, nodes: Iterable[Any], results: Iterable[str]) -> None:
        self.consumers: dict[Source, list[tuple[Any, int]]] = collections.defaultdict(list)
        self.results: dict[Source, set[int]] = collections.defaultdict(set)
        for node in nodes:
            for position, reference in enumerate(node.input):
                if not reference.startswith("^"):
                    self.consumers[source_of(reference)].append((node, position))
        for position, reference in enumerate(results):
            self.results[source_of(reference)].add(position)


class Reads(NamedTuple):
    """The `inputs` that a handle reaches, as node names and positions, and the `results` it is."""

    inputs: list[tuple[str, int]]
    results: set[int]


class Follower:
    """Follows handles into a library's `functions`, each argument once."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = functions
        self._bodies: dict[str, Body] = {}
        self._arguments: dict[tuple[str, int], Reads | None] = {}

    def follow(self, body: Body, source: Source) -> Reads | None:
        """Where a handle goes in one body. None if anything might do more than read it."""
        reads = Reads([], set())
        pending, seen = [source], set()
        while pending:
            source = pending.pop()
            if source in seen:
                continue
            seen.add(source)
            reads.results.update(body.results.get(source, ()))
            for node, position in body.consumers.get(source, ()):
                if not self._only_reads(node, position):
                    return None
                reads.inputs.append((node.name, position))
                if node.op in FORWARDERS or node.op in LOOPS:
                    pending.append((node.name, position))
                if node.op == "Switch":
                    pending.append((node.name, 1))
        return reads

    def follow_argument(self, name: str, position: int) -> Reads | None:
        """`follow` for an argument of a function."""
        if (name, position) not in self._arguments:
            self._arguments[name, position] = None  # What a recursive call will find.
            function = self.functions.get(name)
            # A signature with attrs can have lists of arguments, which positions do not count.
            if function is None or function.signature.attr:
                return None
            if name not in self._bodies:
                results = [function.ret[each.name] for each in function.signature.output_arg]
                self._bodies[name] = Body(function.node_def, results)
            for argument in function.signature.input_arg[position : position + 1]:
                reads = self.follow(self._bodies[name], (argument.name, 0))
                self._arguments[name, position] = reads
        return self._arguments[name, position]

    def _only_reads(self, node: Any, position: int) -> bool:
        if node.op in READERS:
            return not ("batch_dims" in node.attr and node.attr["batch_dims"].i)
        if node.op in FORWARDERS:
            return True
        functions, skipped = callees(node)
        names = [each.name for each in functions] or [node.op]
        for index, name in enumerate(names):
            reads = self.follow_argument(name, position - skipped)
            # A loop's body hands the handle on to the next round; no other function may return it.
            is_body = node.op in LOOPS and index == 1
            if reads is None or reads.results != ({position} if is_body else set()):
                return False
        return True
