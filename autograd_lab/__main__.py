"""`python -m autograd_lab` is the `autograd-lab` command, for when that is not on the PATH."""

from autograd_lab.cli import main

if __name__ == "__main__":
    main()
