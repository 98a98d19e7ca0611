# Copy this to .github/workflows/, and change the three lines marked EDIT.
# It records the calls that your tests make to your library, checks them on each backend, and publishes one page.
name: Array API compatibility

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # EDIT: the name that your library is imported by.
  LIBRARY: mylib
  # EDIT: where xpgrad is installed from, as a path or a git+https:// address.
  XPGRAD: ./third_party/xpgrad
  # Commit a run's matrix.json here, and only regressions will fail. Without it, any failed cell does.
  BASELINE: compat-baseline.json

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.13"]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install
        # EDIT: your library, with what its tests need.
        run: |
          pip install ".[test]"
          case "$XPGRAD" in
            *://*) pip install "xpgrad[pytest,strict,dpnp] @ $XPGRAD" ;;
            *) pip install "${XPGRAD}[pytest,strict,dpnp]" ;;
          esac
      - name: Test, and check every backend
        run: |
          options=(--xpgrad-check="$LIBRARY" "--xpgrad-backends=numpy,strict,dpnp")
          if [ -f "$BASELINE" ]; then options+=(--xpgrad-baseline="$BASELINE"); fi
          pytest "${options[@]}" --xpgrad-output=results/py${{ matrix.python }}.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: results-${{ matrix.python }}
          path: results/

  page:
    needs: check
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: pip install "$XPGRAD"
      - uses: actions/download-artifact@v4
        with:
          pattern: results-*
          path: results
          merge-multiple: true
      - name: Merge
        # Status 1 means failed cells, which the first job has already judged.
        run: |
          xpgrad matrix results/*.json -o page/matrix.json -o page/index.html -o page/matrix.md || [ $? -eq 1 ]
          cat page/matrix.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: compatibility-matrix
          path: page/
