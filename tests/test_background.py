import json

import numpy as np
import pytest

import mrjax as mr


def test_a_file_gives_back_every_number(tmp_path):
    omega, c = np.array([[2, 1 / 3], [1 / 3, 1]]) / 7e6, [[1.1, 0.1], [0.1, 1]]
    written = mr.Background(omega, c, np.eye(6) / 3, 1.3, threshold=1 / 3e4, selection="clumped")
    written.write(tmp_path / "background.json", note="more")
    np.testing.assert_equal(vars(mr.Background.read(tmp_path / "background.json")), vars(written))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("omega = 1", "not a JSON file"),
        ([1, 2], "JSON object"),
        ({"omega": [1, 2]}, "2 × 2"),
        ({"omega": [[1, 2], [2, 1]]}, "positive semidefinite"),
        ({"c": [[1, 1], [1, 1]]}, "positive definite"),
        ({"c": [[1, 0], [0, None]]}, "finite"),
        ({"c": [[1, 0], [0, 1]], "kappa": -1}, "kappa"),
        ({"c": [[1, 0], [0, 1]], "format_version": 99}, "newer mrjax"),
    ],
)
def test_a_bad_file_is_named(tmp_path, content, message):
    path = tmp_path / "background.json"
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    with pytest.raises(mr.InputError, match=message):
        mr.Background.read(path)
