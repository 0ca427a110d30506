"""A back end turns a block into something that runs fast. Its tricks are its own affair."""
