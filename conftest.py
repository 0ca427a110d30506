import os

# Test processes and their kernels run side by side. If each also starts a BLAS thread for every
# core, the threads wait for each other, and a cell of ten seconds takes minutes.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
