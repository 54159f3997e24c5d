"""The service: its latency, its idle cost, and its behaviour under faults."""
