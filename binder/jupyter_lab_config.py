c = get_config()  # noqa: F821 - Jupyter provides it

c.LabApp.default_url = "/lab/tree/notebooks/00_index.ipynb"

# Keeps a learner from opening the assignments' solutions by accident. It is no lock.
c.ContentsManager.hide_globs = ["source", "__pycache__"]
