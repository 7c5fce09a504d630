import io
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxrfde as rf
from jaxrfde import tables
from jaxrfde.cli._commands import app
from jaxrfde.cli._models import TableModel

FOREST = Path(__file__).parent / "saved" / "format1" / "dense.npz"  # of columns a and b
QUICKLY = "--effort", 0.3, "--holdout", 0
slow = pytest.mark.slow


def run(*words, status=0, input=None):
    result = CliRunner().invoke(app, list(map(str, words)), input, catch_exceptions=False)
    assert result.exit_code == status, result.stderr
    return result


def table(*words):
    return pd.read_csv(io.BytesIO(run(*words).stdout_bytes), keep_default_na=False)


def write(folder, content, name="t.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def test_from_a_table_to_a_model_and_back(tmp_path, monkeypatch):
    fit, by_rows = tables.fit, {}

    def watched(key, frame, **settings):
        warnings.warn("a remark on the table", stacklevel=1)
        by_rows[len(frame)] = fit(key, frame, **settings)
        return by_rows[len(frame)]

    monkeypatch.setattr(tables, "fit", watched)
    t, noise = np.random.default_rng(0).normal(size=(2, 300))
    ids = [f"{k:03}" for k in range(7, 307)]
    data = pd.DataFrame({"id": ids, "=time": 1.7e9 + 60 * t, "size": t + noise / 5})
    data.to_csv(path := tmp_path / "t.csv", index=False)
    fitted = run("fit", path, "-o", model := tmp_path / "m.npz", "--drop", "id", "--effort", 0.01)
    assert fitted.stdout == ""
    assert list(by_rows) == [300, 270]
    assert fitted.stderr.count("a remark on the table") == 1
    saved, whole = (tables.log_prob(own, data) for own in (rf.load(model), by_rows[300]))
    np.testing.assert_array_equal(saved, whole)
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


@slow
def test_no_copy_of_a_held_out_row_is_fitted(tmp_path):
    x = np.random.default_rng(0).normal(size=(400, 3)) @ [[1, 0.8, 0], [0, 0.6, 0], [0, 0, 1]]
    pd.DataFrame(np.tile(x, (5, 1)), columns=[*"abc"]).to_csv(tmp_path / "t.csv", index=False)
    said = run("fit", tmp_path / "t.csv", "-o", tmp_path / "m.npz", "--effort", 0.25).stderr
    assert float(said.split("likelihood: ")[1].split()[0]) == pytest.approx(-3.75, abs=0.5)
    hold_out = TableModel(rf.load(tmp_path / "m.npz")).hold_out
    frame = pd.DataFrame(np.tile(x, (5, 1)), columns=[*"abc"])
    is_held = hold_out(frame, 200, 0)
    assert is_held.sum() == 200
    assert not set(frame.a[is_held]) & set(frame.a[~is_held])
    frame = pd.DataFrame([[0, 0, 0], [1, 1, 1]] * 1000, columns=[*"abc"])
    is_held = hold_out(frame, 200, 0)  # in coarse data, repeats are evidence
    assert set(frame.a[is_held]) == set(frame.a[~is_held]) == {0, 1}


def test_a_long_sample_has_one_header_and_no_repeats():
    drawn = table("sample", FOREST, "-n", 20_000)
    assert drawn.dtypes.tolist() == [float, float]
    assert len(drawn.drop_duplicates()) == len(drawn) == 20_000


def test_a_model_of_an_array_fills_fixes_and_draws(tmp_path):
    path = write(tmp_path, "a,b\n0.5,1\n-1,0.5\n,2\n")
    assert table("score", FOREST, path).log_prob[2] == ""
    assert table("impute", FOREST, path).a.between(-5, 5).all()
    assert (table("sample", FOREST, "--where", "B=1.5").b == 1.5).all()
    for data in ([], [path]):
        run("plot", FOREST, *data, "-o", picture := tmp_path / f"{len(data)}.png")
        assert picture.read_bytes().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def pets(tmp_path_factory):
    """A file with an index, a key, labels like formulas, dates and gaps; and its model."""
    r, n, folder = np.random.default_rng(0), 600, tmp_path_factory.mktemp("pets")
    is_dog = r.random(n) < 0.5
    born = pd.Timestamp("2015") + pd.to_timedelta(r.integers(0, 2000, n), "D")
    frame = pd.DataFrame(
        {
            "name": [f"pet {k}" for k in range(n)],
            "sort": np.where(is_dog, "+dog", "cat"),
            "barks": is_dog,
            "kg": np.where(is_dog, r.normal(30, 3, n), r.normal(4, 0.5, n)).round(1),
            "born": born.strftime("%d/%m/%Y"),
        }
    )
    frame.loc[0, ["sort", "barks", "kg"]] = "cat", False, 30.0
    frame.loc[1:20, "kg"] = frame.loc[21:40, "sort"] = frame.loc[41:60, "born"] = None
    frame.to_csv(folder / "t.csv", sep=";", decimal=",")
    said = run("fit", folder / "t.csv", "-o", folder / "m.npz", *QUICKLY).stderr
    assert "'name' is a key" in said
    assert "--kind name=category" in said
    assert "Held-out" not in said
    return frame, folder / "t.csv", folder / "m.npz"


@slow
def test_made_up_keys_are_new_across_batches_and_min_count_keeps_rare_labels(pets, tmp_path):
    frame, path, model = pets[0].copy(), tmp_path / "t.csv", tmp_path / "m.npz"
    frame.loc[70:73, "sort"] = "eel"
    frame.to_csv(path, index=False)
    for flags in ([], ["--min-count", 4]):
        run("fit", path, "-o", model, *QUICKLY, *flags)
        drawn = table("sample", model, "-n", 17_000)
        assert len(set(drawn.name) - set(frame.name)) == 17_000
        assert (b'"eel' in model.read_bytes()) == ("eel" in set(drawn["sort"])) == bool(flags)


@slow
def test_a_held_out_row_shares_no_key_with_a_fitted_one(pets):
    frame = pets[0].assign(name=np.arange(600) % 60, born=None)
    is_held = TableModel(rf.load(pets[2])).hold_out(frame, 100, 0)
    assert is_held.sum() == 100
    assert not set(frame.name[is_held]) & set(frame.name[~is_held])


@slow
def test_samples_of_a_mixed_file_read_back(pets, tmp_path):
    model = pets[2]
    assert "'kg': 'number', 'born': 'time'" in run("info", model).stdout
    written = run("sample", model, "-n", 200, "--where", "sort=+dog").stdout
    drawn = table("score", model, write(tmp_path, written.replace("True", "TRUE")))
    assert list(drawn) == ["name", "sort", "barks", "kg", "born", "log_prob"]
    assert (drawn["sort"] == "'+dog").all()
    assert drawn.log_prob.median() > -15
    assert drawn.born.str.fullmatch(r"(20\d\d-\d\d-\d\d)?").all()
    assert (
        "never had the label 'eel'" in run("sample", model, "--where", "sort=eel", status=1).stderr
    )
    run("plot", model, pets[1], "-o", tmp_path / "p.png")
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@slow
def test_samples_take_ranges_and_choices_and_only_some_columns_are_filled(pets):
    frame, path, model = pets
    flags = "kg=4..30.5", "born=2018-01-01..", "sort=cat", "sort=+dog"
    drawn = table("sample", model, "-n", 300, *(word for own in flags for word in ("--where", own)))
    assert drawn.kg.between(4, 30.5).all()
    assert (drawn.born >= "2018").all()
    assert set(drawn["sort"]) == {"cat", "'+dog"}
    filled = table("impute", model, path, "--column", "KG")
    assert (filled.kg != "").all()
    assert (filled.born == "").equals(frame.born.isna())
    assert "needs a model from" in run("sample", FOREST, "--where", "a=0..1", status=1).stderr


@slow
@pytest.mark.parametrize("flags", [[], ["--no-draw"]])
def test_gaps_in_a_mixed_file_are_filled_and_the_rest_passes_through(pets, flags):
    frame, path, model = pets
    filled = table("impute", model, path, *flags)
    assert filled.name.tolist() == frame.name.tolist()
    assert filled.kg[21:].tolist() == [str(kg).replace(".", ",") for kg in frame.kg[21:]]
    assert not filled.kg.str.contains(".", regex=False).any()
    filled["kg"] = filled.kg.str.replace(",", ".").astype(float)
    assert filled.born.str.fullmatch(r"\d\d/\d\d/20\d\d").all()
    assert ((filled.kg > 12) == frame.barks)[1:21].mean() >= 0.9
    assert ((filled["sort"] == "'+dog") == frame.barks)[21:41].mean() >= 0.9


@slow
def test_predictions_for_a_target_and_for_any_column(pets, tmp_path):
    frame, path, joint = pets
    settings = "--target", "KG", "--kind", "born=ignore", "--effort", 0.1, "--holdout", 0
    run("fit", path, "-o", model := tmp_path / "m.npz", *settings)
    found = table("predict", model, write(tmp_path, "sort,barks\ncat,False\n+dog,True\n"))
    assert list(found) == ["sort", "barks", "mean", "q0.05", "q0.5", "q0.95"]
    np.testing.assert_allclose(found["q0.5"], [4, 30], rtol=0.05)
    shares = table("predict", joint, path, "--column", "sort")
    assert ((shares["'+dog"] > 0.5) == frame.barks).mean() > 0.99
    assert "by --column" in run("predict", joint, path, status=1).stderr
    run("plot", model, path, "-o", tmp_path / "p.png")


@slow
def test_the_oddest_row_comes_with_its_name_and_its_reason(pets):
    found = table("outliers", pets[1], "--top", 3, "--effort", 0.3)
    assert list(found)[-5:] == ["anomaly_score", "p_value", "column", "expected", "rule"]
    assert (len(found), found.name[0], found.column[0]) == (3, "pet 0", "kg")
    assert float(found.expected[0]) == pytest.approx(4, abs=0.5)


def test_mistakes_with_paths_lose_nothing(tmp_path):
    path = write(tmp_path, "a,b\n1,2\n")
    assert "would overwrite" in run("fit", path, "-o", path, status=1).stderr
    assert "no folder" in run("fit", path, "-o", tmp_path / "no" / "m", status=1).stderr
    assert "not a jaxrfde model" in run("score", path, path, status=1).stderr
    assert path.read_text() == "a,b\n1,2\n"
