"""Reading a page as a browser would, and made-up contents for one."""

from html.parser import HTMLParser

import numpy as np

HOSTILE = "</svg></title><script>alert(1)</script><img src=x onerror='y'>\"{{ 7 * 7 }}&amp;"
_TAGS = """html head meta title style body main h1 h2 p b br small span div bdi dl dt dd details summary
table tr th td figure figcaption svg g rect line polyline circle text"""


class Page(HTMLParser):
    """It must hold nothing that runs or loads."""

    def __init__(self, html):
        super().__init__()
        self.text, self.plots = "", []
        self.feed(html)
        self.text = " ".join(self.text.split())
        assert "url(" not in html
        assert "@import" not in html

    def handle_starttag(self, tag, attributes):
        assert tag in _TAGS.split()
        for name, value in attributes:
            assert name not in ("src", "href") and not name.startswith("on")
            assert "nan" not in value
            self.plots += [value] * (name == "aria-label")
        self.text += " " * (tag not in ("bdi", "b", "span"))

    def handle_data(self, data):
        self.text += data * (self.lasttag != "style")


def profile_of(ivs, *, reach=0.01, name="column {}", label="bin {}"):
    """The provider has a column for each IV, and the client one. `reach` is None for exact figures."""
    draw = np.random.default_rng(0)

    def around(value):
        return reach and [max(value - reach, 0), value + reach]

    def column(owner, number, iv):
        rates = 0.1 * np.exp(np.linspace(-1, 1, 12) * iv**0.5 + draw.normal(size=12) / 20)
        bins = [
            {"label": label.format(place), "kind": "range" if place else "missing", "count": 700}
            | {"good": 700 * (1 - rate), "bad": 700 * rate, "bad_rate": rate, "woe": np.log(0.1 / rate)}
            for place, rate in enumerate(rates)
        ]
        figures = {"iv": iv, "ks": iv**0.5 / 3, "psi": 0.4 if number == 1 else 0.01}
        intervals = {f"{key}_interval": around(value) for key, value in figures.items()}
        more = {"missing_rate": 1 / 12, "psi_by_segment": [figures["psi"], None], "bins": bins}
        return {"owner": owner, "name": name.format(number), **figures, **intervals, **more}

    segment = {
        "rows": 5000,
        "matches": 4200,
        "hit_rate": 0.84,
        "hit_rate_interval": around(0.84),
        "bad_rate": 0.1,
    }
    segments = [{**segment, "name": label.format(place)} for place in range(2)]
    columns = [column("provider", *own) for own in enumerate(ivs)] + [column("client", len(ivs), 0.2)]
    return {
        **dict.fromkeys(("provider", "label", "positive", "by"), name.format("")),
        "join": "0" * 32,
        "version": "1" * 32,
        "exact": not reach,
        "privacy": {"epsilon": 5, "delta": 1e-6, "rho": 0.46, "deviation": 4.2},
        "notes": [],
        "providers": [{**segment, "name": name.format(""), "owner": "provider", "segments": segments}],
        "columns": sorted(columns, key=lambda own: -own["iv"]),
    }
