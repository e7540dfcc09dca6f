"""The manual's examples that need a broker."""

from manual import BROKER, PAGES, follow
from topics import Topic


def test_examples_run_and_print_what_is_shown(broker, request):
    topic = Topic(broker["brokers"], "orders").create(1)
    topic.send_ids(range(3))
    (page,) = [page for page in PAGES if BROKER in page.read_text()]
    follow(page, request)
