"""The tests of faults on the wire again, with Azurite in the place of MinIO."""

import pytest
from test_s3_faults import (  # noqa: F401
    test_a_put_in_flight_is_fenced_before_its_files_go,
    test_a_put_that_lands_in_an_expired_slot_is_not_believed,
    test_a_put_that_outlives_its_process_is_a_replay,
    test_a_snapshot_put_without_a_clear_answer_commits_once,
    test_every_command_gets_through_a_bad_network,
    test_the_secret_is_neither_printed_nor_stored,
)


@pytest.fixture
def s3(azure):
    return azure
