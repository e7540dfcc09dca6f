"""The manual's examples that need a broker."""

import pytest
from manual import WITH_KAFKA, follow
from topics import Topic


@pytest.fixture(scope="module")
def topics(broker):
    Topic(broker["brokers"], "orders").create(1).send_ids(range(3))
    Topic(broker["brokers"], "shop.customers").create(1).send(
        {"op": "c", "after": {"id": 1, "name": "Ada"}},
        {"op": "c", "after": {"id": 2, "name": "Bo"}},
        {"op": "u", "after": {"id": 2, "name": "Bea"}},
        {"op": "d", "before": {"id": 1}},
    )


@pytest.mark.parametrize("page", WITH_KAFKA, ids=lambda page: page.name)
def test_examples_run_and_print_what_is_shown(page, topics, request):
    follow(page, request)
