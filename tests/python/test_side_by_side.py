"""Inner steps in threads, pools and tasks, through both packages."""

from pathlib import Path

import pytest
from conftest import until

CROWD = Path(__file__).parent / "crowd.py"
in_both = pytest.mark.parametrize("language", ["python", "javascript"])


def start(project, name, language="python", ticket=None):
    run = {"command": ["node", str(CROWD.with_suffix(".mjs"))]} if language != "python" else None
    project.agent(name, CROWD, run, max_retries=0, error_codes=[{"code": 102, "name": "SOLD_OUT"}])
    return project.serve().start(name, ticket or {})


def test_a_job_that_begins_after_its_attempt_has_ended_runs_no_step(project):
    run = start(project, "pooled")
    assert run.wait().waiting[0].kind == "approval"
    until(lambda: len(project.noted("job")) == 4)
    assert project.noted("refund") == []


def test_a_pools_steps_belong_to_the_step_around_them_and_its_retry_repeats_none(project):
    assert start(project, "retried").wait().status == "succeeded"
    assert sorted(project.noted("mail")) == ["ada", "bo"]


@in_both
def test_code_that_does_not_know_its_call_runs_no_step(project, language):
    refusals = start(project, "strays", language).result()
    assert refusals and all("call" in str(it) for it in refusals), refusals
    assert project.noted("mail") == []


def test_a_call_fails_if_a_thread_has_only_logged_that_refusal(project):
    [request] = start(project, "stray_thread").wait().waiting
    assert "copy_context" in request.message
    assert project.noted("mail") == []


@in_both
def test_steps_that_only_chance_would_tell_apart_are_refused(project, language):
    [request] = start(project, "twins", language).wait().waiting
    assert "could swap their results" in request.message
    assert project.noted("pay") == ["ada"]


@pytest.mark.parametrize("name", ["twin_jobs", "twin_threads"])
def test_such_steps_fail_their_call_from_threads_with_their_own_contexts(project, name):
    [request] = start(project, name).wait().waiting
    assert "could swap their results" in request.message


def test_such_steps_may_come_in_turn_in_python(project):
    assert start(project, "in_turn").result() == ["ada", "ada", "bo", "bo", "cy"]


def test_one_function_may_make_equal_steps_in_javascript(project):
    assert start(project, "in_turn", "javascript").result() == ["ada", "ada", "ada", "bo"]


@pytest.mark.parametrize("case", ["hasty", "hasty javascript", "stalled", "ordering", "thorough"])
def test_a_failing_call_lets_its_other_steps_finish_and_a_retry_mends_it(project, case):
    run = start(project, *case.split())
    assert [request.error_name for request in run.wait().waiting] == ["SOLD_OUT"]
    project.write("stocked", "")
    run.resolve("retry")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("paid", ["slowly"])
    assert [it["agent"] for it in project.steps(run)].count("check_stock") == 2


@in_both
def test_a_step_is_retried_once_the_steps_inside_it_have_finished(project, language):
    run = start(project, "nested", language)
    assert run.wait().status == "succeeded"
    assert (run.result(), project.noted("pay")) == ("paid", ["slowly"])


def test_a_step_that_a_closing_loop_has_cut_off_is_named(project):
    [request] = start(project, "careless").wait().waiting
    assert "`wait_for_file` was still open" in request.message


RACES = ["race", "race javascript", "blocking", "reordered"]
TIMEOUTS = ["impatient", "overdue", "overdue javascript"]


@pytest.mark.parametrize("case", RACES + TIMEOUTS)
def test_a_later_attempt_gets_outcomes_in_their_first_order_if_it_can(project, case):
    run = start(project, *case.split())
    assert [request.kind for request in run.wait().waiting] == ["approval"]
    run.resolve("approve")
    assert run.wait().waiting == []
    assert run.result() == "bo"


INVOICED = ["", "_inside", "_at_first", "_beyond_a_thread", "_on_cancel", "_beside"]


@pytest.mark.parametrize(
    "name", [*(f"invoiced{it}" for it in INVOICED), "booked_beside", "booked_while_astray"]
)
def test_a_later_attempt_pays_as_the_first_path_did_and_in_no_other_way(project, name):
    run = start(project, name)
    assert [request.kind for request in run.wait().waiting] == ["approval"]
    run.resolve("approve")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("invoice", ["invoice"])


@pytest.mark.parametrize("inside", [False, True])
def test_a_held_payment_whose_fallback_may_have_run_starts_only_if_a_person_says_so(
    project, inside
):
    run = start(project, "stubborn", ticket={"inside": inside})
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
    run = start(project, "timed_retry")
    assert [request.error_name for request in run.wait().waiting] == ["SOLD_OUT"]
    project.write("stocked", "")
    run.resolve("retry")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("paid", ["slowly"])


def test_the_steps_inside_an_approved_one_do_not_wait_for_other_branches(project):
    run = start(project, "approved_beside_a_sleep")
    run.wait()
    run.resolve("approve")
    assert run.wait().waiting == []
    assert sorted(project.noted("pay")) == ["card", "cash", "invoice"]


def test_the_retry_of_a_step_holds_back_none_beside_it(project):
    run = start(project, "beside_a_retry")
    assert run.wait().waiting == []
    assert (project.noted("pay"), project.noted("attempt")) == (["card", "cash"], ["begun"])
