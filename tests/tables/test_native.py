"""A large file gives the same columns, or the same error, whether it is parsed natively or row by row."""

import numpy as np
import pandas as pd
import pytest

import integrand as ig
from integrand.tables import native, read_table, reading

RNG, ROWS = np.random.default_rng(0), 400
DATA = pd.DataFrame({"id": [f"{i:04}" for i in range(ROWS)], "x": RNG.normal(size=ROWS).round(5), "note": "consumer"})
DATA = DATA.assign(site=RNG.choice(["Zürich", "York, N", "NA", "None"], ROWS), k=RNG.integers(9, size=ROWS))
DATA["code"] = [f"{i // 20}.{i % 20 + 1}" for i in range(ROWS)]
CLEAN = DATA.to_csv(index=False, lineterminator="\n")
LINES = CLEAN.splitlines(keepends=True)


def with_line(line, at=300):
    return "".join([*LINES[:at], line + "\n", *LINES[at:]])


REGULAR = {
    "clean": CLEAN,
    "windows": ("\ufeff" + CLEAN.replace("\n", "\r\n") + "\r\n").encode(),
    "no last newline": CLEAN.rstrip(),
    "european": DATA.to_csv(index=False, sep=";", decimal=",").encode("cp1252"),
    "utf-16 and tabs": DATA.to_csv(index=False, sep="\t").encode("utf-16"),
    "all quoted": DATA.to_csv(index=False, quoting=1),
    "title": "# exported, today\n\nA title\n" + CLEAN,
    "gap": with_line("1,NA,a,b,,1.1"),
    "word for a gap": with_line("1,missing,a,b,1,1.1"),
    "bad cell": with_line("1,<0.5,a,b,1,1.1"),
    "stray comma": with_line('1,"1,234",a,b,1,1.1'),
    "stray point": DATA.to_csv(index=False, sep=";", decimal=",") + "1;1.234;a;b;1;1\n",
    "closing statistic": CLEAN + "SD,1.0,,,,\n",
    "unlabelled sum": CLEAN + f",{DATA.x.sum():.5f},,,{DATA.k.sum()},\n",
}
IRREGULAR = {
    "long row": with_line("1,2,3,a,b,1,1.1"),
    "short and long rows": with_line("1,2,a,b,1\n1,2,3,a,b,1,1.1"),
    "blank line": with_line(""),
    "empty row": with_line(",,,,,"),
    "second header": with_line(LINES[0].rstrip()),
    "two lines in a cell": with_line('1,0.5,"a\nb",b,1,1.1'),
    "open quote": with_line('1,0.5,"a,b,1,1.1'),
    "total in another column": with_line(f"1,{DATA.x[:299].sum():.5f},Sub-Total,b,{DATA.k[:299].sum()},1.1"),
}


def outcome(path, **options):
    try:
        table = read_table(path, ["id", "x", "site", "k", "code"], **options).with_labels(["code"])
    except ig.DataError as error:
        return str(error)
    levels = {
        name: x.take(np.flatnonzero(x.codes >= 0)).levels()[0] for name, x in table.columns.items() if name != "x"
    }
    return [table.names, table.places.numbers, levels, [(x.kind, x.row_values()) for x in table.columns.values()]]


@pytest.mark.parametrize("name", [*REGULAR, *IRREGULAR])
@pytest.mark.parametrize("options", [{}, {"missing": ["1.1"], "decimal": "."}], ids=["", "options"])
def test_both_readers_agree(name, options, tmp_path, monkeypatch):
    content, path, gather, by_rows = (REGULAR | IRREGULAR)[name], tmp_path / "table", reading.gather, []
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    expected = outcome(path, **options)
    for module in (native, reading):
        monkeypatch.setattr(module, "HEAD_BYTES", 6000)
    monkeypatch.setattr(native, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(reading, "gather", lambda *given: by_rows.append(1) or gather(*given))
    np.testing.assert_equal(outcome(path, **options), expected)
    assert bool(by_rows) == (name in IRREGULAR)


@pytest.mark.parametrize(("term", "name"), [("(1 | code)", "1|code"), ("C(code)", "C(code)")])
def test_codes_that_look_like_measurements_at_the_top_stay_apart(term, name, tmp_path, monkeypatch):
    codes = [f"{i // 9}.{i % 9 + 1}" for i in range(1996)] + ["12.10"] * 4
    pd.DataFrame({"y": np.sin(np.arange(2000)).round(4), "code": codes}).to_csv(path := tmp_path / "table", index=False)
    for module in (native, reading):
        monkeypatch.setattr(module, "HEAD_BYTES", 6000)
    table = read_table(path)
    assert table["code"].texts is None
    assert {"12.1", "12.10"} <= set(ig.regression(f"y ~ {term}", table).statement(name).labels[0])
