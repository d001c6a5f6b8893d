# The same scripts as .ci/run. This workflow has not been run on GitHub yet.
name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:
    inputs:
      cuda:
        description: The CUDA extra that suits the GPU runner's driver
        type: choice
        options: [cuda13, cuda12]
        default: cuda13

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        script: [test, lint, docs, wheel]
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # ci/wheel installs from a git URL
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: ci/${{ matrix.script }}

  gpu:
    if: github.event_name == 'workflow_dispatch' # started by hand, since it needs a card
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: ci/install
      - run: .venv/bin/python -m pip install --editable ".[${{ inputs.cuda }}]"
      - run: ci/gpu --seconds 900
        env:
          PYTHON: .venv/bin/python
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: gpu
          path: build/gpu.json
