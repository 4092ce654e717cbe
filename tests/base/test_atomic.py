import errno
import pickle
import sys

import pytest

from pydcrf._base.atomic import atomic_path, claiming, clearing_leftovers, scratch_name
from pydcrf._base.errors import Fix, InputError, naming
from pydcrf._base.recipes import LOG_NAME, Log
from pydcrf.cli.messages import describe


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
def test_a_replaced_file_keeps_its_permissions(tmp_path):
    out = tmp_path / "out.png"
    out.touch()
    out.chmod(0o640)
    with atomic_path(out) as path:
        path.write_text("new")
    assert (out.read_text(), out.stat().st_mode & 0o777) == ("new", 0o640)


def test_a_full_disk_names_the_output_and_the_cause(tmp_path):
    with pytest.raises(OSError) as caught, atomic_path(tmp_path / "out.png"):
        raise OSError(errno.ENOSPC, "No space left on device")
    assert describe(caught.value) == f"{tmp_path / 'out.png'}: No space left on device"


def test_each_interface_spells_the_arguments_and_leaves_file_names_alone():
    with pytest.raises(InputError) as caught, naming("value_range.npy"):
        raise InputError("is odd", Fix("class_axis", -1, "if so"), Fix("probs"), about="axis_order")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (
        str(error) == "value_range.npy: axis_order is odd; pass class_axis=-1 if so, or pass probs="
    )
    assert describe(error) == (
        "value_range.npy: --axis-order is odd; pass --class-axis -1 if so, or pass --kind probs"
    )


def test_a_lost_connection_is_not_blamed_on_the_output(tmp_path):
    with pytest.raises(ConnectionResetError) as caught, atomic_path(tmp_path / "out.png"):
        raise ConnectionResetError(errno.ECONNRESET, "Connection reset by peer")
    assert caught.value.filename is None


def test_the_blocks_of_a_dead_run_are_cleared_and_those_of_a_live_one_kept(tmp_path):
    dead, live = (scratch_name(tmp_path / "out.tif", digit * 12) for digit in "01")
    for folder in dead, live:
        (folder / "blocks").mkdir(parents=True)
    with claiming(live), clearing_leftovers([tmp_path / "out.tif"]):
        pass
    assert list(tmp_path.glob("*/blocks")) == [live / "blocks"] and not dead.exists()


def test_a_long_log_is_shortened_to_its_latest_entries(tmp_path):
    out, log = tmp_path / "out.png", Log(tmp_path)
    out.touch()
    for number in range(200):
        log.add([out], f"recipe {number}")
    for _ in range(2):
        assert Log(tmp_path).holds(out, "recipe 199")
        assert not Log(tmp_path).holds(out, "recipe 198")
    assert (tmp_path / LOG_NAME).read_text().count("out.png") == 1
