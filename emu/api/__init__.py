"""What users call: documented shells that check their arguments and call the packages below.

Start at `instruction.py` for one matrix instruction, `wave.py` for assembly on registers,
`kernel.py` for whole kernels and `matmul.py` for whole products.
"""
