"""Executors carry a step to the shards, wherever those live, and bring back the replies."""
