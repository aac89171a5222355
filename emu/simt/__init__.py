"""The engine that runs decoded instructions on waves of lanes. It knows no vendor's assembly.

Start with `instruction.py`, which is what a front end makes of a line, and `program.py`, which is all
else that a front end gives. `steps.py` has the threaded code that instructions become, `linker.py` lays
it out with the steps of the analysis passes in `passes.py`, and `scheduler.py` runs it.
"""
