"""One module per kernel family: its Triton source, and in `KERNELS` the variants to compile."""
