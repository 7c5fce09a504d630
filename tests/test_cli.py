import gzip
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxrfde as rf
from jaxrfde.cli._commands import app
from jaxrfde.cli._models import hold_out

FOREST = Path(__file__).parent / "saved" / "format1" / "dense.npz"  # of columns a and b
X = np.array([[0.5, -1.25], [2.5, 1.5], [-0.75, 0.25], [1.5, 1.75], [-2.5, -1.5]])
ROWS = "".join(f"{a},{b}\n" for a, b in X)
CLEAN = "a,b\n" + ROWS


def run(*words, status=0):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def table(*words):
    return pd.read_csv(io.BytesIO(run(*words).stdout_bytes), keep_default_na=False)


def write(folder, content, name="t.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def test_from_a_table_to_a_model_and_back(tmp_path):
    t, noise = np.random.default_rng(0).normal(size=(2, 300))
    data = pd.DataFrame({"id": "007", "=time": 1.7e9 + 60 * t, "size": t + noise / 5})
    data.to_csv(path := tmp_path / "t.csv", index=False)
    fitted = run("fit", path, "-o", model := tmp_path / "m.npz", "--drop", "id", "--effort", 0.01)
    assert fitted.stdout == ""
    assert float(fitted.stderr.split("likelihood: ")[1].split()[0]) == pytest.approx(-5.3, abs=0.6)
    assert "['=time', 'size']" in run("info", model).stdout

    drawn = table("sample", model, "-n", 30, "--seed", 1)
    assert drawn["'=time"].nunique() == 30
    assert drawn.corr().iloc[0, 1] > 0.9
    assert drawn.equals(table("sample", model, "-n", 30, "--seed", 1))
    drawn.iloc[:, ::-1].to_csv(path, index=False)
    np.testing.assert_allclose(
        table("score", model, path)["log_prob"],
        rf.log_prob(rf.load(model), drawn.to_numpy()),
        atol=1e-4,
    )
    filled = table("impute", model, write(tmp_path, "id,=time,size\nx,NA,1.0\ny,1700000000.5,0\n"))
    assert filled["'=time"].tolist() == [pytest.approx(1.7e9 + 58, abs=45), 1700000000.5]


def test_no_copy_of_a_held_out_row_is_fitted(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1]]
    pd.DataFrame(np.tile(x, (5, 1)), columns=[*"abc"]).to_csv(tmp_path / "t.csv", index=False)
    said = run("fit", tmp_path / "t.csv", "-o", tmp_path / "m.npz", "--effort", 0.25).stderr
    assert float(said.split("likelihood: ")[1].split()[0]) == pytest.approx(-3.75, abs=0.5)
    held, train = hold_out(np.tile(x, (5, 1)), 200, 0)
    assert len(held) == 200
    assert not set(held[:, 0]) & set(train[:, 0])
    held, train = hold_out(np.tile([[0.0, 0], [1, 1]], (1000, 1)), 200, 0)
    assert set(held[:, 0]) == set(train[:, 0]) == {0, 1}  # in coarse data, repeats are evidence


def test_a_long_sample_has_one_header_and_no_repeats():
    drawn = table("sample", FOREST, "-n", 20_000)
    assert drawn.dtypes.tolist() == [float, float]
    assert len(drawn.drop_duplicates()) == len(drawn) == 20_000


def test_outliers_and_plots(tmp_path):
    path = write(tmp_path, CLEAN + ROWS + "40,-40\n,3\n")
    scores = table("outliers", path)["anomaly_score"]
    assert scores.iloc[-1] == ""
    assert scores.iloc[:-1].astype(float).argmax() == 10
    for data in ([], [path]):
        run("plot", FOREST, *data, "-o", picture := tmp_path / f"{len(data)}.png")
        assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("t.csv", "\ufeff" + CLEAN.replace("\n", "\r\n\r\n") + ",\r\n", ""),
        ("t.csv", CLEAN.replace(",", ";").replace(".", ","), "--sep ; --decimal ,"),
        ("t.csv", CLEAN.replace(",", ", ").replace("\n", ",\n"), ""),
        ("t.csv", "Title\n" + CLEAN, "--skip-rows 1"),
        ("t.csv", ROWS, "--no-header"),
        ("t.csv", CLEAN.encode("utf-16"), "--encoding utf-16"),
        ("t.csv", pd.DataFrame({"b": X[:, 1], "day": "2020-01-02", "a": X[:, 0]}).to_csv(), ""),
        ("t.tsv.gz", gzip.compress(CLEAN.replace(",", "\t").encode(), mtime=0), ""),
        ("t.parquet", pd.DataFrame(X, columns=["a", "b"]).set_index("b").to_parquet(), ""),
    ],
    ids=range(9),
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, name, content, flags):
    scores = table("score", FOREST, write(tmp_path, content, name), *flags.split())["log_prob"]
    np.testing.assert_allclose(scores, rf.log_prob(rf.load(FOREST), X), 1e-6)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace(",", ";"), "--sep ';'"),
        (CLEAN.replace(",", ";").replace(".", ","), "--sep and --decimal"),
        (CLEAN.replace(",", "\t"), "--sep tab"),
        ("Title\n" + CLEAN, "--skip-rows"),
        ("Title,\n" + CLEAN, "--skip-rows"),
        (ROWS, "--no-header"),
        (pd.DataFrame(X, columns=["a", "b"]).to_csv(), "--drop 'Unnamed: 0'"),
        (pd.DataFrame(X, columns=["a", "b"]).to_csv(index_label="id"), "'id' counts the rows"),
        (CLEAN + "2020-01-02,1\n", "'2020-01-02' in row 6 of column 'a' is no number"),
        ("a,b,c d\nx,1,y\n", "--drop a --drop 'c d'"),
        (CLEAN + "1,\n", "row 6 of column 'b' is missing; --drop-missing"),
        ("a,a\n" + ROWS, "two columns named 'a'"),
        ("é,b\n".encode("cp1252"), "--encoding"),
        ("a,b\n", "has no rows"),
        ("", "cannot read"),
    ],
    ids=range(15),
)
def test_what_could_be_misread_is_named(tmp_path, content, message):
    assert message in run("fit", write(tmp_path, content), "-o", tmp_path / "m", status=1).stderr


def test_mistakes_with_paths_lose_nothing(tmp_path):
    path = write(tmp_path, CLEAN)
    assert "would overwrite" in run("fit", path, "-o", path, status=1).stderr
    assert "no folder" in run("fit", path, "-o", tmp_path / "no" / "m", status=1).stderr
    assert "not a jaxrfde model" in run("score", path, path, status=1).stderr
    assert path.read_text() == CLEAN


def test_text_stays_text(tmp_path):
    notes = ["=1+1", "-3", "@x", "007", "a\rb"]
    path = tmp_path / "t.csv"
    pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "+note": notes}).to_csv(path, index=False, quoting=1)
    assert table("score", FOREST, path)["'+note"].tolist() == ["'=1+1", "-3", "'@x", "007", "a\rb"]
    path = write(tmp_path, "a,\x1b[31m[/b]\n1,x\n")
    assert r"'\x1b[31m[/b]'" in (said := run("outliers", path, status=1).stderr)
    assert "\x1b" not in said
