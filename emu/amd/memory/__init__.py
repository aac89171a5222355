"""Memory instructions. One step turns each lane's address into a checked pointer, and another moves data.

Start with `decode.py`, which has each kind's spelling, and then `addresses.py`.
"""
