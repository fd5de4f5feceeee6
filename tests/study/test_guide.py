from guide import missing_from_paper, study_section, write_plan
from local import metrics


def test_the_study_guide_gives_a_papers_files_on_one_machine(
    hospitals, fundus_sites, tiny, tmp_path, cli, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    names = ("east", "north", "west", "south")
    for name, folder in zip(names, [*hospitals, fundus_sites[2]], strict=True):
        (tmp_path / name).symlink_to(folder)
    write_plan(tmp_path, tiny)
    for command in study_section("On one machine"):
        status, _, errors = cli(*command)
        assert status == 0, errors
    assert missing_from_paper(tmp_path) == []
    assert "could not be made" not in caplog.text
    model, compared = (metrics(tmp_path / "paper" / name) for name in ("model", "comparison"))
    assert model["validation"]["sensitivity"] >= 0.9
    assert compared["comparison"]["second"]["ppv"] == model["test"]["ppv"]
