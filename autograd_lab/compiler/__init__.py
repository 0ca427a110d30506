"""From a graph to a block that is ready for a back end. Start reading at `lowering.py`."""
