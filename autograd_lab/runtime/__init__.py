"""Programs: they check the data, keep what they have compiled, and commit each step whole."""
