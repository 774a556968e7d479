"""X as arrays, files and shards, read in place or in slabs."""
