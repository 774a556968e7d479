"""Lloyd's algorithm and local search."""
