"""Makes compiled functions fail on a bad index or an integer division by zero, as kernels do.

XLA cannot raise an error: it clamps the index, and gives some quotient. So a compiled function
gets one more output, a flag for each kind of fault, and its caller fails if a flag is set. The
function itself runs to its end, so once a flag is set it must leave the variables as they are.
"""

from collections.abc import Callable
from typing import Any

from tfcffi import protos
from tfcffi.core import dtypes
from tfcffi.core.dtypes import bool_, int32
from tfcffi.dispatch.traits import Trait, traits_of
from tfcffi.transforms import fault_conditions, graph_defs, serialization
from tfcffi.transforms.dataflow import ARGUMENT, Dataflow, Edge, Node
from tfcffi.transforms.fault_conditions import FAULTS, is_checked
from tfcffi.transforms.library import Library
from tfcffi.transforms.shape_inference import shape_attr
from tfcffi.transforms.variable_updates import is_update, skip_update

_Test = Callable[[Node], bool]
_NO_FAULTS = [False] * len(FAULTS)
_LOOPS = ("While", "StatelessWhile")


def check_compiled_calls(graph: Dataflow, library: Library) -> None:
    """Make the outputs of each compiled call wait for a check of its flags."""
    rewriter = _Rewriter(library)
    for node in graph.nodes():
        if library.is_compiled(node) and not node.is_shared and rewriter.holds(node, is_checked):
            signature = library.callee(node).signature
            types = [dtypes.from_number(output.type) for output in signature.output_arg]
            call = node.detach().node
            flags = rewriter.pass_flags(call, _initial_flags(graph, call, signature))
            flags = node.derive("Cast", [flags], SrcT=bool_, DstT=int32)
            axis = graph.constant_beside(flags.node, 0)
            split = node.derive("Split", [axis, flags], T=int32, num_split=len(FAULTS)).node
            for port, explanation in enumerate(FAULTS):
                # [0] is a permutation and [1] is not. The error quotes the name of the node.
                check = node.derive("InvertPermutation", [Edge(split, port)], T=int32).node
                check.name = f"{node.name}/{explanation}"
                node.controls.append(check)
            node.become_identities([Edge(call, port) for port in range(len(types))], types)


def _initial_flags(graph: Dataflow, call: Node, signature: Any) -> Edge:
    """Return unset flags that are inside any TF1 loop that holds the call."""
    if call.inputs:
        dtype = dtypes.from_number(signature.input_arg[0].type)
        first = call.derive("Identity", call.inputs[:1], T=dtype)
        return graph.constant_beside(first.node, _NO_FAULTS, bool_)
    flags = call.derive_constant(_NO_FAULTS, bool_)
    flags.node.controls = [*call.controls]
    return flags


def needs_checks(name: str, library: Library) -> bool:
    """Return whether a function may run an op that XLA does not check."""
    return _Rewriter(library).function_holds(name, is_checked)


class _Rewriter:
    """Adds to a library the versions of its functions that also take and return flags."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._found: dict[tuple[str, _Test], bool] = {}

    def holds(self, node: Node, test: _Test) -> bool:
        """Return whether a node is a call, branch or loop that may run a node that passes."""
        functions = self._library.functions
        runs_functions = traits_of(node.op) & (Trait.CALLS | Trait.BRANCHES) or node.op in _LOOPS
        if not (runs_functions or node.op in functions):
            return False
        names = [node.op, *(each.name for each in graph_defs.function_attrs(node.definition.attr))]
        return any(self.function_holds(name, test) for name in functions.keys() & names)

    def function_holds(self, name: str, test: _Test) -> bool:
        if (name, test) not in self._found:
            self._found[name, test] = False  # This is what a recursive call finds.
            function_def = self._library.functions[name]
            if not function_def.signature.attr:
                nodes = serialization.from_function_def(function_def, self._library)[0].nodes()
                self._found[name, test] = any(test(n) or self.holds(n, test) for n in nodes)
        return self._found[name, test]

    def pass_flags(self, node: Node, flags: Edge) -> Edge:
        """Give a call, branch or loop the flags as one more input, and return its new output."""
        node.inputs.append(flags)
        if node.op in self._library.functions:
            port = len(self._library.callee(node).signature.output_arg)
            node.update(self._rewritten(node.op, _return_flags))
            return Edge(node, port)
        if node.op in _LOOPS:
            return self._carry_flags(node)
        types = node.attr("Tout")
        node.update(Tin=[*node.attr("Tin"), bool_], Tout=[*types, bool_], **_extended_shapes(node))
        for function in graph_defs.function_attrs(node.definition.attr):
            function.name = self._rewritten(function.name, _return_flags)
        return Edge(node, len(types))

    def _carry_flags(self, loop: Node) -> Edge:
        types, condition, body = loop.attr("T"), loop.attr("cond").name, loop.attr("body").name
        loop.update(
            T=[*types, bool_],
            cond=_function_attr(self._rewritten(condition, _stop_on_flags)),
            body=_function_attr(self._rewritten(body, _return_flags)),
            **_extended_shapes(loop),
        )
        values = [Edge(loop, port) for port in range(len(types) + 1)]
        if not self.function_holds(condition, is_checked):
            return values[-1]
        # A condition has only one result, so evaluate it once more to learn why the loop ended.
        return loop.derive(self._rewritten(condition, _only_flags), values)

    def _rewritten(self, name: str, finish: Callable[[Dataflow, Any, Edge], None]) -> str:
        """Return the name of a copy of a function that computes flags for `finish` to use."""
        new_name, library = f"{name}{finish.__name__}", self._library
        if new_name not in library.functions:
            original = library.functions[name]
            header = protos.FunctionDef(
                signature=original.signature, attr=original.attr, arg_attr=original.arg_attr
            )
            if "_input_shapes" in header.attr:
                del header.attr["_input_shapes"]
            body = serialization.from_function_def(original, library)[0]
            flags = Node(name, protos.NodeDef()).derive(ARGUMENT, (), T=bool_)
            flags.node.name = header.signature.input_arg.add(name="faults", type=bool_.number).name
            body.arguments.append(flags.node)
            finish(body, header.signature, self._check_body(body, flags))
            library.functions[new_name] = serialization.to_function_def(
                body, new_name, header, library
            )
        return new_name

    def _check_body(self, body: Dataflow, flags: Edge) -> Edge:
        """Add each node's faults to the flags, and make each update depend on the flags so far."""
        # A check that needs an update's result comes after those that do not, so that their faults
        # can still stop that update.
        depths = self._update_depths(body)
        checked = [n for n in depths if is_checked(n) or self.holds(n, is_checked)]
        checked.sort(key=lambda node: (is_update(node), depths[node]))
        for node in Dataflow([], [*checked, *body.roots()]).nodes():
            if is_checked(node):
                flags = node.derive("LogicalOr", [flags, fault_conditions.flags(node)])
            if is_update(node):
                skip_update(node, _any(flags))
            elif self.holds(node, is_checked) or self.holds(node, is_update):
                flags = self.pass_flags(node, flags)
        return flags

    def _update_depths(self, body: Dataflow) -> dict[Node, int]:
        """Return for each node the most updates on any path to it, counting its own."""
        depths: dict[Node, int] = {}
        for node in body.nodes():
            sources = [*(edge.node for edge in node.inputs), *node.controls]
            depth = max((depths.get(source, 0) for source in sources), default=0)
            depths[node] = depth + (is_update(node) or self.holds(node, is_update))
        return depths


def _any(flags: Edge) -> Edge:
    return flags.node.derive("Any", [flags, flags.node.derive_constant(0)])


def _function_attr(name: str) -> Any:
    return protos.AttrValue(func={"name": name})


def _extended_shapes(node: Node) -> dict[str, Any]:
    known = node.attr("output_shapes") if "output_shapes" in node.definition.attr else None
    if not known:
        return {}
    listed = [shape_attr(shape).shape for shape in (*known, (len(FAULTS),))]
    return {"output_shapes": protos.AttrValue(list={"shape": listed})}


def _return_flags(body: Dataflow, signature: Any, flags: Edge) -> None:
    signature.output_arg.add(name="all_faults", type=bool_.number)
    body.outputs.append(flags)


def _only_flags(body: Dataflow, signature: Any, flags: Edge) -> None:
    del signature.output_arg[:], body.outputs[:], body.targets[:]
    _return_flags(body, signature, flags)


def _stop_on_flags(body: Dataflow, signature: Any, flags: Edge) -> None:
    is_sound = flags.node.derive("LogicalNot", [_any(flags)])
    body.outputs[0] = flags.node.derive("LogicalAnd", [body.outputs[0], is_sound])
