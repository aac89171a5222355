"""What users look at: tables and pictures of layouts, explanations, comparisons and the explorer page.

Start at `places.py`, which answers questions about a layout, and `table.py`, which every view fills.
`derivation.py` turns the scalar path's trace into what `explanation.py` prints.
"""
