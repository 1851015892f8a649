name: Wheel

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.12", "3.13"]
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/prepare
        with:
          python: ${{ matrix.python }}
      - uses: mamba-org/setup-micromamba@v2
      - run: make wheel TORCHES=all GEMS_WERROR=ON
      - run: .ci/check-torches .venv/bin/python dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-python${{ matrix.python }}
          path: dist/*.whl
          if-no-files-found: error
