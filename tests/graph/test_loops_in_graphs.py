import numpy as np

import autograd_lab as al
from autograd_lab import nn
from tests.support import close


def test_a_layer_with_a_loop_and_dropout_can_be_taken_from_one_graph_into_another():
    layer, x = nn.RNN(2, 2, num_layers=2, dropout=0.5), np.ones((3, 4, 2), np.float32)
    graph = al.Graph(layer(al.input("x", (3, None, 2)))[0])
    scan = graph.nodes[graph.tensors[graph.outputs[None]].node]
    part = al.Graph(graph.tensor(scan.id, scan.outputs.index(graph.outputs[None])))
    close(part.compile().predict(x), layer.eval()(x)[0].value, 1e-6)
