"""The state of a wave, and the native loop that runs instructions on it."""
