"""Old files open, damaged ones are refused by name, and a failed write loses nothing."""

import io
import json
import os
import subprocess
import sys
import warnings
import zipfile
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import jaxrfde as rf
from jaxrfde import tables
from tests.saved import make_linked, make_tables
from tests.saved.make import KEY, ROWS, X, answers, score

SAVED = Path(__file__).parent / "saved"
TABLE_MODELS = sorted(SAVED.glob("*/tables/*.npz"))
DENSE = SAVED / "format1" / "dense.npz"


@pytest.mark.parametrize(
    "x64", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["float32", "float64"]
)
@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: path.stem)
@pytest.mark.unoptimised
def test_files_of_every_format_score_as_they_did(path, x64):
    expected = json.loads(path.with_name("scores.json").read_text())
    with jax.enable_x64(x64):
        scores = score(rf.load(path), np.array(expected["rows"]))
    assert scores.dtype == (np.float64 if x64 and path.stem == "float64" else np.float32)
    np.testing.assert_allclose(scores, expected[path.stem], atol=1e-4)


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.npz")), ids=lambda path: path.stem)
@pytest.mark.slow
def test_files_of_every_format_answer_as_they_did(path, tmp_path):
    """A `fit` of formats 1 and 2 keeps its distribution, but not which rows a key draws."""
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    with jax.enable_x64(path.stem == "float64"):
        rf.save(tmp_path / "again", rf.load(path))
        actual = answers(path.stem, rf.load(tmp_path / "again"))
    is_redrawn = path.stem == "fit" and path.parent.name in ("format1", "format2")
    np.testing.assert_allclose(actual, expected, atol=0.04 if is_redrawn else 1e-4)
    with np.load(tmp_path / "again") as arrays:
        assert arrays["columns"].tolist() == ["a", "b"]


@pytest.mark.parametrize("path", TABLE_MODELS, ids=lambda path: path.stem)
@pytest.mark.filterwarnings("ignore:.*fit it again before sharing")
@pytest.mark.slow
def test_table_models_of_every_format_answer_as_they_did(path):
    model, rows = rf.load(path), pd.read_parquet(path.with_name("rows.parquet"))
    expected = json.loads(path.with_name("answers.json").read_text())[path.stem]
    actual = make_tables.answers(model, rows)
    np.testing.assert_allclose(actual["scores"], expected["scores"], atol=2e-3)
    if path.stem == "target" or "format2" not in path.parts:
        np.testing.assert_allclose(actual["paid"], expected["paid"], atol=0.011)  # a cent
    else:  # it answered from other networks, and now answers from its density
        grid = np.arange(20_000) / 100
        shares = np.exp(tables.log_prob(model, rows.loc[[0] * len(grid)].assign(paid=grid)))
        assert actual["paid"][0][0] == pytest.approx(shares @ grid / shares.sum(), rel=0.03)
    if path.stem == "joint":
        drawn = tables.sample(KEY, model, 200)
        assert drawn.dtypes.astype(str).equals(rows[[*drawn]].dtypes.astype(str))
        assert set(drawn.shop) - {"rare-1"} == {"Zürich", "=Bern"}
        assert drawn.placed.dt.hour.between(9, 16).all()


@pytest.mark.parametrize("folder", sorted(SAVED.glob("*/linked")), ids=lambda path: path.parts[-2])
@pytest.mark.slow
def test_databases_and_series_of_every_format_answer_as_they_did(folder):
    database, series = (rf.load(folder / f"{name}.npz") for name in ("database", "series"))
    frames = {path.stem: pd.read_parquet(path) for path in folder.glob("*.parquet")}
    expected = json.loads((folder / "answers.json").read_text())
    actual = make_linked.answers(database, series, frames)
    assert actual["rules"] == expected["rules"]
    for name, scores in expected["scores"].items():
        np.testing.assert_allclose(actual["scores"][name], scores, atol=2e-3)
    assert tables.sample(KEY, database, 5)["products"].title.tolist() == [*frames["products"].title]
    days = tables.sample(KEY, series, 30).day
    assert days.is_monotonic_increasing and days.is_unique and days.dt.day_of_week.max() == 4


@pytest.mark.parametrize("path", TABLE_MODELS, ids=lambda path: f"{path.parts[-3]}-{path.stem}")
def test_a_table_model_from_before_the_gate_warns_each_time_it_is_opened(path, tmp_path):
    with warnings.catch_warnings(record=True, action="always") as caught:
        rf.save(tmp_path / "again", rf.load(path))
        rf.load(tmp_path / "again")
        rf.load(path.parents[1] / "fit.npz")
    messages = [str(warning.message) for warning in caught]
    assert len(messages) == (0 if "format4" in path.parts else 2)
    assert all("fit it again before sharing" in message for message in messages)


@pytest.mark.slow
def test_without_its_extra_a_table_model_still_scores_encoded_rows(tmp_path):
    model = rf.load(path := SAVED / "format4" / "tables" / "joint.npz")
    np.save(
        tmp_path / "x", x := tables.encode(model, pd.read_parquet(path.with_name("rows.parquet")))
    )
    script = """if True:
        import sys, numpy as np, jaxrfde as rf
        sys.modules["narwhals"] = None
        print(rf.log_prob(rf.load(sys.argv[1]), np.load(sys.argv[2])).mean())
    """
    command = [sys.executable, "-c", script, path, tmp_path / "x.npy"]
    printed = subprocess.check_output(command, cwd=SAVED.parents[1])
    assert float(printed) == pytest.approx(float(rf.log_prob(model, x).mean()), abs=1e-4)


@pytest.mark.slow
def test_a_batch_of_models_is_saved_whole(tmp_path):
    fit = lambda n_layers: rf.fit_destructor(KEY, X, n_layers=n_layers, max_layers=4)
    rf.save(tmp_path / "m", models := jax.vmap(fit)(np.array([0, 3])))
    score_all = jax.vmap(lambda model: rf.log_prob(model, ROWS))
    np.testing.assert_array_equal(score_all(rf.load(tmp_path / "m")), score_all(models))


def test_saving_keeps_a_files_mode_and_replaces_no_pipe(tmp_path):
    (tmp_path / "private").touch(0o600)
    rf.save(tmp_path / "private", model := rf.load(DENSE))
    assert (tmp_path / "private").stat().st_mode & 0o777 == 0o600
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    for name in ("pipe", "link"):
        with pytest.raises(OSError, match=f"not a regular file.*{name}"):
            rf.save(tmp_path / name, model)
    assert (tmp_path / "pipe").is_fifo()


@pytest.mark.parametrize("name", ["dense", "sparse", "fit", "destructors"])
def test_a_float32_model_draws_float64_rows_in_float64_mode(name, x64):
    def draw(model):
        return rf.sample(KEY, model, 5), rf.conditional_sample(KEY, model, ROWS, [True, False])

    rows = jax.eval_shape(draw, rf.load(DENSE.with_stem(name)))
    assert [(part.shape, part.dtype) for part in rows] == [((5, 2), np.float64)] * 2


@pytest.mark.unoptimised
def test_float64_digits_are_kept_or_their_loss_is_refused(tmp_path):
    stamps = 1.7e9 + 60 * X
    with jax.enable_x64():
        forest = rf.fit_forest(KEY, stamps, depth=2, smoothing=1.0, n_trees=2, resolution=0)
        rf.save(tmp_path / "m", forest)
        loaded = rf.load(tmp_path / "m")
        np.testing.assert_array_equal(rf.log_prob(loaded, stamps), rf.log_prob(forest, stamps))
    with pytest.raises(ValueError, match="set jax_enable_x64"):
        rf.load(tmp_path / "m")


def test_a_model_is_an_ordinary_pytree_in_a_checkpoint():
    leaves, structure = jax.tree.flatten(model := rf.load(DENSE))
    restored = structure.unflatten([np.array(leaf) for leaf in leaves])
    np.testing.assert_array_equal(rf.log_prob(restored, ROWS), rf.log_prob(model, ROWS))


def rewritten(**changes):
    with np.load(DENSE) as arrays:
        np.savez(file := io.BytesIO(), **dict(arrays) | changes)
    return file.getvalue()


def claiming_a_terabyte():
    with zipfile.ZipFile(file := io.BytesIO(DENSE.read_bytes()), "a") as archive:
        header = {"descr": "<f4", "fortran_order": False, "shape": (2**38,)}
        with archive.open("huge.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, header)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "not a jaxrfde model"),
        (lambda: b"a,b\n1,2\n", "not a jaxrfde model"),
        (lambda: DENSE.read_bytes()[:-30], "damaged"),
        (lambda: DENSE.read_bytes().replace(b"format_version", b"something_else"), "not a jaxrfde"),
        (lambda: rewritten(format_version=99), "format 99, from a newer version"),
        (lambda: rewritten(**{"model.trees.tables.counts": np.ones((2, 3))}), "checksum"),
        (lambda: rewritten(columns=np.array([{}])), "Object arrays"),
        (claiming_a_terabyte, "larger than the file"),
    ],
)
def test_bad_files_are_refused_by_name(tmp_path, content, message):
    (tmp_path / "bad.npz").write_bytes(content())
    with pytest.raises(ValueError, match=rf"bad\.npz: .*{message}"):
        rf.load(tmp_path / "bad.npz")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "m.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left.*m\.npz"):
        rf.save(tmp_path / "m.npz", rf.load(DENSE))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
