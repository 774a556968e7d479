"""AFK-MC², K-MC², and exact and greedy k-means++."""
