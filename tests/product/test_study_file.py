import pytest

from remscale import InputError, Study

DATA = '[data]\nsource = "events.csv"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DATA + "[sample]\ncontrls = 2", r"\[sample\] has no key 'contrls'. Did you mean 'controls'"),
        (DATA + "controls = 2", r"'controls' belongs under \[sample\]"),
        (DATA + "[modle]\nkind = 'cox'", "Did you mean 'model'"),
        (DATA + "network = 'citations'", "Did you mean 'citation'"),
        (DATA + "columns = { sendr = 'a' }", "Did you mean 'sender'"),
        (DATA + "time_zone = 'Mars'", "time_zone"),
        (DATA + "[sample]\ncontrols = 'many'", r"\[sample\] controls cannot be 'many'"),
        (DATA + "[sample]\ncontrols = 5000", "choose 1 to 1000"),
        (DATA + "[model]\nterms = 'inertia'", "a list in"),
        (DATA + "[model]\nterms = ['receiver_indgree']", "Did you mean 'receiver_indegree'"),
        (DATA + "[run]\nmemory = '6'", "with its unit"),
        (DATA, "no data file at .*events.csv"),
        ("[data]\nformat = 'table'", "source is missing"),
        ("[data\n", "not valid TOML.*line 1"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Study.open(tmp_path / "s.toml").run()


def test_paths_are_relative_to_the_file(tmp_path):
    (tmp_path / "my.study.toml").write_text(DATA, "utf-8-sig")
    study = Study.open(tmp_path / "my.study.toml")
    assert (study.settings.data.source, study.out) == (tmp_path / "events.csv", tmp_path / "my.study.out")
