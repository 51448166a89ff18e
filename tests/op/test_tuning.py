"""op.tune picks the fastest candidate, rejects wrong ones, and caches its choice."""

import numpy as np
import pytest

import kernbind as kb
from support.loading import source_path
from support.ops import MAP

X = np.arange(300, dtype=np.float32)


@pytest.fixture
def m(load, tmp_path, monkeypatch):
    """The module, with an empty cache so that no earlier tuning result is found."""
    module = load("tuning.cu")
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cache"))
    return module


def rejections(op):
    return [trial.rejection for trial in op.tuning.trials]


def test_the_least_time_wins(m, capsys):
    op = m.negate.op(MAP)
    assert op.tune(X[:8], WASTE=[400, 0], block=[8, (4,)]) is op
    trials = op.tuning.trials
    choices = [tuple(trial.choice.values()) for trial in trials]
    assert choices == [(400, 8), (400, (4,)), (0, 8), (0, (4,))]
    assert op.tuning.best == min(trials, key=lambda trial: trial.ms).choice
    assert np.array_equal(op(X), -X)
    assert f"tuning negate [{'#' * 24}] 4/4, best WASTE=" in capsys.readouterr().err


def test_every_framework_then_runs_the_winner(xp):
    op, x = xp.ops("tuning.cu").tell.op(MAP), xp.array(range(4), np.int32)
    twin = xp.ops("tuning.cu").tell.op(MAP)
    assert xp.list(twin(x, 3))[3] == xp.list(op(x, 3))[3] == 1256
    op.tune(x, limit=4, block=[64], TILE=[2])
    run = __import__("jax").jit(op, static_argnums=1) if xp.name == "jax" else op
    assert xp.list(run(x, 3)) == [0, 1, 2, 2064]
    assert xp.list(twin(x, 3))[3] == 1256


def test_wrong_candidates_are_rejected(m, capsys):
    op = m.small_blocks.op(MAP, block=32).tune(X, block=[64, 128, 2048])
    assert op.tuning.best == {"block": 64}
    assert rejections(op)[:2] == [None, "its output 'y' differs, first at element 64"]
    assert "allows at most 1024" in rejections(op)[2]
    assert "rejected block=128: its output 'y' differs" in capsys.readouterr().err
    message = "every candidate was rejected; the first because its output"
    with pytest.raises(ValueError, match=message):
        op.tune(X, block=[128, 256])
    assert np.array_equal(op(X), X)


ROWS = "x[rows, n] -> y[rows]"


@pytest.mark.parametrize(
    ("function", "row"),
    [
        ("row_sum", np.zeros(64, np.float32)),
        ("row_sum", np.zeros(64, np.float64)),
        ("row_sum", np.float32([1] + [0] * 63)),
        ("row_max", np.ones(64, np.float32)),
        ("row_max", np.float32([0, 1] * 32)),
        ("row_max", np.full(64, 1000, np.int32)),
    ],
)
def test_a_candidate_that_is_right_only_on_the_example_is_rejected(m, function, row):
    op = m[function].op(ROWS, grid="rows", block=64).tune(np.tile(row, (20, 1)), block=[32, 64])
    assert rejections(op)[0].startswith("on random data, its output 'y' differs")
    assert op.tuning.best == {"block": 64}


def test_even_steps_do_not_hide_a_wrong_neighbour(m):
    op = m.slope.op(MAP, block=512).tune(X, block=[32, 512])
    assert rejections(op)[0].startswith("on random data, its output 'y' differs")
    assert op.tuning.best == {"block": 512}


def test_an_example_that_cannot_tell_is_refused(m):
    row_max = m.row_max.op(ROWS, grid="rows", block=64)
    for value in 0, 1, -1:
        with pytest.raises(ValueError, match="every element of 'x' is the same"):
            row_max.tune(np.full((2, 64), value, np.int32), block=[32])
    with pytest.raises(ValueError, match="the outputs are all zeros or NaN"):
        m.row_sum.op(ROWS, grid="rows", block=64).tune(X[:64].reshape(1, 64), 0, block=[32])


def test_random_data_is_valid_where_the_example_is(m):
    op = m.look_up.op("edges[n], index[n], place[n] -> y[n]")
    for index, place in (np.arange(300)[::-1], 0 * X), (np.full(300, 299), np.full(300, 299)):
        op.tune(X, np.int32(index), np.float32(place), block=[32, 64])
        assert not any(rejections(op))


def test_a_function_that_refuses_random_data(load):
    op = load("op_launchers.cu").whole_numbers.op(MAP, host=True)
    assert op.tune(X % 7, STEP=[2]).tuning.best == {"STEP": 2}
    with pytest.raises(kb.Error, match="give real data; on random data, .* returned -1"):
        op.tune(0 * X, STEP=[2])


def test_the_modules_state_is_not_changed(load):
    m = load("state.cu")
    m.calls[...] = 5
    op = m.draw.op(MAP).tune(X, block=[32, 64])
    assert (rejections(op), m.calls[...]) == ([None, None], 5)
    assert (op([0])[0], m.calls[...]) == (5, 6)


def test_rounding_is_no_difference(m):
    x = np.random.default_rng(0).random(10_000, np.float32)
    ops = [m.sum.op("x[n] -> total[]", grid=1, block=block, zeros="total") for block in (1, 64)]
    assert ops[0](x) != ops[1](x)
    assert rejections(ops[0].tune(x, block=[32, 64])) == [None, None]


def test_the_example_is_not_changed(m, device):
    x = kb.asarray(range(300), "int32", device)
    op = m.increment.op("x[n] -> x[n]").tune(x, block=[32, 64])
    assert (rejections(op), x.tolist()) == ([None, None], [*range(300)])
    assert op(x).tolist() == [*range(1, 301)]


def test_a_call_that_the_winner_refuses_still_runs(m):
    op = m.tell.op(MAP, requires="n % TILE == 0").tune([1, 2, 3, 4], 4, TILE=[3, 4])
    assert "n % TILE == 0" in rejections(op)[0]
    assert (op([0] * 4, 0)[0], op([0] * 5, 0)[0]) == (4256, 1256)


def test_the_cache_remembers(m, device, run_python):
    script = """
        import sys, kernbind as kb
        op = kb.load(sys.argv[1], device=sys.argv[2]).tell.op("x[*n] -> y[*n]")
        for length in map(int, sys.argv[3:]):
            op.tune(range(length), length, block=[2048, 96])
            print(len(op.tuning.trials), op([0], 0)[0])
    """
    assert run_python(script, source_path("tuning.cu"), device, 4) == "2 1096\n"
    assert run_python(script, source_path("tuning.cu"), device, 4, 5) == "0 1096\n2 1096\n"


def test_a_remembered_winner_is_checked_on_the_new_data(m):
    op = m.by_sign.op(MAP).tune(X, block=[64])
    assert op.tune(X + 1, block=[64]).tuning.trials == []
    with pytest.raises(ValueError, match="its output 'y' differs"):
        op.tune(-X, block=[64])


@pytest.mark.gpu
def test_each_device_has_its_own_winner(m, device):
    op = m.tell.op(MAP).tune([1], 1, block=[32])
    on_gpu = op(kb.zeros(1, "int32", "cuda"), 0).item()
    assert (op([0], 0)[0], on_gpu) == (1032, 1032 if device == "cuda" else 1256)


@pytest.mark.parametrize(
    ("args", "named", "message"),
    [
        ([X], {}, "name what to try"),
        ([X], {"block": 128}, "block needs a list of candidates"),
        ([X], {"block": []}, "no candidate"),
        ([X], {"block": [1.5]}, "block needs integers"),
        ([X], {"WAIST": [1]}, "not a template with the parameters WAIST"),
        ([X], {"WASTE": [object()]}, "'WASTE' needs an integer"),
        ([], {"block": [32]}, "the op takes"),
        ([X.astype(np.float64)], {"block": [32]}, "needs float32"),
    ],
)
def test_mistakes(m, args, named, message):
    with pytest.raises(kb.Error, match=message):
        m.negate.op(MAP).tune(*args, **named)


def test_a_masked_example_is_refused(m):
    with pytest.raises(TypeError, match="has masked entries"):
        m.negate.op(MAP).tune(np.ma.masked_less(X, 3), block=[32])
