"""Where X lives: in memory, streamed in slabs, or sharded."""
