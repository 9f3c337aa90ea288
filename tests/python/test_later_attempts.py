"""A later attempt of a call whose path depends on a race or a timeout around its inner steps."""

from pathlib import Path

import pytest

CLOCKED = Path(__file__).parent / "clocked.py"
RACES = ["race", "race javascript", "blocking", "reordered"]
TIMEOUTS = ["impatient", "overdue", "overdue javascript"]


@pytest.mark.parametrize("case", RACES + TIMEOUTS)
def test_a_later_attempt_gets_outcomes_in_their_first_order_if_it_can(project, case):
    run = project.start(CLOCKED, *case.split())
    assert [request.kind for request in run.wait().waiting] == ["approval"]
    run.resolve("approve")
    assert run.wait().waiting == []
    assert run.result() == "bo"


INVOICED = ["", "_inside", "_at_first", "_beyond_a_thread", "_on_cancel", "_beside"]


@pytest.mark.parametrize(
    "name", [*(f"invoiced{it}" for it in INVOICED), "booked_beside", "booked_while_astray"]
)
def test_a_later_attempt_pays_as_the_first_path_did_and_in_no_other_way(project, name):
    run = project.start(CLOCKED, name)
    assert [request.kind for request in run.wait().waiting] == ["approval"]
    run.resolve("approve")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("invoice", ["invoice"])


@pytest.mark.parametrize("inside", [False, True])
def test_a_held_payment_whose_fallback_may_have_run_starts_only_if_a_person_says_so(
    project, inside
):
    run = project.start(CLOCKED, "stubborn", ticket={"inside": inside})
    run.wait()
    run.resolve("approve")
    [request] = run.wait().waiting
    assert request.error_name == "DIVERGED"
    assert "_in_thread` was held back" in request.message and "`pay_by`" in request.message
    assert project.noted("pay") == ["invoice"]
    run.resolve("retry")
    assert run.wait().waiting == []
    assert sorted(project.noted("pay")) == ["card", "fee", "invoice"]


def test_a_payment_that_is_made_again_is_not_held_until_its_timeout_passes(project):
    run = project.start(CLOCKED, "timed_retry")
    assert [request.error_name for request in run.wait().waiting] == ["SOLD_OUT"]
    project.write("stocked", "")
    run.resolve("retry")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("paid", ["slowly"])


def test_the_steps_inside_an_approved_one_do_not_wait_for_other_branches(project):
    run = project.start(CLOCKED, "approved_beside_a_sleep")
    run.wait()
    run.resolve("approve")
    assert run.wait().waiting == []
    assert sorted(project.noted("pay")) == ["card", "cash", "invoice"]


def test_the_retry_of_a_step_holds_back_none_beside_it(project):
    run = project.start(CLOCKED, "beside_a_retry")
    assert run.wait().waiting == []
    assert (project.noted("pay"), project.noted("attempt")) == (["card", "cash"], ["begun"])


def test_a_retry_goes_on_inside_a_step_that_was_stopped_when_its_call_gave_up(project):
    run = project.start(CLOCKED, "crashing_inside")
    assert [request.error_name for request in run.wait().waiting] == ["CRASHED"]
    project.write("mended", "")
    run.resolve("retry")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("card", ["card"])
