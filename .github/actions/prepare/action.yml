name: Prepare
description: Sets up Python, room for torch's CUDA libraries, and the kernel cache.

inputs:
  python:
    description: Python's version. Each has kernels of its own in the cache.
    required: true

runs:
  using: composite
  steps:
    - run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      shell: bash
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python }}
    - uses: actions/cache@v4
      with:
        path: ~/.cache/gems
        key: cubins-${{ inputs.python }}-${{ hashFiles('triton_src/**') }}
        restore-keys: cubins-${{ inputs.python }}-
