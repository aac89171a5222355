"""Plain records of targets, forms, layouts and number formats, and the syntax of assembly."""
