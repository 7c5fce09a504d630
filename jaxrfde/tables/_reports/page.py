"""A report as HTML. Every text from a table goes through `escaped`."""

from collections.abc import Iterable
from importlib import metadata
from typing import Any

from jaxrfde.tables._reports.plots import OTHER, REAL, column_plot, escaped, pair_plot

_RULES_HEADER = "Rule", "Real rows that break it", "Other rows"
_STYLE = """
.jaxrfde {font: 15px/1.45 system-ui, sans-serif; color: #1c1c1c; background: #fff;
  max-width: 1000px; margin: auto; padding: 16px; overflow-wrap: anywhere}
.jaxrfde h1 {font-size: 22px; line-height: 1.3}
.jaxrfde h2 {font-size: 17px; margin-top: 28px}
.jaxrfde table {border-collapse: collapse}
.jaxrfde td, .jaxrfde th {text-align: left; padding: 4px 18px 4px 0; border-bottom: 1px solid #ddd;
  overflow-wrap: break-word}
.jaxrfde figure {display: inline-block; vertical-align: top; margin: 8px 20px 8px 0; width: 300px}
.jaxrfde svg {font-size: 11px; display: block}
.jaxrfde small {color: #555}
"""


def whole(content: str) -> str:
    policy = "default-src 'none'; style-src 'unsafe-inline'"
    return (
        '<!doctype html>\n<html lang="en"><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>A comparison of two tables</title>\n{content}\n</html>\n"
    )


def body(verdict: str, figures: list[tuple[str, ...]], details: Any, utility: Any) -> str:
    from jaxrfde.tables._reports.chance import FALSE_ALARMS, TOLERANCE  # which loads SciPy

    sizes = zip(details.sizes, ("real", "other", "held-out"), strict=False)
    real = "held-out real" if details.sizes[2:] else "real"
    coloured = lambda name, colour: f'<b style="color: {colour}">{name}</b>'
    both = f"{coloured(real, REAL)} and the {coloured('other', OTHER)} {details.unit}"
    changes = {details.names[change.columns[0]]: change for change in details.changes}
    outcome = lambda finding: f"{'A leak' if finding.is_leak else 'Within chance'}: {finding.words}"
    findings = [(each.name, spell_p(each.p_value), outcome(each)) for each in details.findings]
    skipped = [(str(name), why) for name, why in details.reasons.items()]
    rules = sorted(details.rules, key=lambda rule: -rule.in_other)
    rules = [(rule.words, f"{rule.in_frame:.2%}", f"{rule.in_other:.2%}") for rule in rules]
    parts = [
        f"<h1>{escaped(verdict)}</h1>",
        f"<p>{', '.join(f'{n:,} {name}' for n, name in sizes)} {details.unit}.",
        escaped(details.holders),
        f"Made by jaxrfde {metadata.version('jaxrfde')}. Brackets hold 95% intervals.</p>",
        "<h2>The guarantee</h2>",
        f"<p>{escaped(details.guarantee)}</p>",
        "<h2>What is given away</h2>",
        f"<p>The threshold of a leak is over {TOLERANCE} times the hits that chance gives, with a"
        f" p-value under {FALSE_ALARMS}. Each is corrected for all the attacks.</p>",
        _table(("Attack", "p-value", "Found"), findings),
        "<h2>Detection and nearness</h2>",
        _table(("Test", "Result", "Meaning", "Threshold"), figures),
        *_of_columns(details),
        *([] if utility is None else _of_utility(utility)),
        "<h2>Columns that were not compared</h2>",
        _table(("Column", "Why"), skipped) if skipped else "<p>None.</p>",
        "<h2>Columns, the most changed first</h2>",
        f"<p>The {both}. A distance is the share of them that would have to move, beyond chance.",
        *(column_plot(histogram, changes[histogram.name]) for histogram in details.histograms),
        "<h2>Pairs that go together differently</h2>",
        f"<p>The colour shows which is commoner, of the {both}." if details.pairs else "<p>None.",
        *(pair_plot(pair, details.names) for pair in details.pairs),
        "<h2>Rules of the real table</h2>",
        _table(_RULES_HEADER, rules) if rules else "<p>None was found.</p>",
        "<p><small>Keys and rare labels are not shown. No test can prove that a copy is private."
        + " Nearness, membership and inference need held-out rows." * (not details.sizes[2:])
        + "</small></p>",
    ]
    # A notebook would otherwise typeset what lies between two dollar signs.
    opening = f'<div class="jaxrfde tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>'
    return "\n".join([opening, *parts, "</div>"])


def _of_columns(details: Any) -> list[str]:
    from jaxrfde.tables._reports.inferring import NEAR, NOTABLE

    changes = sorted(details.changes, key=lambda change: change.columns)
    rows = [
        [name, f"{change.distance:.1%}", spell_p(change.p_value)]
        for name, change in zip(details.names, changes, strict=True)
    ]
    header, about = ["Column", "Distance", "p-value"], ""
    if details.inferences:
        header += ["Members", "Strangers", "Advantage", "Past the threshold"]
        about = (
            "<p>Someone who knows a person's other cells guesses each column from the nearest row"
            " of the other table. These are the right guesses: for members of the real table, and"
            f" for the held-out strangers. A number is right within {NEAR:.0%} of the ranks. The"
            f" threshold is an advantage that is surely over {NOTABLE:.0%}.</p>"
        )
    for row, each in zip(rows, details.inferences, strict=False):
        row += [f"{each.members:.1%}", f"{each.strangers:.1%}", each.advantage.spelled("+.1%")]
        row.append("Yes" if each.is_notable else "No")
    title = "Every column" + ", and what can be inferred of it" * bool(about)
    return [f"<h2>{title}</h2>", about, _table(header, rows)]


def _of_utility(utility: Any) -> list[str]:
    tested = "held-out real rows" if utility.is_unseen else "real rows that its maker may have seen"
    scores = [("The other table", utility.other.spelled()), ("Real rows", utility.real.spelled())]
    rows = [
        (
            each.term,
            each.real.spelled(".3g"),
            each.other.spelled(".3g"),
            "Yes" * each.agrees or "No",
        )
        for each in utility.coefficients
    ]
    return [
        f"<h2>Predicting {escaped(utility.target)}</h2>",
        f"<p>Boosted trees, tested on {tested}.</p>",
        _table(("Trained on", utility.metric), scores),
        f"<p>{escaped(utility.regression)}. A number counts in standard deviations, and a label"
        " against the commonest. Two agree if chance explains their difference, at 5%.</p>",
        _table(("Term", "Real", "Other", "Agree"), rows),
    ]


def spell_p(p_value: float) -> str:
    return "under 0.0001" if p_value < 1e-4 else f"{p_value:.2g}"


def _table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    row = lambda tag, cells: "".join(f"<{tag}>{escaped(cell)}</{tag}>" for cell in cells)
    lines = [row("th", header), *(row("td", cells) for cells in rows)]
    return f"<table><tr>{'</tr><tr>'.join(lines)}</tr></table>"
