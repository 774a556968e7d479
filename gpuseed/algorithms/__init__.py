"""Each algorithm, written once for every backend and source of rows."""
