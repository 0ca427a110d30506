"""The graph as data: tables of nodes, edges and tensors that can be inspected and edited."""
