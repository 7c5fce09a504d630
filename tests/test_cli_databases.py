"""The command line on folders of tables, and on SQLite files."""

import contextlib
import sqlite3

import pandas as pd
import pytest

from tests.shop import LINKS, shop
from tests.test_cli import run
from tests.test_database import orphans

SCHEMA = """
CREATE TABLE "cus""tomers" (id INTEGER PRIMARY KEY, "select" TEXT NOT NULL, joined TEXT,
    age INTEGER CHECK (age % 5 <> 0), twice INTEGER AS (2 * age));
CREATE TABLE "the orders" (id INTEGER PRIMARY KEY, who INTEGER NOT NULL REFERENCES "cus""tomers",
    placed TEXT, total REAL, UNIQUE (who, placed));
CREATE INDEX by_total ON "the orders" (total);
CREATE VIEW large AS SELECT * FROM "the orders" WHERE total > 100;
"""
QUICKLY = "--effort", 0.02


def opened(path):
    return contextlib.closing(sqlite3.connect(path))


def write_folder(folder):
    folder.mkdir()
    for name, frame in shop(150).items():
        if name == "lines":
            frame.to_parquet(folder / "lines.parquet")
        else:
            frame.to_csv(folder / f"{name}.csv", index=False)
    (folder / "returns.csv").write_text("order_id,reason\n")
    return folder


@pytest.mark.slow
def test_a_folder_is_copied_to_a_folder_and_to_sqlite(tmp_path):
    data, model = write_folder(tmp_path / "shop"), tmp_path / "m.npz"
    flags = "--keep", "products", *(word for link in LINKS for word in ("--link", link))
    run("fit", data, "-o", model, *flags, *QUICKLY)
    assert LINKS[2] in run("info", model).stdout
    run("sample", model, "-n", 150, "-o", copy := tmp_path / "copy", "--where", "tier=gold")
    frames = {path.stem: pd.read_csv(path) for path in copy.iterdir()}
    assert frames.pop("returns").shape == (0, 2)
    assert {name: list(frame) for name, frame in frames.items()} == {
        name: list(frame) for name, frame in shop(1).items()
    }
    assert orphans(frames, LINKS) == 0 and frames["customers"].tier.tolist() == ["gold"] * 150
    assert "Detection" in run("compare", data, copy, *flags).stdout
    assert "is there already" in run("sample", model, "-n", 5, "-o", copy, status=1).stderr
    assert "linked tables" in run("score", model, data / "orders.csv", status=1).stderr

    run("sample", model, "-n", 50, "-o", tmp_path / "copy.sqlite")
    with opened(tmp_path / "copy.sqlite") as database:
        assert len(database.execute("PRAGMA foreign_key_list(lines)").fetchall()) == 2
        assert not database.execute("PRAGMA foreign_key_check").fetchall()
    run("sample", model, "-n", 50, "-o", tmp_path / "copy.parquet")
    assert len(pd.read_parquet(tmp_path / "copy.parquet" / "customers.parquet")) == 50


@pytest.mark.slow
def test_a_copy_of_a_sqlite_file_has_its_declarations_and_passes_them(tmp_path, rng):
    customers, _, orders, *_ = shop(200).values()
    ages = 5 * rng.integers(4, 16, 200) + rng.integers(1, 5, 200)
    people = customers[["customer_id", "tier", "joined"]].astype(str).assign(age=ages)
    orders = orders.drop(columns="items").drop_duplicates(["customer_id", "placed"]).astype(str)
    with opened(data := tmp_path / "shop #1?.db") as database:
        database.executescript(SCHEMA)
        for name, frame in (('"cus""tomers"', people), ('"the orders"', orders)):
            database.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?)", frame.to_numpy())
        database.commit()
    before = data.read_bytes()
    assert "large" in run("fit", data, "-o", tmp_path / "m.npz", *QUICKLY).stderr
    run("sample", tmp_path / "m.npz", "-n", 300, "-o", copy := tmp_path / "copy.db")
    assert data.read_bytes() == before
    query = "SELECT sql FROM sqlite_master WHERE type <> 'view'"
    with opened(copy) as ours, opened(data) as theirs:
        assert set(ours.execute(query)) == set(theirs.execute(query))
        assert ours.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert not ours.execute("PRAGMA foreign_key_check").fetchall()
        people = pd.read_sql('SELECT * FROM "cus""tomers"', ours)
        assert len(pd.read_sql('SELECT * FROM "the orders"', ours)) > 400
    assert len(people) == 300 and people.joined.str.fullmatch(r"20\d\d-\d\d-\d\d").all()


@pytest.mark.parametrize(
    ("files", "flags", "message"),
    [
        ({"a.db": "not a database at all"}, (), "cannot read"),
        ({"t/a.csv": "x\n1\n", "t/a.tsv": "x\n1\n"}, (), "would be the same table"),
        ({"t/a.csv": "x\n1\n"}, ("--link", "a.x -> b.x"), "names 'b.x'"),
        ({"t/a.csv": "x\n1\n"}, ("--target", "x"), "--target"),
        ({"a.csv": "x\n1\n"}, ("--keep", "a"), "need a folder of tables"),
    ],
    ids=range(5),
)
def test_bad_input_is_named_and_nothing_is_written(tmp_path, files, flags, message):
    (tmp_path / "t").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    data = tmp_path / next(iter(files)).split("/")[0]
    assert message in run("fit", data, "-o", tmp_path / "m.npz", *flags, status=1).stderr
    assert not (tmp_path / "m.npz").exists()
