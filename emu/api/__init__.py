"""What users call: thin, documented shells over the rooms below."""
