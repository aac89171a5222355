"""All that talks to an NVIDIA GPU or to Triton."""
