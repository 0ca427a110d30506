"""Goes through the tensors behind a result and writes each, inside Ifs and Scans where needed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from autograd_lab.core.arrays import INT64
from autograd_lab.core.dims import is_same_size
from autograd_lab.core.guards import Merge, OrElse, Switch
from autograd_lab.core.leaves import Placeholder
from autograd_lab.core.op import Op
from autograd_lab.core.ordering import topological_order
from autograd_lab.core.registry import OPS
from autograd_lab.core.several import Pick
from autograd_lab.core.tensor import Guard, Tensor
from autograd_lab.errors import GraphError
from autograd_lab.files.onnx_export_layers import Layer, as_onnx_layer
from autograd_lab.files.onnx_export_ops import RULES
from autograd_lab.files.onnx_writer import Writer
from autograd_lab.ir.block import Step
from autograd_lab.ir.building import Replay
from autograd_lab.ops.draws import Draw, Keep
from autograd_lab.ops.filling import ones
from autograd_lab.ops.modes import Mode
from autograd_lab.ops.selection import Mask, Where
from autograd_lab.ops.state import Write
from autograd_lab.transforms.checkpoint import Checkpoint
from autograd_lab.transforms.loop import Scan

STRUCTURE = (Merge, Scan, Pick)  # these need no rule: they become the Ifs and the Scans


class Inlining(Replay):
    """An exported model is never differentiated, so a checkpoint is just its steps."""

    def apply(self, step: Step) -> Any:
        if isinstance(op := step.op, Checkpoint):
            return Inlining(op.body.inputs, map(self.__getitem__, step.inputs)).results(op.body)
        return super().apply(step)


class LoopBody(NamedTuple):
    inputs: list[Tensor]
    results: dict[int, Tensor]  # by position: the carries, and the rows that something reads


def _is_built_in(op: Op) -> bool:
    return type(op) in (OPS.get(op.name), Scan, Pick)


def _pinned_mode(flag: Tensor) -> bool | None:
    """What a mode flag is in evaluation, or None if this is some other tensor."""
    while isinstance(flag.op, Switch):
        flag = flag.inputs[0]
    return flag.op.training if isinstance(flag.op, Mode) else None


def _passed_through(tensor: Tensor) -> Tensor | None:
    """The tensor that this one equals in evaluation mode, if it only matters in training."""
    match tensor.op, tensor.inputs:
        case Write(), (result, *_):
            return result
        case Mask(), (x, Tensor(op=Keep(), inputs=(_, flag, _))) if _pinned_mode(flag) is False:
            return x
        case Keep(), (_, flag, _) if _pinned_mode(flag) is False:
            return ones(tensor.shape, bool)
        case Where(), (flag, a, b) if (training := _pinned_mode(flag)) is not None:
            chosen = a if training else b
            return chosen if chosen.shape == tensor.shape else None
    return None


class Exporter(Writer):
    def __init__(
        self, inputs: dict[str, Tensor], outputs: list[str], labels: dict[Tensor, str | None]
    ) -> None:
        super().__init__(inputs, outputs)
        self.labels = labels  # the graph's names for its tensors
        self.layers: dict[Tensor, Layer | None] = {}
        self.bodies: dict[Tensor, LoopBody] = {}
        self.draws: dict[Tensor, str] = {}

    def layer(self, tensor: Tensor) -> Layer | None:
        """The one ONNX node that gives this tensor, or None if it goes by its op's rule."""
        if tensor not in self.layers:
            layer = as_onnx_layer(tensor) if tensor.call and _is_built_in(tensor.call[0]) else None
            if not layer and (same := _passed_through(tensor)) is not None:
                layer = Layer("Identity", [same], {})
            self.layers[tensor] = layer
        return self.layers[tensor]

    def needs(self, tensor: Tensor) -> Sequence[Tensor]:
        layer = self.layer(tensor)
        return [x for x in layer.operands if isinstance(x, Tensor)] if layer else tensor.inputs

    def unwritten(self, roots: Sequence[Tensor]) -> list[Tensor]:
        """All that the roots need and this scope does not have, each after its inputs."""
        return topological_order(roots, lambda tensor: tensor not in self.known, self.needs)

    def survey(self, roots: Sequence[Tensor]) -> None:
        """Refuse what ONNX cannot hold, and find out which outputs of each loop are read."""
        tensors = [x for x in self.unwritten(roots) if not self.layer(x)]
        ops = [tensor.op for tensor in tensors if tensor.op is not None]
        if custom := sorted({op.name for op in ops if not _is_built_in(op)}):
            raise GraphError(
                f"ONNX cannot hold the Python code of a custom op: {', '.join(custom)}. "
                "Write it in built-in ops."
            )
        if random := sorted({op.name for op in ops if isinstance(op, Draw)} - RULES.keys()):
            raise GraphError(f"of al.random, only normal and uniform are exported, not {random}")
        lacking = {
            (x.call[0] if x.call else x.op).name
            for x in tensors
            if x.op is not None and x.op.name not in RULES and not isinstance(x.op, STRUCTURE)
        }
        if lacking:
            raise GraphError(
                f"ONNX has no op for {', '.join(sorted(lacking))}. Compute that outside the "
                "model, and pass the result in."
            )
        read = defaultdict[Tensor, set[int]](set)
        for tensor in tensors:
            if isinstance(tensor.op, Pick):
                read[tensor.inputs[0]].add(tensor.op.position)
        for loop, positions in read.items():
            assert isinstance(loop.op, Scan)
            block = loop.op.body
            inputs: list[Tensor] = [Placeholder(None, x.shape, x.dtype, "") for x in block.inputs]
            results = Inlining(block.inputs, inputs).results(block)
            kept = {i: results[i] for i in sorted({*range(loop.op.carries), *positions})}
            self.bodies[loop] = LoopBody(inputs, kept)
            self.survey(list(kept.values()))

    def write(self, root: Tensor, facts: Guard) -> str:
        """Write `root` where the predicates are as in `facts`. Deeper branches wait for a merge."""
        for tensor in self.unwritten([root]):
            if tensor.guard <= facts:
                self.known[tensor] = self.write_one(tensor, facts)
        return self.known[root]

    def write_one(self, tensor: Tensor, facts: Guard) -> str:
        if tensor.op is None:
            trainable = tensor.role == "parameter" or tensor.requires_grad
            wish = self.labels.get(tensor) or str(tensor.role)
            return self.store(tensor.value, wish, trainable)
        if layer := self.layer(tensor):
            if layer.kind == "Identity":
                return self.name(layer.operands[0])
            return self.add(layer.kind, *layer.operands, **layer.attributes)
        if isinstance(tensor.op, Merge):
            return self.write_merge(tensor, facts)
        if isinstance(tensor.op, Scan):
            self.write_scan(tensor.op, tensor)
            return ""  # only its outputs have names
        if isinstance(tensor.op, Pick):
            return self.known[tensor.inputs[0], tensor.op.position]
        result = RULES[tensor.op.name](self, tensor.op, tensor, *tensor.inputs)
        name = self.write(result, facts) if isinstance(result, Tensor) else result
        if isinstance(tensor.op, Draw) and self.draws.setdefault(tensor, name) != name:
            raise GraphError(
                "a random op lies on a branch with several results, and each If would draw its own "
                "numbers. Draw outside the branch. For a dropout, leave `training` unset."
            )
        return name

    def write_scan(self, op: Scan, loop: Tensor) -> None:
        inputs, results = self.bodies[loop]
        carries, sequences, shared = op.split([self.name(x) for x in loop.inputs])
        own_carries, own_rows, own_shared = op.split(inputs)
        stacked = list(results.values())[op.carries :]
        if is_same_size(op.length, 0):  # a runtime could not tell the shape of a row
            names = [*carries, *(self.full((0, *y.shape), 0, y.dtype) for y in stacked)]
        else:
            if not sequences:  # a Scan takes its length from a sequence
                sequences, own_rows = [self.arange(op.length)], [Placeholder(None, (), INT64, "")]
            self.known.update(zip(own_shared, shared))  # the body reads them from outside
            write = partial(self.write, facts=frozenset())
            body = self.subgraph("body", [*own_carries, *own_rows], [*results.values()], write)
            settings = {"body": body, "num_scan_inputs": len(sequences)}
            if op.reverse:
                settings["scan_input_directions"] = [1] * len(sequences)
                settings["scan_output_directions"] = [1] * len(stacked) or None
            names = self.add_several("Scan", len(results), *carries, *sequences, **settings)
        self.known.update({(loop, position): name for position, name in zip(results, names)})

    def write_merge(self, merge: Tensor, facts: Guard) -> str:
        """Ask one predicate after another, in nested Ifs, until it is certain what is alive."""
        possible = [x for x in merge.inputs if all((p, not s) not in facts for p, s in x.guard)]
        if open_questions := [p for part in possible for p, _ in part.guard - facts]:
            # The oldest cannot itself lie on a branch that is still open.
            predicate = min(open_questions, key=lambda tensor: tensor.serial)
            flag = self.write(predicate, facts)
            true, false = (
                self.subgraph(
                    "branch", [], [merge], partial(self.write_merge, facts=facts | {fact})
                )
                for fact in [(predicate, True), (predicate, False)]
            )
            return self.add_several("If", 1, flag, then_branch=true, else_branch=false)[0]
        if len(possible) != 1 and not isinstance(merge.op, OrElse):
            raise GraphError(
                f"a merge could have {len(possible)} live inputs, and an If has exactly one. "
                "Merge opposite sides of one predicate tensor."
            )
        return self.write(possible[0], facts)
