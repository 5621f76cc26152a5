import pytest

import cellkin as ck


@pytest.fixture
def read_contents(tmp_path):
    def read_contents(*contents, **options):
        paths = [tmp_path / f"file{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content)
        return ck.read_recording(paths, **options)

    return read_contents
