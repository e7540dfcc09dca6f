"""The manual's examples that need Spark. They get the session that is already running."""

import pytest
from manual import WITH_SPARK, follow


@pytest.mark.parametrize("page", WITH_SPARK, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, spark, request):
    follow(page, request)
