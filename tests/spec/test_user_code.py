import pytest

from xbench.spec.user_code import located, users_line


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("x = 1\nx / 0", "ZeroDivisionError: division by zero"),
        ("x = 1\nx +", "SyntaxError: invalid syntax"),
    ],
)
def test_an_error_is_placed_at_the_users_line(source, message, tmp_path):
    file = tmp_path / "mine.py"
    with pytest.raises((ZeroDivisionError, SyntaxError)) as raised:
        exec(compile(source, str(file), "exec"), {"__name__": "mine"})
    assert users_line(raised.value) == f"{file}:2: "
    assert located(raised.value) == f"{file}:2: {message}"
