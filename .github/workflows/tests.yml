name: Tests

on:
  push:
    branches: ["**"]
  pull_request:

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"]
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - run: python -m pip install -e ".[test,dev,nifti,itk,geo,coco,dask]"
      - run: ruff check . && ruff format --check . && lint-imports
      # The research data sets may not be shared, so the tests that need them skip here.
      - run: python -m pytest -m "slow or not slow"
