import pytest

from fedretina.core.errors import InputError
from fedretina.settings.files import RUN_FORMAT, to_toml
from fedretina.settings.run import compose


def test_the_paper_preset_is_the_papers_text():
    s = compose({}, preset="oct-paper")
    assert (s.clients, s.fraction, s.rounds, s.local_epochs) == (10, 0.5, 100, 2)
    assert (s.lr, s.batch_size, s.mu, s.features) == (0.01, 64, 0.2, "final")
    assert (s.standardize, s.balance) == (False, False)


def test_options_override_the_file_which_overrides_the_preset(tmp_path):
    (tmp_path / "c.toml").write_text('rounds = 7\nlocal-epochs = 9\ndata = ["scans"]')
    s = compose({"local_epochs": "3"}, preset="oct-paper", config=tmp_path / "c.toml")
    assert (s.fraction, s.rounds, s.local_epochs) == (0.5, 7, 3)
    assert s.data == (tmp_path / "scans",)


def test_written_settings_read_back_the_same(tmp_path):
    odd = {"classes": 'a "b",é\\n,=c', "label_map": 'x y=a "b"', "data": [tmp_path / 'it\'s "x"']}
    settings = compose(odd, preset="oct-paper")
    (tmp_path / "c.toml").write_text(to_toml(settings, version=RUN_FORMAT), encoding="utf-8")
    assert compose({}, config=tmp_path / "c.toml") == settings


def test_the_recipe_names_no_path(tmp_path):
    settings = compose({"data": [tmp_path], "weights": tmp_path, "test": tmp_path})
    assert str(tmp_path) not in settings.recipe().model_dump_json()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("strategy", "fedbest"),
        ("task", "glaucoma"),
        ("partition", "shards:0"),
        ("partition", "dirichlet:0.0"),
        ("partition", "dirichlet:nan"),
        ("fraction", "1.5"),
        ("lr", "nan"),
        ("lr", "0,01"),
        ("rounds", "0"),
        ("rounds", True),
        ("seed", "-1"),
        ("classes", "a,A"),
        ("classes", "a"),
        ("device", "tpu"),
        ("model", "../x"),
    ],
)
def test_a_bad_value_is_named_with_its_option(field, value):
    with pytest.raises(InputError, match=f"^--{field} cannot be"):
        compose({field: value})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"round = 3", "round is not a setting"),
        (b"lr = 0,01", "not valid TOML"),
        (b"format = 99", "Upgrade"),
        (b"local-epochs = 1\nlocal_epochs = 2", "twice"),
        ("rounds = 3".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_file_is_named_with_its_cause(tmp_path, content, message):
    (tmp_path / "c.toml").write_bytes(content)
    with pytest.raises(InputError, match=f"c.toml.*{message}"):
        compose({}, config=tmp_path / "c.toml")


def test_several_folders_are_one_site_each():
    assert compose({"data": ["a", "b"]}, preset="oct-paper").clients == 2
    for option in ({"clients": 5}, {"partition": "shards:2"}):
        with pytest.raises(InputError, match="single folder"):
            compose({"data": ["a", "b"], **option})


def test_settings_of_the_first_format_keep_their_transformer_whole(tmp_path):
    def whole(version, **options):
        (tmp_path / "c.toml").write_text(f'{version}\nmodel = "vit_tiny_patch16_224"')
        return compose(options, config=tmp_path / "c.toml").whole_transformer

    assert whole("format = 1")
    assert not whole("format = 2")
    assert not whole("")
    assert not whole("format = 1", size=320)
    assert not whole("format = 1", model="vit_small_patch16_224")
