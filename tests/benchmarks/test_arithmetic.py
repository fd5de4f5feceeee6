import pytest
from benchmarks.results import Comparison, Figure, Result, Saved, extrapolate, marginal_round
from benchmarks.table import markdown


def test_extrapolation_keeps_start_up_out_of_the_rounds():
    # 20 s to start, a first round slowed to 15 s, rounds of 9 and 11 s, and 2 s to stop.
    ends = [1035.0, 1044.0, 1055.0]
    assert marginal_round(ends) == 10
    assert extrapolate(57, ends, rounds=3) == 57
    assert extrapolate(57, ends, rounds=100) == 20 + 15 + 99 * 10 + 2


def test_one_round_cannot_be_extrapolated():
    with pytest.raises(ValueError, match="two rounds"):
        extrapolate(57, [1035.0], rounds=100)


def test_the_table_gives_medians_ranges_and_verdicts():
    slow = Comparison(
        work="Run",
        baseline="Peer",
        theirs=[1000, 1200, 990],
        ours=[20, 40, 18],
        target=50,
        extrapolated=True,
    )
    quick = Comparison(work="Round", baseline="Peer", theirs=[0.29], ours=[0.1], target=3)
    result = Result(
        method="How.", comparisons=[slow, quick], figures=[Figure(what="Peak", value="1")]
    )
    saved = Saved(row="r", hardware="a box", commit="c", date="d", load=0, seconds=1, result=result)
    lines = markdown([Saved.model_validate_json(saved.model_dump_json())]).splitlines()
    assert lines[2:4] == [
        "| Run | Peer | 1,000 s (990–1,200), extrapolated | 20.0 s (18.0–40.0) "
        "| 50.0× (30.0–55.0) | 50× | met |",
        "| Round | Peer | 290 ms | 100 ms | 2.90× | 3× | **missed** |",
    ]
    assert "| Peak | 1 |  |  |" in lines
    assert "Measured on a box." in lines
