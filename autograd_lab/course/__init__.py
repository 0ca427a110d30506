"""What the `autograd-lab` command and the assignments' checks need. It holds no solution."""
