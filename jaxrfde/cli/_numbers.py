"""Reads numbers as people write them: with either decimal mark, thousands, a currency or a %."""

import numpy as np
import pandas as pd

from jaxrfde.cli._options import Layout
from jaxrfde.cli._writing import SPACES, UNITS, Spelling, about, stray, tell

_PLAIN = r"-?[0-9]+(\.[0-9]+)?"
_DECIMAL_POINT = r"\.(?:[0-9]{1,2}|[0-9]{4,})$"  # one between thousands has three digits after it
CODE = r"(0[0-9]+|9[0-9]{15}|[0-9]{17,})"  # a number would lose its zeros, or its last digits
_PHONE_OR_IP = r"(\+[1-9][0-9 ]{8,}|[0-9]{3}([ .][0-9]{3}){2,}|([12]?[0-9]{1,2}\.){3}[0-9]{1,3})"
_LIST = r"(0|[1-9][0-9]*)(,(0|[1-9][0-9]*))*"
_NO_RESULT = r"(?i:none|nil|-?inf(inity)?|#.*[!?])"  # among numbers, these are no labels
_AROUND = f"([{SPACES}{UNITS}]*)"
_OWED = rf"^{_AROUND}(?:\( *([^()]*?) *\)|([0-9.,][^-]*?) ?-){_AROUND}$"  # (1.10) or 1.10-
_FEW_VALUES = 20  # distinct numbers, which may be labels like "8" beside "10+"


def parse(text: pd.Series, mark: str) -> pd.Series:
    """By this decimal mark. A cell that is no number is NaN."""
    if mark == "." and text.str.fullmatch(_PLAIN).all():  # most columns, and much the quickest
        return text.astype("float64[pyarrow]").astype(float)
    group = f"[{SPACES}{',' if mark == '.' else '.'}]"
    plain = rf"([0-9]+[{mark}]?[0-9]*|[{mark}][0-9]+)([eE][+-]?[0-9]+)?"
    grouped = rf"[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+([{mark}][0-9]+)?"
    unit = f"[{SPACES}]?[{UNITS}][{SPACES}]?"
    text = text.str.replace("−", "-").str.replace(_OWED, r"-\1\2\3\4", regex=True)
    is_number = text.str.fullmatch(f"([+-]?({unit})?|{unit}-)({plain}|{grouped})({unit})?")
    bare = text.where(is_number, "nan").str.replace(f"{group}|[{UNITS}]", "", regex=True)
    x = bare.str.replace(mark, ".").astype(float)
    return x.mask(text.str.contains("%"), (x / 100).round(15))


def are_quantities(text: pd.Series, layout: Layout) -> bool:
    """A column that is mostly numbers is held to that, so that a stray cell is reported."""
    text = text.loc[~text.str.fullmatch(_NO_RESULT)]
    if text.str.fullmatch(CODE).any() or text.str.fullmatch(_PHONE_OR_IP).all():
        return False
    is_marked = text.str.fullmatch(r"\([0-9]+\)|[0-9]+-").any()
    if is_marked and text.nunique() <= _FEW_VALUES and not text.str.contains(f"[.,{UNITS}]").any():
        return False  # such as the grades 2 and 2-
    if (by_point := parse(text, ".").notna()).all():
        return True
    by_comma, is_list = parse(text, ",").notna(), text.str.fullmatch(_LIST).all()
    if is_list and by_comma.all() and layout.sep == "," and layout.mark != ",":
        tell(about(text[~by_point], "is read as a label. For a number, use --decimal ','"))
        return False
    amounts = text.loc[by_point | by_comma]
    is_varied = amounts.nunique() > _FEW_VALUES or amounts.str.contains("[.,]").any()
    return bool(by_comma.all() or (not is_list and is_varied and 2 * len(amounts) > len(text)))


def read(text: pd.Series, layout: Layout) -> tuple[pd.Series, Spelling]:
    is_plain = text.str.fullmatch(_PLAIN).all() and text.str.contains(_DECIMAL_POINT).any()
    readings = {mark: parse(text, mark) for mark in layout.mark or ("." if is_plain else ".,")}
    mark = max(readings, key=lambda mark: readings[mark].count())
    x, rival = readings[mark], readings.get(",", readings[mark])
    if not np.isfinite(x).all():
        raise stray(text[~np.isfinite(x)], f"is no number with the decimal mark {mark!r}")
    units = text.str.replace(f"[^{UNITS}]", "", regex=True)
    unit = units.max()
    if (is_odd := (units != unit) & ((units != "") | (unit == "%"))).any():
        raise stray(text[is_odd], f"has another unit than {unit!r}")
    if rival.notna().all() and (rival != x).any():
        sign = "," if text.str.contains(",").any() else "."
        # Whatever writes 950 without decimals would not write 12.5 as 12.500.
        is_padded = text.str.contains(r"\.[0-9]{2}0").any() and (rival == x)[x != 0].any()
        doubts_points = layout.sep == ";" or unit == "€" or is_padded
        if (sign == "," and unit not in ("$", "£")) or (sign == "." and doubts_points):
            problem = "could have a decimal mark or a thousands separator; use"
            advice = f"--decimal {sign!r} or --thousands {sign!r}"
            raise ValueError(about(text[rival != x], f"{problem} {advice}"))
    is_whole = not text.str.contains(f"[{mark}eE%]").any() and (abs(x) <= 2**53).all()
    return x.astype("Int64" if is_whole else float), Spelling(None, mark, unit)
