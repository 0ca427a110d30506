"""The intermediate representation (IR): flat lists of steps. Start reading at `block.py`."""
