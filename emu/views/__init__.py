"""Pictures of what the rooms below hold or measure."""
