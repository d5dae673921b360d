"""Escaping text so that pdfLaTeX prints it as it is, in any font encoding and with no further package."""

import unicodedata

_SPELLED = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*-"},  # no argument of \\, and no dash of two
    **{character: f"\\ensuremath{{{character}}}" for character in "<>|"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "\N{MINUS SIGN}": "$-$",
    "≤": r"$\leq$",
    "≥": r"$\geq$",
    "∞": r"$\infty$",
}
_KNOWN = "ßøØłŁæÆœŒ±°µ²³·\N{MULTIPLICATION SIGN}\N{EN DASH}\N{EM DASH}\N{RIGHT SINGLE QUOTATION MARK}“”…→"
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"


def escaped(text: str) -> str:
    return "".join(map(_character, unicodedata.normalize("NFC", text)))


def as_math(number: str) -> str:
    """Rewrite a formatted number for math mode, where a comma adds a space and an e is a variable."""
    digits, _, exponent = number.replace(",", "{,}").partition("e")
    return rf"{digits}{{\times}}10^{{{int(exponent)}}}" if exponent else digits


def _character(character: str) -> str:
    if character in _SPELLED or character.isascii() or character in _KNOWN:
        return _SPELLED.get(character, character)
    name = unicodedata.name(character, "")
    if character in _GREEK:
        letter = name.split()[-1].lower().replace("lamda", "lambda")
        return f"$\\{letter.title() if character.isupper() else letter}$"
    accented = (
        character < "\u0180" and len(unicodedata.normalize("NFD", character)) > 1 and "OGONEK" not in name
    )
    return character if accented else f"{{[}}U+{ord(character):04X}{{]}}"
