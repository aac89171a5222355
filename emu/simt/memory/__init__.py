"""Memory accesses. `slots.py` turns addresses into checked pointers, and `transfers.py` moves data."""
