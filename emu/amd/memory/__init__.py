"""Memory instructions. One step turns each lane's address into a checked pointer, and another moves data."""
