"""The demo fails when a command does not do what the page says. tests/sandbox runs it on the real tutorial."""

import pytest

from api.errors import UserError
from hack.page import Step, read_steps
from hack.tour import play


@pytest.mark.parametrize(
    ("shown", "printed", "differences"),
    [
        pytest.param("a-x7k2p  Running  5s", "a-bcd24 Running 2m3s", [], id="suffixes, ages and padding may differ"),
        pytest.param("a\nb", "b\na", [], id="order may differ"),
        pytest.param(
            "6 machines", "7 machines", ["missing: 6 machines", "unexpected: 7 machines"], id="counts may not"
        ),
        pytest.param("a-x7k2p\na-bcd24", "a-zzzzz", ["missing: a*"], id="lines that look alike are counted"),
        pytest.param("a", "a\nb", ["unexpected: b"], id="full output has no other lines"),
        pytest.param("...\nb", "a\nb\nc", [], id="abridged output may have"),
        pytest.param("...\nb", "a", ["missing: b"], id="abridged output needs the lines that it shows"),
        pytest.param("a: ...", "a: b c", [], id="a line may be cut short"),
    ],
)
def test_output_is_compared_with_the_page(shown, printed, differences):
    assert Step("", "", "", shown).differences(printed) == differences


@pytest.mark.parametrize(
    ("page", "fault"),
    [
        pytest.param("```sh\necho a\n```\n```text\nb\n```", "missing: b", id="other output"),
        pytest.param("```sh\nfalse\necho a\n```", "it exited with 1, not 0", id="a command that fails"),
        pytest.param("```sh exit=1\ntrue\n```", "it exited with 0, not 1", id="a command that should fail"),
    ],
)
def test_the_demo_stops_at_a_step_that_goes_wrong(page, fault, capsys):
    with pytest.raises(UserError, match="under 'First'") as raised:
        play(read_steps(f"## First\n{page}\n## Second\n```sh\necho later\n```\n"))
    assert fault in raised.value.__notes__[0]
    assert "later" not in capsys.readouterr().out
