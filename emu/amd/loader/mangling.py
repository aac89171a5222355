"""The parameters' types in a C++ kernel's mangled name."""

import re

from pycxxfilt import itanium_demangle

_LONGEST_SYMBOL = 2**14  # The demangler recurses, on the C stack.
_OPERATOR = re.compile(r" [<>=]+ ")  # In a template's argument, where it is no bracket.
_PUNCTUATION = re.compile(r"[<>()\[\]{},]")


def parameter_types(symbol: str) -> list[str]:
    """As C++ spells them, with typedefs and template parameters resolved. Empty for other names."""
    if not (symbol.startswith("_Z") and symbol.isascii() and len(symbol) <= _LONGEST_SYMBOL):
        return []
    try:  # A static kernel may have a suffix after a dot, and a template a constraint at its end.
        signature = (itanium_demangle(symbol.partition(".")[0]) or "").partition(" requires ")[0]
    except ValueError:
        return []
    signature = _OPERATOR.sub(" ? ", signature)
    types, depth, stop = list[str](), 0, len(signature) - 1
    for mark in reversed(list(_PUNCTUATION.finditer(signature))):
        depth += (mark[0] in ">)]}") - (mark[0] in "<([{")
        if (mark[0], depth) in ((",", 1), ("(", 0)):
            types.insert(0, signature[mark.end() : stop].strip())
            stop = mark.start()
        if not depth:
            return types
    return []
