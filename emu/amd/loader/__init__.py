"""From what a compiler produced to the decoded lines of one kernel."""
