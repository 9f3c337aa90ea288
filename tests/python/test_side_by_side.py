"""Inner steps in threads, pools and tasks, through both packages."""

from pathlib import Path

import pytest
from conftest import until

CROWD = Path(__file__).parent / "crowd.py"
in_both = pytest.mark.parametrize("language", ["python", "javascript"])


def test_a_job_that_begins_after_its_attempt_has_ended_runs_no_step(project):
    run = project.start(CROWD, "pooled")
    assert run.wait().waiting[0].kind == "approval"
    until(lambda: len(project.noted("job")) == 4)
    assert project.noted("refund") == []


def test_a_pools_steps_belong_to_the_step_around_them_and_its_retry_repeats_none(project):
    assert project.start(CROWD, "retried").wait().status == "succeeded"
    assert sorted(project.noted("mail")) == ["ada", "bo"]


@in_both
def test_code_that_does_not_know_its_call_runs_no_step(project, language):
    refusals = project.start(CROWD, "strays", language).result()
    assert refusals and all("call" in str(it) for it in refusals), refusals
    assert project.noted("mail") == []


def test_a_call_fails_if_a_thread_has_only_logged_that_refusal(project):
    [request] = project.start(CROWD, "stray_thread").wait().waiting
    assert "copy_context" in request.message
    assert project.noted("mail") == []


@in_both
def test_steps_that_only_chance_would_tell_apart_are_refused(project, language):
    [request] = project.start(CROWD, "twins", language).wait().waiting
    assert "could swap their results" in request.message
    assert project.noted("pay") == ["ada"]


@pytest.mark.parametrize("name", ["twin_jobs", "twin_threads"])
def test_such_steps_fail_their_call_from_threads_with_their_own_contexts(project, name):
    [request] = project.start(CROWD, name).wait().waiting
    assert "could swap their results" in request.message


def test_such_steps_may_come_in_turn_in_python(project):
    assert project.start(CROWD, "in_turn").result() == ["ada", "ada", "bo", "bo", "cy"]


def test_one_function_may_make_equal_steps_in_javascript(project):
    assert project.start(CROWD, "in_turn", "javascript").result() == ["ada", "ada", "ada", "bo"]


@pytest.mark.parametrize("case", ["hasty", "hasty javascript", "stalled", "ordering", "thorough"])
def test_a_failing_call_lets_its_other_steps_finish_and_a_retry_mends_it(project, case):
    run = project.start(CROWD, *case.split())
    assert [request.error_name for request in run.wait().waiting] == ["SOLD_OUT"]
    project.write("stocked", "")
    run.resolve("retry")
    assert run.wait().waiting == []
    assert (run.result(), project.noted("pay")) == ("paid", ["slowly"])
    assert [it["agent"] for it in project.steps(run)].count("check_stock") == 2


@in_both
def test_a_step_is_retried_once_the_steps_inside_it_have_finished(project, language):
    run = project.start(CROWD, "nested", language)
    assert run.wait().status == "succeeded"
    assert (run.result(), project.noted("pay")) == ("paid", ["slowly"])


def test_a_step_that_a_closing_loop_has_cut_off_is_named(project):
    [request] = project.start(CROWD, "careless").wait().waiting
    assert "`wait_for_file` was still open" in request.message
