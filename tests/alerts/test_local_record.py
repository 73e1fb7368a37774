"""The store alarm's record on disk."""

from gateway.alerting.local_record import LocalRecord


def test_a_folder_that_cannot_be_searched_holds_no_record(tmp_path):
    # As with a home that the worker may not enter, which root cannot be shown: looking at it raises.
    assert LocalRecord(tmp_path / ("x" * 300) / "record.json").inherit() == b""
