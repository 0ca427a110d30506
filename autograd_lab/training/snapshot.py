"""All that training changes, kept so that it can be put back."""

from autograd_lab.compiler.program import Program
from autograd_lab.core.leaves import Variable
from autograd_lab.core.randomness import generator


class Snapshot:
    """The weights, the running statistics, the optimizer's state and the random stream."""

    def __init__(self, program: Program) -> None:
        graph, optimizer = program.graph, program.optimizer
        assert optimizer is not None
        # Other stored tensors, such as a penalty's rate, are the user's to change between runs.
        statistics = graph.view(graph.nodes_of_type("batch_norm")).producers()
        variables = [optimizer.step_counter, *(x for x in statistics if isinstance(x, Variable))]
        for parameter in optimizer.parameters:
            variables += [parameter, *optimizer.state(parameter).values()]
        self._arrays = {variable: variable.value for variable in variables}
        self._stream = generator.bit_generator.state

    def restore(self) -> None:
        for variable, array in self._arrays.items():
            variable.value = array
        generator.bit_generator.state = self._stream
