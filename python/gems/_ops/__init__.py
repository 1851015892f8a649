"""One module for each operator: its function, its vmap, DTensor and FLOP rules, and its calls.

The build finds the modules, and exports from `gems` what each one names in `__all__`.
"""
