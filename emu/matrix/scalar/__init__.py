"""The scalar path: one output element at a time. It is the definition of every arithmetic."""
