//! The Python package, and inner steps through it. The tests are in `tests/python`.

use std::process::Command;

use crate::rig::{assert_succeeds, repository};

/// Runs pytest with the agent frameworks at hand.
fn pytest(arguments: &[&str]) -> Command {
    let tools = Command::new(repository().join("infra/python-tools")).arg("frameworks").output();
    let tools = tools.unwrap();
    assert!(tools.status.success(), "{tools:?}");
    let mut pytest =
        Command::new(format!("{}/python", String::from_utf8_lossy(&tools.stdout).trim()));
    pytest.args(["-m", "pytest", "-q", "-p", "no:cacheprovider"]).args(arguments);
    pytest.current_dir(repository().join("tests/python")).env("BELAY", env!("CARGO_BIN_EXE_belay"));
    pytest.env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1").env_remove("BROKERS");
    pytest
}

#[test]
fn inner_steps_and_the_quick_loop_work() {
    assert_succeeds(pytest(&["test_types.py", "test_outbox.py", "test_steps.py"]));
}

#[test]
fn inner_steps_side_by_side_are_safe_in_both_packages() {
    assert_succeeds(pytest(&["test_side_by_side.py"]));
}

#[test]
fn a_later_attempt_keeps_to_the_races_and_timeouts_of_the_first() {
    assert_succeeds(pytest(&["test_later_attempts.py"]));
}

#[test]
fn agents_of_each_framework_survive_being_killed() {
    assert_succeeds(pytest(&["test_frameworks.py", "test_framework_features.py"]));
}

#[test]
fn an_agent_on_a_remote_worker_survives_being_killed() {
    assert_succeeds(pytest(&["test_remote.py"]));
}

mod kafka {
    #[test]
    fn an_agent_on_a_remote_worker_survives_being_killed() {
        let mut pytest = super::pytest(&["test_remote.py"]);
        pytest.env("BROKERS", std::env::var("KAFKA").unwrap());
        super::assert_succeeds(pytest);
    }

    #[test]
    fn inner_steps_work() {
        let mut pytest = super::pytest(&["test_steps.py", "-k", "not embedded"]);
        pytest.env("BROKERS", std::env::var("KAFKA").unwrap());
        super::assert_succeeds(pytest);
    }
}
