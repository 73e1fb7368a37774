"""One version stops, and the other goes on with what it stored."""

import pytest

from tests.upgrade import stories
from tests.upgrade.stories import STORIES, TOKEN, Stage


@pytest.fixture
def hand_over(project, rabbit, make_target):
    def run(told, first, second):
        project.env["GATEWAY_OPERATOR_TOKEN"] = TOKEN
        stages = [Stage(story.__name__, project, rabbit, make_target()) for story in told]
        running = [story(stage) for story, stage in zip(told, stages, strict=True)]

        def advance(worker):
            for stage, story in zip(stages, running, strict=True):
                stage.worker = worker
                next(story, None)

        advance(None)
        advance(worker := project.run(env=first))
        assert worker.stop() == 0
        for stage in stages:
            stage.handed_over = True
        advance(worker := project.run(env=second))
        advance(worker)
        assert [story.__name__ for story in running if story.gi_frame] == [], "these never reached their end"
        assert [row for stage in stages for row in stage.rows()] == []
        assert worker.stop() == 0

    return run


def test_what_the_first_release_stored_goes_on_where_it_stopped(hand_over, old, new):
    hand_over(STORIES, old, new)


def test_the_first_release_goes_on_with_what_this_one_stored(hand_over, old, new):
    # It knows an item by its position, so it cannot follow an edit.
    hand_over(
        [story for story in STORIES if story is not stories.items_in_a_row_that_is_then_edited], new, old
    )
